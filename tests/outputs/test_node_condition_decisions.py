"""What the condition says of a simulated node, and when it changes."""

import pytest
from msgspec.structs import replace

from rocm_exporter.model import Finding, Gpu, Health, Snapshot
from rocm_exporter.outputs.node_condition.transitions import (
    DOUBT_SECONDS,
    ConditionState,
    NodeCondition,
    advance,
    event_for,
)
from rocm_exporter.outputs.node_condition.verdict import ConditionStatus, NodeVerdict, verdict_on
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.faults import FAULTS

SICK = NodeVerdict(ConditionStatus.TRUE, "Lost", "one")
SICKER = NodeVerdict(ConditionStatus.TRUE, "Lost", "two")
WELL = NodeVerdict(ConditionStatus.FALSE, "NoFault", "")
EMPTY = NodeVerdict(ConditionStatus.FALSE, "NoGpus", "")
UNREAD = NodeVerdict(ConditionStatus.UNKNOWN, "NotRead", "")
STALE = NodeVerdict(ConditionStatus.UNKNOWN, "Stale", "")


def node_with(*healths):
    gpus = tuple(Gpu(address=f"gpu{n}", health=health) for n, health in enumerate(healths))
    return Snapshot(sequence=1, interval_seconds=5, node_read=True, gpus=gpus)


def unhealthy(reason, action):
    finding = Finding(reason=reason, state="unhealthy", action=action, evidence="pid 7", since=0)
    return Health(state="unhealthy", findings=(finding,))


def test_only_an_unhealthy_gpu_raises_it(lockstep):
    run = lockstep(rocm=None)
    sick, degraded = run.node.gpus[:2]
    with FAULTS["pages_retired"](run.node, degraded):
        assert run.sample().gpus[1].health.state == "degraded"
        assert verdict_on(run.snapshot)[:2] == ("False", "NoFault")
        assert verdict_on(aged(run.snapshot, 60))[:2] == ("Unknown", "Stale")
        with FAULTS["ecc_uncorrectable"](run.node, sick):
            message = f"Simulated. GPU {sick.address}: ecc_uncorrectable; action: reboot."
            assert verdict_on(run.run(10)) == ("True", "EccUncorrectable", message)
            assert verdict_on(aged(run.snapshot, 60)).message == message


def test_a_gpu_too_few_raises_it(lockstep):
    verdict = verdict_on(lockstep(rocm=None, expect_gpus=9).sample())
    assert verdict == ("True", "GpusMissing", "Simulated. Node: gpus_missing; action: reboot.")


@pytest.mark.parametrize(
    ("snapshot", "status", "reason"),
    [
        (Snapshot(interval_seconds=5), "Unknown", "NotRead"),
        (replace(node_with(Health(state="healthy")), node_read=False), "Unknown", "NotRead"),
        (node_with(Health(state="healthy"), Health()), "Unknown", "NoData"),
        (
            replace(node_with(unhealthy("lost", "reboot"), Health()), node_read=False),
            "True",
            "Lost",
        ),
        (node_with(), "False", "NoGpus"),
    ],
)
def test_what_is_not_known_is_never_false(snapshot, status, reason):
    assert verdict_on(snapshot)[:2] == (status, reason)


def test_the_gravest_action_leads_and_the_message_is_bounded():
    hung, worn = unhealthy("unresponsive", "reset"), unhealthy("bad_page_limit", "replace")
    assert verdict_on(node_with(hung, worn))[1:] == (
        "BadPageLimit",
        "GPU gpu1: bad_page_limit; action: replace. GPU gpu0: unresponsive; action: reset.",
    )
    assert len(verdict_on(node_with(*[hung] * 64)).message) == 1024


def changes(published, *runs):
    """Feeds each verdict for its seconds. Gives each change's second, condition and Event."""
    state, found = ConditionState(published and NodeCondition(published, "before")), []
    for now, verdict in enumerate(v for v, seconds in runs for _ in range(seconds)):
        old, state = state.condition, advance(state, verdict, 60, now, str(now))
        if state.condition != old:
            event = event_for(old, state.condition)
            found.append((now, *state.condition, event and event.reason))
    return found


@pytest.mark.parametrize("published", [SICK, WELL])
def test_a_restart_changes_nothing(published):
    # Frozen firmware, for one, looks healthy in the first sample.
    assert changes(published, (UNREAD, 50), (WELL, 50), (published, 100)) == []


def test_it_rises_at_once_and_clears_after_an_unbroken_minute():
    assert changes(None, (WELL, 10), (SICK, 10), (WELL, 59), (SICK, 1), (WELL, 100)) == [
        (0, WELL, "0", None),
        (10, SICK, "10", "AMDGPUUnhealthy"),
        (140, WELL, "140", "AMDGPUCleared"),
    ]


def test_a_second_fault_does_not_restart_a_remediators_clock():
    assert changes(SICK, (SICKER, 100)) == [(60, SICKER, "before", "AMDGPUUnhealthy")]


def test_true_outlasts_the_wait_for_a_driver_after_a_reboot_but_not_for_ever():
    assert changes(SICK, (UNREAD, 660), (SICK, 1)) == []
    assert changes(SICK, (UNREAD, 2000)) == [(DOUBT_SECONDS, UNREAD, "900", "AMDGPUUnknown")]


def test_time_without_data_does_not_count_towards_clearing():
    assert changes(SICK, (UNREAD, 300), (WELL, 61)) == [(360, WELL, "360", "AMDGPUCleared")]


def test_a_new_reason_for_unknown_or_false_is_no_event():
    assert changes(EMPTY, (WELL, 100), (UNREAD, 100), (STALE, 100)) == [
        (60, WELL, "before", None),
        (160, UNREAD, "160", "AMDGPUUnknown"),
        (260, STALE, "160", None),
    ]


@pytest.mark.parametrize("seconds", [1, 30, 61])
def test_a_node_that_flaps_changes_at_most_twice_a_minute(seconds):
    cycle = [(SICK, 1), (WELL, seconds), (SICKER, 1), (UNREAD, seconds), (SICK, seconds)]
    times = [change[0] for change in changes(WELL, *cycle * 20)]
    assert times
    assert all(third - first >= 60 for first, third in zip(times, times[2:], strict=False))
