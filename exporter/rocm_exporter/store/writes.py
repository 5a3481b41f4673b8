"""Writes records to the store, and keeps it within its age and size."""

import functools
import sqlite3
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_exporter.history.records import BoardRecord, BootRecord, HistoryChanges
from rocm_exporter.history.report import EVENT, FINDING, Loss
from rocm_exporter.pipeline.stored import UsageBatch
from rocm_exporter.settings import DAY
from rocm_exporter.store import losses
from rocm_exporter.store.checkpoints import CHECKPOINT, JOB_PROGRESS
from rocm_exporter.store.database import transaction
from rocm_exporter.store.runs import OpenRun, RunTracker, SampleSpan, note_dropped
from rocm_exporter.store.usage_writes import add_hours, drop_oldest_hour
from rocm_exporter.usage.hours import HourlyUsage

KEEP_SECONDS = 400 * DAY
MAX_BYTES = 64 << 20  # of the entries
ENTRY_OVERHEAD_BYTES = 100  # its other columns, and its places in three indexes
MAX_WAITING_ENTRIES = 5000
MAX_WAITING_ROWS = 20_000  # each is one tenant's hour on one GPU
# A reader keeps the journal from being emptied. Past the first size only findings are written.
CROWDED_JOURNAL_BYTES, FULL_JOURNAL_BYTES = 3 << 20, 15 << 18
_OLDEST_TENTH = """id IN (
    SELECT id FROM entries WHERE board IS ? AND kind = ? AND name = ? AND end_steady IS NOT NULL
    ORDER BY id LIMIT ? / 10 + 1)"""


class EntryRow(NamedTuple):
    id: int
    board: int | None
    kind: str
    name: str
    end_time: float | None
    end_steady: float | None
    body: str


class DroppedRows(NamedTuple):
    """What waited for too long."""

    time: float  # of the first drop
    entries: int = 0
    usage_rows: int = 0
    hours: frozenset[int] = frozenset()

    def plus(self, later: "DroppedRows") -> "DroppedRows":
        entries, usage_rows = self.entries + later.entries, self.usage_rows + later.usage_rows
        return DroppedRows(self.time, entries, usage_rows, self.hours | later.hours)

    def as_loss(self) -> Loss:
        periods, parts = losses.periods_of((hour, hour) for hour in self.hours), []
        if self.usage_rows:
            parts.append(f"{self.usage_rows} rows of usage {losses.in_words(periods)}")
        if self.entries:
            parts.append(f"{self.entries} findings and events")
        message = f"{' and '.join(parts)} were dropped while the store could not be written"
        return Loss(id=f"dropped-{self.time!r}", time=self.time, message=message, periods=periods)


class WriteBatch(NamedTuple):
    """What waits to be written. Its records are encoded, so the originals may go on changing."""

    boot: str | None = None  # None if the history has not changed
    time: float = 0.0  # these two are the boot record's
    steady: float = 0.0
    boards: Mapping[int, str] = {}
    entries: Mapping[int, EntryRow] = {}
    checkpoint: bytes | None = None  # these four come together
    job_progress: str | None = None
    hours: HourlyUsage = HourlyUsage()  # to be added
    finished_jobs: frozenset[str] = frozenset()
    dropped: DroppedRows | None = None
    samples: SampleSpan | None = None  # None if there is nothing to write

    @property
    def has_findings(self) -> bool:
        return any(row.kind == FINDING for row in self.entries.values())

    @classmethod
    def of(cls, changes: HistoryChanges | None, usage: UsageBatch | None = None) -> "WriteBatch":
        batch = cls()
        if usage:
            saved = usage.checkpoint
            boot_time = saved.clock.to_wall or saved.saved_time - saved.saved_at
            batch = cls(
                samples=SampleSpan(
                    boot_time + saved.saved_at, boot_time + saved.saved_at, boot_time
                ),
                checkpoint=msgspec.msgpack.encode(usage.checkpoint),
                job_progress=_json(usage.job_progress),
                hours=usage.hours,
                finished_jobs=usage.finished_jobs,
            )
        if not changes:
            return batch
        boot, entries = changes.boot, {}
        for e in changes.entries:
            end_steady = None if e.end is None else boot.saved_steady
            entries[e.id] = EntryRow(e.id, e.board, e.kind, e.name, e.end, end_steady, _json(e))
        span = SampleSpan(boot.saved_time, boot.saved_time, boot.saved_time - boot.saved_at)
        return batch._replace(
            samples=batch.samples or span,
            boot=_json(boot),
            time=boot.saved_time,
            steady=boot.saved_steady,
            boards={board.id: _json(board) for board in changes.boards},
            entries=entries,
        )

    def followed_by(self, later: "WriteBatch") -> "WriteBatch":
        """This one is spent. If too much waits, the oldest goes, and events before findings."""
        entries = {**self.entries, **later.entries}
        drops = [each for each in (self.dropped, later.dropped) if each]
        if len(entries) > MAX_WAITING_ENTRIES:
            ended = [row for row in entries.values() if row.end_time is not None]
            ended.sort(key=lambda row: (row.kind != EVENT, row.id))
            oldest = ended[: len(entries) - MAX_WAITING_ENTRIES]
            for row in oldest:
                del entries[row.id]
            drops.append(DroppedRows(time.time(), entries=len(oldest)))
        hours = later.hours
        if self.hours.rows:
            hours = self.hours
            hours.merge(later.hours)
            if len(hours.rows) > MAX_WAITING_ROWS:
                before = set(hours.rows)
                hours.keep_newest(MAX_WAITING_ROWS)
                gone = [key[0] for key in before - hours.rows.keys()]
                drops.append(DroppedRows(time.time(), usage_rows=len(gone), hours=frozenset(gone)))
        latest = later if later.checkpoint else self
        samples = later.samples or self.samples
        if self.samples and samples:
            samples = samples._replace(first=self.samples.first)
        return (later if later.boot else self)._replace(
            samples=samples,
            boards={**self.boards, **later.boards},
            entries=entries,
            checkpoint=latest.checkpoint,
            job_progress=latest.job_progress,
            hours=hours,
            finished_jobs=latest.finished_jobs,
            dropped=functools.reduce(DroppedRows.plus, drops) if drops else None,
        )

    def what_stands(self) -> "WriteBatch":
        """The part that a new file would need again: all but hours, and entries that have ended."""
        lasting = {number: row for number, row in self.entries.items() if row.end_time is None}
        return self._replace(
            entries=lasting,
            hours=HourlyUsage(cluster=self.hours.cluster),
            finished_jobs=frozenset(),
            dropped=None,
            samples=self.samples and self.samples._replace(first=self.samples.last),
        )


