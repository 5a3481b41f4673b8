"""Takes a node's boards, findings and events, and what operators have said of them."""

import msgspec

from rocm_exporter.fleet.database.transaction import (
    SqlValues,
    Transaction,
    insert_into,
    overwriting,
)
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun
from rocm_exporter.fleet.protocol import (
    Batch,
    Records,
    RunChanges,
    SentAcknowledgement,
    SentEntry,
    board_key,
    entry_key,
    key_of,
)
from rocm_exporter.history.records import BoardRecord, HistoryEntry
from rocm_exporter.history.report import Acknowledgement, CordonRecord

MAX_COUNT = 1 << 62

_OF_ENTRY = ("run", "state", "end_time", "count", "body")
_ENTRY_COLUMNS = ("key", "node", "board", "serial", "gpu", "kind", "name", "start_time", *_OF_ENTRY)
_IS_A_CLONES = "entries.node != (SELECT node FROM runs WHERE id = entries.run)"
_SAVE_OWN_ENTRY = f"""{insert_into("entries", _ENTRY_COLUMNS)}
    ON CONFLICT (key) {overwriting(_OF_ENTRY)} WHERE entries.node = :sender"""
# A clone ends its copy of a finding that lasts on the original. A restored store ends one again.
_SAVE_ENTRY = f"""{_SAVE_OWN_ENTRY} AND ({_IS_A_CLONES} OR entries.run = excluded.run
    OR entries.run < excluded.run AND (
        entries.end_time IS NULL OR excluded.end_time IS NULL OR entries.count < excluded.count))"""
_OF_BOARD = ("run", "serial", "unique_id", "address", "model", "replaced", "last_seen", "body")
_SAVE_BOARD = f"""{insert_into("boards", ("node", "key", "first_seen", *_OF_BOARD))}
    ON CONFLICT (node, key) {overwriting(_OF_BOARD)}"""
_CLONED_AT = "SELECT first_time FROM nodes WHERE id = :node AND cloned_from IS NOT NULL"
_ADD_STRIKE = f"""{insert_into("strikes", ("board", "name", "time", "node", "body"))}
    ON CONFLICT (board, name, time) {overwriting(["body"])} WHERE strikes.body != excluded.body"""
_ADD_ACKNOWLEDGEMENT = f"""{insert_into("acknowledgements", ("entry", "time", "body"))}
    ON CONFLICT DO NOTHING"""
_CORDON_COLUMNS = ("key", "node", "serial", "unique_id", "gpu", "time", "until", "is_undo", "body")
_ADD_CORDON = f"{insert_into('cordons', _CORDON_COLUMNS)} ON CONFLICT DO NOTHING"


async def take_entries(
    transaction: Transaction, run: KnownRun, changes: RunChanges, reader: RecordReader
) -> None:
    rows = await _entry_rows(transaction, run, changes.entries, reader)
    await transaction.execute_many(_SAVE_ENTRY, rows)


async def take_open_findings(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    rows = await _entry_rows(transaction, run, batch.open_findings, reader)
    await transaction.execute_many(f"{_SAVE_OWN_ENTRY} AND {_IS_A_CLONES}", rows)


async def _entry_rows(
    transaction: Transaction, run: KnownRun, records: Records, reader: RecordReader
) -> list[SqlValues]:
    """An entry belongs to the node in whose boot it began."""
    entries = [
        (sent.board, *found)
        for sent, _ in reader.each(records, SentEntry)
        for found in reader.each([sent.body], HistoryEntry)
    ]
    nodes = {}
    if boots := {column_text(e.boot) for _, e, _ in entries if e.boot != run.sent.record.boot}:
        found = await transaction.fetch(
            "SELECT boot, min(node) FROM runs WHERE boot IN (:boots) GROUP BY boot",
            boots=list(boots),
        )
        nodes = {boot: node for boot, node in found if boot}
    return [
        {
            "key": entry_key(entry),
            "node": nodes.get(column_text(entry.boot), run.node),
            "sender": run.node,
            "run": run.id,
            "board": board,
            **{
                n: column_text(getattr(entry, n))
                for n in ("serial", "gpu", "kind", "name", "state")
            },
            "start_time": entry.start,
            "end_time": entry.end,
            "count": min(max(entry.count, 1), MAX_COUNT),
            "body": body,
        }
        for board, entry, body in entries
    ]


async def take_boards(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    sent = list(reader.each(batch.boards, BoardRecord))
    boards: list[SqlValues] = []
    strikes: list[SqlValues] = []
    has_replaced = any(board.replaced for board, _ in sent)
    cloned_at = await transaction.fetch_value(_CLONED_AT, node=run.node) if has_replaced else None
    for board, body in sent:
        if cloned_at and board.replaced and (board.last_seen or board.first_seen) < cloned_at:
            continue  # it was in the machine that the image was made on
        key, info = board_key(board), board.info
        texts = {"serial": info.serial, "unique_id": info.unique_id, "model": info.model}
        boards.append(
            {name: column_text(text) for name, text in (texts | {"address": board.address}).items()}
            | {"node": run.node, "key": key, "run": run.id, "replaced": board.replaced}
            | {"first_seen": board.first_seen, "last_seen": board.last_seen, "body": body}
        )
        strikes += [
            {"board": key, "name": column_text(each.name), "time": each.time, "node": run.node}
            | {"body": msgspec.json.encode(each).decode()}
            for each in board.occasions
        ]
    await transaction.execute_many(_SAVE_BOARD, boards)
    await transaction.execute_many(_ADD_STRIKE, strikes)


async def take_operator_records(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    acknowledgements = [
        {"entry": sent.entry, "time": given.time, "body": body}
        for sent, _ in reader.each(batch.acknowledgements, SentAcknowledgement)
        for given, body in reader.each([sent.body], Acknowledgement)
    ]
    await transaction.execute_many(_ADD_ACKNOWLEDGEMENT, acknowledgements)
    cordons = [
        {name: column_text(getattr(cordon, name)) for name in ("serial", "unique_id", "gpu")}
        | {"key": key_of(cordon.time, cordon.serial, cordon.unique_id, cordon.gpu)}
        | {"node": run.node, "time": cordon.time, "until": cordon.until}
        | {"is_undo": cordon.is_undo, "body": body}
        for cordon, body in reader.each(batch.cordons, CordonRecord)
    ]
    await transaction.execute_many(_ADD_CORDON, cordons)
