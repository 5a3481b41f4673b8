"""The GPU time that the fleet's nodes had in a period, less what their rows account for."""

import math
from collections import defaultdict
from collections.abc import Sequence

from rocm_exporter.fleet.bills.nodes import BilledNode
from rocm_exporter.fleet.bills.slices import StoredHours
from rocm_exporter.fleet.bills.statements import END, PART, START
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.store.runs import RunKind
from rocm_exporter.store.unknown_time import ROUNDING_SECONDS, gpu_seconds
from rocm_exporter.usage.hours import HOUR


def _booked(part: str) -> str:
    return f"""greatest(sum((held + unavailable + free) * {part}),
        sum(CASE WHEN kind = '{RunKind.PAST}' THEN recorded * {part} ELSE 0 END))"""


# It reckons as store/unknown_time.py does, but from each node's first run on.
_BOOKED = f"""SELECT sum(least(covered, greatest(prorated, covered - lacking))) FROM (
    SELECT greatest(0, least(finish, :until) - greatest(start, :since, first_time)) AS covered,
        finish - start - whole AS lacking, prorated
    FROM nodes JOIN (
        SELECT node, min({START}) AS start, max({END}) AS finish,
            {_booked("1")} AS whole, {_booked(PART)} AS prorated
        FROM usage_hours JOIN runs ON runs.id = run WHERE hour = :hour GROUP BY node, gpu
    ) AS gpus ON nodes.id = node) AS parts"""
_COUNTS = "SELECT node, since, gpus FROM gpu_counts WHERE node IN (:nodes) ORDER BY since"


async def booked_in_hour(transaction: Transaction, hour: int, since: float, until: float) -> float:
    """The GPU-seconds of that part of it that were held, unavailable or free."""
    return await transaction.fetch_value(_BOOKED, hour=hour, since=since, until=until) or 0.0


async def fleet_unknown_gpu_hours(
    transaction: Transaction,
    nodes: Sequence[BilledNode],
    hours: StoredHours,
    period: tuple[float, float],
    now: float,
) -> float:
    since, until = period
    counts: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for number, start, gpus in await transaction.fetch(_COUNTS, nodes=[n.id for n in nodes]):
        counts[number].append((start if counts[number] else -math.inf, gpus))
    unknown = 0.0
    for node in nodes:
        start, end = max(since, node.first_time), min(until, node.present_until(now))
        if start < end:
            unknown += gpu_seconds([*counts[node.id], (math.inf, 0)], start, end)
    for hour, booked in hours.items():
        start, end = max(since, hour * HOUR), min(until, (hour + 1) * HOUR)
        if booked is None or end - start < HOUR:
            unknown -= await booked_in_hour(transaction, hour, start, end)
        else:
            unknown -= booked
    return unknown / HOUR if unknown > ROUNDING_SECONDS * len(nodes) else 0.0
