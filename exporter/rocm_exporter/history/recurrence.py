"""Says when a board's occasions are too many."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from rocm_exporter.health.monitor import Fault
from rocm_exporter.health.rules import RECURRING
from rocm_exporter.history.blame import LOST, RESET
from rocm_exporter.history.records import BoardRecord, CountedFault
from rocm_exporter.history.repeats import separate_faults
from rocm_exporter.history.timeline import TimelinePoint
from rocm_exporter.settings import Thresholds

NAMED_OCCASIONS = 4  # in the evidence


class Recurrence(NamedTuple):
    """Too many occasions of one kind within its window."""

    occasions: Sequence[CountedFault]
    window_seconds: float

    def fault(self, now: TimelinePoint) -> Fault:
        last, count = self.occasions[-1], len(self.occasions)
        if last.name == RESET:
            first = self.occasions[0]
            words = (
                f"{count} resets that no application is named for, "
                f"from {_date(first.time)} to {_date(last.time)}"
            )
        else:
            each = [f"{o.name} at {_date(o.time)}" for o in self.occasions[-NAMED_OCCASIONS:]]
            words = f"faults on {count} separate occasions: {', '.join(each)}"
        began_at = now.at - (now.steady - last.steady)
        return Fault(RECURRING.finding(words, last.time), began_at, extent=last.number)


def latest_recurrence(board: BoardRecord, thresholds: Thresholds) -> Recurrence | None:
    """However long ago it was: a board that waits, drained, for its replacement has no faults."""
    counted = counted_faults(board)
    faults = [each for each in counted if each.name != RESET]
    resets = [each for each in counted if each.name == RESET]
    found = [
        _latest_run(faults, thresholds.recurring_faults, thresholds.recurring_faults_seconds),
        _latest_run(resets, thresholds.recurring_resets, thresholds.recurring_resets_seconds),
    ]
    unforgiven = [run for run in found if run and run.occasions[-1].number > board.forgiven]
    return max(unforgiven, key=lambda run: counted.index(run.occasions[-1]), default=None)


def counted_faults(board: BoardRecord) -> list[CountedFault]:
    """Oldest first. Only dates can put those of several stores in order."""
    if any(each.is_heard for each in board.occasions):
        return separate_faults(board.occasions)
    return [each for each in board.occasions if each.name != LOST or each.has_evidence]


def _latest_run(
    occasions: Sequence[CountedFault], enough: int, seconds: float
) -> Recurrence | None:
    if not enough:
        return None
    for end in range(len(occasions), enough - 1, -1):
        last = occasions[end - 1]
        if _seconds_between(occasions[end - enough], last) <= seconds:
            run = [each for each in occasions[:end] if _seconds_between(each, last) <= seconds]
            return Recurrence(run, seconds)
    return None


def _seconds_between(first: CountedFault, last: CountedFault) -> float:
    """An outage between them was a wrong clock's, if their own dates leave no room for it."""
    if first.is_heard or last.is_heard:
        return last.time - first.time
    steady = last.steady - first.steady
    running = steady - (last.outages - first.outages)
    return min(steady, max(running, last.time - first.time))


def _date(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(unix_time))
