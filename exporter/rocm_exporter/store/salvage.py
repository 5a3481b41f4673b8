"""Carries every row that can still be read from a damaged file into a new one."""

import itertools
import sqlite3
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any

import msgspec

from rocm_exporter.history.report import Loss
from rocm_exporter.store import losses, pages, stand_ins
from rocm_exporter.store.checks import HISTORY_TABLES, decode_body
from rocm_exporter.store.database import (
    MIGRATIONS,
    Column,
    Table,
    migrate,
    tables_of_format,
    transaction,
)
from rocm_exporter.store.pages import PageFile, StoredRow
from rocm_exporter.usage.hours import HOUR

_SCHEMA_ROOT = 1
_TELLING_ROWS = 3  # that say whose a stray tree is, since one may be damaged
_LAST_HOUR = 1 << 26  # in the year 9625; a later one is damage
_NUMBER = (int, float)
_TYPES: dict[str, tuple[type, ...]] = {"INTEGER": _NUMBER, "REAL": _NUMBER, "TEXT": (str,)}
_UNDECLARED_TYPES = {"name": (str,), "seq": (int,)}  # of sqlite_sequence
_UNSENT = "what a fleet service has not been sent yet"
_CONTENTS = {
    "node": "what the exporter knew at its last stop",
    "boards": "boards' records",
    "entries": "findings and events",
    "acknowledgements": "acknowledgements",
    "cordons": "cordons",
    "losses": "notes of earlier losses",
    "runs": _UNSENT,
    "run_hours": _UNSENT,
    "usage_parts": _UNSENT,
}
# Their harm to bills is none, or is worked out. Any other table's loss may touch any bill.
_UNDERSTOOD = {*HISTORY_TABLES, "hours", "tenants", "usage", "run_hours", "usage_parts"} - {
    "losses"
}


@dataclass
class _RowRun:
    """Rows that lay side by side. Its ends are the first values of their keys."""

    first: Any
    last: Any
    is_at_start: bool = False  # of the table
    is_at_end: bool = False


class _TableCopy:
    """Takes the rows of one table, and notes where some were missing."""

    def __init__(self, table: Table) -> None:
        self.table, self.has_gap = table, False
        self.runs: list[_RowRun] = []
        key = sorted((c for c in table.columns if c.place_in_key), key=lambda c: c.place_in_key)
        is_rowid = table.has_rowid and [column.type for column in key] == ["INTEGER"]
        stored = table.columns
        if not table.has_rowid:
            stored = (*key, *(column for column in table.columns if not column.place_in_key))
        self._names = [column.name for column in stored]
        self._rowid_at = stored.index(key[0]) if is_rowid else None
        self._types = [(NoneType,) if is_rowid and c in key else _types_of(c) for c in stored]
        formats = map(tables_of_format, range(len(MIGRATIONS) + 1))
        self._lengths = {len(each[table.name].columns) for each in formats if table.name in each}

    def _fits(self, row: StoredRow) -> bool:
        return (
            (row.rowid is not None) == self.table.has_rowid
            and len(row.values) in self._lengths
            and all(map(isinstance, row.values, self._types))
        )

    def take(
        self, database: sqlite3.Connection, rows: Iterable[StoredRow | None], *, is_whole: bool
    ) -> None:
        """`is_whole` if they are the table's own tree. A row from before a column lacks it."""
        for length, alike in itertools.groupby(self._sound(rows, is_whole), len):
            names, marks = ", ".join(self._names[:length]), ", ".join("?" * length)
            database.executemany(
                f"REPLACE INTO {self.table.name} ({names}) VALUES ({marks})", alike
            )

    def _sound(self, rows: Iterable[StoredRow | None], is_whole: bool) -> Iterator[list[Any]]:
        run, is_at_start = None, is_whole
        for row in rows:
            if not row or not (values := self.values_of(row)):
                self.has_gap, run, is_at_start = True, None, False
                continue
            if not run:
                self.runs.append(run := _RowRun(values[0], values[0], is_at_start))
            run.last = values[0]
            yield values
        if run:
            run.is_at_end = is_whole

    def values_of(self, row: StoredRow) -> list[Any] | None:
        """None if it is damaged, or is another table's."""
        if not self._fits(row):
            return None
        values = row.values.copy()
        if self._rowid_at is not None:
            values[self._rowid_at] = row.rowid
        if self._names[0] == "hour" and abs(values[0]) > _LAST_HOUR:
            return None
        if "body" in self._names:
            try:
                decode_body(self.table.name, values[0], values[self._names.index("body")])
            except (msgspec.DecodeError, UnicodeError):
                return None
        return values


def salvage(
    path: Path, database: sqlite3.Connection, kept: Path | None = None, *, has_usage: bool = True
) -> Loss:
    """Fills an empty database, and records the loss there. `kept` is the old file's next name."""
    migrate(database, path)
    tables = sorted(tables_of_format().values(), key=lambda table: table.name not in HISTORY_TABLES)
    copies = [_TableCopy(table) for table in tables]
    wanted = [copy for copy in copies if has_usage or copy.table.name in HISTORY_TABLES]
    with pages.opened(path) as file, transaction(database):
        _copy_rows(file, database, copies, wanted)
        file.confirm_failed_reads()
        gaps = {copy.table.name: copy.runs for copy in copies if copy.has_gap}
        stand_ins.add(database, gaps.keys())
        loss = _loss(database, gaps, kept)
        losses.record(database, loss)
    return loss


