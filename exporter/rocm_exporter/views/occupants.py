"""Who was on a GPU, and who has acknowledged a finding or cordoned it, in words."""

from collections.abc import Sequence

from rocm_exporter.history.report import Acknowledgement, CordonRecord
from rocm_exporter.model import Acknowledged, Cordon, Occupant
from rocm_exporter.views.figures import ago, date
from rocm_exporter.views.names import container_of, display_name

NAMED_PROCESSES = 4  # in one line


def describe(occupant: Occupant) -> str:
    processes = [f"{name} pid {pid}" for pid, name in occupant.processes.items()]
    more = len(processes[NAMED_PROCESSES:]) + occupant.more_processes
    listed = ", ".join(processes[:NAMED_PROCESSES]) + (f" and {more} more" if more else "")
    return f"{display_name(container_of(occupant))} ({listed})"


def last_used_by(occupants: Sequence[Occupant], now: float) -> str:
    return "; ".join(f"{describe(each)}, {ago(now - each.last_seen)}" for each in occupants)


def acknowledged_by(given: Acknowledged | Acknowledgement) -> str:
    return signed("acknowledged", given, ", as in service" if given.in_service else "")


def signed(
    what: str, given: Acknowledged | Acknowledgement | Cordon | CordonRecord, how: str = ""
) -> str:
    who = f" by {given.by}" if given.by else ""
    until = "" if given.until is None else f", until {date(given.until)}"
    note = f": {given.note}" if given.note else ""
    return f"{what}{who} at {date(given.time)}{how}{until}{note}"
