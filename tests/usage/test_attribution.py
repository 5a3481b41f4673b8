"""Each container gets its own share, by the method that is published."""

import shutil
from dataclasses import replace

import pytest
from pytest import approx

from rocm_exporter.hardware import progress
from rocm_exporter.simulator import cards, kfd, tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, add_process, steady
from tests.support.scrape import Scrape

MI300X_1_9 = replace(cards.MI300X, table="1.9")


@pytest.fixture
def instinct(lockstep):
    return lockstep(boards(cards.MI300X, 1), rocm=None)


@pytest.fixture
def radeon(lockstep):
    return lockstep(boards(replace(cards.RX7900XTX, may_suspend=False), 1), rocm=None)


def run(bench, name, load, gpu=None, **options):
    cgroup = tenants.pod(bench.node, "team", f"{name}-0", name)
    bench.look_up()
    work = Workload(gpu=gpu or bench.gpu, cgroup=cgroup, demand=steady(load), **options)
    return bench.node.start(work)


def shares(scrape, family):
    return scrape.by("container", f"container_{family}")


def methods(scrape):
    return [sample.labels["method"] for sample in scrape.all("container_attribution_info")]


def test_one_user_has_it_all_and_holding_vram_earns_only_memory(instinct):
    for _ in range(2):
        run(instinct, "train", 0.25, vram_bytes=GIB)
    run(instinct, "cache", 0, kind="memory", vram_bytes=5 * GIB)
    instinct.sample()
    scrape = instinct.scrape()
    assert shares(scrape, "memory_used_bytes") == {"train": 2 * GIB, "cache": 5 * GIB}
    assert shares(scrape, "utilization_ratio") == {"train": 0.5, "cache": 0}
    assert shares(scrape, "power_watts") == approx({"train": 442, "cache": 0})
    assert shares(scrape, "energy_joules_total") == approx({"train": 2210, "cache": 0})
    assert shares(scrape, "busy_seconds_total") == approx({"train": 2.5, "cache": 0})
    assert methods(scrape) == ["exclusive"]
    assert scrape.all("container_power_watts", container="train")[0].labels == {
        "gpu": "0000:05:00.0",
        "container_id": tenants.container_id("team/train-0/train"),
        "container": "train",
        "pod": "train-0",
        "namespace": "team",
    }
    # Occupancy is not read to divide a container's load among its own processes.
    assert [process.power_watts for process in instinct.snapshot.processes] == [0, None, None]
    assert "pid" not in scrape.text


def test_compute_users_share_by_occupancy(instinct):
    run(instinct, "big", 0.6)
    run(instinct, "small", 0.2)
    instinct.run(1000)
    scrape = instinct.scrape()
    assert methods(scrape) == ["occupancy"] * 2
    assert sum(shares(scrape, "utilization_ratio").values()) == approx(0.8)
    assert shares(scrape, "busy_seconds_total") == approx({"big": 600, "small": 200}, abs=30)


def test_idle_users_share_evenly_whatever_their_number_of_processes(instinct):
    for name in ("many", "many", "many", "one"):
        run(instinct, name, 0)
    scrape = instinct.scrape()
    assert shares(scrape, "power_watts") == approx({"many": 66.5, "one": 66.5})
    assert methods(scrape) == ["even"] * 2


def test_graphics_and_video_share_by_engine_time(radeon):
    run(radeon, "game", 0.6, kind="gfx", vram_bytes=GIB)
    run(radeon, "film", 0.2, kind="dec", vram_bytes=2 * GIB)
    first, scrape = radeon.scrape(), radeon.scrape()
    assert not first.all("container_utilization_ratio")  # one look tells no gain, and 0 is false
    assert shares(scrape, "utilization_ratio") == {"game": 0.6, "film": 0.2}
    assert shares(scrape, "memory_used_bytes") == {"game": GIB, "film": 2 * GIB}
    assert methods(scrape) == ["engine_time"] * 2


@pytest.mark.parametrize(
    ("kind", "load", "share"), [("compute", 0.2, 0.4), ("gfx", 0.6, 0.4), ("gfx", 0.2, 0.2)]
)
def test_a_radeon_is_shared_evenly_within_a_clients_engine_time(radeon, kind, load, share):
    run(radeon, "llm", 0.8 - load)
    run(radeon, "other", load, kind=kind)
    radeon.sample()
    scrape = radeon.scrape()
    assert shares(scrape, "utilization_ratio") == approx({"llm": 0.8 - share, "other": share})
    assert methods(scrape) == ["even"] * 2


