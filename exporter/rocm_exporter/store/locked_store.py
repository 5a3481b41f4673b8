"""The store as the one exporter that keeps it has it open. Every call here may block."""

import fcntl
import logging
import os
import sqlite3
from pathlib import Path

from rocm_exporter.history.report import HistoryError
from rocm_exporter.pipeline.stored import StoredState
from rocm_exporter.slurm.job_reader import JobReader
from rocm_exporter.store import database, queries, writes
from rocm_exporter.store.checkpoints import load_checkpoint, load_job_progress
from rocm_exporter.store.database import FILE_NAME, DamagedStoreError, explaining

log = logging.getLogger(__name__)


class LockedStore:
    """Owns the folder's lock and the connection. Its methods raise HistoryError."""

    def __init__(
        self, folder: Path, boot_id: str, sysfs: str = "/sys", machine_id: str = ""
    ) -> None:
        self.stored: StoredState | None = None
        self.has_jobs = False  # Slurm's hooks have run here
        self._job_reader = JobReader(folder, sysfs, boot_id)
        self._is_suspect = False
        self._path, self._boot_id, self._machine_id = folder / FILE_NAME, boot_id, machine_id
        self._lock: int | None = None
        self._open: tuple[sqlite3.Connection, os.stat_result] | None = None
        self._data_version = None

    def read(self) -> None:
        """All that a command needs which only looks."""
        with database.reading(self._path) as connection:
            self._load(connection)

    def look_at_jobs(self, now: float) -> None:
        if self.stored:
            with explaining(self._path.parent):
                jobs = self._job_reader.jobs(now)
            self.stored, self.has_jobs = self.stored._replace(jobs=jobs or ()), jobs is not None

    def keep_open(self) -> bool:
        """Returns whether it was opened anew, and so may lack what was written before."""
        with explaining(self._path):
            if self._open and _is_at(self._open[1], self._path):
                return False
            self.close()
            self._take_lock()
            try:
                with database.reading(self._path) as connection:
                    database.verify(connection, self._path, wholly=self._is_suspect)
                    self._load(connection)
            except DamagedStoreError as error:
                kept = database.set_aside(self._path)
                log.warning("%s; it is set aside as %s, and the history starts anew", error, kept)
                self.read()
            self._open = database.open_for_writing(self._path), self._path.stat()
            self._data_version, self._is_suspect = None, False
            return True

    def write(self, batch: writes.WriteBatch) -> None:
        """All of it or none."""
        assert self._open
        try:
            with explaining(self._path):
                if batch.boot or batch.checkpoint:
                    writes.write(self._open[0], batch)
        except HistoryError as error:
            self._is_suspect = isinstance(error, DamagedStoreError)
            self.close()  # opening it again finds out
            raise

    def tidy(self, written: writes.WriteBatch) -> None:
        """Lets go of the jobs that are booked, and takes up what `ack` has written."""
        assert self._open and self.stored
        with explaining(self._path):
            if written.finished_jobs:
                self._job_reader.forget(written.finished_jobs)
            version = self._open[0].execute("PRAGMA data_version").fetchone()
            if version != self._data_version:
                given = queries.load_acknowledgements(self._open[0])
                self.stored = self.stored._replace(acknowledgements=given)
                self._data_version = version

    def close(self) -> None:
        """The lock stays, so that no other exporter slips in while a failure is retried."""
        if self._open:
            self._open[0].close()
        self._open = None

    def unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def _load(self, connection: sqlite3.Connection) -> None:
        given = queries.load_acknowledgements(connection)
        history = queries.load_history(connection, self._boot_id, self._machine_id)
        found = StoredState(
            history, load_checkpoint(connection), load_job_progress(connection), given
        )
        self.stored = (self.stored or found)._replace(acknowledgements=given)

    def _take_lock(self) -> None:
        folder = self._path.parent
        if self._lock is not None and _is_at(os.fstat(self._lock), folder):
            return
        self.unlock()
        if not folder.exists():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.unlock()
            if not isinstance(error, BlockingIOError):
                raise
            raise HistoryError(
                f"another exporter is using {folder}, so this one keeps no state"
            ) from None


def _is_at(opened: os.stat_result, path: Path) -> bool:
    """Someone may have deleted it."""
    try:
        return os.path.samestat(opened, path.stat())
    except (FileNotFoundError, NotADirectoryError):
        return False
