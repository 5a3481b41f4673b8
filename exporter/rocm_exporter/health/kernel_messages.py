"""Classes a line of the kernel log."""

import re
from typing import NamedTuple

from rocm_exporter.health.kernel_patterns import PATTERNS

EVENTS = tuple(sorted({event for _, event, _ in PATTERNS if event}))
WORKLOAD_EVENTS = ("page_fault", "illegal_opcode", "ring_timeout", "queue_hang")  # it causes these

_PREFIX = re.compile(
    r"(?:amdgpu (?P<gpu>[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]): |(?=amdgpu: |\[drm))"
    r"(?:amdgpu: |AER: |\[(?:drm|powerplay|drm:[\w.]+ \[amdgpu\])\] |\*ERROR\* |\{\d+\}| )*"
)
_PROCESS = re.compile(r"[Pp]rocess (.{0,15}) [pt]id (\d{1,9}) thread ")
# One pass over a line, for a storm's sake. The empty group after each pattern says which matched.
_ROWS = {f"row{number}": row for number, row in enumerate(PATTERNS)}
_ANY_PATTERN = re.compile("|".join(f"(?:{row[2]})(?P<{name}>)" for name, row in _ROWS.items()))


class KernelMessage(NamedTuple):
    kind: str
    event: str | None  # None for a line that only adds to another
    pattern: str
    gpu: str | None
    text: str  # the driver's own words
    process: str | None
    pid: int | None
    stamp: int = 0  # the kernel's time for it, in microseconds; the same however often it is read


def classify(line: str, stamp: int = 0) -> KernelMessage | None:
    """None for a line that tells of no fault."""
    prefix = _PREFIX.match(line)
    if not prefix:
        return None
    text = line[prefix.end() :]
    match = _ANY_PATTERN.match(text)
    if not match or not match.lastgroup:
        return None
    kind, event, pattern = _ROWS[match.lastgroup]
    process = _PROCESS.search(text)
    return KernelMessage(
        kind=kind,
        event=event,
        pattern=pattern,
        gpu=prefix["gpu"] or match["gpu"],
        text=text,
        process=process[1] if process else None,
        pid=int(process[2]) if process else None,
        stamp=stamp,
    )