def _copy_rows(
    file: PageFile,
    database: sqlite3.Connection,
    copies: Sequence[_TableCopy],
    wanted: Sequence[_TableCopy],
) -> None:
    schema = [row.values for row in file.rows(_SCHEMA_ROOT) if row and len(row.values) == 5]
    roots = {name: root for _, name, _, root, _ in schema if isinstance(root, int)}
    expected = tables_of_format(file.format or None)
    for copy in copies:
        root = roots.pop(copy.table.name, None)
        if not root:
            copy.has_gap = copy.table.name in expected
        elif copy in wanted:
            copy.take(database, file.rows(root), is_whole=True)
    if not any(copy.has_gap for copy in wanted):
        return
    for root in roots.values():  # the indexes
        file.pass_over(root)
    # A tree below a damaged page is known only by the shape and the bodies of its rows.
    for root in file.stray_roots():
        rows = file.rows(root)
        first: list[StoredRow | None] = list(itertools.islice(filter(None, rows), 1))
        first += itertools.islice(rows, _TELLING_ROWS - 1)
        owners = [c for c in copies if c.has_gap and any(map(c.values_of, filter(None, first)))]
        if len(owners) == 1 and owners[0] in wanted:
            owners[0].take(database, itertools.chain(first, rows), is_whole=False)


def _loss(database: sqlite3.Connection, gaps: dict[str, list[_RowRun]], kept: Path | None) -> Loss:
    now, hours, parts = time.time(), [], []
    if "usage" in gaps:
        hours += _hours_between(gaps["usage"], *_first_and_last_hour(database, "hours" in gaps))
        _make_unknown(database, [run.last for run in gaps["usage"] if not run.is_at_end])
        parts.append(f"usage {losses.in_words(losses.periods_of(hours))}")
    if "tenants" in gaps:
        nameless = database.execute(
            "SELECT DISTINCT hour, hour FROM usage "
            "WHERE tenant != 0 AND tenant NOT IN (SELECT id FROM tenants)"
        ).fetchall()
        hours += nameless
        if nameless:
            parts.append(f"tenants' names {losses.in_words(losses.periods_of(nameless))}")
    parts += dict.fromkeys(
        _CONTENTS.get(name, f"the table {name}")
        for name in gaps
        if name in _CONTENTS or name not in _UNDERSTOOD
    )
    harm = f"may lack some of: {'; '.join(parts)}" if parts else "lacks nothing"
    message = f"the store is damaged, and what can be read {harm}"
    if kept:
        message = f"the store was damaged and is repaired, and {harm} (the old file is {kept.name})"
    return Loss(
        id=f"{losses.UNSENT_DAMAGE if _UNSENT in parts else losses.DAMAGE}{time.time_ns()}",
        time=now,
        message=message,
        periods=losses.periods_of(hours),
        may_touch_any_period=not gaps.keys() <= _UNDERSTOOD,
    )


def _make_unknown(database: sqlite3.Connection, hours: Iterable[int]) -> None:
    """Format 2 did not say how long a GPU was free, so lost holds would seem free.

    Nobody's rows come first in an hour, so only the hour in which a gap begins can still have them.
    """
    database.executemany(
        """UPDATE usage SET recorded = min(recorded, (
            SELECT max(0, total(held)) FROM usage AS other
            WHERE other.hour = usage.hour AND other.gpu = usage.gpu
        )) WHERE hour = ? AND tenant = 0 AND free IS NULL""",
        zip(hours),
    )


def _first_and_last_hour(database: sqlite3.Connection, is_unsure: bool) -> tuple[int, int]:
    first, last = database.execute("SELECT min(hour), max(hour) FROM hours").fetchone()
    if first is None:
        return (0 if is_unsure else int(time.time() // HOUR)), int(time.time() // HOUR)
    return first, last


def _hours_between(runs: list[_RowRun], first: int, last: int) -> list[tuple[int, int]]:
    """The first and last hour that each gap may have had rows of."""
    in_order = sorted(runs, key=lambda run: (run.first, run.last))
    if not in_order or not in_order[0].is_at_start:
        in_order.insert(0, _RowRun(first, first))
    if not in_order[-1].is_at_end:
        in_order.append(_RowRun(last, last))
    pairs = ((int(one.last), int(other.first)) for one, other in itertools.pairwise(in_order))
    return [(min(pair), max(pair)) for pair in pairs]


def _types_of(column: Column) -> tuple[type, ...]:
    if not column.type:
        return _UNDECLARED_TYPES[column.name]
    types = _TYPES[column.type]
    if column.name == "body":
        types += (bytes,)  # as a checkpoint is
    return types if column.is_required or column.place_in_key else (*types, NoneType)
