"""Each fault raises its finding on the right GPU, and clears by its rule."""

from dataclasses import replace

import pytest

from rocm_exporter.health.rules import RULES
from rocm_exporter.simulator import amdgpu, cards, pci, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tables import metrics_table
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.lockstep import UPTIME

# By reason: the state, the action, the seconds that it may take to show, and the seconds for which
# it stays and within which it clears after the repair.
EXPECTED = {
    "ecc_uncorrectable": ("unhealthy", "reboot", 5, 0, 5),
    "ecc_deferred": ("degraded", "reboot", 5, 0, 5),
    "ecc_correctable_rate": ("degraded", "watch", 5, 3000, 3800),
    "hardware_error": ("degraded", "watch", 5, 570, 600),
    "pages_pending": ("degraded", "reset", 30, 0, 30),
    "pages_retired": ("degraded", "replace", 30, 0, 30),
    "temperature_high": ("degraded", "check_cooling", 5, 0, 5),
    "temperature_critical": ("unhealthy", "check_cooling", 5, 0, 5),
    "thermal_throttling": ("degraded", "check_cooling", 65, 50, 70),
    "pcie_width": ("degraded", "reboot", 5, 50, 70),
    "pcie_error": ("degraded", "watch", 5, 570, 600),
    "pcie_replays": ("degraded", "watch", 5, 3000, 3800),
    "xgmi_link_down": ("degraded", "reboot", 5, 50, 70),
    "ring_timeout": ("degraded", "check_application", 5, 570, 600),
    "queue_hang": ("degraded", "check_application", 5, 570, 600),
    "reset_failed": ("unhealthy", "reboot", 5, 0, 5),
    "firmware_unresponsive": ("degraded", "reset", 5, 570, 600),
    "firmware_frozen": ("unhealthy", "reset", 5, 0, 5),
    "clock_stuck": ("unhealthy", "reboot", 65, 50, 70),
    "lost": ("unhealthy", "reboot", 5, 0, 5),
    "unbound": ("unhealthy", "reboot", 125, 0, 5),
}
TESTED_APART = {"bad_page_limit", "reset", "hive_reset", "unresponsive", "no_data", "recurring"}


@pytest.fixture
def bench(lockstep):
    bench = lockstep(boards(cards.MI300X, 3))
    assert states(bench.run(15)) == ["healthy"] * 3
    return bench


def states(snapshot):
    return [gpu.health.state for gpu in snapshot.gpus]


def reasons(snapshot):
    return [[finding.reason for finding in gpu.health.findings] for gpu in snapshot.gpus]


def wait(bench, seconds):
    return bench.run(seconds, step=5 if seconds < 200 else seconds / 30)


def test_every_rule_is_tested():
    assert {rule.reason for rule in RULES} == EXPECTED.keys() | TESTED_APART


@pytest.mark.parametrize("reason", EXPECTED)
def test_fault(bench, reason):
    state, action, shows_in, stays, clears_in = EXPECTED[reason]
    injected_at = bench.snapshot.time
    with FAULTS[reason](bench.node, bench.gpu):
        snapshot = wait(bench, shows_in)
        finding = snapshot.gpus[0].health.findings[0]
        assert (finding.reason, finding.state, finding.action) == (reason, state, action)
        assert injected_at <= finding.since <= snapshot.time
        assert states(snapshot) == [state, "healthy", "healthy"]
        scrape = bench.scrape()
        assert scrape.value("health_finding", reason=reason, state=state, action=action) == 1
        assert bench.snapshot.gpus[0].health.findings[0].since == finding.since
    if stays:
        assert reason in reasons(wait(bench, stays))[0]
    assert states(wait(bench, clears_in - stays)) == ["healthy"] * 3


@pytest.mark.parametrize(
    "reason",
    [
        *("ecc_uncorrectable", "bad_page_limit", "pages_retired", "pcie_width", "xgmi_link_down"),
        *("reset_failed", "lost", "unbound", "temperature_critical"),
    ],
)
def test_restarting_the_exporter_does_not_make_a_sick_gpu_healthy(bench, reason):
    with FAULTS[reason](bench.node, bench.gpu):
        wait(bench, 7200)
        bench.restart_exporter()
        assert reasons(bench.sample())[0][0] == reason


def test_nor_a_fault_from_long_ago_fresh(bench):
    bench.node.log(bench.gpu, "ring gfx timeout, signaled seq=1", seconds_ago=15 * 3600)
    bench.node.log(bench.node.gpus[1], "ring gfx timeout, signaled seq=1", seconds_ago=500)
    bench.restart_exporter()
    snapshot = bench.sample(0)
    assert reasons(snapshot) == [[], ["ring_timeout"], []]
    assert [snapshot.time - event.time for event in snapshot.events] == [15 * 3600, 500]
    assert snapshot.gpus[1].health.findings[0].since == snapshot.time - 500
    assert snapshot.gpus[1].event_counts["ring_timeout"] == 0
    assert states(bench.run(100)) == ["healthy"] * 3


