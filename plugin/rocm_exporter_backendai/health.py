"""A snapshot's health and findings, in the words of Backend.AI's hardware information."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from rocm_exporter import Snapshot
from rocm_exporter.embedding import HEALTHY, UNHEALTHY, UNKNOWN, Finding, Health
from rocm_exporter_backendai.slots import Slots


class PluginHealth(NamedTuple):
    status: Literal["healthy", "degraded", "offline", "unavailable"]
    summary: str | None
    details: dict[str, str]


def judge(snapshot: Snapshot, slots: Slots, notes: Iterable[str] = ()) -> PluginHealth:
    """Masked GPUs do not count. One that has no slot because it is lost or unbound does.

    `notes` are added to the summary, and change no status.
    """
    gpus = {g.address: g for g in snapshot.gpus if g.address not in slots.masked_addresses}
    healths = {address: gpu.health for address, gpu in gpus.items()}
    problems = [
        f"{name}: {feature.detail}"
        for name, feature in snapshot.exporter.features.items()
        if name in ("remote", "worker") and not feature.up
    ]
    details = {"simulated": "true"} if snapshot.simulated else {}
    for board in slots.offered.values():
        for address in board.addresses:
            details[f"{address}.device_id"] = board.id
            if address not in gpus:
                healths[address] = Health()
            elif not board.has(gpus[address]):
                healths[address] = Health()
                problems.append(f"{address}: the readings are of another board")
    for address, health in sorted(healths.items()):
        details[f"{address}.health"] = health.state
        details |= {f"{address}.{f.reason}": _describe(f) for f in health.findings}
        if health.state != HEALTHY:
            reasons = ", ".join(finding.reason for finding in health.findings)
            problems.append(f"{address} is {health.state}" + (f" ({reasons})" if reasons else ""))
    for finding in snapshot.node_findings:
        port = finding.nic and f"{finding.nic}:{finding.port}"
        details[f"{port or 'node'}.{finding.reason}"] = _describe(finding)
        problems.append(f"{port or 'the node'} is {finding.state} ({finding.reason})")

    states = {health.state for health in healths.values()}
    summary = "; ".join([*problems, *notes]) or None
    if states <= {UNKNOWN}:
        return PluginHealth("unavailable", summary, details)
    if states == {UNHEALTHY}:
        return PluginHealth("offline", summary, details)
    well = states == {HEALTHY} and not snapshot.node_findings
    return PluginHealth("healthy" if well else "degraded", summary, details)


def _describe(finding: Finding) -> str:
    return f"{finding.evidence} (action: {finding.action})"
