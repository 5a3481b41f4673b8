"""Copies of the store: a backup, its restoring, and the one from before a migration.

A backup is a store with one more table, which has the records of Slurm's jobs.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocm_exporter.history.report import HistoryError, Loss
from rocm_exporter.settings import DAY
from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.job_files import JobRecord
from rocm_exporter.store import losses, queries, replacing
from rocm_exporter.store.checkpoints import load_job_progress
from rocm_exporter.store.checks import check_whole, twice
from rocm_exporter.store.database import (
    FILE_NAME,
    MIGRATIONS,
    DamagedStoreError,
    explaining,
    format_of,
    migrate,
    open_for_reading,
    reading,
    transaction,
)
from rocm_exporter.tenants.jobs import Job

KEEP_OLD_FORMAT_SECONDS = 30 * DAY  # for a rollback
RESTORE = "restore-"  # begins the id of a restore's loss


class NewerRecordsError(HistoryError):
    """A restore would put aside records that the backup lacks."""


def copy_old_format(path: Path) -> None:
    """Call it before a migration. It does nothing if none is due."""
    with contextlib.closing(open_for_reading(path)) as old:
        if 0 < (version := format_of(old, path)) < len(MIGRATIONS):
            copy = Path(f"{path}.format-{version}")
            copy.unlink(missing_ok=True)  # as after a rollback
            replacing.check_room(path, "the copy before its conversion")
            with replacing.new_file(copy) as database:
                old.backup(database)


def remove_old_formats(path: Path) -> None:
    for copy in path.parent.glob(f"{path.name}.format-[0-9]"):
        if time.time() - copy.stat().st_mtime > KEEP_OLD_FORMAT_SECONDS:
            copy.unlink()


def back_up(folder: Path, target: Path) -> None:
    """One moment of the store, in the format that it has. Raises HistoryError."""
    path = folder / FILE_NAME

    def copy() -> None:
        with explaining(path), replacing.new_file(target) as database:
            with contextlib.closing(open_for_reading(path)) as source:
                source.execute("BEGIN")
                format_of(source, path)  # this read sets the moment
                records = job_files.read_all(folder)  # not before, or a job could be billed twice
                source.backup(database)
            _add_job_records(database, records, folder)
        try:
            check_whole(target)
        except HistoryError as error:
            target.unlink()
            raise type(error)(str(error).replace(str(target), str(path))) from None

    if os.path.lexists(target):
        raise HistoryError(f"{target} exists already")
    try:
        twice(copy)
    except HistoryError as error:
        raise type(error)(f"{error}; no copy was made in {target.parent}") from None


def restore(
    folder: Path, backup: Path, *, overrides_newer: bool
) -> tuple[Path | None, Loss | None]:
    """Returns the old file's new name, and what the store now lacks. Raises HistoryError."""
    path = folder / FILE_NAME
    saved_time, given = _check_backup(backup, path)
    with explaining(path), _locked(folder):
        replacing.finish_replacement(path)
        until, has_newer = _compare(path, saved_time, given)
        if has_newer and not overrides_newer:
            raise NewerRecordsError(f"{path} {has_newer}")
        kept, had_file = replacing.name_for_old(path, "replaced"), path.exists()
        loss = _loss(saved_time, until) if until > saved_time else None
        with replacing.replacement(path, kept) as database:
            with contextlib.closing(open_for_reading(backup)) as source:
                source.backup(database)
            records = _take_job_records(database)
            migrate(database, backup)
            if loss:
                losses.record(database, loss)
        _put_back(records, folder)
    return kept if had_file else None, loss


def _check_backup(backup: Path, path: Path) -> tuple[float, set[str]]:
    with explaining(backup):
        if not backup.stat().st_size:
            raise HistoryError(f"{backup} is empty")
        if path.exists() and backup.samefile(path):
            raise HistoryError(f"{backup} is the store itself")
    twice(lambda: check_whole(backup))
    return _latest_in(backup)


def _latest_in(path: Path) -> tuple[float, set[str]]:
    """When the exporter last wrote, and what `ack` and `cordon` have written."""
    with reading(path) as database:
        boot, progress = queries.last_boot(database), load_job_progress(database)
        rows = database.execute("SELECT body FROM acknowledgements UNION SELECT body FROM cordons")
        given = {body for (body,) in rows}
    return max(boot.saved_time if boot else 0.0, progress.saved_time), given


def _compare(path: Path, saved_time: float, given: set[str]) -> tuple[float, str | None]:
    """Until when the backup lacks records, and in words what the store has beyond it."""
    try:
        own_time, own_given = twice(lambda: _latest_in(path))
        until = max([own_time, *twice(lambda: _ends_of_restores(path))])
    except DamagedStoreError:
        return time.time(), "is damaged, and may have newer records than the backup"
    if not own_time:
        return time.time(), None
    if own_time != saved_time:  # an earlier time may be that of a clock which was set back
        period = losses.in_words(((min(saved_time, own_time), max(saved_time, own_time)),))
        if own_time > saved_time:
            return until, f"has records {period} that the backup lacks"
        return time.time(), f"is not the store that the backup has: their last writes run {period}"
    words = "has acknowledgements or cordons that the backup lacks"
    return until, words if own_given - given else None


def _ends_of_restores(path: Path) -> list[float]:
    """A store that was itself restored has lacked records past its last write."""
    with reading(path) as database:
        found = losses.load(database, path.parent)
    return [end for loss in found if loss.id.startswith(RESTORE) for _, end in loss.periods]


def _loss(since: float, until: float) -> Loss:
    """Whoever restores is told, so it counts as seen."""
    periods, now = ((since, until),), time.time()
    message = "the store was restored from a backup, and lacks records "
    return Loss(
        id=f"{RESTORE}{time.time_ns()}",
        time=now,
        message=message + losses.in_words(periods),
        periods=periods,
        seen_time=now,
    )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    try:
        lock = replacing.lock_folder(folder)
    except BlockingIOError:
        raise HistoryError(f"an exporter is using {folder}; stop it first") from None
    try:
        yield
    finally:
        os.close(lock)


def _add_job_records(database: sqlite3.Connection, records: list[JobRecord], folder: Path) -> None:
    rows = [(msgspec.json.encode(job), is_booked) for job, is_booked in records]
    with transaction(database):
        database.execute("CREATE TABLE job_records (body BLOB NOT NULL, is_booked INTEGER)")
        database.executemany("INSERT INTO job_records VALUES (?, ?)", rows)
        dropped = job_files.read_dropped(folder)
        if dropped and format_of(database, folder) == len(MIGRATIONS):
            losses.record(database, losses.of_dropped_jobs(dropped))


def _take_job_records(database: sqlite3.Connection) -> list[JobRecord]:
    """A plain copy of a store has none."""
    if not database.execute("SELECT 1 FROM sqlite_master WHERE name = 'job_records'").fetchone():
        return []
    rows = database.execute("SELECT body, is_booked FROM job_records").fetchall()
    database.execute("DROP TABLE job_records")
    return [JobRecord(msgspec.json.decode(body, type=Job), bool(flag)) for body, flag in rows]


def _put_back(records: list[JobRecord], folder: Path) -> None:
    if records:
        with job_files.locked(folder) as files:
            files.put_back(records)
