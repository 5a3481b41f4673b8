"""Keeps apart what each run has added to an hour's rows.

Nearly every hour has one run, whose part is the rows of `usage` themselves. Once a second run
writes to an hour, that hour is *shared*: each run's part of it is in `usage_parts` as well.
"""

import math
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rocm_exporter.store.runs import OpenRun, Revisions, note_dropped
from rocm_exporter.store.usage_rows import (
    ADDED_UP,
    COLUMNS,
    FIGURE_COLUMNS,
    MARKS,
    ROUNDING,
    SUM_COLUMNS,
    StoredUse,
)
from rocm_exporter.usage.hours import HOUR

# An hour's latest revision is noted rounded up, so that few samples write that page.
NOTED_REVISIONS = 1024

_ADD_PART = f"""INSERT INTO usage_parts (run, revision, hour, tenant, {COLUMNS})
    VALUES (?, ?, ?, ?, {MARKS}) ON CONFLICT (hour, run, tenant, gpu) DO UPDATE SET {ADDED_UP}"""
_COPY_HOUR = f"""INSERT INTO usage_parts (run, revision, hour, tenant, {COLUMNS})
    SELECT ?, revision, hour, tenant, {COLUMNS} FROM usage WHERE hour = ?"""
_NOTE_HOUR = """INSERT INTO run_hours VALUES (?, ?, ?, ?)
    ON CONFLICT (hour, run) DO UPDATE SET revision = excluded.revision
    WHERE excluded.revision > revision"""
_PARTS_OF_TENANT = f"""SELECT run, hour, tenant, {COLUMNS} FROM usage_parts
    WHERE hour = ? AND tenant = ?"""
_FORGET_PEAK = f"""UPDATE usage_parts SET peak_bytes = 0
    WHERE hour = ? AND run IN (?, ?) AND tenant = ?
    AND {" AND ".join(f"abs({name}) < {ROUNDING}" for name in SUM_COLUMNS)}"""
_FREE = 6 + FIGURE_COLUMNS.index("free")  # in what `parts_of` selects

_WrittenPart = tuple[Revisions, StoredUse]


def add_parts(
    database: sqlite3.Connection, run: OpenRun, rows: Sequence[StoredUse]
) -> dict[tuple[int, int, str], int]:
    """Call it before the rows are added to `usage`. Returns their revisions there, by key."""
    by_hour: dict[int, list[_WrittenPart]] = defaultdict(list)
    for row in rows:
        for writer, part in zip((run.catch_up, run.live), row.divided_at(run.start), strict=True):
            if part:
                by_hour[row.hour].append((writer, part))
    revisions: dict[tuple[int, int, str], int] = {}
    for hour, parts in sorted(by_hour.items()):
        is_shared = _share(database, hour, {writer.run for writer, _ in parts})
        revisions |= _write(database, hour, parts, is_shared)
    return revisions


def move_parts(
    database: sqlite3.Connection, run: OpenRun, hour: int, former: int, tenant: int
) -> None:
    """No run changes another's part, so this one takes that back from one tenant, and gives."""
    _share(database, hour, {run.live.run, run.catch_up.run})
    moves: list[_WrittenPart] = []
    for owner, *values in database.execute(_PARTS_OF_TENANT, (hour, former)).fetchall():
        writer, part = run.live if owner == run.live.run else run.catch_up, StoredUse.of(values)
        moves += [(writer, part.times(-1)), (writer, part._replace(tenant=tenant))]
    _write(database, hour, moves, is_shared=True)
    database.execute(_FORGET_PEAK, (hour, run.live.run, run.catch_up.run, former))


def parts_of(database: sqlite3.Connection, run: int, hour: int) -> list[tuple[int, StoredUse]]:
    """Each with its revision."""
    owners = database.execute("SELECT run, first_revision FROM run_hours WHERE hour = ?", (hour,))
    firsts = dict(owners.fetchall())
    is_shared = len(firsts) > 1 or _has_rows(database, "usage_parts", hour)
    rows = database.execute(
        f"SELECT revision, hour, tenant, {COLUMNS} "
        f"FROM {'usage_parts WHERE run = :run AND' if is_shared else 'usage WHERE'} hour = :hour "
        "ORDER BY tenant, gpu",
        {"run": run, "hour": hour},
    ).fetchall()
    parts = [StoredUse.of(row[1:]) for row in rows]
    if without_free := {row[3] for row in rows if row[2] == 0 and row[_FREE] is None}:
        parts = _with_free_time(parts, without_free)
    # A row of the past has no revision of its own, and never changes.
    revisions = (row[0] or place for place, row in enumerate(rows, firsts[run]))
    return list(zip(revisions, parts, strict=True))


def note_dropped_hour(database: sqlite3.Connection, hour: int) -> None:
    """Before its rows go, so that the fleet service can tell whether they were sent in time."""
    for run in _owners(database, hour):
        latest = max((revision for revision, _ in parts_of(database, run, hour)), default=0)
        note_dropped(database, [(latest, (hour + 1) * HOUR, run)])


def _write(
    database: sqlite3.Connection, hour: int, parts: Sequence[_WrittenPart], is_shared: bool
) -> dict[tuple[int, int, str], int]:
    firsts = {writer: writer.latest + 1 for writer, _ in parts}
    numbered = [(writer.run, writer.next(), part) for writer, part in parts]
    if is_shared:
        database.executemany(_ADD_PART, ((*key, *part.values) for *key, part in numbered))
    for writer, first in firsts.items():
        bound = math.ceil(writer.latest / NOTED_REVISIONS) * NOTED_REVISIONS
        database.execute(_NOTE_HOUR, (hour, writer.run, first, bound))
    return {part[:3]: revision for _, revision, part in numbered}


def _share(database: sqlite3.Connection, hour: int, writers: set[int]) -> bool:
    """Returns whether the hour is shared, now that those runs write to it."""
    if _has_rows(database, "usage_parts", hour):
        return True
    owners = _owners(database, hour)
    if not owners and _has_rows(database, "usage", hour):  # a repair has lost whose they are
        return True
    if len(owners | writers) == 1:
        return False
    if len(owners) == 1:
        database.execute(_COPY_HOUR, (*owners, hour))
    return True


def _owners(database: sqlite3.Connection, hour: int) -> set[int]:
    return {run for (run,) in database.execute("SELECT run FROM run_hours WHERE hour = ?", (hour,))}


def _has_rows(database: sqlite3.Connection, table: str, hour: int) -> bool:
    return bool(database.execute(f"SELECT 1 FROM {table} WHERE hour = ?", (hour,)).fetchone())


def _with_free_time(parts: Sequence[StoredUse], gpus: Iterable[str]) -> list[StoredUse]:
    """Format 2 kept none. There, a GPU was free for as long as it was measured and not held."""
    free = dict.fromkeys(gpus, 0.0)
    for part in parts:
        if part.gpu in free:
            free[part.gpu] += part.row.use.recorded - part.row.use.held
    return [
        part._replace(row=part.row._replace(use=part.row.use._replace(free=max(0, free[part.gpu]))))
        if part.tenant == 0 and part.gpu in free
        else part
        for part in parts
    ]
