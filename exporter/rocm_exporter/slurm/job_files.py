"""The files of Slurm's jobs in a state folder: one for each, named by its key.

A record waits in one folder until the exporter has booked it. The latest booked ones are kept in
another, so that a hook that comes late or twice does not have a job billed again.
"""

import contextlib
import fcntl
import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec

from rocm_exporter.tenants.jobs import Job

WAITING, BOOKED = "jobs", "jobs-booked"
DROPPED = "jobs-dropped.json"  # in the state folder, until an exporter has taken it up
MAX_WAITING, MAX_BOOKED = 10_000, 1_000
MAX_BYTES = 1 << 16
SUFFIX = ".json"
_UNFINISHED = ".new"  # only the holder of the lock writes, so one name will do

T = TypeVar("T")


class JobRecord(NamedTuple):
    job: Job
    is_booked: bool


class DroppedJobs(msgspec.Struct, frozen=True, kw_only=True):
    """The waiting records that went past the limit. Times are Unix time."""

    id: str
    time: float  # of the first drop
    count: int
    since: float  # when they ran
    until: float


def read_dropped(state_folder: Path) -> DroppedJobs | None:
    with contextlib.suppress(FileNotFoundError), opened(state_folder) as state:
        return read_json(DROPPED, state, DroppedJobs)
    return None


def read_all(state_folder: Path) -> list[JobRecord]:
    """One that is booked meanwhile comes as booked."""
    records: dict[str, JobRecord] = {}
    for kind in (WAITING, BOOKED):
        with contextlib.suppress(FileNotFoundError), opened(state_folder / kind) as folder:
            jobs = filter(None, (read_job(name, folder) for name in os.listdir(folder)))
            records |= {job.key: JobRecord(job, kind == BOOKED) for job in jobs}
    return list(records.values())


def read_job(name: str, folder: int) -> Job | None:
    """None if the file is damaged or has gone. `folder` is a descriptor."""
    job = read_json(name, folder, Job) or read_json(name, folder, Job)  # a read may fail once
    return job if job and job.key + SUFFIX == name else None  # a copy must not count as well


def read_json(name: str, folder: int, kind: type[T]) -> T | None:
    try:
        file = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
        try:
            return msgspec.json.decode(os.read(file, MAX_BYTES), type=kind)
        finally:
            os.close(file)
    except (OSError, ValueError, msgspec.DecodeError, RecursionError):
        return None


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
    """Get it from `locked`. It takes the descriptors of the state folder and of the two in it."""

    def __init__(self, state: int, waiting: int, booked: int) -> None:
        self._state, self._waiting, self._booked = state, waiting, booked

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
        write_json(job.key + SUFFIX, job, self._waiting)
        os.fsync(self._waiting)

    def drop_oldest(self) -> int:
        """For when no exporter collects them. Returns how many went."""
        if oldest := _oldest_past(self._waiting, MAX_WAITING):
            self._note_dropped(oldest)
            _remove(oldest, self._waiting)
        return len(oldest)

    def forget_dropped(self, taken_up: DroppedJobs) -> None:
        if read_json(DROPPED, self._state, DroppedJobs) == taken_up:
            os.unlink(DROPPED, dir_fd=self._state)

    def put_back(self, records: Iterable[JobRecord]) -> None:
        """Makes each wait or not, as it did in a backup. One that is here knows more of its end."""
        for job, is_booked in records:
            name = job.key + SUFFIX
            to, other = (
                (self._booked, self._waiting) if is_booked else (self._waiting, self._booked)
            )
            if read_job(name, other):
                os.rename(name, name, src_dir_fd=other, dst_dir_fd=to)
            elif not read_job(name, to):
                write_json(name, job, to)
        os.fsync(self._booked)
        os.fsync(self._waiting)

    def _note_dropped(self, names: list[str]) -> None:
        now = time.time()
        jobs = list(filter(None, (read_job(name, self._waiting) for name in names)))
        times = [job.start for job in jobs]
        times += [job.start + job.held_seconds if job.has_ended else now for job in jobs]
        before = read_json(DROPPED, self._state, DroppedJobs)
        times += [before.since, before.until] if before else []
        dropped = DroppedJobs(
            id=before.id if before else f"jobs-{time.time_ns()}",
            time=before.time if before else now,
            count=len(names) + (before.count if before else 0),
            since=min(times, default=now),
            until=max(times, default=now),
        )
        write_json(DROPPED, dropped, self._state)
        os.fsync(self._state)

    def mark_booked(self, jobs: list[Job]) -> None:
        for job in jobs:
            name = job.key + SUFFIX
            if job == self.waiting(job.key):
                os.rename(name, name, src_dir_fd=self._waiting, dst_dir_fd=self._booked)
            else:  # its end is the exporter's own finding
                write_json(name, job, self._booked)
                os.unlink(name, dir_fd=self._waiting)
        _remove(_oldest_past(self._booked, MAX_BOOKED), self._booked)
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
        yield JobFiles(state, waiting, booked)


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


def write_json(name: str, record: object, folder: int, unfinished: str = _UNFINISHED) -> None:
    """All of it or none. Until it is whole, it is called `unfinished`."""
    with contextlib.suppress(FileNotFoundError):
        os.unlink(unfinished, dir_fd=folder)
    descriptor = os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with open(descriptor, "wb") as file:
        _give_to_owner(descriptor, folder)
        file.write(msgspec.json.encode(record))
        file.flush()
        os.fsync(descriptor)
    os.rename(unfinished, name, src_dir_fd=folder, dst_dir_fd=folder)


def _oldest_past(folder: int, limit: int) -> list[str]:
    """A hundredth more goes than must, so that the next calls need not look at each file."""
    with os.scandir(folder) as entries:
        files = [entry for entry in entries if entry.is_file(follow_symlinks=False)]
    if len(files) <= limit:
        return []
    files.sort(key=lambda entry: entry.stat().st_mtime_ns)
    return [entry.name for entry in files[: len(files) - limit + limit // 100]]


def _remove(names: list[str], folder: int) -> None:
    for name in names:
        os.unlink(name, dir_fd=folder)