def test_uncorrectable_errors_stay_while_the_count_cannot_be_read(bench):
    with FAULTS["ecc_uncorrectable"](bench.node, bench.gpu):
        bench.sample()
        bench.gpu.ras_ready = False
        assert states(wait(bench, 1200))[0] == "unhealthy"
        bench.gpu.ras_ready = True
        assert reasons(wait(bench, 60))[0] == ["ecc_uncorrectable"]


def test_a_threshold_can_allow_uncorrectable_errors(lockstep):
    bench = lockstep(boards(cards.MI250X, 1), rocm=None, health={"uncorrectable_errors": 2})
    bench.gpu.ecc["gfx", "ue"] = 2
    assert states(bench.sample()) == ["healthy"]
    bench.gpu.ecc["umc", "ue"] = 1
    assert states(bench.run(30)) == ["unhealthy"]


def test_temperature_has_hysteresis(bench):
    seen = []
    for celsius in (99, 100, 96, 95, 94, 99):
        bench.gpu.hotspot_override = celsius
        seen.append(states(bench.sample())[0] == "degraded")
    assert seen == [False, True, True, True, False, False]


def test_brief_throttling_is_no_fault(bench):
    for _ in range(4):
        with FAULTS["thermal_throttling"](bench.node, bench.gpu):
            assert states(bench.run(40))[0] == "healthy"
        bench.run(10)


def test_a_frozen_table_is_withheld(bench):
    with FAULTS["firmware_frozen"](bench.node, bench.gpu):
        bench.run(10)
        scrape = bench.scrape()
    assert scrape.value("up", gpu=bench.gpu.address) == 0
    assert scrape.value("power_watts", gpu=bench.gpu.address) is None


@pytest.mark.parametrize("peer_also_begins", [False, True])
def test_a_hive_reset_blames_only_its_origin(bench, peer_also_begins):
    first, origin, _ = bench.node.gpus
    expected = [["hive_reset"], ["reset"], ["hive_reset"]]
    with FAULTS["reset"](bench.node, origin):
        if peer_also_begins:
            bench.node.log(first, "GPU reset begin!")
        assert reasons(bench.run(20)) == expected
        bench.hung[first.address] = "it hung"
        assert reasons(bench.sample()) == expected
        bench.hung.clear()
    assert reasons(bench.run(115)) == expected
    assert reasons(bench.run(10)) == [[], ["reset"], []]
    assert states(wait(bench, 480)) == ["healthy"] * 3


def test_a_later_reset_has_its_own_origin_and_spares_other_hives(lockstep):
    gpus = boards(cards.MI300X, 3)
    gpus[2].hive += 1
    bench = lockstep(gpus, rocm=None)
    bench.sample()
    for origin in gpus[:2]:
        with FAULTS["reset"](bench.node, origin):
            bench.sample()
        bench.sample()
    assert [set(found) for found in reasons(bench.snapshot)] == [
        {"reset", "hive_reset"},
        {"reset"},
        set(),
    ]


def test_a_reset_that_never_ends_has_failed(bench):
    with FAULTS["reset"](bench.node, bench.gpu):
        assert reasons(wait(bench, 330))[0][0] == "reset_failed"


def test_the_bad_page_limit_outlasts_a_driver_reload(bench):
    with FAULTS["bad_page_limit"](bench.node, bench.gpu):
        bench.node.replug(bench.gpu)
    (finding,) = wait(bench, 86400).gpus[0].health.findings
    assert (finding.reason, finding.state, finding.action) == (
        "bad_page_limit",
        "unhealthy",
        "replace",
    )


def test_a_gpu_that_stays_in_sysfs_after_leaving_the_bus(bench):
    bench.gpu.firmware = Firmware.OFF_THE_BUS
    assert reasons(bench.sample())[0] == ["lost"]


def test_a_driver_reload_is_unknown_at_first(bench):
    with FAULTS["unbound"](bench.node, bench.gpu):
        assert states(bench.run(60)) == ["unknown", "healthy", "healthy"]
        assert reasons(bench.snapshot)[0] == ["no_data"]


def test_fewer_gpus_than_expected(lockstep):
    bench = lockstep(boards(cards.MI300X, 3), rocm=None, expect_gpus=3)
    with FAULTS["gpus_missing"](bench.node, bench.gpu):
        scrape = bench.scrape()
    assert states(bench.snapshot) == ["healthy"] * 2
    assert scrape.value("node_health_finding", reason="gpus_missing", state="unhealthy") == 1
    assert bench.snapshot.node_findings[0].evidence.startswith("2 of the 3")
    assert bench.sample().node_findings == ()


