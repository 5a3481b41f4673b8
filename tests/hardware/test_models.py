"""Each Instinct and its virtual function, with the least that a node may give to know it by."""

from dataclasses import replace

import pytest

from rocm_exporter.simulator import cards, kfd, tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady

# Each device id's name and XCCs
INSTINCTS = {
    0x7388: ("MI100", 1),
    0x738C: ("MI100", 1),
    0x738E: ("MI100", 1),
    0x7390: ("MI100 VF", 1),
    0x7408: ("MI250X", 1),
    0x740C: ("MI250X / MI250", 1),
    0x740F: ("MI210", 1),
    0x7410: ("MI210 VF", 1),
    0x74A0: ("MI300A", 6),
    0x74A1: ("MI300X", 8),
    0x74A2: ("MI308X", 4),
    0x74A5: ("MI325X", 8),
    0x74A8: ("MI308X HF", 4),
    0x74A9: ("MI300X HF", 8),
    0x74B5: ("MI300X VF", 8),
    0x74B6: ("MI308X VF", 4),
    0x74B9: ("MI325X VF", 8),
    0x74BC: ("MI308X HF VF", 4),
    0x74BD: ("MI300X HF VF", 8),
    0x75A0: ("MI350X", 8),
    0x75A3: ("MI355X", 8),
    0x75A8: ("MI350P", 4),
    0x75B0: ("MI350X VF", 8),
    0x75B3: ("MI355X VF", 8),
    0x75B8: ("MI350P VF", 4),
}
FUTURE = replace(cards.MI355X, name="AMD Instinct MI900", device_id=0x7FE0, part_number=None)


def in_unprivileged_pod(lockstep, gpus, **options):
    """Each GPU has one job, on its last partition."""
    bench = lockstep(gpus, rocm=None, **options)
    for job, gpu in enumerate(gpus, start=1):
        where = {"gpu": gpu, "partition": gpu.partitions - 1, "cgroup": tenants.slurm_job(job)}
        bench.node.start(Workload(demand=steady(0.5), vram_bytes=job * GIB, **where))
    bench.node.tree.remove(f"{kfd.KFD}/topology/nodes")
    return bench


def assert_each_job_is_found(bench):
    scrape = bench.scrape()
    expected = {gpu.address: job * GIB for job, gpu in enumerate(bench.node.gpus, start=1)}
    assert scrape.by("gpu", "container_memory_used_bytes") == expected
    assert bench.snapshot.exporter.features["processes"].up
    return scrape


@pytest.mark.parametrize("lists_xccs", [True, False])
def test_every_instinct_is_known_with_no_library_name_or_topology(lockstep, lists_xccs):
    gpus = boards(cards.MI300X, len(INSTINCTS))
    for gpu, (device_id, (_, xccs)) in zip(gpus, INSTINCTS.items(), strict=True):
        like = {1: cards.MI250X, 6: cards.MI300A}.get(xccs, cards.MI300X)
        gpu.card = replace(like, device_id=device_id, xccs=xccs, part_number=None)
    bench = in_unprivileged_pod(lockstep, gpus)
    for gpu in () if lists_xccs else gpus:
        bench.node.tree.remove(f"{gpu.folder}/ip_discovery")
    assert_each_job_is_found(bench)
    assert [(gpu.info.model, gpu.info.virtual_function) for gpu in bench.snapshot.gpus] == [
        (f"AMD Instinct {name}", name.endswith("VF")) for name, _ in INSTINCTS.values()
    ]


@pytest.mark.parametrize("rocm", ["amdsmi", None])
def test_a_guests_model_is_the_same_from_either_source(lockstep, rocm):
    """A libdrm that is older than the board has only this name for it."""
    card = replace(cards.MI350X_VF, name="AMD Radeon Graphics")
    (gpu,) = lockstep(boards(card, 1), rocm=rocm).sample().gpus
    assert (gpu.source, gpu.info.model) == (rocm or "sysfs", "AMD Instinct MI350X VF")


def test_the_boards_own_name_comes_first(lockstep):
    (gpu,) = lockstep(boards(cards.MI250X, 1), rocm=None).sample().gpus
    assert gpu.info.model == "AMD Instinct MI250X"  # its id is an MI250's too


@pytest.mark.parametrize(("revision", "model"), [(2, "AMD Instinct MI60 / MI50"), (6, None)])
def test_a_radeon_pro_vii_is_not_taken_for_an_mi50(lockstep, revision, model):
    bench = lockstep(boards(replace(cards.MI50, revision=revision), 1), rocm=None)
    assert bench.sample().gpus[0].info.model == model


@pytest.mark.parametrize(
    ("card", "partitions"),
    [
        (cards.MI350P, 1),
        (cards.MI350P, 2),
        (cards.MI350P, 4),
        (replace(cards.MI350P, xccs=8), 8),  # the driver's count goes before ours
        (cards.MI300A, 3),
        (cards.MI300A, 6),
        (replace(FUTURE, xccs=2), 1),
        (replace(FUTURE, xccs=6), 6),
    ],
)
def test_partitions_are_found_whatever_the_number_of_xccs(lockstep, card, partitions):
    bench = in_unprivileged_pod(lockstep, boards(card, 2, partitions))
    scrape = assert_each_job_is_found(bench)
    loads = scrape.by("partition", "partition_utilization_ratio", gpu=bench.gpu.address)
    assert list(loads.values()) == ([0] * (partitions - 1) + [0.5] if partitions > 1 else [])


@pytest.mark.parametrize("rocm", ["amdsmi", None])
def test_a_future_board_with_a_future_table(lockstep, rocm):
    bench = lockstep(boards(FUTURE, 1), rocm=rocm)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1)))
    bench.node.step(5)
    bench.gpu.table_frozen = True
    bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": b"\x40\0\x01\x2a".ljust(64, b"\1")})
    (gpu,) = bench.run(60).gpus
    assert (gpu.up, gpu.health.state, gpu.source) == (True, "healthy", "sysfs")
    assert (gpu.info.model, gpu.info.device_id) == (rocm and FUTURE.name, "0x7fe0")
    assert (gpu.readings.sensors.utilization_ratio, gpu.readings.sensors.power_watts) == (1, 1400)
    assert len(bench.snapshot.processes) == 1


def test_a_future_boards_users_are_unknown_where_its_ids_cannot_be_derived(lockstep):
    bench = in_unprivileged_pod(lockstep, boards(replace(FUTURE, xccs=2), 1))
    bench.node.tree.remove(f"{bench.gpu.folder}/ip_discovery")
    (gpu,) = bench.sample().gpus
    assert (gpu.up, gpu.processes_known) == (True, False)
    assert not bench.snapshot.exporter.features["processes"].up


def test_with_the_ids_of_linux_6_1_a_busy_gpu_does_not_pass_for_unused(lockstep):
    bench = in_unprivileged_pod(lockstep, boards(cards.MI250X, 4), kernel=KERNELS["6.1"])
    snapshot = bench.sample()
    assert [(gpu.up, gpu.processes_known) for gpu in snapshot.gpus] == [(True, False)] * 4
    assert not snapshot.containers and not snapshot.exporter.features["processes"].up


def test_on_the_host_any_virtual_function_is_known_by_its_link(lockstep):
    gpus = boards(FUTURE, 3)
    for gpu in gpus[1:]:
        gpu.physical_function = gpus[0].folder
    gpus[2].driver = None  # it waits for a guest
    snapshot = lockstep(gpus, rocm=None).sample()
    assert [(gpu.info.virtual_function, gpu.health.state) for gpu in snapshot.gpus] == [
        (False, "healthy"),
        (True, "healthy"),
    ]
