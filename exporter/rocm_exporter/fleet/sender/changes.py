"""Reads from the store what a run has changed since a revision, a bounded part at a time."""

import contextlib
import heapq
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec import Raw
from msgspec.structs import astuple

from rocm_exporter.fleet.protocol import RunChanges, SentEntry, SentTenant, SentUse, key_of
from rocm_exporter.store.runs import RunKind, StoredRun
from rocm_exporter.store.usage_parts import parts_of
from rocm_exporter.store.usage_rows import StoredUse
from rocm_exporter.usage.hours import TenantColumns

BATCH_RECORDS, BATCH_BYTES = 2000, 2 << 20  # a batch ends with the record that passes either
MAX_RECORD_BYTES = 1 << 20

_CHANGED_HOURS = """SELECT hour, first_revision FROM run_hours WHERE run = ? AND revision > ?
    ORDER BY first_revision"""
_CHANGED_ENTRIES = """SELECT revision, board, CAST(body AS BLOB) FROM entries
    WHERE run = ? AND revision > ? ORDER BY revision"""
_TENANT = f"SELECT {', '.join(TenantColumns._fields)} FROM tenants WHERE id = ?"


class BatchRoom:
    """What one batch can still take."""

    def __init__(self) -> None:
        self.left_out = 0  # records that are damaged, or too large for any batch
        self._records, self._bytes = BATCH_RECORDS, BATCH_BYTES

    @property
    def is_full(self) -> bool:
        return self._records <= 0 or self._bytes <= 0

    def put(self, records: list[Raw], record: object) -> None:
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            if len(encoded := msgspec.json.encode(record)) <= MAX_RECORD_BYTES:
                records.append(msgspec.json.decode(encoded, type=Raw))  # a body may be no JSON
                self._records, self._bytes = self._records - 1, self._bytes - len(encoded)
                return
        self.left_out += 1


def changes_of(
    database: sqlite3.Connection,
    run: StoredRun,
    after: int,
    board_keys: Mapping[int, int],
    room: BatchRoom,
) -> RunChanges:
    changes = RunChanges(run=run.record.id, after=after, revision=after)
    digests: dict[int, int] = {}
    entries = (
        (revision, SentEntry(board_keys.get(board), Raw(body)))
        for revision, board, body in database.execute(_CHANGED_ENTRIES, (run.number, after))
    )
    records: Iterator[tuple[int, SentEntry | StoredUse]] = heapq.merge(
        _changed_rows(database, run, after, digests), entries, key=lambda each: each[0]
    )
    named = {0}
    for revision, record in records:
        if room.is_full:
            return changes
        changes.revision = revision
        if isinstance(record, SentEntry):
            room.put(changes.entries, record)
            continue
        room.put(changes.usage, _sent(record))
        if record.hour in digests:
            changes.digests[record.hour] = digests[record.hour]
        if record.tenant not in named and (tenant := _tenant(database, record.tenant)):
            room.put(changes.tenants, tenant)
        named.add(record.tenant)
    changes.revision = max(run.revision, changes.revision)
    return changes


def _changed_rows(
    database: sqlite3.Connection, run: StoredRun, after: int, digests: dict[int, int]
) -> Iterator[tuple[int, StoredUse]]:
    """In the order of their revisions. An hour is read only when its first may be the next."""
    waiting: list[tuple[int, StoredUse]] = []
    for hour, first_revision in database.execute(_CHANGED_HOURS, (run.number, after)).fetchall():
        while waiting and waiting[0][0] < first_revision:
            yield heapq.heappop(waiting)
        parts = parts_of(database, run.number, hour)
        if run.record.kind is RunKind.PAST:
            digests[hour] = _digest(run, [part for _, part in parts])
        for each in parts:
            if each[0] > after:
                heapq.heappush(waiting, each)
    yield from sorted(waiting)


def _digest(run: StoredRun, rows: Sequence[StoredUse]) -> int:
    """Two nodes never measure the very same energy. With none, one job may give both equal rows."""
    figures = [(*row[:3], row.row.first, row.row.last, row.row.use.joules) for row in rows]
    return key_of(figures, "" if any(row.row.use.joules for row in rows) else run.record.id)


def _sent(use: StoredUse) -> SentUse:
    row = use.row
    figures = list(row.use), list(astuple(row.conditions))
    return SentUse(*use[:5], row.peak_bytes, row.first, row.last, *figures)


def _tenant(database: sqlite3.Connection, number: int) -> SentTenant | None:
    if not (row := database.execute(_TENANT, (number,)).fetchone()):
        return None
    names = dict(zip(TenantColumns._fields, row, strict=True))
    start = names.pop("job_start")
    return SentTenant(number, {name: text for name, text in names.items() if text}, start)
