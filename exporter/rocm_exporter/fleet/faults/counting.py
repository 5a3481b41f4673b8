"""Works out a node's rows of `counted_faults` again, when its findings have changed."""

import json
import math
from collections.abc import Mapping, Sequence

from rocm_exporter.fleet.database.transaction import SqlValues, Transaction, insert_into
from rocm_exporter.fleet.faults.boards import BoardRow, boards_of_node, faults_of, stays_by_record
from rocm_exporter.fleet.faults.chains import (
    CHAINED_REASONS,
    Chain,
    Component,
    FindingSpan,
    Strike,
    chains_of,
)
from rocm_exporter.fleet.ingest.records import column_text
from rocm_exporter.fleet.protocol import key_of
from rocm_exporter.history.repeats import separate_faults
from rocm_exporter.history.report import FINDING, Stay
from rocm_exporter.history.stays import nearest_stay
from rocm_exporter.model import UNHEALTHY

MAX_FINDINGS = 20_000  # of a node; faults before its latest so many stay as they were counted

_FINDINGS = f"""SELECT board, nic, name, start_time, end_time, state, jobs, (
        SELECT min(time) FROM acknowledgements AS given WHERE entry = entries.key
            AND in_service AND NOT is_undo AND given.count >= entries.count AND NOT EXISTS (
                SELECT 1 FROM acknowledgements WHERE entry = entries.key AND time > given.time
                    AND (is_undo OR NOT in_service)))
    FROM entries WHERE node = :node AND kind = '{FINDING}' AND name IN (:reasons)
    ORDER BY start_time DESC LIMIT {MAX_FINDINGS}"""
_COLUMNS = (
    *("node", "time", "reason", "board", "gpu", "nic", "setup"),
    *("jobs_hit", "lost_seconds", "lost_until", "gpus_out"),
)
_COUNTED = (
    f"SELECT id, {', '.join(_COLUMNS)} FROM counted_faults WHERE node = :node AND time >= :since"
)
SAVE_SETUP = f"""{insert_into("setups", ("key", "model", "firmware", "driver"))}
    ON CONFLICT DO NOTHING"""


def setup_row(model: str | None, firmware: str, driver: str) -> SqlValues:
    """The last two are escaped already."""
    names = {"model": column_text(model), "firmware": firmware, "driver": driver}
    return {"key": key_of(*names.values()), **names}


async def count_faults(transaction: Transaction, node: int) -> None:
    """Only the rows that differ are written."""
    boards = await boards_of_node(transaction, node)
    own = {row.key: row for row in boards if row.node == node}
    parts = {key: Component(row.id, key, row.record.info.hive) for key, row in own.items()}
    strikes = [
        Strike(parts[rows[fault].key], fault.name, fault.time)
        for rows in (await faults_of(transaction, boards)).values()
        for fault in separate_faults(rows)
        if rows[fault].node == node
    ]
    findings, since = await _findings(transaction, node, parts)
    chains = [chain for chain in chains_of(strikes, findings) if chain.time >= since]
    stays = await stays_by_record(transaction, own.values()) if chains else {}
    new, setups = set(), {}
    for chain in chains:
        board = own.get(chain.part.board) if chain.part.board is not None else None
        place: tuple[object, ...] = None, "", chain.part.id, None
        if board:
            alike = [s for row in own.values() if row.id == board.id for s in stays[node, row.key]]
            address, setup = _whereabouts(board, alike, chain.time)
            place, setups[setup["key"]] = (board.key, address, "", setup["key"]), setup
        new.add((node, chain.time, chain.reason, *place, *_harm(chain)))
    outdated = []
    for number, *values in await transaction.fetch(_COUNTED, node=node, since=since):
        if tuple(values) in new:
            new.remove(tuple(values))
        else:
            outdated.append({"id": number})
    await transaction.execute_many("DELETE FROM counted_faults WHERE id = :id", outdated)
    if rows := [dict(zip(_COLUMNS, values, strict=True)) for values in new]:
        await transaction.execute_many(SAVE_SETUP, [setups[key] for key in sorted(setups)])
        await transaction.execute_many(insert_into("counted_faults", _COLUMNS), rows)


async def _findings(
    transaction: Transaction, node: int, parts: Mapping[int, Component]
) -> tuple[list[FindingSpan], float]:
    """With the time from which none is left out."""
    rows = await transaction.fetch(_FINDINGS, node=node, reasons=list(CHAINED_REASONS))
    findings = []
    for board, nic, reason, start, end_time, state, jobs, waived_time in rows:
        if part := Component(nic) if nic else parts.get(board):
            end = math.inf if end_time is None else end_time
            out_until = min(end, waived_time or end) if state == UNHEALTHY and not nic else start
            findings.append(FindingSpan(part, reason, start, end, out_until, json.loads(jobs)))
    return findings, rows[-1]["start_time"] if len(rows) == MAX_FINDINGS else -math.inf


def _whereabouts(board: BoardRow, stays: Sequence[Stay], time: float) -> tuple[str, SqlValues]:
    """Its address and its row of `setups` at that time."""
    unknown = Stay(start=time, end=time, address=column_text(board.record.address))
    stay = nearest_stay(stays, time) or unknown
    return stay.address, setup_row(board.record.info.model, stay.firmware, stay.driver)


def _harm(chain: Chain) -> tuple[int, float, float, int]:
    """The last four of `_COLUMNS`."""
    lasting = [start for start, end in chain.outages if end == math.inf]
    until = max(lasting, default=chain.time)
    seconds = sum((until if end == math.inf else end) - start for start, end in chain.outages)
    return len(chain.jobs), float(seconds), until, len(lasting)