def write(database: sqlite3.Connection, batch: WriteBatch, runs: RunTracker) -> None:
    assert batch.samples
    # Use comes with every sample, and is synced with the history: at least once a minute.
    is_urgent = batch.boot or batch.finished_jobs
    database.execute(f"PRAGMA synchronous = {'FULL' if is_urgent else 'NORMAL'}")
    with transaction(database):
        run = runs.begin(database, batch.samples, batch.hours.cluster)
        records = (
            ("boot", batch.boot),
            (CHECKPOINT, batch.checkpoint),
            (JOB_PROGRESS, batch.job_progress),
        )
        database.executemany(
            "INSERT INTO node VALUES (?, ?) ON CONFLICT (key) DO UPDATE SET body = excluded.body",
            [(key, body) for key, body in records if body],
        )
        add_hours(database, batch.hours, run)
        if batch.dropped:
            losses.record(database, batch.dropped.as_loss())
        if batch.boot:
            boards = (msgspec.json.decode(b, type=BoardRecord) for b in batch.boards.values())
            runs.describe(database, msgspec.json.decode(batch.boot, type=BootRecord), boards)
            _write_history(database, batch, run)
            drop_oldest_hour(database, _used_bytes(database))
        runs.finish(database, run, batch.samples)


def _write_history(database: sqlite3.Connection, batch: WriteBatch, run: OpenRun) -> None:
    database.executemany("REPLACE INTO boards VALUES (?, ?)", batch.boards.items())
    # A REPLACE would take the entry's acknowledgements with it.
    database.executemany(
        "INSERT INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
        "end_time = excluded.end_time, end_steady = excluded.end_steady, body = excluded.body, "
        "run = excluded.run, revision = excluded.revision",
        ((*row, run.live.run, run.live.next()) for row in batch.entries.values()),
    )
    # Old by both clocks, since either can be wrong after a reboot. An open finding always stays.
    limits = batch.steady - KEEP_SECONDS, batch.time - KEEP_SECONDS
    _drop_entries(database, "end_steady < ? AND end_time < ?", limits)
    while batch.entries and _bytes_of_entries(database) > MAX_BYTES:
        # The commonest entry makes room, so that a storm of page faults pushes out nothing else.
        commonest = database.execute(
            "SELECT board, kind, name, count(*) FROM entries GROUP BY 1, 2, 3 ORDER BY 4 DESC"
        ).fetchone()
        if not _drop_entries(database, _OLDEST_TENTH, commonest):
            return


def _drop_entries(database: sqlite3.Connection, condition: str, values: Sequence[object]) -> int:
    """Returns how many. They are dated 0, since no bill lacks anything for them."""
    drops = database.execute(f"SELECT revision, 0, run FROM entries WHERE {condition}", values)
    note_dropped(database, drops.fetchall())
    return database.execute(f"DELETE FROM entries WHERE {condition}", values).rowcount


def _bytes_of_entries(database: sqlite3.Connection) -> float:
    """With a quarter more, for the free room in pages."""
    sizes = f"SELECT total(length(CAST(body AS BLOB)) + {ENTRY_OVERHEAD_BYTES}) FROM entries"
    return 1.25 * float(database.execute(sizes).fetchone()[0])


def _used_bytes(database: sqlite3.Connection) -> int:
    pages, free, size = (
        int(database.execute(f"PRAGMA {name}").fetchone()[0])
        for name in ("page_count", "freelist_count", "page_size")
    )
    return (pages - free) * size


def _json(record: object) -> str:
    return msgspec.json.encode(record).decode()
