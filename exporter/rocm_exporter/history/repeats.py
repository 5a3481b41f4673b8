"""Counts a fault once, though a store that was wiped or restored, or another node, finds it too."""

from collections.abc import Iterable

from rocm_exporter.history.blame import LOST, RESET
from rocm_exporter.history.records import CountedFault

SAME_TIME_SECONDS = 2  # two runs date one line of the log a little differently
INCIDENT_SECONDS = 600  # one may date a fault by the log, and the other by its own reading


def separate_faults(faults: Iterable[CountedFault]) -> list[CountedFault]:
    """Those of one board that count, oldest first. They may come from any number of stores."""
    kept: list[CountedFault] = []
    latest: dict[bool, CountedFault] = {}  # of the resets, and of the rest
    for fault in sorted(faults, key=lambda f: (f.time + SAME_TIME_SECONDS * f.was_there, f.name)):
        if fault.name == LOST and not fault.has_evidence:
            continue
        earlier, latest[fault.name == RESET] = latest.get(fault.name == RESET), fault
        if not (earlier and _repeats(fault, earlier)):
            kept.append(fault)
    return kept


def _repeats(fault: CountedFault, earlier: CountedFault) -> bool:
    if abs(fault.time - earlier.time) <= SAME_TIME_SECONDS:
        return True
    if earlier.time <= fault.known_until:  # its own store has told the two apart
        return False
    is_found_again = fault.was_there or (
        earlier.was_there and fault.time - earlier.time <= INCIDENT_SECONDS
    )
    return fault.is_left_over or (is_found_again and fault.boot == earlier.boot)
