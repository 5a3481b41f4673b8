"""Which files are opened, and how often, as inotify sees it."""

import ctypes
import os
import shutil
import struct
from collections import Counter

import pytest

from rocm_exporter.capture.recorder import record
from rocm_exporter.hardware.messages import ReadStatus
from rocm_exporter.simulator import amdgpu, cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, add_process, steady

IN_MODIFY, IN_CLOSE_WRITE, IN_CLOSE_NOWRITE, IN_OPEN = 0x2, 0x8, 0x10, 0x20
EVENTS = IN_MODIFY | IN_CLOSE_WRITE | IN_CLOSE_NOWRITE | IN_OPEN
REGISTERS = ("cu_occupancy", "pcie_replay_count", "current_compute_partition", "xgmi_error")


@pytest.fixture
def watch():
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_NONBLOCK)

    def opened():
        """The names opened since the last call, but for the simulator's writes."""
        names, written = Counter(), set()
        try:
            data = os.read(events, 1 << 22)
        except BlockingIOError:
            return names
        while data:
            _, mask, _, length = struct.unpack_from("iIII", data)
            name = data[16 : 16 + length].rstrip(b"\0").decode()
            names[name] += 1 if mask & IN_OPEN else 0
            if mask & IN_MODIFY:
                written.add(name)
            elif mask & IN_CLOSE_WRITE and name in written:
                written.remove(name)
                names[name] -= 1
            data = data[16 + length :]
        return +names

    def start(*folders):
        for folder in folders:  # closes too, or the kernel merges repeated opens
            assert libc.inotify_add_watch(events, bytes(folder), EVENTS) > 0
        return opened

    yield start
    os.close(events)


def device_folders(bench):
    device = bench.node.root / bench.gpu.folder
    hwmon = bench.node.root / amdgpu.hwmon_folder(bench.gpu)
    return [
        device,
        hwmon,
        *device.glob("ras"),
        bench.node.root / "dev/dri",
        bench.node.root / "dev",
    ]


def shared_by_jobs(bench, gpu, jobs=(1, 2), load=0.4):
    """Returns the folders of the GPU's files that read registers."""
    works = [
        bench.node.start(Workload(gpu=gpu, demand=steady(load), cgroup=tenants.slurm_job(job)))
        for job in jobs
    ]
    stats = [f"{KFD}/proc/{work.pid}/stats_{bench.node.kfd_ids[gpu, 0]}" for work in works]
    return [bench.node.root / folder for folder in (gpu.folder, *stats)]


def registers(names):
    return {name for name in REGISTERS if names[name]}


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize("rocm", ["amdsmi", "old_amdsmi"])
@pytest.mark.parametrize("is_logged", [True, False])
def test_no_register_is_read_in_a_reset(lockstep, watch, kernel, rocm, is_logged):
    bench = lockstep(boards(cards.MI250X, 2), kernel=kernel, rocm=rocm)
    opened = watch(*shared_by_jobs(bench, bench.node.gpus[1]))
    bench.run(10)
    assert registers(opened()) == {"cu_occupancy", "pcie_replay_count"}
    with FAULTS["reset"](bench.node, bench.gpu):
        if not is_logged:
            (bench.node.root / "dev/kmsg").write_text("")
        bench.run(40)
        bench.restart_worker()
        snapshot = bench.sample()
        assert not registers(opened())
        expected = [["reset"], ["hive_reset"]] if is_logged else [["no_data"]] * 2
        assert [[f.reason for f in gpu.health.findings] for gpu in snapshot.gpus] == expected
    bench.run(10)
    assert registers(opened()) == {"cu_occupancy", "pcie_replay_count"}


def test_nor_when_a_gpu_returns_from_another_worker_as_a_reset_begins(lockstep, watch):
    """The library then gives the table that it read before the GPU went, with no error."""
    bench = lockstep(boards(cards.MI250X, 2))
    opened = watch(*shared_by_jobs(bench, bench.gpu))
    bench.run(10)
    bench.hung = {bench.gpu.address: "a read of its sensors hangs"}
    bench.run(10)
    bench.hung = {}
    for gpu in bench.node.gpus:
        gpu.firmware = Firmware.IN_RESET
    opened()
    bench.sample()
    assert not registers(opened())
    assert [gpu.status for gpu in bench.reading.gpus] == [ReadStatus.RESETTING] * 2


