"""A busy GPU whose clock does not rise is unhealthy, and a slow clock that has a reason is not."""

from dataclasses import replace

import pytest

from rocm_exporter.hardware import files, sensor_files
from rocm_exporter.hardware.users import UserReader
from rocm_exporter.simulator import amdgpu, cards, tenants
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.remembered import DAY, reasons

both_sources = pytest.mark.parametrize("rocm", ["amdsmi", None])
STUCK = ["clock_stuck"]


def slowed(lockstep, mhz, card=cards.MI300X, *, partitions=1, busy=(0,), xccs=None, **options):
    """One GPU, with work on the `busy` partitions, and by default every XCC at that clock."""
    bench = lockstep(boards(card, 1, partitions), **{"rocm": None, **options})
    bench.gpu.slow_xccs = dict.fromkeys(range(card.xccs) if xccs is None else xccs, mhz)
    bench.jobs = [start(bench, 1, partition) for partition in busy]
    return bench


def start(bench, load, partition=0):
    job = tenants.slurm_job(7)
    return bench.node.start(
        Workload(gpu=bench.gpu, partition=partition, demand=steady(load), cgroup=job)
    )


def verdict(bench):
    return reasons(bench.run(90, step=15))


def evidence(bench):
    return [finding.evidence for finding in bench.run(90, step=15).gpus[0].health.findings]


@both_sources
@pytest.mark.parametrize("kernel", ["6.12", "7.3", "out-of-tree"])
@pytest.mark.parametrize("card", [cards.MI300X, cards.MI300X_VF], ids=["host", "guest"])
def test_the_reported_board(lockstep, rocm, kernel, card):
    bench = slowed(lockstep, 59, card, kernel=KERNELS[kernel], rocm=rocm)
    assert reasons(bench.run(60, step=15)) == []
    (gpu,) = bench.sample(15).gpus
    assert (gpu.readings.sensors.utilization_ratio, gpu.readings.sensors.power_watts) == (1, 150)
    (finding,) = gpu.health.findings
    assert (finding.reason, finding.state) == ("clock_stuck", "unhealthy")
    assert finding.evidence == "it is busy, at only 59 MHz"


@pytest.mark.parametrize("card", [cards.MI300A, cards.MI355X, cards.MI250X], ids=lambda c: c.name)
def test_other_instincts(lockstep, card):
    assert verdict(slowed(lockstep, 59, card, rocm="amdsmi")) == STUCK


@pytest.mark.parametrize("missing", ["pp_dpm_sclk", "gpu_metrics"])
def test_without_a_file(lockstep, monkeypatch, missing):
    written = amdgpu._firmware_files
    monkeypatch.setattr(
        amdgpu,
        "_firmware_files",
        lambda gpu: {k: v for k, v in written(gpu).items() if k != missing},
    )
    assert verdict(slowed(lockstep, 59)) == STUCK


@both_sources
@pytest.mark.parametrize(("partitions", "busy"), [(1, [0]), (2, [1]), (8, [5])])
def test_one_xcc(lockstep, rocm, partitions, busy):
    bench = slowed(lockstep, 59, partitions=partitions, busy=busy, xccs=[5], rocm=rocm)
    assert evidence(bench) == ["XCC 5 is busy, at only 59 MHz"]


def test_the_cap_does_not_explain_one_xcc(lockstep):
    bench = slowed(lockstep, 59, xccs=[5])
    bench.gpu.throttled = {"ppt": 1.0}
    assert verdict(bench) == STUCK


@both_sources
@pytest.mark.parametrize("kernel", ["6.12", "7.3"])
@pytest.mark.parametrize("shows_idle_as_busy", [False, True])
def test_an_idle_partition_may_sleep(lockstep, rocm, kernel, shows_idle_as_busy):
    options = {"kernel": KERNELS[kernel], "rocm": rocm}
    bench = slowed(lockstep, 59, partitions=8, busy=range(7), xccs=[7], **options)
    bench.gpu.shows_idle_as_busy = shows_idle_as_busy
    assert verdict(bench) == []


@both_sources
@pytest.mark.parametrize(("mhz", "is_held"), [(132, False), (132, True), (95, True), (59, False)])
def test_firmware_that_shows_an_idle_gpu_as_busy(lockstep, rocm, mhz, is_held):
    bench = slowed(lockstep, mhz, busy=(), rocm=rocm)
    bench.gpu.shows_idle_as_busy = True
    if is_held:
        start(bench, 0)
    assert verdict(bench) == []
    assert bench.snapshot.gpus[0].readings.sensors.utilization_ratio == 1


