"""Who was on a GPU, and who has acknowledged a finding, in words."""

from collections.abc import Sequence

from rocm_exporter.model import Acknowledged, Occupant
from rocm_exporter.views.figures import ago, date
from rocm_exporter.views.names import container_of, display_name


def describe(occupant: Occupant) -> str:
    processes = ", ".join(f"{name} pid {pid}" for pid, name in occupant.processes.items())
    return f"{display_name(container_of(occupant))} ({processes})"


def last_used_by(occupants: Sequence[Occupant], now: float) -> str:
    return "; ".join(f"{describe(each)}, {ago(now - each.last_seen)}" for each in occupants)


def acknowledged_by(given: Acknowledged) -> str:
    who = f" by {given.by}" if given.by else ""
    until = "" if given.until is None else f", until {date(given.until)}"
    note = f": {given.note}" if given.note else ""
    return f"acknowledged{who} at {date(given.time)}{until}{note}"
