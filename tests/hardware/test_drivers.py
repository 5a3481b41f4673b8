"""Where real drivers, cards and guests differ from the plainest picture of them."""

from dataclasses import replace

import pytest
from pytest import approx

from rocm_exporter.simulator import cards, kfd, tenants
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.workloads import Workload, steady

each_kernel = pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
both_sources = pytest.mark.parametrize("rocm", ["amdsmi", None])


def load(bench, ratio, **options):
    return bench.node.start(Workload(gpu=bench.gpu, demand=steady(ratio), **options))


def reasons(gpu):
    return [finding.reason for finding in gpu.health.findings]


@each_kernel
def test_a_cloud_guest(lockstep, kernel):
    bench = lockstep(boards(cards.MI300X_VF, 2), kernel=kernel)
    load(bench, 0.5)
    bench.run(15)
    scrape = bench.scrape()
    for gpu in bench.snapshot.gpus:
        assert (gpu.source, gpu.health.state) == ("amdsmi", "healthy")
        assert (gpu.info.virtual_function, gpu.info.uuid, gpu.info.unique_id) == (True, None, None)
        assert gpu.info.model == "AMD Instinct MI300X VF"
    assert scrape.value("xgmi_read_bytes_total", gpu=bench.gpu.address, link="1") > 0
    assert not scrape.all("xgmi_link_up") + scrape.all("pcie_link_max_lanes")


@pytest.mark.parametrize(
    ("device_id", "is_virtual"),
    [(0x74B9, True), (0x75B0, True), (0x7410, True), (0x74A5, False), (0x75A0, False)],
)
def test_a_virtual_function_is_known_by_its_device_id(lockstep, device_id, is_virtual):
    bench = lockstep(boards(replace(cards.MI300X, device_id=device_id), 1), rocm=None)
    assert bench.sample().gpus[0].info.virtual_function == is_virtual


@both_sources
@pytest.mark.parametrize(
    "card",
    [
        cards.MI300X,
        cards.MI250X,
        cards.RX7900XTX,
        replace(cards.RX7900XTX, switch=((0x1022, 0x1470), (0x1022, 0x1471))),
    ],
    ids=["MI300X", "MI250X", "Navi", "Vega"],
)
@pytest.mark.parametrize(
    ("slot_lanes", "lanes", "expected"), [(16, 16, []), (16, 4, ["pcie_width"]), (8, 8, [])]
)
def test_the_link_is_that_of_the_cards_outer_port(
    lockstep, rocm, card, slot_lanes, lanes, expected
):
    gpus = boards(card, 1)
    gpus[0].slot_lanes, gpus[0].pcie_lanes = slot_lanes, lanes
    bench = lockstep(gpus, rocm=rocm)
    load(bench, 0.5)
    (gpu,) = bench.run(15).gpus
    assert (gpu.readings.sensors.pcie_lanes, gpu.readings.limits.pcie_lanes) == (lanes, slot_lanes)
    assert reasons(gpu) == expected


@each_kernel
def test_a_waking_radeon_is_up_unless_it_never_wakes(lockstep, kernel):
    bench = lockstep(boards(cards.RX7900XTX, 1), kernel=kernel)
    bench.sample()
    bench.gpu.resuming = True
    (gpu,) = bench.run(10).gpus
    assert (gpu.up, gpu.asleep, gpu.health.state) == (True, True, "healthy")
    assert reasons(bench.run(90, step=15).gpus[0]) == ["no_data"]
    assert reasons(bench.run(300, step=15).gpus[0]) == ["reset_failed"]
    bench.gpu.resuming = False
    assert bench.sample().gpus[0].health.state == "healthy"


@pytest.mark.parametrize(
    ("kernel", "flags", "expected"),
    [
        (KERNELS["6.1"], "RRR", {"retired": 3}),
        (replace(KERNELS["6.1"], release="6.8.0-45-generic"), "RRR", {"retired": 3}),
        (KERNELS["6.12"], "FFF", {"failed": 3}),
        (KERNELS["out-of-tree"], "FFF", {"failed": 3}),
        (KERNELS["7.2"], "RRRPPF", {"retired": 3, "pending": 2, "failed": 1}),
    ],
)
def test_bad_pages_that_an_old_kernel_flags_as_failed(lockstep, kernel, flags, expected):
    bench = lockstep(boards(cards.MI250X, 1), kernel=kernel)
    bench.gpu.bad_pages = flags
    (gpu,) = bench.sample().gpus
    assert {status: n for status, n in gpu.readings.retired_pages.items() if n} == expected
    assert reasons(gpu) == (["pages_pending"] if "failed" in expected else [])


