"""What each kind of GPU gives, through the real library and through sysfs."""

import shutil
from dataclasses import replace

import pytest
from pytest import approx

from rocm_exporter.hardware import progress
from rocm_exporter.model import Counters
from rocm_exporter.simulator import amdgpu, cards
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import require

both_sources = pytest.mark.parametrize("rocm", ["amdsmi", None])


def one(card=cards.MI300X, partitions=1):
    return boards(card, 1, partitions)


def load(bench, ratio, gpu=None, **options):
    return bench.node.start(Workload(gpu=gpu or bench.gpu, demand=steady(ratio), **options))


def overwrite(bench, name, content, *, hwmon=False):
    bench.gpu.table_frozen = True  # so that the simulator leaves the file alone
    folder = amdgpu.hwmon_folder(bench.gpu) if hwmon else bench.gpu.folder
    bench.node.tree.write(folder, {name: content})


@both_sources
def test_mi300x(lockstep, rocm):
    bench = lockstep(boards(cards.MI300X, 2), rocm=rocm)
    load(bench, 0.5, vram_bytes=10 * GIB)
    bench.gpu.ecc["gfx", "ce"], bench.gpu.bad_pages = 7, "RR"
    scrape, gpu = bench.scrape(600), {"gpu": "0000:05:00.0"}
    assert scrape.by("source", "source_info", **gpu) == {rocm or "sysfs": 1}
    assert scrape.by("gpu", "utilization_ratio") == {"0000:05:00.0": 0.5, "0000:7d:00.0": 0}
    assert scrape.value("memory_controller_utilization_ratio", **gpu) == 0.28
    assert scrape.value("memory_used_bytes", **gpu) == 10 * GIB + 283 * MIB
    assert scrape.value("memory_size_bytes", **gpu) == 196592 * MIB
    assert scrape.value("gtt_used_bytes", **gpu) == 22 * MIB
    assert scrape.value("power_watts", **gpu) == 442
    assert scrape.value("power_cap_watts", **gpu) == 750
    assert scrape.value("temperature_celsius", sensor="hotspot", **gpu) == 60
    assert scrape.value("temperature_celsius", sensor="edge", **gpu) is None
    limits = scrape.by("limit", "temperature_limit_celsius", sensor="memory", **gpu)
    assert limits == {"critical": 105, "emergency": 115}
    assert scrape.value("clock_hertz", clock="gfx", **gpu) == 2.1e9
    assert scrape.value("ecc_errors_total", block="gfx", error_type="correctable", **gpu) == 7
    assert scrape.by("status", "bad_pages", **gpu) == {"retired": 2, "pending": 0, "failed": 0}
    assert scrape.value("pcie_link_lanes", **gpu) == 16
    assert scrape.value("pcie_link_transfers_per_second", **gpu) == 32e9
    assert not scrape.all("fan_speed_rpm") + scrape.all("voltage_volts")
    assert not scrape.all("partition_info")
    assert scrape.all("info", **gpu)[0].labels == {
        **gpu,
        **({"uuid": "5a0074a1-0000-1000-8017-c3e90317155d"} if rocm else {}),
        "index": "0",
        "serial": "692412000101",
        "model": "AMD Instinct MI300X",
        "part_number": "102-G30211-0C",
        "device_id": "0x74a1",
        "gfx_target": "gfx942",
        "compute_units": "304",
        "driver_version": "6.16.6",
        "vbios_version": "113-SIM74A1-100",
        "numa_node": "0",
        "render_node": "renderD128",
        "compute_partition": "SPX",
        "memory_partition": "NPS1",
        "board": "0000:05:00.0",
        "hive": "d2c941e70b3588a1",
        "simulated": "true",
    }


@both_sources
def test_links_and_throttling_come_from_the_table(lockstep, rocm):
    bench = lockstep(boards(cards.MI300X, 2), rocm=rocm)
    gpu = {"gpu": bench.gpu.address}
    before = bench.scrape()
    load(bench, 1.0)
    bench.node.step(2)
    bench.node.stop(bench.node.workloads[0].pid)
    after = bench.scrape(3)
    assert after.value("throttled_ratio", cause="power", **gpu) == approx(0.4)
    assert after.value("throttled_seconds_total", cause="power", **gpu) == approx(2)
    assert after.value("throttled_seconds_total", cause="thermal", **gpu) == 0
    assert after.value("busy_seconds_total", **gpu) == approx(
        2
    )  # though both samples found it idle
    assert after.by("link", "xgmi_link_up", **gpu) == dict.fromkeys("1234567", 1)
    read = [scrape.value("xgmi_read_bytes_total", link="1", **gpu) for scrape in (before, after)]
    assert read[1] - read[0] == 8 * 2 * 2_001_000 * 1024
    assert after.value("pcie_traffic_bytes_per_second", **gpu) == 192e6 / 8