def test_a_client_that_starts_later_is_found(radeon):
    radeon.run(60)
    run(radeon, "film", 0.2, kind="dec")
    radeon.run(10)
    assert shares(radeon.scrape(), "utilization_ratio") == {"film": 0.2}


@pytest.mark.parametrize("kind", ["compute", "gfx"])
def test_inherited_and_duplicated_descriptors_count_once(radeon, kind):
    parent = run(radeon, "train", 0.5, kind=kind, vram_bytes=3 * GIB)
    proc = radeon.node.root / "proc"
    add_process(radeon.node.tree, 9000, "loader", parent.cgroup)
    for pid, descriptor in ((9000, 4), (parent.pid, 40)):
        (proc / f"{pid}/fd/{descriptor}").symlink_to("/dev/dri/renderD128")
        (proc / f"{pid}/fdinfo").mkdir(exist_ok=True)
        (proc / f"{pid}/fdinfo/{descriptor}").symlink_to(proc / f"{parent.pid}/fdinfo/4")
    radeon.sample()
    scrape = radeon.scrape()
    assert shares(scrape, "memory_used_bytes") == {"train": 3 * GIB}
    assert shares(scrape, "utilization_ratio") == {"train": 0.5}


def test_a_secondary_context_is_added_in(instinct):
    work = run(instinct, "train", 0.5, kind="memory", vram_bytes=GIB)
    kfd_id = instinct.node.kfd_ids[instinct.gpu, 0]
    files = {f"vram_{kfd_id}": 2 * GIB, "queues/0/gpuid": kfd_id}
    instinct.node.tree.write(f"{kfd.KFD}/proc/{work.pid}/context_1", files)
    scrape = instinct.scrape()
    assert shares(scrape, "memory_used_bytes") == {"train": 3 * GIB}
    assert methods(scrape) == ["exclusive"]


def test_only_queues_and_memory_tie_a_process_to_a_gpu(lockstep):
    bench = lockstep(boards(cards.MI300X, 4), rocm=None)
    first, second, third, _ = bench.node.gpus
    work = run(bench, "train", 0.5, second)
    bench.node.tree.remove(f"{kfd.KFD}/proc/{work.pid}/vram_{bench.node.kfd_ids[first, 0]}")
    assert bench.scrape().by("gpu", "container_memory_used_bytes") == {second.address: 2 * GIB}
    run(bench, "train", 0, third, kind="memory", vram_bytes=GIB, pid=work.pid)
    memory = bench.scrape().by("gpu", "container_memory_used_bytes")
    assert memory == {second.address: 2 * GIB, third.address: GIB}


def test_files_left_of_a_lost_gpu_do_not_cost_the_others(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None)
    run(bench, "train", 0.5, bench.node.gpus[1])
    with FAULTS["lost"](bench.node, bench.gpu):
        assert shares(bench.scrape(), "utilization_ratio") == {"train": 0.5}
    assert bench.snapshot.exporter.features["processes"].up


def test_a_dead_or_reused_pid_counts_for_nothing(instinct):
    work = run(instinct, "train", 0.5)
    assert len(instinct.sample().processes) == 1
    instinct.node.workloads.remove(work)
    instinct.node.tree.remove(f"proc/{work.pid}")  # KFD's folder lingers
    add_process(instinct.node.tree, work.pid, "bash", tenants.slurm_job(7), start_ticks=999)
    assert instinct.sample().processes == ()
    instinct.node.tree.remove(f"proc/{work.pid}")
    instinct.restart_worker()
    assert instinct.sample().processes == ()


def test_a_slurm_job_and_the_host(instinct):
    instinct.node.start(Workload(gpu=instinct.gpu, demand=steady(0), cgroup=tenants.slurm_job(912)))
    instinct.node.start(Workload(gpu=instinct.gpu, demand=steady(0)))
    labels = [sample.labels for sample in instinct.scrape().all("container_info")]
    assert sorted(labels, key=len) == [
        {"container_id": "host"},
        {"container_id": "job_912", "runtime": "slurm", "slurm_job_id": "912"},
    ]


def test_partitions_divide_load_within_and_power_between(lockstep):
    bench = lockstep(boards(MI300X_1_9, 1, partitions=4))
    run(bench, "a", 0.9, partition=1)
    run(bench, "b", 0.3, partition=3)
    scrape = bench.scrape()
    assert scrape.by("partition", "container_utilization_ratio") == {"1": 0.9, "3": 0.3}
    assert shares(scrape, "power_watts") == approx({"a": 318 * 0.75, "b": 318 * 0.25})
    assert scrape.by("partition", "container_attribution_info", method="exclusive").keys() == {
        "1",
        "3",
    }


