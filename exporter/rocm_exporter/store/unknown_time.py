"""The GPU time in a period that is booked neither to a holder nor as free.

It is what the node had, less what the rows account for. So it also covers rows that were lost.
"""

import bisect
import itertools
import math
import sqlite3
from collections.abc import Sequence
from typing import Any

from rocm_exporter.store.usage_sums import PART
from rocm_exporter.usage.hours import HOUR

# A row of format 2 has no `free`. There, the time for which a GPU was measured stands in for it.
_BOOKED_IN_HOUR = f"""
    SELECT total(seconds) FROM (
        SELECT max(
            total((held + unavailable + coalesce(free, 0)) * part),
            total(recorded * (free IS NULL) * part)
        ) AS seconds
        FROM (SELECT {PART} AS part, * FROM usage WHERE hour = :hour) GROUP BY gpu)"""
ROUNDING_SECONDS = 0.001

_GpuCounts = Sequence[tuple[float, int]]  # in order, each with since when


def unknown_gpu_hours(database: sqlite3.Connection, since: float, until: float) -> float:
    """`until` is no later than the present."""
    if until <= since:
        return 0.0
    hours = [hour for (hour,) in database.execute("SELECT hour FROM hours ORDER BY hour")]
    counts = _gpu_counts(database, hours, since, until)
    unknown = _gpu_seconds(counts, since, until)
    for hour in hours:
        start, end = max(since, hour * HOUR), min(until, (hour + 1) * HOUR)
        if start < end:
            booked = _number(database, _BOOKED_IN_HOUR, hour=hour, since=since, until=until)
            unknown -= min(booked, _gpu_seconds(counts, start, end))
    return unknown / HOUR if unknown > ROUNDING_SECONDS else 0.0


def _gpu_counts(
    database: sqlite3.Connection, hours: Sequence[int], since: float, until: float
) -> _GpuCounts:
    """The node has its GPUs until it is seen with others. The first count goes for all before."""
    counts = database.execute("SELECT since, gpus FROM gpu_counts ORDER BY since").fetchall()
    # Format 2 kept no count, so its hours have the GPUs that are in their rows.
    uncounted = [hour for hour in hours if not counts or (hour + 1) * HOUR <= counts[0][0]]
    first = max(0, bisect.bisect_right(uncounted, since // HOUR) - 1)
    last = max(first + 1, bisect.bisect_right(uncounted, until // HOUR))
    in_rows = "SELECT count(DISTINCT gpu) FROM usage WHERE hour = :hour"
    counts[:0] = [
        (hour * HOUR, gpus)
        for hour in uncounted[first:last]
        if (gpus := _number(database, in_rows, hour=hour))
    ]
    return [(-math.inf, counts[0][1]), *counts[1:], (math.inf, 0)] if counts else []


def _gpu_seconds(counts: _GpuCounts, start: float, end: float) -> float:
    first, last = (bisect.bisect_right(counts, (at, math.inf)) for at in (start, end))
    return sum(
        gpus * (min(end, until) - max(start, since))
        for (since, gpus), (until, _) in itertools.pairwise(counts[max(0, first - 1) : last + 1])
    )


def _number(database: sqlite3.Connection, sql: str, **values: float) -> Any:
    return database.execute(sql, values).fetchone()[0]