@both_sources
def test_radeon_desktop(lockstep, rocm):
    bench = lockstep("radeon", rocm=rocm)
    load(bench, 1.0)
    scrape, radeon = bench.scrape(600), {"gpu": "0000:03:00.0"}
    sources = {s.labels["gpu"]: s.labels["source"] for s in scrape.all("source_info")}
    assert sources == {"0000:03:00.0": rocm or "sysfs", "0000:c5:00.0": "sysfs"}  # and no BMC
    assert scrape.by("gpu", "power_watts") == {"0000:03:00.0": 327, "0000:c5:00.0": 4}
    assert scrape.by("gpu", "fan_speed_rpm") == {"0000:03:00.0": 1900}
    assert scrape.value("fan_duty_ratio") == approx(0.59, abs=0.01)
    assert scrape.value("voltage_volts", rail="gfx", **radeon) == 1.05
    assert scrape.value("throttled_ratio", cause="power") == 1
    assert scrape.all("info", **radeon)[0].labels.get("model") == (
        rocm and "AMD Radeon RX 7900 XTX"
    )
    assert not scrape.all("ecc_errors_total")
    later = bench.scrape(10)
    assert later.value("energy_joules_total", **radeon) == 3270  # its own counter stays at 0
    assert later.by("method", "energy_method_info", **radeon) == {"integrated": 1}


def test_without_kfd(lockstep):
    bench = lockstep("radeon", has_kfd=False)
    load(bench, 0.3, kind="gfx")
    gpu = bench.run(10).gpus[0]
    assert (gpu.source, gpu.readings.sensors.utilization_ratio) == ("sysfs", 0.3)
    assert "libamd_smi did not start" in gpu.source_note
    assert bench.snapshot.containers[0].usage[0].utilization_ratio == 0.3


@pytest.mark.parametrize("rocm", ["amdsmi", "old_amdsmi", None])
def test_mi250x_has_power_on_its_first_dies_only(lockstep, rocm):
    bench = lockstep("mi250x", rocm=rocm)
    dies = [gpu.address for gpu in bench.node.gpus]
    load(bench, 0.8, bench.node.gpus[1])
    bench.run(15)
    scrape = bench.scrape()
    assert len(scrape.all("source_info", source="amdsmi")) == (8 if rocm else 0)
    for family in ("power_watts", "power_cap_watts", "energy_joules_total"):
        assert list(scrape.by("gpu", family)) == dies[::2]
    assert scrape.value("power_watts", gpu=dies[0]) == 278
    assert scrape.value("utilization_ratio", gpu=dies[1]) == 0.8
    assert scrape.value("busy_seconds_total", gpu=dies[1]) == approx(12)
    assert [gpu.info.board for gpu in bench.snapshot.gpus[:4]] == [dies[0]] * 2 + [dies[2]] * 2
    assert not scrape.all("fan_speed_rpm")


@both_sources
def test_mi300a_has_no_vram_figure(lockstep, rocm):
    bench = lockstep("mi300a", rocm=rocm)
    load(bench, 0.4)
    scrape = bench.scrape()
    assert scrape.value("utilization_ratio", gpu=bench.gpu.address) == 0.4
    assert not scrape.all("memory_used_bytes") + scrape.all("memory_size_bytes")


@pytest.mark.parametrize("partitions", [2, 4, 8])
def test_partitions_have_load_and_memory_and_the_board_has_the_sensors(lockstep, partitions):
    bench = lockstep(one(replace(cards.MI300X, table="1.9"), partitions))
    load(bench, 0.8, partition=1, vram_bytes=GIB)
    bench.sample()
    scrape = bench.scrape()
    idle = dict.fromkeys(map(str, range(partitions)), 0)
    assert scrape.by("partition", "partition_utilization_ratio") == idle | {"1": 0.8}
    assert scrape.by("partition", "partition_busy_seconds_total") == approx(idle | {"1": 4})
    assert scrape.by("partition", "partition_memory_used_bytes") == idle | {"1": GIB}
    assert scrape.value("partition_memory_size_bytes", partition="1") == 196592 * MIB // partitions
    assert scrape.value("utilization_ratio") == 0.8 / partitions
    assert len(scrape.all("power_watts") + scrape.all("up")) == 2
    assert scrape.value("health_state", state="healthy") == 1


