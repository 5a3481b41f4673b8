"""When a verdict becomes the Node's condition, and which change is an Event. It does no I/O.

A remediator counts from `lastTransitionTime`, and takes any status but True for a mended node
(Node Health Check: `matchesUnhealthyConditions`). So True is said at once, and given up slowly.
"""

from typing import NamedTuple

from rocm_exporter.health.checks import BOOT_SECONDS
from rocm_exporter.outputs.node_condition.verdict import ConditionStatus, NodeVerdict

# After a reboot, a GPU that no driver binds is unknown for BOOT_SECONDS, and only then unhealthy.
DOUBT_SECONDS = BOOT_SECONDS + 300


class NodeCondition(NamedTuple):
    verdict: NodeVerdict
    since: str  # lastTransitionTime, as the API writes it


class PendingChange(NamedTuple):
    """A run of verdicts of one status, each of which differed from the condition."""

    status: ConditionStatus
    began_at: float


class ConditionState(NamedTuple):
    condition: NodeCondition | None  # None while the Node has none
    pending: PendingChange | None = None


class NodeEvent(NamedTuple):
    type: str
    reason: str
    message: str


_EVENTS = {
    ConditionStatus.TRUE: ("Warning", "AMDGPUUnhealthy"),
    ConditionStatus.UNKNOWN: ("Warning", "AMDGPUUnknown"),
    ConditionStatus.FALSE: ("Normal", "AMDGPUCleared"),
}


def advance(
    state: ConditionState, verdict: NodeVerdict, settle_seconds: float, now: float, timestamp: str
) -> ConditionState:
    """`now` is on the monotonic clock, and `timestamp` is the same moment for the API."""
    condition, pending = state
    if condition and condition.verdict == verdict:
        return ConditionState(condition)
    if not pending or pending.status is not verdict.status:
        pending = PendingChange(verdict.status, now)
    old = condition.verdict.status if condition else None
    if now - pending.began_at < _wait(old, verdict.status, settle_seconds):
        return ConditionState(condition, pending)
    since = condition.since if condition and old is verdict.status else timestamp
    return ConditionState(NodeCondition(verdict, since))


def _wait(old: ConditionStatus | None, new: ConditionStatus, settle_seconds: float) -> float:
    if new is ConditionStatus.TRUE and old is not ConditionStatus.TRUE:
        return 0
    if new is ConditionStatus.FALSE and old is None:
        return 0
    if new is ConditionStatus.UNKNOWN and old is ConditionStatus.TRUE:
        return max(DOUBT_SECONDS, settle_seconds)
    # This outlasts a restart, whose first samples cannot show every fault. It also bounds the
    # writes of a node that flaps.
    return settle_seconds


def event_for(old: NodeCondition | None, new: NodeCondition | None) -> NodeEvent | None:
    """A change of status is news, and so is a change of the faults. A sound new node is not."""
    if not new or new == old:
        return None
    status = new.verdict.status
    if status is not ConditionStatus.TRUE and status is (
        old.verdict.status if old else ConditionStatus.FALSE
    ):
        return None
    return NodeEvent(*_EVENTS[status], new.verdict.message)