def test_an_idle_gpu(lockstep):
    bench = slowed(lockstep, 4, busy=())
    start(bench, 0)
    assert verdict(bench) == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [({}, STUCK), ({"occupancy": "off"}, []), ({"card": cards.MI300X_VF}, []), ({"xccs": [5]}, [])],
)
def test_at_an_idle_gpus_clock_only_waves_prove_work(lockstep, options, expected):
    assert verdict(slowed(lockstep, 132, **options)) == expected


@both_sources
def test_an_operators_limit_at_the_lowest_level(lockstep, rocm):
    assert verdict(slowed(lockstep, 500, rocm=rocm)) == []


def test_the_lowest_level_is_the_boards_own(lockstep, monkeypatch):
    monkeypatch.setattr(amdgpu, "LOWEST_LEVEL_MHZ", 200)
    assert verdict(slowed(lockstep, 200)) == []


@pytest.mark.parametrize("kernel", ["6.12", "7.3"])
def test_a_low_power_cap(lockstep, kernel):
    card = replace(cards.MI300X, cap_watts=140)
    assert verdict(slowed(lockstep, 59, card, kernel=KERNELS[kernel])) == []


@pytest.mark.parametrize(("cap", "expected"), [(200, []), (750, STUCK)])
def test_firmware_that_blames_the_cap(lockstep, cap, expected):
    bench = slowed(lockstep, 59, replace(cards.MI300X, cap_watts=cap))
    bench.gpu.throttled = {"ppt": 1.0}
    assert verdict(bench) == expected


@pytest.mark.parametrize("kernel", ["6.12", "7.3"])
@pytest.mark.parametrize("throttler", ["socket_thm", "prochot"])
def test_heat_has_its_own_finding(lockstep, kernel, throttler):
    bench = slowed(lockstep, 59, kernel=KERNELS[kernel])
    bench.gpu.throttled = {throttler: 1.0}
    assert verdict(bench) == ["thermal_throttling"]


def test_heat_that_only_a_sensor_shows(lockstep):
    bench = slowed(lockstep, 59)
    bench.gpu.hotspot_override = 98
    assert verdict(bench) == []


@pytest.mark.parametrize("card", [cards.RX7900XTX, cards.STRIX_HALO], ids=lambda c: c.name)
def test_a_radeon_is_not_judged(lockstep, card):
    bench = slowed(lockstep, 59, card, busy=())
    bench.gpu.shows_idle_as_busy = True
    start(bench, 0)
    assert verdict(bench) == []


def test_short_spells_do_not_add_up(lockstep):
    bench = slowed(lockstep, 59)
    for load in (1, 0, 1, 0, 1):
        bench.jobs[0].demand = steady(load)
        assert reasons(bench.run(45, step=15)) == []


@pytest.mark.parametrize("repair", ["it runs at speed", "reload", "reboot"])
def test_draining_the_board_does_not_clear_it(lockstep, new_root, repair):
    bench = slowed(lockstep, 59, state_dir=str(new_root() / "state"))
    assert verdict(bench) == STUCK
    bench.node.stop(bench.jobs[0].pid)
    bench.gpu.slow_xccs = {}
    bench.sample(DAY)
    bench.restart_exporter()
    assert verdict(bench) == STUCK
    if repair == "reboot":
        bench.reboot()
    elif repair == "reload":
        bench.node.replug(bench.gpu)
    else:
        start(bench, 1)
    assert verdict(bench) == []


def test_only_a_suspect_gpu_is_read_further(lockstep, monkeypatch):
    reads = []

    def read_bytes(path):
        reads.extend(["levels"] if path.endswith("pp_dpm_sclk") else [])
        return files.read_bytes(path)

    monkeypatch.setattr(sensor_files, "read_bytes", read_bytes)
    monkeypatch.setattr(UserReader, "has_waves", lambda *_: reads.append("waves"))
    bench = slowed(lockstep, 59, partitions=8, xccs=())
    verdict(bench)
    assert reads == []
    bench.gpu.slow_xccs = {0: 59}
    bench.sample()
    assert reads == ["levels", "waves"]
    bench.node.log(bench.gpu, "GPU reset begin!")
    bench.sample()
    assert reads == ["levels", "waves"]