@both_sources
@pytest.mark.parametrize("table", ["1.6", "1.7", "1.8", "1.9"])
def test_every_partition_has_its_own_load(lockstep, rocm, table):
    """libamd_smi 27.1 reads the partition blocks of table 1.8 at the wrong offsets."""
    bench = lockstep(one(replace(cards.MI300X, table=table), partitions=8), rocm=rocm)
    loads = {str(partition): (partition + 1) / 10 for partition in range(8)}
    for partition, ratio in loads.items():
        load(bench, ratio, partition=int(partition))
    bench.sample()
    scrape = bench.scrape(10)
    assert scrape.by("source", "source_info") == {rocm or "sysfs": 1}
    assert scrape.by("partition", "partition_utilization_ratio") == loads
    busy = scrape.by("partition", "partition_busy_seconds_total")
    assert busy == approx({partition: ratio * 10 for partition, ratio in loads.items()})


@pytest.mark.parametrize("watts", [254, 255, 256])
def test_a_true_value_that_looks_like_a_sentinel_survives(lockstep, watts):
    bench = lockstep(one())
    overwrite(bench, "gpu_metrics", metrics_table(bench.gpu, current_socket_power=watts))
    load(bench, 0, vram_bytes=(65535 - 283) * MIB)
    scrape = bench.scrape()
    assert (scrape.value("power_watts"), scrape.value("memory_used_bytes")) == (watts, 65535 * MIB)


@pytest.mark.parametrize("activity", [65535, 449])
def test_an_unset_or_impossible_field_is_absent_and_the_rest_stay(lockstep, activity):
    bench = lockstep(one())
    table = metrics_table(bench.gpu, average_gfx_activity=activity, temperature_mem=65535)
    overwrite(bench, "gpu_metrics", table)
    overwrite(bench, "gpu_busy_percent", activity)
    scrape = bench.scrape()
    assert not scrape.all("utilization_ratio") + scrape.all("busy_seconds_total")
    celsius = scrape.by("sensor", "temperature_celsius")
    assert (celsius.keys(), celsius["memory"]) == ({"hotspot", "vr_soc", "memory"}, 31)  # hwmon's
    assert scrape.value("power_watts") == 133


def test_a_field_that_the_table_lacks_comes_from_hwmon(lockstep):
    bench = lockstep(one())
    overwrite(bench, "gpu_metrics", metrics_table(bench.gpu, current_socket_power=65535))
    overwrite(bench, "power1_input", 140_000_000, hwmon=True)
    assert bench.scrape().value("power_watts") == 140


def test_utilization_is_the_average_and_never_one_xccs(lockstep):
    bench = lockstep(one())
    table = metrics_table(bench.gpu, average_gfx_activity=1, gfx_busy_inst=[19] + [0] * 7)
    overwrite(bench, "gpu_metrics", table)
    assert bench.scrape().value("utilization_ratio") == 0.01


def test_activity_pinned_at_100_raises_no_finding(lockstep):
    bench = lockstep(one())
    overwrite(bench, "gpu_metrics", metrics_table(bench.gpu, average_gfx_activity=100))
    gpu = bench.sample().gpus[0]
    assert (gpu.readings.sensors.utilization_ratio, gpu.health.state) == (1, "healthy")


@both_sources
@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda table: b"", "gives no metrics table"),
        (lambda table: table[:24], "cut short, at 24"),
        (lambda table: table[:110], "cut short, at 110"),
        (lambda table: table[: len(table) // 2], "cut short"),
        (lambda table: bytes([table[0] - 8]) + table[1:], "has 3864 bytes, and not 3872"),
        (lambda table: table[:3] + b"\x2a" + table[4:], "does not decode table 1.42"),
    ],
    ids=["empty", "cut early", "cut after its clock", "cut in half", "wrong size", "unknown"],
)
def test_text_files_stand_in_for_a_bad_table_until_it_is_back(lockstep, rocm, spoil, reason):
    bench = lockstep(boards(cards.MI300X, 2), rocm=rocm)
    load(bench, 0.5)
    info = bench.sample().gpus[0].info
    bench.node.step(1)
    overwrite(bench, "gpu_metrics", spoil(metrics_table(bench.gpu, system_clock_counter=7)))
    scrape = bench.scrape()
    first, second = bench.snapshot.gpus
    assert (first.source, first.table_decoded, second.source) == ("sysfs", False, rocm or "sysfs")
    assert reason in first.source_note
    assert (first.readings.sensors.power_watts, first.info) == (442, info)
    assert not scrape.all("xgmi_link_up", gpu=first.address)
    unused = scrape.by("gpu", "metrics_table_info", unused="true")
    assert list(unused) == ([first.address] if first.table_version else [])
    bench.gpu.table_frozen = False
    assert bench.scrape().all("xgmi_link_up", gpu=first.address)
    assert bench.snapshot.gpus[0].source == second.source


