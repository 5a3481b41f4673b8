"""The days of a report's zone.

The zone travels as its offsets from UTC, so a node needs no zone files, and cannot have others.
"""

import bisect
import datetime
import math
import re
import time
from typing import NamedTuple

DAY = 86_400
_UNIX_EPOCH = datetime.date(1970, 1, 1).toordinal()


class Day(NamedTuple):
    date: str  # as 2026-12-01
    until: float  # its end, or the next change of the clocks


class Calendar:
    def __init__(self, utc_offsets: str) -> None:
        """As `3600,1774746000:7200`: seconds east of UTC, then each change. Raises ValueError."""
        if not re.fullmatch(r"-?\d{1,5}(,\d{1,12}:-?\d{1,5})*", utc_offsets):
            raise ValueError("utc_offsets: expected SECONDS, then any number of ,TIME:SECONDS")
        changes = [each.split(":") for each in f"0:{utc_offsets}".split(",")]
        self._times = [*(int(since) for since, _ in changes), math.inf]
        self._offsets = [int(offset) for _, offset in changes]
        if self._times != sorted(self._times) or max(map(abs, self._offsets)) >= DAY:
            raise ValueError("utc_offsets: the times must be in order, and each offset under a day")

    def day_at(self, moment: float) -> Day:
        index = bisect.bisect_right(self._times, moment) - 1
        offset = self._offsets[index]
        number = int((moment + offset) // DAY)
        date = datetime.date.fromordinal(min(_UNIX_EPOCH + number, datetime.date.max.toordinal()))
        return Day(date.isoformat(), min((number + 1) * DAY - offset, self._times[index + 1]))

    def start_of(self, date: datetime.date) -> float:
        moment: float = (date.toordinal() - _UNIX_EPOCH - 1) * DAY
        while (day := self.day_at(moment)).date < date.isoformat():
            moment = day.until
        return moment

    def local(self, moment: float) -> datetime.datetime:
        offset = datetime.timedelta(seconds=self._offsets[bisect.bisect(self._times, moment) - 1])
        return datetime.datetime.fromtimestamp(moment, datetime.timezone(offset))


def local_utc_offsets(since: float, until: float) -> str:
    """Of this machine's zone, for a `Calendar`."""

    def offset_at(moment: int) -> int:
        return time.localtime(moment).tm_gmtoff

    parts = [str(offset_at(int(since)))]
    for start in range(int(since), int(until), DAY):  # no zone changes twice in a day
        if (offset := offset_at(start + DAY)) != offset_at(start):
            seconds = range(start, start + DAY + 1)
            change = start + bisect.bisect_left(seconds, True, key=lambda s: offset_at(s) == offset)
            parts.append(f"{change}:{offset}")
    return ",".join(parts)
