"""Takes a node's boards, findings and events, and what operators have said of them."""

import json
from collections.abc import Iterator

import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.fleet.database.transaction import (
    SqlValues,
    Transaction,
    insert_into,
    overwriting,
)
from rocm_exporter.fleet.faults.boards import chip_of
from rocm_exporter.fleet.faults.chains import CHAINED_REASONS
from rocm_exporter.fleet.faults.counting import SAVE_SETUP, setup_row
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
from rocm_exporter.history.report import FINDING, Acknowledgement, CordonRecord
from rocm_exporter.history.stays import stays_of
from rocm_exporter.views.nics import port_name

MAX_COUNT = 1 << 62
MAX_FIRMWARE_CHARACTERS = 2000

_OF_ENTRY = ("run", "state", "end_time", "count", "nic", "jobs", "body")
_ENTRY_COLUMNS = ("key", "node", "board", "serial", "gpu", "kind", "name", "start_time", *_OF_ENTRY)
_IS_A_CLONES = "entries.node != (SELECT node FROM runs WHERE id = entries.run)"
_SAVE_OWN_ENTRY = f"""{insert_into("entries", _ENTRY_COLUMNS)}
    ON CONFLICT (key) {overwriting(_OF_ENTRY)} WHERE entries.node = :sender"""
# A clone ends its copy of a finding that lasts on the original. A restored store ends one again.
_SAVE_ENTRY = f"""{_SAVE_OWN_ENTRY} AND ({_IS_A_CLONES} OR entries.run = excluded.run
    OR entries.run < excluded.run AND (
        entries.end_time IS NULL OR excluded.end_time IS NULL OR entries.count < excluded.count))"""
_OF_BOARD = (
    *("run", "serial", "unique_id", "chip", "address", "model"),
    *("replaced", "is_cordoned", "last_seen", "body"),
)
_SAVE_BOARD = f"""{insert_into("boards", ("node", "key", "first_seen", *_OF_BOARD))}
    ON CONFLICT (node, key) {overwriting(_OF_BOARD)}"""
_STAY_COLUMNS = ("board", "node", "start_time", "end_time", "address", "setup")
_SAVE_STAY = f"""{insert_into("stays", _STAY_COLUMNS)}
    ON CONFLICT (board, node, start_time) {overwriting(["end_time"])}
    WHERE stays.end_time < excluded.end_time"""
_CLONED_AT = "SELECT first_time FROM nodes WHERE id = :node AND cloned_from IS NOT NULL"
_ADD_STRIKE = f"""{insert_into("strikes", ("board", "name", "time", "node", "body"))}
    ON CONFLICT (board, name, time) {overwriting(["body"])} WHERE strikes.body != excluded.body"""
_OF_ACKNOWLEDGEMENT = ("entry", "time", "until", "is_undo", "in_service", "count", "body")
_ADD_ACKNOWLEDGEMENT = f"""{insert_into("acknowledgements", _OF_ACKNOWLEDGEMENT)}
    ON CONFLICT DO NOTHING"""
_CORDON_COLUMNS = ("key", "node", "serial", "unique_id", "gpu", "time", "until", "is_undo", "body")
_ADD_CORDON = f"{insert_into('cordons', _CORDON_COLUMNS)} ON CONFLICT DO NOTHING"


async def take_entries(
    transaction: Transaction, run: KnownRun, changes: RunChanges, reader: RecordReader
) -> None:
    rows = await _entry_rows(transaction, run, changes.entries, reader)
    await transaction.execute_many(_SAVE_ENTRY, rows)
    # One that was given in another store comes in the entry's body.
    heard = [_acknowledgement_row(row["key"], given) for row in rows for given in row["heard"]]
    await transaction.execute_many(_ADD_ACKNOWLEDGEMENT, heard)
    run.has_new_faults |= any(r["kind"] == FINDING and r["name"] in CHAINED_REASONS for r in rows)