def test_partitions_with_unknown_load_give_no_utilization(lockstep):
    bench = lockstep(boards(replace(cards.MI300X, table="1.5"), 1, partitions=4), rocm=None)
    run(bench, "a", 0.9, partition=1)
    run(bench, "b", 0.3, partition=3)
    scrape = bench.scrape()
    assert not scrape.all("container_utilization_ratio") + scrape.all(
        "container_busy_seconds_total"
    )
    assert shares(scrape, "power_watts") == {"a": 159, "b": 159}
    assert methods(scrape) == ["even"] * 2  # the power is a guess, and must not pass for measured


def test_an_mi250x_package_is_divided_among_both_dies_users(lockstep):
    bench = lockstep("mi250x")
    first, second = bench.node.gpus[:2]
    run(bench, "a", 0.2, first)
    run(bench, "b", 0.6, second)
    bench.run(20)
    scrape = bench.scrape()
    package = scrape.value("energy_joules_total", gpu=first.address)
    expected = {first.address: package / 4, second.address: package * 3 / 4}
    assert scrape.by("gpu", "container_energy_joules_total") == approx(expected)
    assert scrape.value("unattributed_energy_joules_total", gpu=first.address) == 0
    assert scrape.value("unattributed_energy_joules_total", gpu=second.address) is None


def test_a_die_that_is_read_in_another_round_pays_its_part(lockstep):
    bench = lockstep("mi250x")
    first, second = bench.node.gpus[:2]
    run(bench, "a", 0.2, first)
    run(bench, "b", 0.6, second)
    before = shares(Scrape.of(bench.run(20)), "energy_joules_total")
    for _ in range(4):
        bench.sample(done=frozenset({first.address}))
        bench.sample(0.001, done=frozenset({second.address}))
    after = shares(Scrape.of(bench.snapshot), "energy_joules_total")
    assert (after["b"] - before["b"]) / (after["a"] - before["a"]) == approx(3, rel=0.01)


def test_gauges_go_with_the_last_process_and_counters_five_minutes_later(instinct):
    work = run(instinct, "train", 1)
    instinct.run(15)
    instinct.node.stop(work.pid)
    scrape = instinct.scrape()
    assert {s.name for s in scrape.samples if "container_id" in s.labels} == {
        "amdgpu_container_info",
        "amdgpu_container_energy_joules_total",
        "amdgpu_container_busy_seconds_total",
        "amdgpu_container_evicted_seconds_total",
        "amdgpu_container_held_seconds_total",
    }
    instinct.run(280)
    work = run(instinct, "train", 1)
    assert shares(instinct.scrape(), "energy_joules_total")["train"] > 7500  # it carries on
    instinct.node.stop(work.pid)
    assert instinct.run(300).containers
    assert not instinct.sample().containers


def test_past_the_cap_the_rest_are_summed(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, max_containers=2)
    for index in range(5):
        run(bench, f"job{index}", 0, vram_bytes=GIB)
    scrape = bench.scrape()
    memory = scrape.by("container_id", "container_memory_used_bytes")
    assert (len(memory), memory["other"]) == (3, 3 * GIB)
    assert scrape.value("container_power_watts", container_id="other") == approx(133 * 3 / 5)
    assert scrape.value("exporter_feature_up", feature="container_limit") == 0


def test_a_hung_gpu_withholds_its_containers_figures_and_they_carry_on(instinct):
    run(instinct, "train", 1)
    instinct.run(15)
    instinct.hung[instinct.gpu.address] = "it hung"
    scrape = instinct.scrape()
    assert [s.name for s in scrape.samples if "container_id" in s.labels] == [
        "amdgpu_container_info"
    ]
    instinct.hung.clear()
    assert shares(instinct.scrape(), "energy_joules_total") == {"train": 750 * 20}


def test_outside_the_hosts_pid_namespace_there_are_no_false_zeros(instinct):
    run(instinct, "train", 1)
    instinct.node.tree.remove("proc/2")
    instinct.sample()
    scrape = instinct.scrape()
    assert not [sample for sample in scrape.samples if "container_id" in sample.labels]
    assert scrape.value("unattributed_energy_joules_total") == 3750
    assert scrape.value("exporter_feature_up", feature="processes") == 0
    assert "PID namespace" in instinct.snapshot.exporter.features["processes"].detail
    assert not instinct.snapshot.gpus[0].processes_known


