"""What a finding rests on and advises, where cards and kernels differ."""

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.kernels import KERNELS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.views.node import overview


def reasons(snapshot):
    return [[finding.reason for finding in gpu.health.findings] for gpu in snapshot.gpus]


@pytest.mark.parametrize("rocm", ["amdsmi", None])
@pytest.mark.parametrize(("celsius", "expected"), [(100, []), (111, ["temperature_high"])])
def test_an_apu_is_held_to_the_default_limit(lockstep, rocm, celsius, expected):
    bench = lockstep(boards(cards.STRIX_HALO, 1), rocm=rocm)
    bench.gpu.hotspot_override = celsius
    assert reasons(bench.sample()) == [expected]
    assert bench.snapshot.gpus[0].readings.limits.critical_celsius == {}


@pytest.mark.parametrize(("throttler", "expected"), [("soc", ["thermal_throttling"]), ("spl", [])])
def test_an_apu_is_judged_by_its_residencies(lockstep, throttler, expected):
    bench = lockstep(boards(cards.STRIX_HALO, 1))
    bench.gpu.throttled = {throttler: 0.5}
    assert reasons(bench.run(80)) == [expected]


@pytest.mark.parametrize(
    ("throttler", "expected"), [("hbm_thm", ["thermal_throttling"]), ("ppt", [])]
)
def test_the_log_tells_of_throttling_where_the_table_cannot(lockstep, throttler, expected):
    bench = lockstep(boards(cards.MI300X, 1), kernel=KERNELS["6.12"])
    bench.gpu.throttled = {throttler: 0.5}
    assert reasons(bench.run(50)) == [[]]
    assert reasons(bench.run(30)) == [expected]
    bench.gpu.throttled = {}
    assert reasons(bench.run(200)) == [[]]


@pytest.mark.parametrize("throttler", ["socket_thm", "hbm_thm", "vr_thm", "prochot"])
def test_each_thermal_cause_counts(lockstep, throttler):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.gpu.throttled = {throttler: 0.2}
    (finding,) = bench.run(75).gpus[0].health.findings
    assert finding.evidence.startswith("throttled 20% of the time")


def test_a_link_that_is_dead_from_boot(lockstep):
    gpus = boards(cards.MI300X, 4)
    gpus[0].xgmi_links_dead, gpus[2].xgmi_links_dead = {3}, {5}
    snapshot = lockstep(gpus).sample()
    assert reasons(snapshot) == [["xgmi_link_down"], [], ["xgmi_link_down"], []]
    evidence = snapshot.gpus[0].health.findings[0].evidence
    assert evidence == "6 XGMI links are up, and other boards of its hive have 7"


def test_a_hive_with_fewer_links_on_every_board_is_wired_so(lockstep):
    gpus = boards(cards.MI300X, 3)
    for port, gpu in enumerate(gpus, start=1):
        gpu.xgmi_links_dead = {port}
    assert reasons(lockstep(gpus).sample()) == [[]] * 3


def test_a_gpu_gets_one_action(lockstep):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.sample()
    with FAULTS["ecc_uncorrectable"](bench.node, bench.gpu):
        scrape = bench.scrape()
    assert reasons(bench.snapshot) == [["ecc_uncorrectable", "hardware_error"]]
    assert {sample.labels["action"] for sample in scrape.all("health_finding")} == {"reboot"}
    assert "Nothing to do" not in repr(overview(bench.snapshot))


def test_advice_names_the_gpu(lockstep):
    bench = lockstep(boards(cards.MI300X, 2))
    gpu = bench.node.gpus[1]
    with FAULTS["pages_pending"](bench.node, gpu):
        assert f"amd-smi reset --gpureset --gpu {gpu.address}" in repr(overview(bench.sample()))


@pytest.mark.parametrize(
    ("block", "reason", "state"),
    [("umc", "ecc_deferred", "degraded"), ("gfx", "ecc_uncorrectable", "unhealthy")],
)
def test_poison_outside_the_memory_controller_was_used(lockstep, block, reason, state):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.gpu.ecc[block, "de"] = 1
    (finding,) = bench.sample().gpus[0].health.findings
    assert (finding.reason, finding.state, finding.action) == (reason, state, "reboot")


@pytest.mark.parametrize(("pages", "expected"), [(80, []), (128, []), (129, ["pages_retired"])])
def test_bad_pages_are_held_to_the_drivers_limit(lockstep, pages, expected):
    bench = lockstep(boards(cards.MI300X, 1))
    bench.gpu.bad_pages = "R" * pages
    assert reasons(bench.sample()) == [expected]


@pytest.mark.parametrize("kernel", KERNELS.values(), ids=KERNELS)
@pytest.mark.parametrize(
    "reason", ["hardware_error", "pcie_error", "ring_timeout", "reset_failed", "ecc_uncorrectable"]
)
def test_a_fault_in_each_kernels_words(lockstep, kernel, reason):
    bench = lockstep(boards(cards.MI250X, 1), kernel=kernel)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.5)))
    bench.sample()
    with FAULTS[reason](bench.node, bench.gpu):
        snapshot = bench.sample()
    if reason == "ring_timeout" and not kernel.names_gpu_always:
        assert snapshot.node_event_counts[reason] == 1
    else:
        assert reasons(snapshot)[0][0] == reason


def test_each_error_that_a_virtual_function_logs_counts(lockstep):
    bench = lockstep(boards(cards.MI300X_VF, 1))
    bench.sample()
    for _ in range(3):
        FAULTS["ecc_uncorrectable"](bench.node, bench.gpu).__enter__()
        (gpu,) = bench.sample().gpus
    assert gpu.event_counts["ecc_uncorrectable"] == 3
    assert gpu.readings.counters.ecc_errors["umc"]["uncorrectable"] == 3


@pytest.mark.parametrize(
    "report",
    [
        ["PCIe Bus Error: severity=Uncorrectable (Non-Fatal)"],
        ["aer_uncor_status: 0x00100000, aer_uncor_mask: 0x0", "aer_uncor_severity: 0x00462030"],
    ],
)
@pytest.mark.parametrize(
    ("before", "expected"), [("[13] NonFatalErr", []), ("[ 6] BadTLP", ["pcie_error"])]
)
def test_an_advisory_pcie_error_is_no_fault(lockstep, report, before, expected):
    bench = lockstep(boards(cards.MI300X, 1), kernel=KERNELS["7.3"], rocm=None)
    bench.sample()
    for line in (f"  {before}       | Receiver    | General", *report):
        bench.node.log(bench.gpu, line)
    bench.gpu.aer.update([(0, "correctable"), (0, "nonfatal")])
    assert reasons(bench.run(70)) == [expected]
    with FAULTS["pcie_error"](bench.node, bench.gpu):
        assert reasons(bench.sample()) == [["pcie_error"]]