def test_no_counter_leaps_or_loses_a_step_when_the_decoder_takes_over(lockstep):
    bench = lockstep(boards(replace(cards.MI300X, table="1.7"), 2))
    load(bench, 1.0)
    bench.gpu.replays_per_second, gpu = 1, {"gpu": bench.gpu.address}
    bench.run(20)
    without = frozenset({(progress.LIBRARY_TABLE, bench.gpu.address)})
    scrapes = [bench.scrape(left_out=calls) for calls in (frozenset(), without, frozenset())]
    assert [s.all("source_info", **gpu)[0].labels["source"] for s in scrapes] == [
        "amdsmi", "sysfs", "amdsmi",
    ]  # fmt: skip
    for family, labels, step in (
        ("energy_joules_total", {}, 3750),
        ("throttled_seconds_total", {"cause": "power"}, 5),
        ("pcie_errors_total", {"kind": "replay"}, 5),
    ):
        first, *later = (scrape.value(family, **gpu, **labels) for scrape in scrapes)
        assert later == approx([first + step, first + 2 * step])


def test_a_library_older_than_the_driver(lockstep):
    bench = lockstep(one(), rocm="old_amdsmi")
    load(bench, 0.5)
    scrape = bench.scrape()
    assert scrape.by("source", "source_info") == {"sysfs": 1}
    assert scrape.all("metrics_table_info")[0].labels == {"gpu": "0000:05:00.0", "version": "1.8"}
    assert scrape.all("throttled_seconds_total")
    assert scrape.all("exporter_info")[0].labels["library_version"] == "24.5.2"
    assert scrape.value("utilization_ratio") == 0.5


@pytest.mark.parametrize(
    ("wrapper", "library"), [("amdsmi", "old_amdsmi"), ("old_amdsmi", "amdsmi")]
)
def test_a_mismatched_wrapper_is_refused(lockstep, tmp_path, wrapper, library):
    shutil.copytree(require(wrapper) / "rocm/share", tmp_path / "share")
    (tmp_path / "lib").symlink_to(require(library) / "rocm/lib")
    env = [f"ROCM_PATH={tmp_path}", f"AMDSMI_LIB_OVERRIDE={tmp_path}/lib/libamd_smi.so"]
    snapshot = lockstep("mi250x", env=env).sample()
    assert {(gpu.up, gpu.source) for gpu in snapshot.gpus} == {(True, "sysfs")}
    assert "does not match libamd_smi" in snapshot.exporter.features["amdsmi"].detail


def test_no_wrapper(lockstep, tmp_path):
    snapshot = lockstep(one(), env=[f"ROCM_PATH={tmp_path}"]).sample()
    assert (snapshot.gpus[0].up, snapshot.gpus[0].source) == (True, "sysfs")
    assert f"no amdsmi wrapper in {tmp_path}" in snapshot.gpus[0].source_note


def test_silent_sensors_give_no_zeros_and_spare_the_rest(lockstep):
    bench = lockstep(boards(cards.MI300X, 2))
    bench.sample()
    bench.gpu.firmware = Firmware.TIMES_OUT
    scrape = bench.scrape()
    assert list(scrape.by("gpu", "up").values()) == [0, 1]
    for family in ("utilization_ratio", "power_watts", "energy_joules_total", "busy_seconds_total"):
        assert list(scrape.by("gpu", family)) == ["0000:7d:00.0"]
    assert len(scrape.all("memory_used_bytes")) == 2


def test_ecc_is_absent_while_it_cannot_be_queried_and_is_read_every_30_s(lockstep):
    bench = lockstep(one(), rocm=None)
    bench.gpu.ras_ready = False
    assert bench.sample().gpus[0].readings.counters.ecc_errors == Counters().ecc_errors
    bench.gpu.ras_ready = True
    assert bench.run(30).gpus[0].readings.counters.ecc_errors["umc"]["correctable"] == 0
    bench.gpu.ecc["umc", "ce"] = 3
    assert bench.run(25).gpus[0].readings.counters.ecc_errors["umc"]["correctable"] == 0
    assert bench.run(5).gpus[0].readings.counters.ecc_errors["umc"]["correctable"] == 3


def test_a_missing_field_is_asked_for_again(lockstep):
    bench = lockstep(one(), rocm=None)
    folder = bench.gpu.folder
    bench.node.tree.remove(f"{folder}/product_number")
    assert bench.sample().gpus[0].info.part_number is None
    bench.node.tree.write(folder, {"product_number": "102-X"})
    assert bench.run(30).gpus[0].info.part_number == "102-X"
