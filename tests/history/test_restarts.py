"""What a finding keeps over a restart of the exporter, and what a reboot clears."""

import pytest

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.health.test_faults import EXPECTED
from tests.support.remembered import DAY, findings, history, inflict, reasons, states, suffer

YEARS = 3 * 365 * DAY


def verdicts(snapshot):
    return [
        [(f.reason, f.state, f.action, f.since) for f in gpu.health.findings]
        for gpu in snapshot.gpus
    ]


@pytest.mark.parametrize("reason", [*EXPECTED, "bad_page_limit", "reset"])
def test_a_finding_keeps_its_state_and_start_though_the_log_has_wrapped(bench, reason):
    with FAULTS[reason](bench.node, bench.gpu):
        before = bench.run(135, step=15)
        assert reason in reasons(before)
        entries = [(entry.id, entry.end, entry.count) for entry in history(bench).entries]
        bench.wrap_log()
        for _ in range(2):
            bench.restart_exporter()
            assert verdicts(bench.sample()) == verdicts(before)
            assert verdicts(bench.sample()) == verdicts(before)
        assert [(entry.id, entry.end, entry.count) for entry in history(bench).entries] == entries


@pytest.mark.parametrize("reason", ["reset_failed", "firmware_frozen", "xgmi_link_down", "lost"])
def test_a_remembered_finding_still_clears(bench, reason):
    with FAULTS[reason](bench.node, bench.gpu):
        bench.run(15)
        bench.wrap_log()
        bench.restart_exporter()
        assert reason in reasons(bench.sample())
    assert states(bench.run(90, step=15)) == ["healthy"] * 3
    assert all(entry.end for entry in findings(bench))


def test_so_does_one_that_was_mended_while_the_exporter_was_down(bench):
    with FAULTS["reset_failed"](bench.node, bench.gpu):
        bench.sample()
    bench.restart_exporter()
    assert states(bench.sample()) == ["healthy"] * 3


def test_a_hung_gpu_stays_unhealthy_until_the_new_run_has_looked_at_it(bench):
    bench.hung = {bench.gpu.address: "a read hung"}
    before = bench.run(10)
    bench.restart_exporter()
    bench.hung = {}
    assert verdicts(bench.sample(done=frozenset({bench.gpu.address})))[0] == verdicts(before)[0]
    assert states(bench.sample()) == ["healthy"] * 3


def test_a_reset_that_never_ended_stays_failed(with_store):
    bench = with_store(rocm="amdsmi")
    bench.gpu.firmware = Firmware.IN_RESET  # with no line in the log
    before = bench.run(330, step=30)
    assert reasons(before) == ["reset_failed"]
    bench.restart_exporter()
    assert verdicts(bench.sample()) == verdicts(before)


def test_a_rise_over_a_long_absence_is_no_hourly_rate(bench):
    bench.run(120, step=60)
    bench.gpu.ecc["umc", "ce"] += 150
    bench.node.step(10 * DAY)
    bench.restart_exporter()
    assert states(bench.run(60, step=30)) == ["healthy"] * 3


def test_lines_are_recorded_once_however_often_the_log_is_read(bench):
    suffer(bench, "ring_timeout")
    bench.node.step(100)
    bench.node.log(bench.gpu, "qcm fence wait loop timeout expired")  # while no exporter runs
    for _ in range(3):
        bench.restart_exporter()
        bench.sample()
    listed = [(entry.kind, entry.name, entry.count) for entry in history(bench).entries]
    assert sorted(listed) == [
        (kind, name, 1) for kind in ("event", "finding") for name in ("queue_hang", "ring_timeout")
    ]


def test_a_reboot_clears_uncorrectable_errors_and_the_history_keeps_them(with_store):
    bench = with_store(rocm="amdsmi")
    since = inflict(bench, "ecc_uncorrectable").gpus[0].health.findings[0].since
    bench.run(100, step=50)
    down_at = bench.wall
    bench.reboot(off_seconds=300)
    assert states(bench.sample()) == ["healthy"] * 3
    [entry] = [entry for entry in findings(bench) if entry.name == "ecc_uncorrectable"]
    assert (entry.start, entry.end) == (since, pytest.approx(down_at + 300))
    assert (entry.serial, entry.state, entry.action) == (bench.gpu.serial, "unhealthy", "reboot")
    assert "1 in umc" in entry.message
    assert any("1 new uncorrectable" in line for _, line in entry.log)
    assert all(each.end for each in findings(bench))


