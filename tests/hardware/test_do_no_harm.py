"""Which files are opened, and how often, as inotify sees it."""

import ctypes
import os
import struct
from collections import Counter

import pytest

from rocm_exporter.simulator import amdgpu, cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, add_process, steady

IN_OPEN, IN_CLOSE_NOWRITE = 0x20, 0x10


@pytest.fixture
def watch():
    libc = ctypes.CDLL(None)
    events = libc.inotify_init1(os.O_NONBLOCK)

    def opened():
        """The names opened since the last call."""
        names = Counter()
        try:
            data = os.read(events, 1 << 22)
        except BlockingIOError:
            return names
        while data:
            _, mask, _, length = struct.unpack_from("iIII", data)
            names[data[16 : 16 + length].rstrip(b"\0").decode()] += bool(mask & IN_OPEN)
            data = data[16 + length :]
        return names

    def start(*folders):
        for folder in folders:  # closes too, or the kernel merges repeated opens
            assert libc.inotify_add_watch(events, bytes(folder), IN_OPEN | IN_CLOSE_NOWRITE) > 0
        return opened

    yield start
    os.close(events)


def device_folders(bench):
    device = bench.node.root / amdgpu.device_folder(bench.gpu.address)
    hwmon = bench.node.root / amdgpu.hwmon_folder(bench.gpu)
    return [
        device,
        hwmon,
        *device.glob("ras"),
        bench.node.root / "dev/dri",
        bench.node.root / "dev",
    ]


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
        read_at += [bench.node.seconds] * opened()["gpu_busy_percent"]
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
