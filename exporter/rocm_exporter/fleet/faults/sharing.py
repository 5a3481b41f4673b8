"""Finds names that several boards have, under which no board may be followed."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.boards import BoardRow, stays_by_record
from rocm_exporter.history.blame import LOST
from rocm_exporter.settings import DAY

SLACK_SECONDS = 600  # by the service's clock; a stay goes on through a pause of that long
WRONG_CLOCK_SECONDS = 2 * DAY  # by the nodes' clocks, which may be set to another zone's time
UNSENT_SECONDS = 3700  # a node sends the end of a stay only once an hour

# The records of boards that their nodes, when they last reported, had at work.
_AT_WORK = f"""SELECT boards.node, boards.key, last_contact, nodes.booked_until,
        goodbye_time IS NULL AND last_contact + 1.5 * send_interval > :now
    FROM boards JOIN nodes ON nodes.id = boards.node AND nodes.run = boards.run
    JOIN runs ON runs.id = boards.run
    WHERE chip IN (:chips) AND NOT replaced AND last_seen >= start_time - 1 AND NOT EXISTS (
        SELECT 1 FROM entries WHERE entries.node = boards.node AND end_time IS NULL
            AND entries.gpu = boards.address AND entries.name = '{LOST}')"""


class Sharing(NamedTuple):
    shared: set[str]  # names that two boards have had at one time
    in_doubt: set[str]  # another node has it too, unless that one has only just stopped


async def find_sharing(
    transaction: Transaction, rows: Sequence[BoardRow], node: int, now: float
) -> Sharing:
    """`rows` has every record under the names of that node's boards."""
    found = Sharing({row.chip for row in rows if row.is_shared}, set())
    named = sorted((row for row in rows if row.chip), key=lambda row: row.chip)
    travelled = []
    for chip, group in itertools.groupby(named, lambda row: row.chip):
        alike = list(group)
        runs = [row.run for row in alike if not row.record.replaced]
        if len(set(runs)) < len(runs):
            found.shared.add(chip)
        elif chip not in found.shared and len({row.node for row in alike}) > 1:
            travelled.append(alike)
    if not travelled:
        return found
    stays = await stays_by_record(transaction, itertools.chain(*travelled))
    chips = [alike[0].chip for alike in travelled]
    at_work = {
        (n, k): rest for n, k, *rest in await transaction.fetch(_AT_WORK, chips=chips, now=now)
    }
    for alike in travelled:
        by_own_clocks, by_our_clock, live = [], [], set()
        for row in alike:
            # Release 0.2 noted no firmware, and not when a board was away.
            known = [stay for stay in stays[row.node, row.key] if stay.firmware or stay.driver]
            by_own_clocks += [(stay.start, stay.end, row.node) for stay in known]
            if not (row.record.is_listed and (row.node, row.key) in at_work):
                continue
            contact, own_time, is_live = at_work[row.node, row.key]
            for stay in known[:1]:
                end, lag = min(own_time, stay.end + UNSENT_SECONDS), contact - own_time
                by_our_clock.append((stay.start + lag, end + lag, row.node))
            if is_live:
                live.add(row.node)
        if live > {node}:
            found.in_doubt.add(alike[0].chip)
        if _overlap(by_our_clock, SLACK_SECONDS) or _overlap(by_own_clocks, WRONG_CLOCK_SECONDS):
            found.shared.add(alike[0].chip)
    return Sharing(found.shared, found.in_doubt - found.shared)


def _overlap(periods: list[tuple[float, float, int]], seconds: float) -> bool:
    """Whether two of different nodes do, for so long. Each is a start, an end and a node."""
    ends: dict[int, float] = {}
    for start, end, node in sorted(periods):
        others = (min(end, until) for other, until in ends.items() if other != node)
        if max(others, default=start) - start > seconds:
            return True
        ends[node] = max(end, ends.get(node, end))
    return False
