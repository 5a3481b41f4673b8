"""The GPU time in a period that is booked neither to a holder nor as free.

It is what the node had, less what the rows account for. So it also covers rows that were lost.
"""

import bisect
import itertools
import math
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from rocm_exporter.store.usage_sums import PART
from rocm_exporter.usage.hours import HOUR

# A row of format 2 has no `free`. There, the time for which a GPU was measured stands in for it.
_BOOKED = """max(
    total((held + unavailable + coalesce(free, 0)) * {0}),
    total(recorded * (free IS NULL) * {0}))"""
_BOOKED_IN_HOUR = f"""SELECT total(seconds) FROM (
    SELECT {_BOOKED.format(1)} AS seconds FROM usage WHERE hour = :hour GROUP BY gpu)"""
_BOOKED_BY_GPU = f"""SELECT min(first), max(last), {_BOOKED.format(1)}, {_BOOKED.format("part")}
    FROM (SELECT {PART} AS part, * FROM usage WHERE hour = :hour) GROUP BY gpu"""
# 0 if no exporter ran, since Slurm's hooks record only the jobs' GPUs.
_GPUS_IN_HOUR = "SELECT count(DISTINCT gpu) * max(tenant = 0) FROM usage WHERE hour = :hour"
ROUNDING_SECONDS = 0.001

_GpuCounts = Sequence[tuple[float, int]]  # in order, each with since when


def unknown_gpu_hours(database: sqlite3.Connection, since: float, until: float) -> float:
    """`until` is no later than the present."""
    if until <= since:
        return 0.0
    hours = [hour for (hour,) in database.execute("SELECT hour FROM hours ORDER BY hour")]
    counts = _gpu_counts(database, hours, since, until)
    unknown = gpu_seconds(counts, since, until)
    for hour in hours:
        start, end = max(since, hour * HOUR), min(until, (hour + 1) * HOUR)
        if start < end:
            unknown -= min(_booked(database, hour, start, end), gpu_seconds(counts, start, end))
    return unknown / HOUR if unknown > ROUNDING_SECONDS else 0.0


def _booked(database: sqlite3.Connection, hour: int, start: float, end: float) -> float:
    """Prorating misplaces time within an hour, but a part lacks no more than the whole does."""
    if end - start >= HOUR:
        return float(_number(database, _BOOKED_IN_HOUR, hour=hour))
    booked, values = 0.0, {"hour": hour, "since": start, "until": end}
    for first, last, whole, prorated in database.execute(_BOOKED_BY_GPU, values):
        covered = max(0.0, min(end, hour * HOUR + last) - max(start, hour * HOUR + first))
        lacking = last - first - whole
        booked += min(covered, max(prorated, covered - lacking))
    return booked


def _gpu_counts(
    database: sqlite3.Connection, hours: Sequence[int], since: float, until: float
) -> _GpuCounts:
    """The node has its GPUs until it is seen with others. The first count goes for all before."""
    counts = database.execute("SELECT since, gpus FROM gpu_counts ORDER BY since").fetchall()
    # Format 2 kept no count, so its hours have the GPUs that are in their rows.
    uncounted = [hour for hour in hours if not counts or (hour + 1) * HOUR <= counts[0][0]]
    first, last = (bisect.bisect_right(uncounted, time // HOUR) for time in (since, until))

    def counted(some: Sequence[int]) -> Iterator[tuple[float, int]]:
        found = ((hour * HOUR, _number(database, _GPUS_IN_HOUR, hour=hour)) for hour in some)
        return (each for each in found if each[1])

    counts[:0] = [
        *itertools.islice(counted(uncounted[:first][::-1]), 1),
        *counted(uncounted[first:last]),
        *itertools.islice(counted(uncounted[last:]), 1),
    ]
    return [(-math.inf, counts[0][1]), *counts[1:], (math.inf, 0)] if counts else []


def gpu_seconds(counts: _GpuCounts, start: float, end: float) -> float:
    first, last = (bisect.bisect_right(counts, (at, math.inf)) for at in (start, end))
    return sum(
        gpus * (min(end, until) - max(start, since))
        for (since, gpus), (until, _) in itertools.pairwise(counts[max(0, first - 1) : last + 1])
    )


def _number(database: sqlite3.Connection, sql: str, **values: float) -> Any:
    return database.execute(sql, values).fetchone()[0]