@pytest.mark.parametrize("reason", ["pages_retired", "pcie_width"])
def test_what_a_reboot_does_not_mend_is_the_same_finding(bench, reason):
    inflict(bench, reason)
    before = bench.run(30)
    bench.reboot()
    bench.sample(done=frozenset({bench.gpu.address}))
    assert verdicts(bench.sample()) == verdicts(before)
    assert [(entry.name, entry.end) for entry in findings(bench)] == [(reason, None)]


def test_and_what_it_does_mend_ends(bench):
    with FAULTS["pcie_width"](bench.node, bench.gpu):
        bench.sample()
    bench.reboot()
    assert states(bench.sample()) == ["healthy"] * 3
    assert findings(bench)[0].end == bench.wall


def test_the_nodes_own_finding_keeps_its_start(with_store):
    bench = with_store(expect_gpus=4)
    [before] = bench.snapshot.node_findings
    bench.restart_exporter()
    assert bench.sample().node_findings == (before,)
    assert [(entry.name, entry.gpu) for entry in findings(bench)] == [("gpus_missing", None)]


def test_a_gpu_that_is_unread_for_a_moment_makes_no_entry_and_for_long_does(bench):
    unread = frozenset({bench.gpu.address})
    bench.restart_exporter()
    assert reasons(bench.sample(done=unread)) == ["no_data"]
    assert not history(bench).entries
    bench.sample(60, done=unread)
    bench.sample()
    assert [(entry.name, entry.end) for entry in findings(bench)] == [("no_data", bench.wall)]


@pytest.mark.parametrize("step", [YEARS, -YEARS])
def test_a_step_of_the_clock_loses_nothing_and_hides_no_recurrence(bench, step):
    with FAULTS["ecc_uncorrectable"](bench.node, bench.gpu):
        since = bench.sample().gpus[0].health.findings[0].since
        bench.clock_error = step
        bench.restart_exporter()
        assert bench.sample().gpus[0].health.findings[0].since == since
    bench.run(1200, step=300)
    assert "recurring" in reasons(suffer(bench, "ecc_uncorrectable"))
    first, second = [entry for entry in findings(bench) if entry.name == "ecc_uncorrectable"]
    assert first.start == since and first.end >= first.start and second.end >= second.start


@pytest.mark.parametrize("step", [YEARS, -YEARS])
def test_nor_does_a_clock_that_comes_up_wrong(bench, step):
    suffer(bench, "ring_timeout")
    bench.run(700, step=350)
    before = history(bench).entries
    for bench.clock_error in (step, 0, step, 0):
        bench.reboot()
        bench.run(120, step=60)
    assert history(bench).entries == before


@pytest.mark.parametrize("error", [9 * 365 * DAY, -57 * 365 * DAY], ids=["2036", "1970"])
@pytest.mark.parametrize("mended_by", [None, "a step", "a reboot"])
def test_a_boot_in_a_wrong_year_hides_no_recurrence_and_prunes_nothing(bench, error, mended_by):
    suffer(bench, "temperature_high")
    bench.sample(30)
    bench.sample(390 * DAY)
    inflict(bench, "ecc_uncorrectable")
    bench.clock_error = error
    bench.reboot()
    bench.run(120, step=60)
    bench.clock_error = 0 if mended_by else error
    if mended_by == "a reboot":
        bench.reboot()
    bench.sample()
    assert "recurring" in reasons(inflict(bench, "ecc_uncorrectable"))
    assert findings(bench)[0].name == "temperature_high"


def test_nor_does_one_that_is_two_months_ahead_until_it_is_set(bench):
    inflict(bench, "ecc_uncorrectable")
    bench.clock_error = 60 * DAY
    bench.reboot()
    bench.sample()
    bench.clock_error = 0
    assert "recurring" in reasons(inflict(bench, "ecc_uncorrectable"))


