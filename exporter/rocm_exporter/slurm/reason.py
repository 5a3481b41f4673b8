"""The reason that we give for a drain. It is also the only record that the drain is ours."""

import re
from collections.abc import Mapping, Sequence

from rocm_exporter.health.rules import GPUS_MISSING, most_severe
from rocm_exporter.model import UNHEALTHY, Finding, Health

SEPARATOR = " : "  # set_node_reason, in src/slurmctld/node_mgr.c, appends with it
# What slurmctld writes by itself, as a whole reason or after another's.
SLURMS_NOTES = {
    "Not responding",
    "reboot requested",
    "reboot issued",
    "reboot complete",
    "reboot timed out",
    "ResumeTimeout reached",
}
_OURS = re.compile(r"(\S+ )?\w+( and \d+ more)?; action: \w+ \(rocm-exporter(, simulated)?\)")


def describe(gpus: Mapping[str, Health], node_findings: Sequence[Finding], simulated: bool) -> str:
    """For an unhealthy node. `sinfo -R` shows 20 characters: the address and 7 of the fault.

    The evidence is left out. Its counts and temperatures move, and each change would be a write.
    """
    faults = [
        (f"{address} {finding.reason}", finding.action)
        for address, health in gpus.items()
        for finding in health.findings
        if finding.state == health.state == UNHEALTHY
    ]
    faults += [
        (f"{f.nic} {f.reason}" if f.nic else f.reason, f.action)
        for f in node_findings
        if f.state == UNHEALTHY
    ]
    if not faults:  # our own --expect-gpus, which the exporter at --url has no finding for
        faults = [(GPUS_MISSING.reason, GPUS_MISSING.action)]
    worst = most_severe(action for _, action in faults)
    first = next(fault for fault, action in faults if action == worst)
    more = f" and {len(faults) - 1} more" if len(faults) > 1 else ""
    return f"{first}{more}; action: {worst} (rocm-exporter{', simulated' if simulated else ''})"


def is_ours(reason: str) -> bool:
    """Whether we wrote it, and nobody but Slurm has added to it."""
    first, *added = reason.split(SEPARATOR)
    return bool(_OURS.fullmatch(first)) and SLURMS_NOTES.issuperset(added)


def may_need_the_store(reason: str) -> bool:
    """Whether it names a fault that only the store shows, or leaves some unnamed."""
    return bool(re.search(r"\b(cordoned|recurring|nic_\w+|more); action: ", reason))


def put_before(ours: str, old: str) -> str:
    """Keeps all of the old reason but an earlier one of ours."""
    kept = [part for part in old.split(SEPARATOR) if part and not _OURS.fullmatch(part)]
    return SEPARATOR.join([ours, *kept])
