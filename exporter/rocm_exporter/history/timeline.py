"""A clock that runs on through reboots and never steps. Windows and ages are measured on it."""

from typing import NamedTuple

from rocm_exporter.history.records import StoredHistory
from rocm_exporter.settings import DAY

# Only the wall clock tells how long the node was off, and it may come up wrong.
LONGEST_OUTAGE_SECONDS = 45 * DAY  # a longer one counts as this long
WRONG_CLOCK_SECONDS = 365 * DAY  # a jump past this, as to 2036 or from 1970, counts as no outage


class TimelinePoint(NamedTuple):
    at: float  # on the monotonic clock
    time: float  # Unix time
    steady: float
    outages: float  # the part of `steady` for which the node was off

    def back_to(self, at: float) -> "TimelinePoint":
        seconds = self.at - at
        return TimelinePoint(at, self.time - seconds, self.steady - seconds, self.outages)


class Timeline:
    def __init__(self, stored: StoredHistory, now: float, wall: float) -> None:
        last = stored.last_boot
        self.boot = stored.boot_id
        self.is_same_boot = last is not None and last.id == self.boot and last.saved_at <= now
        self._outages = last.outages if last else 0.0
        if not last:
            self._offset = -now
        elif self.is_same_boot:
            self._offset = last.saved_steady - last.saved_at
        else:
            off = wall - now - last.saved_time
            outage = min(off, LONGEST_OUTAGE_SECONDS) if 0 < off < WRONG_CLOCK_SECONDS else 0.0
            self._outages += outage
            self._offset = last.saved_steady + outage

    def moment(self, now: float, wall: float) -> TimelinePoint:
        return TimelinePoint(now, wall, self._offset + now, self._outages)
