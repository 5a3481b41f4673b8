"""The files of Slurm's jobs in a state folder: one for each, named by its key.

A record waits in one folder until the exporter has booked it. The latest booked ones are kept in
another, so that a hook that comes late or twice does not have a job billed again.
"""

import contextlib
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocm_exporter.tenants.jobs import Job

WAITING, BOOKED = "jobs", "jobs-booked"
MAX_WAITING, MAX_BOOKED = 10_000, 1_000
MAX_BYTES = 1 << 16
SUFFIX = ".json"
_UNFINISHED = ".new"  # only the holder of the lock writes, so one name will do


class JobRecord(NamedTuple):
    job: Job
    is_booked: bool


def read_job(name: str, folder: int) -> Job | None:
    """None if the file is damaged or has gone. `folder` is a descriptor."""
    try:
        file = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
        try:
            job = msgspec.json.decode(os.read(file, MAX_BYTES), type=Job)
        finally:
            os.close(file)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        return None
    return job if job.key + SUFFIX == name else None  # a copy must not count as well


@contextlib.contextmanager
def opened(name: str | Path, parent: int | None = None) -> Iterator[int]:
    """A folder's descriptor. Root follows no link in a state folder, which may be a user's."""
    flags = os.O_RDONLY | os.O_DIRECTORY | (0 if parent is None else os.O_NOFOLLOW)
    folder = os.open(name, flags, dir_fd=parent)
    try:
        yield folder
    finally:
        os.close(folder)


class JobFiles:
    """Get it from `locked`. It takes the descriptors of the two folders."""

    def __init__(self, waiting: int, booked: int) -> None:
        self._waiting, self._booked = waiting, booked

    def records_of(self, job_id: str) -> list[JobRecord]:
        return [
            JobRecord(job, folder == self._booked)
            for folder in (self._waiting, self._booked)
            for name in os.listdir(folder)
            if name.startswith(f"{job_id}-") and (job := read_job(name, folder))
        ]

    def waiting(self, key: str) -> Job | None:
        return read_job(key + SUFFIX, self._waiting)

    def add(self, job: Job) -> None:
        _write(job, self._waiting)
        os.fsync(self._waiting)

    def drop_oldest(self) -> int:
        """For when no exporter collects them. Returns how many went."""
        return _trim(self._waiting, MAX_WAITING)

    def mark_booked(self, jobs: list[Job]) -> None:
        for job in jobs:
            name = job.key + SUFFIX
            if job == self.waiting(job.key):
                os.rename(name, name, src_dir_fd=self._waiting, dst_dir_fd=self._booked)
            else:  # its end is the exporter's own finding
                _write(job, self._booked)
                os.unlink(name, dir_fd=self._waiting)
        _trim(self._booked, MAX_BOOKED)
        os.fsync(self._booked)
        os.fsync(self._waiting)  # a record that came back after a power cut would be billed again


@contextlib.contextmanager
def locked(state_folder: Path) -> Iterator[JobFiles]:
    """Creates what is missing, and keeps other writers out. A reader needs no lock."""
    state_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        opened(state_folder) as state,
        _made(WAITING, state) as waiting,
        _made(BOOKED, state) as booked,
    ):
        fcntl.flock(waiting, fcntl.LOCK_EX)
        yield JobFiles(waiting, booked)


@contextlib.contextmanager
def _made(name: str, state: int) -> Iterator[int]:
    with contextlib.suppress(FileExistsError):
        os.mkdir(name, 0o700, dir_fd=state)
        os.fsync(state)
    with opened(name, state) as folder:
        _give_to_owner(folder, state)
        yield folder


def _give_to_owner(file: int, parent: int) -> None:
    """The hooks run as root, and the exporter may not."""
    owner = os.fstat(parent)
    if os.fstat(file).st_uid != owner.st_uid:
        with contextlib.suppress(PermissionError):
            os.fchown(file, owner.st_uid, owner.st_gid)


def _write(job: Job, folder: int) -> None:
    with contextlib.suppress(FileNotFoundError):
        os.unlink(_UNFINISHED, dir_fd=folder)
    descriptor = os.open(_UNFINISHED, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with open(descriptor, "wb") as file:
        _give_to_owner(descriptor, folder)
        file.write(msgspec.json.encode(job))
        file.flush()
        os.fsync(descriptor)
    os.rename(_UNFINISHED, job.key + SUFFIX, src_dir_fd=folder, dst_dir_fd=folder)


def _trim(folder: int, limit: int) -> int:
    """A hundredth more goes than must, so that the next calls need not look at each file."""
    with os.scandir(folder) as entries:
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
    if len(files) <= limit:
        return 0
    files.sort(key=lambda entry: entry.stat().st_mtime_ns)
    oldest = files[: len(files) - limit + limit // 100]
    for entry in oldest:
        os.unlink(entry.name, dir_fd=folder)
    return len(oldest)
