"""What is wrong and what has happened: findings, those acknowledged, and the kernel's events."""

from msgspec.structs import replace

from rocm_exporter.health.rules import BY_REASON, CORDONED, advice_on
from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Container,
    Event,
    Finding,
    Frozen,
    Snapshot,
)
from rocm_exporter.views.figures import When, now_of, when
from rocm_exporter.views.names import display_name, place_name
from rocm_exporter.views.nics import subject_of_node_finding
from rocm_exporter.views.occupants import acknowledged_by, signed

WORST_FIRST = (UNHEALTHY, DEGRADED, UNKNOWN, HEALTHY)
RESET, RESET_FAILED = "reset", "reset_failed"  # each is an event, and a finding's reason


class FindingView(Frozen, frozen=True, kw_only=True):
    gpu: str  # its address; empty for the node's own
    subject: str
    state: str
    reason: str
    is_in_runbook: bool  # a newer exporter may know more reasons
    evidence: str
    outcome: str  # of a reset, or what an operator has done
    since: When
    is_silenced: bool
    action: str
    advice: str
    acknowledgement: str = ""


class EventView(Frozen, frozen=True, kw_only=True):
    key: str  # stays the same while a storm adds to it
    time: When
    subject: str
    event: str
    message: str
    outcome: str  # of a reset
    pid: int | None
    culprit: str  # the name of that process, and of its container


def rank(state: str) -> int:
    return WORST_FIRST.index(state if state in WORST_FIRST else UNKNOWN)


def findings_of(snapshot: Snapshot) -> list[FindingView]:
    """The worst first."""
    problems = [_problem(snapshot, "", finding) for finding in snapshot.node_findings]
    problems += [
        _problem(snapshot, gpu.address, finding)
        for gpu in snapshot.gpus
        for finding in gpu.health.findings
    ]
    return sorted(problems, key=lambda problem: rank(problem.state))


def acknowledged_of(snapshot: Snapshot) -> list[FindingView]:
    return [
        replace(_problem(snapshot, each.gpu, each.finding), acknowledgement=acknowledged_by(each))
        for each in snapshot.acknowledged
    ]


def events_of(snapshot: Snapshot) -> list[EventView]:
    """The newest first."""
    containers = {container.id: container for container in snapshot.containers}
    happenings = []
    for event in snapshot.events:
        culprit = event.process or "process"
        if own_id := event.container_id:
            culprit += f" in {display_name(containers.get(own_id, Container(id=own_id)))}"
        view = EventView(
            key=f"{event.gpu} {event.event} {event.pid} {event.first_time or event.time}",
            time=when(event.time, now_of(snapshot)),
            subject=place_name(snapshot, event.gpu) if event.gpu else "node",
            event=f"{event.event} ({event.count} times)" if event.count > 1 else event.event,
            message=event.message,
            outcome=_outcome(snapshot, event) if event.event == RESET else "",
            pid=event.pid,
            culprit=culprit if event.pid else "",
        )
        happenings.append(view)
    return happenings[::-1]


def _problem(snapshot: Snapshot, address: str, finding: Finding) -> FindingView:
    name = place_name(snapshot, address) if address else subject_of_node_finding(finding)
    return FindingView(
        gpu=address,
        subject=f"{name} ({address})" if address and name != address else name,
        state=finding.state,
        reason=finding.reason,
        is_in_runbook=finding.reason in BY_REASON,
        evidence=finding.evidence,
        outcome=_sequel(snapshot, address, finding),
        since=when(finding.since, now_of(snapshot)),
        is_silenced=finding.silenced,
        action=finding.action,
        advice=advice_on(finding, address),
    )


def _sequel(snapshot: Snapshot, address: str, finding: Finding) -> str:
    cordon = next((gpu.health.cordon for gpu in snapshot.gpus if gpu.address == address), None)
    if cordon and finding.reason == CORDONED.reason:
        return signed("Cordoned", cordon)
    resets = [event for event in snapshot.events if (event.gpu, event.event) == (address, RESET)]
    return _outcome(snapshot, resets[-1]) if resets and finding.reason == RESET else ""


def _outcome(snapshot: Snapshot, reset: Event) -> str:
    """A snapshot has no event for a reset's end, so this goes by whether the GPU answers."""
    own = [event for event in snapshot.events if event.gpu == reset.gpu]
    later = [e.event for e in own[own.index(reset) + 1 :] if e.event in (RESET, RESET_FAILED)]
    gpu = next((gpu for gpu in snapshot.gpus if gpu.address == reset.gpu), None)
    if later[:1] == [RESET_FAILED]:
        return "It failed."
    if not gpu:
        return ""
    # A GPU may still answer for a moment after the kernel has logged the start.
    margin = 0 if gpu.up else snapshot.interval_seconds
    if (gpu.last_success_time or 0) > reset.time + margin:
        return "It has ended: the GPU has answered since."
    return "The GPU has not answered since."
