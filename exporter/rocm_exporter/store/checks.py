"""Tells damage from a read that failed once, and lets a reader ask the exporter for a repair."""

import contextlib
import sqlite3
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from rocm_exporter.history.records import BoardRecord, BootRecord, HistoryEntry
from rocm_exporter.history.report import Acknowledgement, CordonRecord, Loss
from rocm_exporter.store.database import (
    DamagedStoreError,
    Table,
    UnreadableStoreError,
    columns_of,
    create_private,
    reading,
    tables_of_format,
)
from rocm_exporter.store.runs import RunRecord

PAUSE_SECONDS = 0.05  # between the two tries
REQUEST = "check-requested"  # an empty file in the state folder
HISTORY_TABLES = (
    "node",
    "boards",
    "entries",
    "sqlite_sequence",
    "acknowledgements",
    "cordons",
    "losses",
    "runs",
)
_BODIES = {
    "boards": BoardRecord,
    "entries": HistoryEntry,
    "acknowledgements": Acknowledgement,
    "cordons": CordonRecord,
    "losses": Loss,
    "runs": RunRecord,
}
_CHECKS_ONE_TABLE = (3, 33)  # an older SQLite, as RHEL 8's, checks the whole file instead

T = TypeVar("T")


def twice(read: Callable[[], T]) -> T:
    """`read` makes its own connection. DamagedStoreError comes out only if both tries raise it."""
    try:
        return read()
    except UnreadableStoreError as error:
        looked_damaged = isinstance(error, DamagedStoreError)
    time.sleep(PAUSE_SECONDS)
    try:
        return read()
    except DamagedStoreError as error:
        raise (error if looked_damaged else UnreadableStoreError(str(error))) from None


def check_history(database: sqlite3.Connection, path: Path) -> None:
    """What each start checks. A year of usage takes too long."""
    for name, table in tables_of_format().items():
        if [c.name for c in columns_of(database, name)] != [c.name for c in table.columns]:
            raise DamagedStoreError(f"{path}: the table {name} is missing or has other columns")
    stored = database.execute("SELECT name FROM main.sqlite_master").fetchall()
    for name in (*HISTORY_TABLES, "hours"):
        if (name,) in stored and sqlite3.sqlite_version_info >= _CHECKS_ONE_TABLE:
            _check_pages(database, path, name)
        else:
            database.execute(f"SELECT count(*) FROM {name} NOT INDEXED").fetchone()


def check_whole(path: Path) -> None:
    """Every page, every text and every record. Raises HistoryError."""
    with reading(path) as database:
        _check_pages(database, path, "1")
        check_history(database, path)
        for table in tables_of_format().values():
            _check_rows(database, table)


def decode_body(table: str, first_value: Any, body: str | bytes) -> None:
    """Raises if it is damaged. A checkpoint and the jobs' progress have ways of their own."""
    if kind := BootRecord if (table, first_value) == ("node", "boot") else _BODIES.get(table):
        msgspec.json.decode(body, type=kind)


def request_check(folder: Path) -> bool:
    """Has the exporter check the whole file and repair it, now or at its next start."""
    with contextlib.suppress(OSError):
        create_private(folder / REQUEST)
    return is_check_requested(folder)


def is_check_requested(folder: Path) -> bool:
    return (folder / REQUEST).exists()


def _check_pages(database: sqlite3.Connection, path: Path, scope: str) -> None:
    verdict = database.execute(f"PRAGMA main.integrity_check({scope})").fetchone()[0]
    if verdict != "ok":
        words = " ".join(verdict.removeprefix("*** in database main ***").split())
        raise DamagedStoreError(f"{path}: {words:.200}")


def _check_rows(database: sqlite3.Connection, table: Table) -> None:
    texts = [column.name for column in table.columns if column.type == "TEXT"]
    if "body" in texts:
        first = table.columns[0].name
        for row in database.execute(f"SELECT {first}, CAST(body AS BLOB) FROM {table.name}"):
            decode_body(table.name, *row)
        texts.remove("body")
    if texts:
        unusual = " OR ".join(f"{name} GLOB '*[^ -~]*'" for name in texts)
        for _ in database.execute(f"SELECT {', '.join(texts)} FROM {table.name} WHERE {unusual}"):
            pass  # Python refuses text that is not UTF-8
