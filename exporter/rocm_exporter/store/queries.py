"""Reads records from the store."""

import contextlib
import sqlite3
from pathlib import Path

import msgspec

from rocm_exporter._helpers.text import escaped
from rocm_exporter.history.blame import BUS_FAILURES
from rocm_exporter.history.heard import with_heard_cordons
from rocm_exporter.history.records import (
    Acknowledgements,
    BoardRecord,
    BootRecord,
    HistoryEntry,
    OperatorRecords,
    PastEvent,
    StoredHistory,
)
from rocm_exporter.history.report import (
    EVENT,
    FINDING,
    Acknowledgement,
    CordonRecord,
    History,
    ListedBoard,
    ListedEntry,
    ListedNic,
    NoSuchGpuError,
    board_named,
    boards_under,
    latest_of,
)
from rocm_exporter.store import losses
from rocm_exporter.store.database import FILE_NAME, reading

_OPEN = "end_steady IS NULL"
LOADED_EVENTS = 1000


def load_history(database: sqlite3.Connection, boot_id: str, machine_id: str) -> StoredHistory:
    last_id = database.execute("SELECT seq FROM sqlite_sequence WHERE name = 'entries'").fetchone()
    return StoredHistory(
        boot_id=boot_id,
        machine_id=machine_id,
        last_boot=last_boot(database),
        boards=tuple(load_boards(database)),
        open_entries=tuple(load_open_entries(database)),
        last_entry_id=last_id[0] if last_id else 0,
        container_events=tuple(
            event
            for event in _latest_events(database)
            if event.boot == boot_id and event.container_id
        ),
        bus_failures=tuple(_latest_events(database, f"name IN {BUS_FAILURES}")),
    )


def _latest_events(database: sqlite3.Connection, condition: str = "1") -> list[PastEvent]:
    rows = database.execute(
        f"SELECT CAST(body AS BLOB) FROM entries WHERE kind = ? AND {condition} "
        "ORDER BY id DESC LIMIT ?",
        (EVENT, LOADED_EVENTS),
    )
    events = []
    for (body,) in rows:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):  # one damaged row is no ruin
            events.append(msgspec.json.decode(body, type=PastEvent))
    return events


def load_boards(database: sqlite3.Connection) -> list[BoardRecord]:
    rows = database.execute("SELECT body FROM boards ORDER BY id")
    return [msgspec.json.decode(body, type=BoardRecord) for (body,) in rows]


def load_open_entries(database: sqlite3.Connection) -> list[HistoryEntry]:
    rows = database.execute(f"SELECT body FROM entries WHERE {_OPEN} ORDER BY id")
    return [msgspec.json.decode(body, type=HistoryEntry) for (body,) in rows]


def load_acknowledgements(database: sqlite3.Connection) -> Acknowledgements:
    rows = database.execute(
        "SELECT entry, given.body FROM acknowledgements AS given "
        f"JOIN entries ON entries.id = entry WHERE {_OPEN} ORDER BY given.id"
    )
    own = {entry: msgspec.json.decode(body, type=Acknowledgement) for entry, body in rows}
    entries = load_open_entries(database)
    return {e.id: found for e in entries if (found := latest_of(own.get(e.id), e.acknowledgements))}


def load_cordons(database: sqlite3.Connection) -> list[CordonRecord]:
    rows = database.execute("SELECT body FROM cordons ORDER BY id")
    own = [msgspec.json.decode(body, type=CordonRecord) for (body,) in rows]
    return with_heard_cordons(own, load_boards(database))


def load_operator_records(database: sqlite3.Connection) -> OperatorRecords:
    latest: dict[object, CordonRecord] = {}
    for cordon in reversed(load_cordons(database)):
        latest.setdefault((cordon.board, cordon.serial, cordon.unique_id), cordon)
    return OperatorRecords(load_acknowledgements(database), tuple(reversed(latest.values())))


def has_nic(database: sqlite3.Connection, name: str) -> bool:
    ports = boot.nics.values() if (boot := last_boot(database)) else ()
    return any(
        ListedNic(name=p.name, port=p.number, address=p.address).is_named(name) for p in ports
    )


def read_history(folder: Path, name: str | None, limit: int | None = None) -> History:
    """Of the GPU or NIC of that name, or of the node. Raises HistoryError.

    A limit leaves out events before findings, and the oldest first.
    """
    try:
        return _read_history(folder, name, limit)
    except NoSuchGpuError:
        whole, wanted = _read_history(folder, None, limit), name or ""
        entries = [entry for entry in whole.entries if entry.nic and entry.nic.is_named(wanted)]
        with reading(folder / FILE_NAME) as database:
            is_known = has_nic(database, wanted)
        if not (entries or is_known):
            raise
        return msgspec.structs.replace(whole, gpus=[], entries=entries, cordons=[])


def _read_history(folder: Path, gpu: str | None, limit: int | None) -> History:
    with reading(folder / FILE_NAME) as database:
        rows = database.execute("SELECT body FROM boards ORDER BY id")
        boards = [msgspec.json.decode(body, type=ListedBoard) for (body,) in rows]
        cordons = load_cordons(database)
        if gpu is not None:
            board = board_named(gpu, boards)
            cordons = [each for each in cordons if board in boards_under(each, boards)]
            boards = [board]
        wanted = {"board": None if gpu is None else boards[0].id, "limit": limit or -1}
        chosen = "FROM entries WHERE :board IS NULL OR board = :board"
        rows = database.execute(
            f"SELECT CAST(body AS BLOB) FROM entries WHERE id IN (SELECT id {chosen} "
            f"ORDER BY {_OPEN} DESC, kind = '{FINDING}' DESC, id DESC LIMIT :limit)",
            wanted,
        )
        entries = []
        for (body,) in rows:
            with contextlib.suppress(msgspec.DecodeError, UnicodeError):  # it counts as omitted
                entries.append(msgspec.json.decode(body, type=HistoryEntry))
        by_id = {entry.id: entry for entry in entries}
        for number, body in database.execute(
            "SELECT entry, body FROM acknowledgements ORDER BY id"
        ):
            if entry := by_id.get(number):
                entry.acknowledgements += (msgspec.json.decode(body, type=Acknowledgement),)
        total = database.execute(f"SELECT count(*) {chosen}", wanted).fetchone()[0]
        boot, unseen = last_boot(database), losses.unseen(database, folder)
    entries.sort(key=lambda entry: (entry.steady, entry.id))
    history = History(
        hostname=boot.hostname if boot else "",
        simulated=boot.simulated if boot else False,
        gpus=sorted(boards, key=lambda board: (board.replaced, board.address)),
        entries=list(map(_listed, entries)),
        cordons=cordons[-limit:] if limit else cordons,
        omitted=total - len(entries),
        losses=unseen,
    )
    return escaped(history)


def _listed(entry: HistoryEntry) -> ListedEntry:
    return ListedEntry(**{name: getattr(entry, name) for name in ListedEntry.__struct_fields__})


def last_boot(database: sqlite3.Connection) -> BootRecord | None:
    row = database.execute("SELECT body FROM node WHERE key = 'boot'").fetchone()
    return msgspec.json.decode(row[0], type=BootRecord) if row else None