async def take_open_findings(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    rows = await _entry_rows(transaction, run, batch.open_findings, reader)
    await transaction.execute_many(f"{_SAVE_OWN_ENTRY} AND {_IS_A_CLONES}", rows)
    run.has_new_faults |= bool(rows)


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
            "nic": column_text(port_name(entry.nic.name, entry.nic.port)) if entry.nic else "",
            "heard": entry.acknowledgements[-1:],
            "jobs": json.dumps(_jobs_of(entry)),
            "body": body,
        }
        for board, entry, body in entries
    ]


def _jobs_of(entry: HistoryEntry) -> list[str]:
    """The containers of one job, pod or session are one job."""
    return [
        each.slurm_job_id
        or each.backendai_session_id
        or (each.pod and f"{each.namespace}/{each.pod}")
        or each.container_id
        for each in entry.workloads
    ]


async def take_boards(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    sent = list(reader.each(batch.boards, BoardRecord))
    boards: list[SqlValues] = []
    strikes: list[SqlValues] = []
    stays: list[tuple[SqlValues, SqlValues]] = []
    cloned_at = await transaction.fetch_value(_CLONED_AT, node=run.node) if sent else None
    for board, body in sent:
        if cloned_at and (board.last_seen or board.first_seen) < cloned_at:
            continue  # it was in the machine that the image was made on
        key, info = board_key(board), board.info
        texts = {"serial": info.serial, "unique_id": info.unique_id, "model": info.model}
        texts |= {"chip": chip_of(info), "address": board.address}
        boards.append(
            {name: column_text(text) for name, text in texts.items()}
            | {"node": run.node, "key": key, "run": run.id, "replaced": board.replaced}
            | {"first_seen": board.first_seen, "last_seen": board.last_seen, "body": body}
            | {"is_cordoned": board.cordon is not None}
        )
        stays += _stay_rows(board, run.node, cloned_at or 0.0)
        strikes += [
            {"board": key, "name": column_text(each.name), "time": each.time, "node": run.node}
            | {"body": msgspec.json.encode(each).decode()}
            for each in board.occasions
            if not each.is_heard
        ]
    await transaction.execute_many(_SAVE_BOARD, boards)
    await transaction.execute_many(_ADD_STRIKE, strikes)
    run.has_new_faults |= bool(strikes)
    setups = {setup["key"]: setup for _, setup in stays}
    await transaction.execute_many(SAVE_SETUP, [setups[key] for key in sorted(setups)])
    await transaction.execute_many(_SAVE_STAY, [stay for stay, _ in stays])


def _stay_rows(
    board: BoardRecord, node: int, cloned_at: float
) -> Iterator[tuple[SqlValues, SqlValues]]:
    """Each with its row of `setups`."""
    for stay in stays_of(board):
        if stay.end >= (start := max(stay.start, cloned_at)):
            versions = clean(stay.firmware[:MAX_FIRMWARE_CHARACTERS]), column_text(stay.driver)
            setup = setup_row(board.info.model, *versions)
            place = {"board": board_key(board), "node": node, "address": column_text(stay.address)}
            yield place | {"start_time": start, "end_time": stay.end, "setup": setup["key"]}, setup


async def take_operator_records(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    acknowledgements = [
        _acknowledgement_row(sent.entry, given)
        for sent, _ in reader.each(batch.acknowledgements, SentAcknowledgement)
        for given, _ in reader.each([sent.body], Acknowledgement)
    ]
    await transaction.execute_many(_ADD_ACKNOWLEDGEMENT, acknowledgements)
    run.has_new_faults |= bool(acknowledgements)
    cordons = [
        {name: column_text(getattr(cordon, name)) for name in ("serial", "unique_id", "gpu")}
        | {"key": key_of(cordon.time, cordon.serial, cordon.unique_id, cordon.gpu)}
        | {"node": run.node, "time": cordon.time, "until": cordon.until}
        | {"is_undo": cordon.is_undo, "body": body}
        for cordon, body in reader.each(batch.cordons, CordonRecord)
    ]
    await transaction.execute_many(_ADD_CORDON, cordons)


def _acknowledgement_row(entry: int, given: Acknowledgement) -> SqlValues:
    return msgspec.structs.asdict(given) | {
        "entry": entry,
        "count": min(max(given.count, 0), MAX_COUNT),
        "body": msgspec.json.encode(given).decode(),
    }