@pytest.mark.parametrize("rocm", [None, "amdsmi"])
def test_a_hung_gpu_keeps_its_identity(with_store, rocm):
    bench = with_store(rocm=rocm)
    before = bench.snapshot.gpus[0]
    assert before.info.serial and before.info.model and before.firmware
    bench.hung = {bench.gpu.address: "a read hung"}
    for _ in range(2):
        bench.restart_exporter()
        after = bench.sample().gpus[0]
        assert (after.up, after.info, after.firmware) == (False, before.info, before.firmware)


def test_but_not_through_a_reboot_which_may_have_changed_the_board(bench):
    bench.hung = {bench.gpu.address: "a read hung"}
    for interruption in (bench.reboot, bench.restart_exporter):
        interruption()
        assert bench.sample().gpus[0].info.serial is None


def test_events_keep_their_containers_though_two_had_the_same_pid(bench):
    for name in ("first", "second"):
        cgroup = tenants.pod(bench.node, "lab", name, "main")
        bench.node.start(Workload(gpu=bench.gpu, cgroup=cgroup, demand=steady(0.5), pid=4242))
        bench.look_up()
        bench.run(10)
        for _ in range(2):
            inflict(bench, "page_fault")
        bench.node.stop(4242)
        bench.run(200, step=100)
    before = [event.container_id for event in bench.snapshot.events]
    assert len(set(before)) == 2 and all(before)
    bench.restart_exporter()
    assert [event.container_id for event in bench.sample().events] == before


def test_entries_are_kept_for_400_days_and_open_ones_for_good(bench):
    inflict(bench, "pages_retired", bench.node.gpus[1])
    suffer(bench, "temperature_high")
    bench.sample(30)
    bench.sample(399 * DAY)
    assert {entry.name for entry in findings(bench)} == {"temperature_high", "pages_retired"}
    bench.sample(2 * DAY)
    assert {entry.name for entry in findings(bench)} == {"pages_retired"}


def start_trainer(bench, name="trainer"):
    cgroup = tenants.pod(bench.node, "lab", name, "main")
    work = bench.node.start(Workload(gpu=bench.gpu, cgroup=cgroup, demand=steady(0.5)))
    bench.look_up()
    bench.run(10)
    return work


def test_an_entry_names_who_was_on_the_gpu_though_the_fault_ended_them(bench):
    long_gone = start_trainer(bench, "earlier")
    bench.node.stop(long_gone.pid)
    bench.run(100, step=50)
    work = start_trainer(bench)
    with FAULTS["ring_timeout"](bench.node, bench.gpu):
        bench.node.stop(work.pid)
    bench.sample()
    for entry in history(bench).entries:
        [occupant] = entry.workloads
        assert (occupant.namespace, occupant.pod) == ("lab", "trainer")
        assert occupant.processes == {work.pid: work.name}
    assert [entry.pid for entry in history(bench).entries if entry.kind == "event"] == [work.pid]


def test_a_line_from_before_a_workload_came_is_not_laid_on_it(bench):
    start_trainer(bench)
    bench.node.log(bench.gpu, "ring gfx timeout, signaled seq=1", seconds_ago=7200)
    bench.restart_exporter()
    bench.sample()
    assert [entry.workloads for entry in history(bench).entries] == [()]


@pytest.mark.parametrize("keeps_state", [False, True])
@pytest.mark.parametrize("fault", ["lost", "hung"])
def test_a_gpu_that_does_not_answer_names_who_was_last_on_it(
    lockstep, with_store, fault, keeps_state
):
    bench = with_store() if keeps_state else lockstep(boards(cards.MI300X, 3), rocm=None)
    start_trainer(bench)
    last_seen = bench.wall
    assert [gpu.last_occupants for gpu in bench.snapshot.gpus] == [()] * 3
    if fault == "hung":
        bench.hung = {bench.gpu.address: "a read hung"}
    else:
        inflict(bench, fault)
    bench.run(600, step=200)
    if keeps_state:
        bench.restart_exporter()
    [occupant] = bench.sample().gpus[0].last_occupants
    assert (occupant.pod, occupant.last_seen) == ("trainer", last_seen)