@pytest.mark.parametrize(("hotspot", "ratio"), [(54, 0), (83, 0), (104, 0), (105, 1), (110, 1)])
def test_the_hotspot_bit_of_rdna3_counts_only_at_the_limit(lockstep, hotspot, ratio):
    bench = lockstep(boards(cards.RX7900XTX, 1))
    bench.gpu.table_frozen = True
    table = metrics_table(bench.gpu, temperature_hotspot=hotspot, temperature_mem=94)
    bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": table})
    assert bench.scrape().value("throttled_ratio", cause="thermal") == ratio


@both_sources
def test_sensors_that_read_0_after_a_fatal_error_are_no_reading(lockstep, rocm):
    bench = lockstep(boards(cards.MI300X, 1), rocm=rocm)
    load(bench, 0.9)
    bench.run(10)
    bench.gpu.firmware, bench.gpu.ecc["umc", "ue"] = Firmware.AFTER_FATAL_ERROR, 1
    for _ in range(7):
        scrape = bench.scrape()
        assert scrape.value("up") == 0
        for family in ("power_watts", "utilization_ratio", "clock_hertz", "temperature_celsius"):
            assert not scrape.all(family)
    assert reasons(bench.snapshot.gpus[0])[0] == "ecc_uncorrectable"


@pytest.mark.parametrize("has_topology", [True, False])
def test_an_unknown_partition_mode_is_no_mode(lockstep, has_topology):
    gpus = boards(cards.MI300X, 1)
    gpus[0].partition_mode_known = False
    bench = lockstep(gpus, has_kfd=has_topology)
    (gpu,) = bench.sample().gpus
    assert (gpu.partitions, gpu.info.compute_partition, gpu.info.memory_partition) == (
        (),
        None,
        None,
    )
    bench.gpu.partition_mode_known = True
    assert bench.run(30).gpus[0].info.compute_partition == "SPX"


@each_kernel
@pytest.mark.parametrize("card", [cards.STRIX_HALO, cards.MI300A], ids=["Strix Halo", "MI300A"])
def test_a_model_on_an_apu_has_its_whole_size(lockstep, kernel, card):
    bench = lockstep(boards(card, 1), kernel=kernel)
    load(bench, 1.0, vram_bytes=24 * GIB, cgroup=tenants.slurm_job(1))
    for seconds in (5, 200, 600):  # on 6.12, KFD's figure drifts and then wraps
        assert bench.scrape(seconds).value("container_memory_used_bytes") == 24 * GIB


@pytest.mark.parametrize(("kernel", "expected"), [("6.12", None), ("7.2", 24 * GIB)])
def test_without_fdinfo_an_apu_has_kfds_figure_only_where_that_is_right(lockstep, kernel, expected):
    bench = lockstep(boards(cards.STRIX_HALO, 1), kernel=KERNELS[kernel])
    work = load(bench, 1.0, vram_bytes=24 * GIB)
    bench.node.tree.remove(f"proc/{work.pid}/fd")
    assert bench.scrape(100).value("container_memory_used_bytes") == expected


def test_a_discrete_cards_gtt_is_not_its_memory(lockstep):
    bench = lockstep(boards(cards.RX7900XTX, 1))
    load(bench, 0.2, kind="gfx", vram_bytes=300 * MIB)
    assert bench.scrape().value("container_memory_used_bytes") == 300 * MIB


@pytest.mark.parametrize(
    ("kernel", "rocm", "table"),
    [
        ("6.12", "amdsmi", "1.5"),
        ("6.12", "old_amdsmi", "1.5"),
        ("out-of-tree", "amdsmi", "1.8"),
        ("7.2", "amdsmi", "1.9"),
        ("6.12", None, "1.5"),
        ("out-of-tree", None, "1.8"),
        ("7.2", None, "1.9"),
    ],
)
def test_each_field_of_an_mi300s_table_lands_in_its_own_place(lockstep, kernel, rocm, table):
    bench = lockstep(boards(cards.MI300X, 2), kernel=KERNELS[kernel], rocm=rocm)
    parts = {"ppt": 0.1, "socket_thm": 0.2, "hbm_thm": 0.3, "vr_thm": 0.4, "prochot": 0.5}
    bench.gpu.throttled, bench.gpu.pcie_replays = parts, 17
    bench.gpu.ecc.update({("gfx", "ce"): 7, ("umc", "ce"): 9, ("umc", "ue"): 2, ("umc", "de"): 4})
    gpu = bench.run(10).gpus[0]
    sensors, counters = gpu.readings.sensors, gpu.readings.counters
    assert (gpu.source, gpu.table_version) == ("amdsmi" if rocm else "sysfs", table)
    assert sensors.temperature_celsius == {"hotspot": 38, "memory": 31, "vr_soc": 34}
    megahertz = {"gfx": 132, "soc": 1143, "memory": 900, "video": 29, "decoder": 22}
    assert sensors.clock_hertz == {clock: mhz * 1e6 for clock, mhz in megahertz.items()}
    assert (sensors.pcie_lanes, sensors.pcie_bytes_per_second) == (16, 24e6)
    assert (sensors.xgmi_lanes, sensors.xgmi_bits_per_second) == (16, 32e9)
    assert counters.pcie_errors == {
        "replay": 17,
        "recovery": 1,
        "replay_rollover": 3,
        "nak_sent": 5,
        "nak_received": 11,
    }
    for link in range(1, 8):  # the simulated node starts with 480 s of work behind it
        assert counters.xgmi_read_bytes[str(link)] == 480 * (2_000_000 + link * 1000) * 1024
        assert counters.xgmi_written_bytes[str(link)] == 480 * (1_500_000 + link * 1000) * 1024
    assert counters.ecc_errors["umc"] == {"correctable": 9, "uncorrectable": 2, "deferred": 4}
    assert counters.ecc_errors["gfx"]["correctable"] == 7
    causes = ("power", "thermal", "memory_thermal", "vr_thermal", "prochot")
    expected = {} if table == "1.5" else dict(zip(causes, parts.values(), strict=True))
    assert gpu.readings.throttled_ratio == approx(expected)


