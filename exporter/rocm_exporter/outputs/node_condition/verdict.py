"""What one snapshot says of the node, in the terms of a condition."""

import enum
from typing import NamedTuple

from rocm_exporter.health.rules import most_severe
from rocm_exporter.model import UNHEALTHY, Finding, Snapshot
from rocm_exporter.views.nics import subject_of_node_finding
from rocm_exporter.views.schedulable import (
    Service,
    has_unread_store,
    lacks_history,
    service_of,
    without_cordons,
)

MAX_MESSAGE_LENGTH = 1024  # events.k8s.io's limit for the text of an Event


class ConditionStatus(enum.StrEnum):
    TRUE = "True"
    FALSE = "False"
    UNKNOWN = "Unknown"


class NodeVerdict(NamedTuple):
    status: ConditionStatus
    reason: str
    message: str


def verdict_on(snapshot: Snapshot, published: NodeVerdict | None = None) -> NodeVerdict:
    if published and "recurring" in published.message and lacks_history(snapshot):
        return published  # only the Node remembers it now
    status, reason, message = _verdict(without_cordons(snapshot))
    label = "Simulated. " if snapshot.simulated else ""
    return NodeVerdict(status, reason, (label + message)[:MAX_MESSAGE_LENGTH])


def _verdict(snapshot: Snapshot) -> NodeVerdict:
    # A fault comes first, since a lack of data does not make a sick GPU well.
    if faults := _faults(snapshot):
        return _unhealthy(faults)
    if not snapshot.node_read:
        return NodeVerdict(
            ConditionStatus.UNKNOWN, "NotRead", "The node's GPUs have not been read."
        )
    if snapshot.stale:
        return NodeVerdict(ConditionStatus.UNKNOWN, "Stale", "Sampling has stopped.")
    if unread := [gpu for gpu, own in service_of(snapshot).items() if own.status is not Service.IN]:
        return NodeVerdict(
            ConditionStatus.UNKNOWN, "NoData", f"No data from GPU {', '.join(unread)}."
        )
    if snapshot.gpus and has_unread_store(snapshot):
        return NodeVerdict(ConditionStatus.UNKNOWN, "NoHistory", "The store cannot be read.")
    if not snapshot.gpus:
        return NodeVerdict(
            ConditionStatus.FALSE, "NoGpus", "The node has no GPU that amdgpu drives."
        )
    if cordoned := ", ".join(gpu.address for gpu in snapshot.gpus if gpu.health.cordon):
        return NodeVerdict(
            ConditionStatus.FALSE, "Cordoned", f"No GPU has a fault. Cordoned: GPU {cordoned}."
        )
    return NodeVerdict(ConditionStatus.FALSE, "NoFault", "No GPU is unhealthy or missing.")


def _faults(snapshot: Snapshot) -> dict[str, list[Finding]]:
    """The findings that take something out of service, by subject."""
    subjects = {f"GPU {gpu}": list(own.findings) for gpu, own in service_of(snapshot).items()}
    for finding in snapshot.node_findings:
        if finding.state == UNHEALTHY:
            subject = subject_of_node_finding(finding) if finding.nic else "Node"
            subjects.setdefault(subject, []).append(finding)
    return {subject: findings for subject, findings in subjects.items() if findings}


def _unhealthy(faults: dict[str, list[Finding]]) -> NodeVerdict:
    """Evidence is left out: it changes with each sample, and may name a tenant's process."""
    actions = {subject: most_severe(f.action for f in each) for subject, each in faults.items()}
    worst = most_severe(actions.values())
    subjects = sorted(faults, key=lambda subject: actions[subject] != worst)
    sentences = [
        f"{subject}: {', '.join(f.reason for f in faults[subject])}; action: {actions[subject]}."
        for subject in subjects
    ]
    reason = faults[subjects[0]][0].reason.title().replace("_", "")
    return NodeVerdict(ConditionStatus.TRUE, reason, " ".join(sentences))
