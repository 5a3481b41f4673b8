"""The store as the one exporter that keeps it has it open. Every call here may block."""

import contextlib
import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rocm_exporter._helpers.stamps import Stamp, settled_stamp
from rocm_exporter.history.report import HistoryError, Loss
from rocm_exporter.pipeline.stored import StoredState
from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.job_reader import JobReader
from rocm_exporter.slurm.notes import NoteWriter
from rocm_exporter.store import backups, checks, database, losses, queries, replacing, writes
from rocm_exporter.store.checkpoints import (
    has_checkpoint,
    has_job_progress,
    load_checkpoint,
    load_job_progress,
)
from rocm_exporter.store.cordons import reasons_by_address
from rocm_exporter.store.database import FILE_NAME, DamagedStoreError, explaining
from rocm_exporter.store.filesystems import unfitness
from rocm_exporter.store.runs import RunTracker
from rocm_exporter.store.salvage import salvage
from rocm_exporter.store.unwritten import UnwrittenMark

log = logging.getLogger(__name__)


class LockedStore:
    """Owns the folder's lock and the connection. Its methods raise HistoryError."""

    def __init__(
        self, folder: Path, boot_id: str, sysfs: str = "/sys", machine_id: str = ""
    ) -> None:
        self.stored: StoredState | None = None
        # Reasons by address, from a store that can be read but not kept, so that `stored` is None.
        self.out_of_service: dict[str, list[str]] = {}
        self.losses: list[Loss] = []  # that nobody has seen
        self.unfitness: str | None = None  # of the folder's file system
        self.long_work: str | None = None  # what it is doing, if that may take minutes
        self.unwritten: UnwrittenMark | None = None  # once the lock is ours
        self.has_jobs = False  # Slurm's hooks have run here
        self.run_id: str | None = None  # of the latest write
        self._runs = RunTracker(boot_id, machine_id)
        self._job_reader = JobReader(folder, sysfs, boot_id)
        self._notes = NoteWriter(folder, sysfs, boot_id)
        self._folder, self._path = folder, folder / FILE_NAME
        self._boot_id, self._machine_id = boot_id, machine_id
        self._lock: int | None = None
        self._open: tuple[sqlite3.Connection, os.stat_result] | None = None
        self._data_version = None
        self._folder_stamp: Stamp | None = None  # before the last look into it
        self._signs_of_damage = 0  # since all last went well, each on a connection of its own

    def read(self) -> None:
        """All that a command needs which only looks."""
        self.unfitness = unfitness(self._folder)
        try:
            checks.twice(self._check_and_load)
        except DamagedStoreError:
            with explaining(self._path), self._salvaged_history() as history:
                self._load(history)

    def read_jobs(self, now: float) -> None:
        if self.stored:
            with explaining(self._folder):
                jobs = self._job_reader.jobs(now)
            self.stored, self.has_jobs = self.stored._replace(jobs=jobs or ()), jobs is not None
            if self._lock is not None:
                self._notes.poll(now, self._job_reader.latest_start_at)

    def is_unchanged(self) -> bool:
        """Whether no other program has written to the store or its folder since the last call."""
        before, self._folder_stamp = self._folder_stamp, None
        if not self._open:
            return False
        try:
            self._folder_stamp = settled_stamp(os.stat(self._folder))
            version = self._connection.execute("PRAGMA data_version").fetchone()
        except (OSError, sqlite3.Error):  # the whole exchange will meet with it, and explain it
            return False
        return before is not None and (before, self._data_version) == (self._folder_stamp, version)

    def keep_open(self, before_long_work: Callable[[], object] = lambda: None) -> bool:
        """Returns whether it was opened anew, and so may lack what was written before."""
        path = self._path
        with explaining(path):
            is_requested = checks.is_check_requested(self._folder)
            if self._open and _is_at(self._open[1], path) and not is_requested:
                return False
            self.close()
            self._take_lock()
            self.unfitness = unfitness(self._folder)
            replacing.finish_replacement(path)
            self._check_or_repair(is_requested or self._signs_of_damage > 1, before_long_work)
        with self._closing_on_failure():
            if is_requested:
                (self._folder / checks.REQUEST).unlink(missing_ok=True)
            before_long_work()
            with self._at_long_work("converted to a new format"):
                backups.copy_old_format(path)
                self._open = database.open_for_writing(path), path.stat()
        self._data_version, self._runs = None, RunTracker(self._boot_id, self._machine_id)
        return True

    def has_written(self, batch: writes.WriteBatch) -> bool:
        """A commit that reported failure, as at its sync, may be in the file all the same."""
        with self._closing_on_failure():
            return bool(batch.checkpoint and has_checkpoint(self._connection, batch.checkpoint))

    def journal_bytes(self) -> int:
        """Past its usual size, it is first emptied, unless a reader still needs it."""
        journal = database.journal_of(self._path)
        with self._closing_on_failure():
            if journal.exists() and journal.stat().st_size >= writes.CROWDED_JOURNAL_BYTES:
                self._connection.execute("PRAGMA busy_timeout = 0")
                self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
                self._connection.execute(f"PRAGMA busy_timeout = {database.BUSY_SECONDS * 1000}")
            return journal.stat().st_size if journal.exists() else 0

    def write(self, batch: writes.WriteBatch) -> None:
        """All of it or none."""
        with self._closing_on_failure():
            if batch.boot or batch.checkpoint:
                writes.write(self._connection, batch, self._runs)
                self._signs_of_damage, self.run_id = 0, self._runs.id
            if batch.dropped:
                self._data_version = None

    def tidy(self, written: writes.WriteBatch) -> None:
        """Lets go of the jobs that are booked, and takes up what commands have written."""
        assert self.stored
        with explaining(self._path):
            if written.finished_jobs:
                self._job_reader.forget(written.finished_jobs)
            if written.boot:
                backups.remove_old_formats(self._path)
        with self._closing_on_failure():
            if dropped := job_files.read_dropped(self._folder):
                self._connection.execute("PRAGMA synchronous = FULL")
                losses.record(self._connection, losses.of_dropped_jobs(dropped))
                with job_files.locked(self._folder) as files:
                    files.forget_dropped(dropped)
            if self.unwritten and self.unwritten.lost:
                self._connection.execute("PRAGMA synchronous = FULL")
                losses.record(self._connection, losses.of_unwritten(self.unwritten.lost))
                self.unwritten.lost = self._data_version = None
            has_new_loss = self.has_jobs and losses.note_unreadable_jobs(
                self._connection, self._job_reader
            )
            version = self._connection.execute("PRAGMA data_version").fetchone()
            if version != self._data_version or dropped or has_new_loss:
                given = queries.load_operator_records(self._connection)
                self.stored = self.stored._replace(from_operators=given)
                self.losses = losses.unseen(self._connection, self._folder)
                self._data_version = version

    def close(self) -> None:
        """The lock stays, so that no other exporter slips in while a failure is retried."""
        if self._open:
            self._open[0].close()
        self._open = None

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = self.unwritten = None

    @property
    def _connection(self) -> sqlite3.Connection:
        assert self._open
        return self._open[0]

    @contextlib.contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """The next try then has a fresh connection."""
        try:
            with explaining(self._path):
                yield
        except HistoryError as error:
            self._signs_of_damage += isinstance(error, DamagedStoreError)
            self.close()
            raise

    @contextlib.contextmanager
    def _at_long_work(self, what: str) -> Iterator[None]:
        self.long_work = what
        try:
            yield
        finally:
            self.long_work = None

    def _check_or_repair(self, wholly: bool, before_long_work: Callable[[], object]) -> None:
        try:
            checks.twice(self._check_and_load)
            if wholly:
                before_long_work()
                with self._at_long_work("checked"):
                    checks.twice(lambda: checks.check_whole(self._path))
                self._signs_of_damage = 0
        except DamagedStoreError as error:
            with self._at_long_work("repaired"):
                self._repair(str(error), before_long_work)
            self._signs_of_damage = 0

    def _repair(self, cause: str, before_long_work: Callable[[], object]) -> None:
        path = self._path
        if not self.stored:  # the boards must not wait for a year of usage, nor for room
            with self._salvaged_history() as history:
                if has_job_progress(history):  # or else only the usage tells what is booked
                    self._load(history)
                self.out_of_service = reasons_by_address(history, time.time())
        before_long_work()
        replacing.check_room(path, "it is damaged, and its repair")
        kept = replacing.name_for_old(path, "ruined")
        with replacing.replacement(path, kept) as new:
            loss = salvage(path, new, kept)
        log.warning("%s; %s", cause, loss.message)
        checks.twice(self._check_and_load)

    @contextlib.contextmanager
    def _salvaged_history(self) -> Iterator[sqlite3.Connection]:
        with contextlib.closing(database.connect(":memory:")) as history:
            salvage(self._path, history, has_usage=False)
            yield history

    def _check_and_load(self) -> None:
        with database.reading(self._path) as connection:
            checks.check_history(connection, self._path)
            self._load(connection)

    def _load(self, connection: sqlite3.Connection) -> None:
        given = queries.load_operator_records(connection)
        history = queries.load_history(connection, self._boot_id, self._machine_id)
        found = StoredState(
            history, load_checkpoint(connection), load_job_progress(connection), given
        )
        self.losses = losses.unseen(connection, self._folder)
        self.stored = (self.stored or found)._replace(from_operators=given)

    def _take_lock(self) -> None:
        if self._lock is not None and _is_at(os.fstat(self._lock), self._folder):
            return
        self.unlock()
        try:
            self._lock = replacing.lock_folder(self._folder)
            self.unwritten = UnwrittenMark(self._folder)
        except BlockingIOError:
            with contextlib.suppress(HistoryError), database.reading(self._path) as connection:
                self.out_of_service = reasons_by_address(connection, time.time())
            raise HistoryError(
                f"another exporter is using {self._folder}, so this one keeps no state"
            ) from None


def _is_at(opened: os.stat_result, path: Path) -> bool:
    """Someone may have deleted it."""
    try:
        return os.path.samestat(opened, path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False