@both_sources
def test_each_field_of_a_radeons_table_lands_in_its_own_place(lockstep, rocm):
    sensors = lockstep(boards(cards.RX7900XTX, 1), rocm=rocm).sample().gpus[0].readings.sensors
    assert sensors.temperature_celsius == {
        "edge": 33,
        "hotspot": 38,
        "memory": 31,
        "vr_gfx": 36,
        "vr_soc": 34,
        "vr_memory": 35,
    }
    assert sensors.voltage_volts == {"gfx": 0.7, "soc": 0.815, "memory": 1.35}
    megahertz = {"gfx": 40, "soc": 1143, "memory": 900, "video": 29, "decoder": 22}
    assert sensors.clock_hertz == {clock: mhz * 1e6 for clock, mhz in megahertz.items()}


def test_each_throttle_bit_has_its_cause(lockstep):
    """The bits are SMU_THROTTLER_*_BIT of the kernel's amdgpu_smu.h."""
    bits_by_cause = {
        "power": range(8),
        "current": range(16, 24),
        "thermal": (32, 33, 35, 37, 42, 43),
        "memory_thermal": (34,),
        "vr_thermal": (38, 39, 40, 41, 44, 45),
        "prochot": (46, 47),
    }
    bench = lockstep(boards(cards.RX7900XTX, 1))
    load(bench, 0.5)
    bench.gpu.table_frozen = True
    for cause, bits in bits_by_cause.items():
        for bit in bits:
            table = metrics_table(bench.gpu, indep_throttle_status=1 << bit)
            bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": table})
            ratios = bench.sample().gpus[0].readings.throttled_ratio
            assert [name for name, ratio in ratios.items() if ratio] == [cause], bit


@both_sources
def test_each_field_of_an_apus_table_lands_in_its_own_place(lockstep, rocm):
    bench = lockstep(boards(cards.STRIX_HALO, 1), rocm=rocm)
    bench.gpu.throttled = {"spl": 0.9, "ppt": 0.8, "soc": 0.2, "core": 0.7, "prochot": 0.05}
    (gpu,) = bench.run(10).gpus
    sensors = gpu.readings.sensors
    assert (gpu.source, sensors.power_watts) == (rocm or "sysfs", 7)
    assert sensors.temperature_celsius == {"edge": 33, "soc": 30.5}
    assert sensors.clock_hertz == {"gfx": 791e6, "soc": 1120e6, "memory": 893e6}
    assert gpu.readings.throttled_ratio == approx({"power": 0.9, "thermal": 0.2, "prochot": 0.05})


@both_sources
def test_a_partition_has_only_its_own_memory_under_amds_packaged_driver(lockstep, rocm):
    bench = lockstep(boards(cards.MI300X, 1, 8), kernel=KERNELS["out-of-tree"], rocm=rocm)
    for partition in (1, 6):
        load(bench, 0.5, partition=partition, vram_bytes=20 * GIB)
    scrape = bench.scrape()
    files = (bench.node.root / kfd.KFD).glob("topology/nodes/*/mem_banks/0/used_memory")
    assert [int(file.read_text()) for file in files] == [scrape.value("memory_used_bytes")] * 8
    expected = dict.fromkeys("01234567", 0) | {"1": 20 * GIB, "6": 20 * GIB}
    assert scrape.by("partition", "partition_memory_used_bytes") == expected
    bench.node.tree.remove("proc/2")  # outside the host's PID namespace, nothing tells them apart
    assert not bench.scrape().all("partition_memory_used_bytes")