@pytest.mark.parametrize("sign", ["a peer's line", "an unnamed line", "a peer's refusal"])
def test_nor_of_a_gpu_that_still_answers_while_its_hive_is_reset(lockstep, watch, sign):
    gpus = boards(cards.MI300X, 3)
    gpus[2].hive += 1
    bench = lockstep(gpus)
    folders = shared_by_jobs(bench, gpus[1])
    shared_by_jobs(bench, gpus[2], jobs=(3, 4))
    bench.sample()
    if sign == "a peer's refusal":
        gpus[0].firmware = Firmware.IN_RESET
    else:
        bench.node.log(gpus[0] if sign == "a peer's line" else None, "[drm] GPU reset begin!")
    opened = watch(*folders)
    bench.run(35)
    assert not registers(opened())
    assert bench.snapshot.gpus[1].readings.sensors.utilization_ratio == 0.8
    elsewhere = [use.occupancy for use in bench.reading.gpus[2].uses]
    assert (None in elsewhere) == (sign == "an unnamed line")


@pytest.mark.parametrize("rocm", ["amdsmi", "old_amdsmi"])
def test_no_register_of_a_virtual_function_is_read_on_a_sample(lockstep, watch, rocm):
    bench = lockstep(boards(cards.MI300X_VF, 1), rocm=rocm)
    opened = watch(*shared_by_jobs(bench, bench.gpu))
    bench.sample()
    assert registers(opened()) == {"current_compute_partition"}
    snapshot = bench.run(60)
    assert not registers(opened())
    assert [container.usage[0].method for container in snapshot.containers] == ["even"] * 2


@pytest.mark.parametrize(
    ("setting", "jobs", "load", "reads"),
    [
        ("containers", (1, 2), 0.4, 2),
        ("containers", (1, 2), 0, 0),
        ("containers", (1, 1), 0.4, 0),
        ("processes", (1, 1), 0.4, 2),
        ("processes", (1,), 0.4, 0),
        ("off", (1, 2), 0.4, 0),
        (False, (1, 2), 0.4, 0),  # as YAML reads a bare off
    ],
)
def test_occupancy_is_read_only_to_divide_a_load(lockstep, watch, setting, jobs, load, reads):
    bench = lockstep(boards(cards.MI300X, 1), occupancy=setting)
    opened = watch(*shared_by_jobs(bench, bench.gpu, jobs, load))
    snapshot = bench.sample()
    assert opened()["cu_occupancy"] == reads
    assert sum(c.usage[0].utilization_ratio for c in snapshot.containers) == load * len(jobs)


def test_a_firmware_that_times_out_is_asked_once_a_sample(lockstep, watch):
    bench = lockstep(boards(cards.MI300X, 1))
    folders = shared_by_jobs(bench, bench.gpu)
    bench.sample()
    bench.gpu.firmware = Firmware.TIMES_OUT
    bench.sample()
    opened = watch(*folders, *device_folders(bench))
    bench.run(60)
    names = opened()
    asking = ("gpu_metrics", "_percent", "_input", "_average", "_cap", "_crit", "aca_umc")
    assert {name: n for name, n in names.items() if name.endswith(asking)} == {
        "gpu_busy_percent": 12
    }
    assert not registers(names)


def test_one_table_read_a_sample_and_identity_once(lockstep, watch):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.sample()
    opened = watch(*device_folders(bench))
    bench.run(60)
    names = opened()
    assert names["gpu_metrics"] == 2 * 12  # in one call, the library opens it twice
    assert names["aca_umc"] == 2
    assert not names.keys() & {"serial_number", "vbios_version", "renderD128", "kfd", "pcie_bw"}


