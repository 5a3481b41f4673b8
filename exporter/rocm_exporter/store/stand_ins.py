"""After a salvage, makes up for lost rows from the rest, where their lack would mislead."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Sequence

import msgspec

from rocm_exporter.health.rules import RECURRING
from rocm_exporter.history.blame import GRAVE_FAULTS, RESET
from rocm_exporter.history.records import BoardRecord, BootRecord, CountedFault, HistoryEntry
from rocm_exporter.history.report import EVENT, FINDING
from rocm_exporter.model import GpuInfo
from rocm_exporter.settings import MAX_OCCASIONS
from rocm_exporter.store import queries


def add(database: sqlite3.Connection, tables_with_gaps: Collection[str]) -> None:
    _keep_ids_taken(database)
    if "hours" in tables_with_gaps:
        database.execute("INSERT OR IGNORE INTO hours SELECT DISTINCT hour FROM usage")
    if "boards" in tables_with_gaps:
        _add_boards(database)
    if "node" in tables_with_gaps and not queries.last_boot(database):
        _add_boot(database)


def _keep_ids_taken(database: sqlite3.Connection) -> None:
    """Or a new finding would get a lost one's id, and with it that one's acknowledgement."""
    [last] = database.execute(
        "SELECT max(seq) FROM (SELECT seq FROM sqlite_sequence WHERE name = 'entries' "
        "UNION ALL SELECT entry FROM acknowledgements)"
    ).fetchone()
    if last is not None:
        database.execute("DELETE FROM sqlite_sequence WHERE name = 'entries'")  # it has no key
        database.execute("INSERT INTO sqlite_sequence VALUES ('entries', ?)", (last,))


def _add_boards(database: sqlite3.Connection) -> None:
    """Or a new board would get a lost one's number, and with it that board's faults."""
    taken = {board.address for board in queries.load_boards(database) if not board.replaced}
    by_board = defaultdict(list)
    for number, body in database.execute(
        "SELECT board, body FROM entries WHERE board NOT IN (SELECT id FROM boards) "
        "AND board IS NOT NULL ORDER BY id"
    ):
        by_board[number].append(msgspec.json.decode(body, type=HistoryEntry))
    for number, entries in by_board.items():
        last, lasting = entries[-1], [entry for entry in entries if entry.end is None]
        board = BoardRecord(
            id=number,
            address=last.gpu or "",
            replaced=not lasting or last.gpu in taken,  # until its serial is seen again
            info=GpuInfo(serial=last.serial),
            first_seen=entries[0].start,
        )
        if not board.replaced:
            taken.add(board.address)
        if recurring := next((each for each in lasting if each.name == RECURRING.reason), None):
            board.occasions = _occasions(entries, recurring)
        body = msgspec.json.encode(board).decode()
        database.execute("INSERT INTO boards (id, body) VALUES (?, ?)", (number, body))


def _occasions(
    entries: Sequence[HistoryEntry], recurring: HistoryEntry
) -> tuple[CountedFault, ...]:
    """Each fault that may have counted, so that the board stays `recurring`."""
    counted = {(EVENT, RESET), *((FINDING, name) for name in GRAVE_FAULTS)}
    faults = [e for e in entries if (e.kind, e.name) in counted for _ in range(e.count)]
    faults = faults[-MAX_OCCASIONS:]
    first = recurring.extent - len(faults) + 1  # a higher last number would be a new occurrence
    return tuple(
        CountedFault(number=number, name=e.name, time=e.start, steady=e.steady, has_evidence=True)
        for number, e in enumerate(faults, first)
    )


def _add_boot(database: sqlite3.Connection) -> None:
    """Or the timeline would start again, and old faults would seem to lie close to new ones."""
    if row := database.execute("SELECT body FROM entries ORDER BY id DESC LIMIT 1").fetchone():
        last = msgspec.json.decode(row[0], type=HistoryEntry)
        boot = BootRecord(id="", saved_at=0.0, saved_time=last.start, saved_steady=last.steady)
        body = msgspec.json.encode(boot).decode()
        database.execute("INSERT INTO node VALUES ('boot', ?)", (body,))