def deny_topology(bench):
    for node in (bench.node.root / kfd.KFD / "topology/nodes").iterdir():
        shutil.rmtree(node / "mem_banks")
        (node / "gpu_id").unlink()
        (node / "properties").unlink()


@pytest.mark.parametrize("partitions", [1, 8])
def test_gpu_ids_are_derived_where_the_topology_is_denied(lockstep, partitions):
    bench = lockstep(boards(cards.MI300X, 2, partitions), rocm=None)
    run(bench, "train", 0.5, bench.node.gpus[1], partition=partitions - 1)
    deny_topology(bench)
    (sample,) = bench.scrape().all("container_memory_used_bytes")
    assert sample.labels["gpu"] == bench.node.gpus[1].address
    assert sample.labels.get("partition") == ("7" if partitions > 1 else None)
    assert bench.snapshot.exporter.features["processes"].up


def test_a_hung_gpus_id_is_not_taken_for_an_idle_ones(lockstep):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None)
    work = run(bench, "train", 0.5)
    idle_id = bench.node.kfd_ids[bench.node.gpus[1], 0]
    folder = bench.node.root / kfd.KFD / f"proc/{work.pid}"
    for path in list(folder.glob(f"*_{idle_id}")):  # a container has only its own GPUs' files
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    deny_topology(bench)
    bench.hung = {bench.gpu.address: "a read of its sensors hangs"}
    snapshot = bench.sample()
    assert [gpu.processes_known for gpu in snapshot.gpus] == [False, True]
    assert snapshot.exporter.features["processes"].up


def test_without_fdinfo_nobody_is_billed_for_a_graphics_clients_work(radeon):
    run(radeon, "llm", 0.05, vram_bytes=GIB)
    run(radeon, "game", 0.9, kind="gfx", vram_bytes=GIB)
    radeon.run(15)
    before = radeon.scrape()
    radeon.restart_worker()
    during = radeon.scrape(left_out=frozenset({(progress.FDINFO, radeon.gpu.address)}))
    assert [container.running for container in radeon.snapshot.containers] == [True, True]
    assert shares(during, "memory_used_bytes") == {"llm": GIB}
    for family in ("utilization_ratio", "power_watts", "energy_joules_total"):
        assert shares(before, family).keys() == {"llm", "game"}
        assert shares(during, family) == {}
    board, unbilled = (
        during.all(family)[0].value - before.all(family)[0].value
        for family in ("energy_joules_total", "unattributed_energy_joules_total")
    )
    assert unbilled == approx(board)
    assert board > 0


def test_an_id_that_cannot_be_derived_is_unknown_rather_than_unused(lockstep):
    bench = lockstep([*boards(cards.MI300X, 1), boards(cards.MI300A, 2)[1]], rocm=None)
    for gpu in bench.node.gpus:
        run(bench, "train", 0.5, gpu)
    deny_topology(bench)
    bench.node.tree.write(bench.node.gpus[1].folder, {"mem_info_gtt_total": GIB})  # amdgpu.gttsize
    snapshot = bench.sample()
    assert [gpu.processes_known for gpu in snapshot.gpus] == [True, False]
    assert [process.gpu for process in snapshot.processes] == [bench.gpu.address]
    assert not snapshot.exporter.features["processes"].up


def test_an_old_process_that_opens_the_gpu_and_forks_counts_once(instinct):
    tree = instinct.node.tree
    for pid in range(10_000, 11_000):
        add_process(tree, pid, "bash", "/")
    add_process(tree, 10_999, "python3", tenants.slurm_job(1))
    instinct.run(40)
    job = {"cgroup": tenants.slurm_job(1), "vram_bytes": 100 * GIB, "pid": 10_999}
    instinct.node.start(Workload(gpu=instinct.gpu, demand=steady(1), **job))
    add_process(tree, 11_500, "loader", job["cgroup"])
    tree.link("proc/11500/fd/4", "/dev/dri/renderD128")
    tree.link("proc/11500/fdinfo/4", "proc/10999/fdinfo/4")
    for _ in range(4):
        assert instinct.scrape().value("container_memory_used_bytes") == 100 * GIB


def test_counters_carry_on_after_a_long_hang(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    run(bench, "train", 1)
    bench.run(15)
    bench.hung[bench.gpu.address] = "it hung"
    assert bench.run(600, step=100).containers == ()
    bench.hung.clear()
    assert shares(bench.scrape(), "energy_joules_total") == approx({"train": 750 * 615})


def test_an_interval_longer_than_the_retention(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, interval=360)
    run(bench, "train", 1)
    bench.run(720)
    assert shares(bench.scrape(), "energy_joules_total") == {"train": 750 * 720}