@pytest.mark.parametrize("rocm", ["amdsmi", None])
def test_a_sleeping_card_is_left_alone(lockstep, watch, rocm):
    bench = lockstep(boards(cards.RX7900XTX, 1), rocm=rocm)
    bench.sample()
    bench.gpu.suspended = True
    opened = watch(*device_folders(bench))
    bench.run(120)
    scrape = bench.scrape()
    assert not [name for name in opened() if name.endswith(("_input", "metrics", "percent", "128"))]
    assert (scrape.value("up"), scrape.value("asleep")) == (1, 1)
    assert scrape.value("health_state", state="healthy") == 1
    assert scrape.value("memory_used_bytes") == amdgpu.DRIVER_VRAM_BYTES
    assert not scrape.all("power_watts") + scrape.all("temperature_celsius")


def test_ecc_is_not_queried_on_a_sleeping_card(lockstep, watch):
    bench = lockstep(boards(cards.MI250X, 1), rocm=None)
    bench.gpu.suspended = True
    opened = watch(*device_folders(bench))
    assert bench.run(60).gpus[0].health.state == "unknown"  # it may have errors that we cannot see
    assert "umc_err_count" not in opened()


@pytest.mark.parametrize("interval", [1, 5])
def test_an_idle_card_gets_time_to_fall_asleep(lockstep, watch, interval):
    bench = lockstep(boards(cards.RX7900XTX, 1), rocm=None, interval=interval)
    opened = watch(*device_folders(bench))
    read_at = []
    for _ in range(30 // interval):
        gpu = bench.sample().gpus[0]
        assert (gpu.up, gpu.health.state) == (True, "healthy")
        assert gpu.age_seconds <= 2 * interval
        read_at += [bench.node.seconds] * opened()["gpu_metrics"]
    assert read_at[1] - read_at[0] > 5
    assert read_at[-1] - read_at[-2] == interval  # it stayed awake, as one with a screen does
    assert gpu.readings.counters.energy_joules == 18 * (30 - interval)


def test_work_ends_a_rest_at_once(lockstep):
    bench = lockstep(boards(cards.RX7900XTX, 1), rocm=None, interval=1)
    bench.run(2)
    bench.node.start(Workload(gpu=bench.gpu, kind="gfx", demand=steady(0.7)))
    assert bench.scrape().value("utilization_ratio") == 0.7


def test_proc_is_not_searched_on_every_sample(lockstep, watch):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, interval=1)
    for pid in range(10_000, 11_000):
        add_process(bench.node.tree, pid, "bash", "/")
    bench.sample()
    opened = watch(*(bench.node.root / f"proc/{pid}" for pid in range(10_000, 11_000)))
    bench.run(20)
    assert 0 < opened()["fd"] <= 200


@pytest.mark.parametrize("firmware", [Firmware.AFTER_FATAL_ERROR, Firmware.OFF_THE_BUS])
def test_a_dead_gpu_is_not_asked_for_its_partition_mode(lockstep, watch, firmware):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None)
    opened = watch(*shared_by_jobs(bench, bench.gpu))
    shutil.rmtree(bench.node.root / KFD / "topology/nodes")  # so that the ids must be derived
    bench.gpu.firmware = firmware
    assert not bench.sample().gpus[0].up
    assert not registers(opened())


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("all is well", {"cu_occupancy", "pcie_replay_count", "current_compute_partition"}),
        ("occupancy is off", {"pcie_replay_count", "current_compute_partition"}),
        ("a peer refuses", set()),
        ("a peer logs a reset", set()),
        ("it has just died", set()),
    ],
)
def test_a_capture_takes_the_same_care(lockstep, watch, case, expected):
    occupancy = "off" if case == "occupancy is off" else "containers"
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, occupancy=occupancy)
    folders, peer = shared_by_jobs(bench, bench.gpu), bench.node.gpus[1]
    if case == "a peer refuses":
        peer.firmware = Firmware.IN_RESET
    snapshot = bench.sample()
    if case == "a peer logs a reset":
        bench.node.log(peer, "[drm] GPU reset begin!")
    if case == "it has just died":
        bench.gpu.firmware = Firmware.AFTER_FATAL_ERROR
    bench.node.step(1)
    opened = watch(*folders)
    record(bench.settings, snapshot)
    assert registers(opened()) == expected