def test_no_false_alarms_on_an_instinct(lockstep):
    gpus = boards(cards.MI300X, 2)
    gpus[0].ecc["umc", "ce"], gpus[0].pcie_replays, gpus[0].bad_pages = 90_000, 50_000, "RRR"
    bench = lockstep(gpus)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1), cgroup=tenants.slurm_job(7)))
    bench.sample()
    for _ in range(40):
        with FAULTS["page_fault"](bench.node, bench.gpu):
            assert states(bench.sample()) == ["healthy"] * 2
    gpu, (event,) = bench.snapshot.gpus[0], bench.snapshot.events
    assert gpu.readings.throttled_ratio["power"] == 1
    assert "0" not in gpu.readings.sensors.xgmi_link_up  # never wired
    assert gpu.event_counts["page_fault"] == 40
    assert (event.count, event.process, event.container_id) == (40, "python3", "job_7")


def test_an_idle_radeon_may_slow_and_narrow_its_link(lockstep):
    bench = lockstep("radeon")
    bench.gpu.pcie_lanes = 1
    assert states(bench.run(60)) == ["healthy"] * 2
    work = bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.9)))
    bench.sample()
    assert [states(bench.sequel()) for _ in range(3)] == [["healthy"] * 2] * 3
    work.demand = steady(0)
    assert states(bench.run(30)) == ["healthy"] * 2
    work.demand = steady(0.9)
    assert reasons(bench.run(15))[0] == ["pcie_width"]


def test_a_virtual_function_with_no_ecc_counts(lockstep):
    bench = lockstep(boards(replace(cards.MI300X_VF, has_ecc=False), 1), rocm=None)
    bench.node.tree.write(bench.gpu.folder, {"ras/gpu_vram_bad_pages": b""})
    assert states(bench.sample()) == ["healthy"]


def test_a_gpu_that_the_driver_is_still_setting_up(lockstep):
    gpus = boards(cards.MI300X, 2)
    gpus[1].driver = None
    bench = lockstep(gpus)
    pci.bind(bench.node.tree, gpus[1].folder, "amdgpu")
    assert states(bench.sample()) == ["healthy", "unknown"]
    gpus[1].driver = "amdgpu"
    amdgpu.add(bench.node.tree, gpus[1])
    gpu = bench.sample().gpus[1]
    assert (gpu.health.state, gpu.info.render_node) == ("healthy", "renderD136")


def test_no_driver_just_after_boot_is_unknown(lockstep):
    gpus = boards(cards.MI300X, 1)
    gpus[0].driver = None
    bench = lockstep(gpus, rocm=None)
    bench.node.seconds = 30 - UPTIME
    assert states(bench.sample()) == ["unknown"]
    assert reasons(bench.sample(600)) == [["unbound"]]


def test_a_link_that_the_driver_no_longer_lists_is_down(bench):
    bench.node.step(5)
    bench.gpu.table_frozen = True
    table = metrics_table(bench.gpu, xgmi_link_status=[0, 1, 1, 65535, 1, 1, 1, 1])
    bench.node.tree.write(bench.gpu.folder, {"gpu_metrics": table})
    assert reasons(bench.sample(0))[0] == ["xgmi_link_down"]


def test_a_peer_that_fails_to_come_back_is_not_its_origins_fault(bench):
    origin, peer, _ = bench.node.gpus
    bench.node.log(origin, "GPU reset begin!")
    bench.node.log(origin, "GPU reset(1) succeeded!")
    bench.node.log(peer, "GPU reset(1) failed with error -62")
    bench.node.log(origin, "GPU reset end with ret = -62")
    assert reasons(bench.sample())[:2] == [["reset"], ["reset_failed"]]


def test_a_board_that_hangs_from_the_start_still_has_its_partitions(lockstep):
    bench = lockstep(boards(cards.MI300X, 1, partitions=8), rocm=None)
    bench.hung[bench.gpu.address] = "it hung"
    (gpu,) = bench.sample().gpus
    assert (gpu.health.findings[0].reason, len(gpu.partitions)) == ("unresponsive", 8)


def test_ecc_counts_that_a_reset_withheld_are_read_as_soon_as_they_return(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, interval=1)
    bench.sample()
    bench.gpu.ras_ready = False  # its sensors are back before its counts are
    with FAULTS["ecc_uncorrectable"](bench.node, bench.gpu):
        assert bench.sample().gpus[0].health.state == "degraded"
        bench.sample()
        bench.gpu.ras_ready = True
        assert bench.sample().gpus[0].health.state == "unhealthy"
