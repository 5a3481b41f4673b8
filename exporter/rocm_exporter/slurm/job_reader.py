"""The files in which Slurm's hooks record jobs, whether or not an exporter runs."""

import contextlib
import logging
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from rocm_exporter._helpers.stamps import Stamp, settled_stamp, stamp_of
from rocm_exporter.slurm import job_files
from rocm_exporter.slurm.job_files import SUFFIX, WAITING, read_job
from rocm_exporter.slurm.watch import JobWatcher
from rocm_exporter.tenants.jobs import Job

log = logging.getLogger(__name__)

_KEY = re.compile(r"[0-9]+-([0-9]{1,14})-[0-9a-f]*(-rest)*")  # number, start in ms, and boot


class _CachedRecord(NamedTuple):
    stamp: Stamp
    job: Job | None  # None if it is damaged


class JobReader:
    """Reads the records in a state folder. Every call may block, or raise OSError."""

    def __init__(self, state_folder: Path, sysfs: str, boot_id: str) -> None:
        self.unreadable: dict[str, float] = {}  # the jobs' starts in Unix time, by key
        self._state_folder, self._folder = state_folder, state_folder / WAITING
        self._boot = boot_id
        self._watch = JobWatcher(sysfs)
        self._stamp: Stamp | None = None  # of the folder, if `_files` is sure to match it
        self._files: dict[str, _CachedRecord] = {}  # by key
        self._of_this_boot: list[Job] = []
        self._running: list[Job] = []
        self._latest: dict[str, Job] = {}  # as `jobs` gave them, by key

    def jobs(self, now: float) -> tuple[Job, ...] | None:
        """Each job as it stands at `now`. None where the hooks have never run. It writes nothing.

        A job's `held_seconds` can fall. With `has_epilog` that is a correction, since Slurm ends a
        job before its cgroup goes. Without, an earlier exporter saw more of the job than we have.
        """
        try:
            self._refresh()
        except FileNotFoundError:
            self._watch.follow((), (), now)  # so it knows that the first job is new
            return None
        followed = self._watch.follow(self._running, self._of_this_boot, now)
        self._latest.update((job.key, job) for job in followed)
        return tuple(self._latest.values())

    @property
    def latest_start_at(self) -> float | None:
        """Of the jobs that were running when `jobs` last looked."""
        return max((job.start_at for job in self._running), default=None)

    def has_read(self, key: str) -> bool:
        return key in self._latest

    def forget(self, keys: Iterable[str]) -> None:
        """Removes the records of jobs that have been booked to their end.

        One stays if its epilog has come since `jobs` gave it, and is given again.
        """
        if not (keys := set(keys)) or not self._folder.exists():
            return
        with job_files.locked(self._state_folder) as files:
            booked = []
            for key in keys:
                stored = files.waiting(key)
                given = self._latest.get(key, stored)
                if stored and given and stored.has_epilog == given.has_epilog:
                    booked.append(given)
            self._stamp = None
            files.mark_booked(booked)

    def _refresh(self) -> None:
        status = self._folder.stat()
        if stamp_of(status) == self._stamp:
            return
        stamp = settled_stamp(status)
        self._files, self._stamp = self._read_files(), stamp
        keys = (_KEY.fullmatch(key) for key, file in self._files.items() if not file.job)
        self.unreadable = {key[0]: int(key[1]) / 1000 for key in keys if key}
        jobs = sorted((f.job for f in self._files.values() if f.job), key=lambda job: job.start)
        self._latest = {job.key: job for job in jobs}
        self._of_this_boot = [job for job in jobs if job.boot == self._boot]
        self._running = [job for job in self._of_this_boot if not job.has_ended]

    def _read_files(self) -> dict[str, _CachedRecord]:
        files = {}
        with job_files.opened(self._folder) as folder:
            for name in os.listdir(folder):
                if name.endswith(SUFFIX):
                    with contextlib.suppress(FileNotFoundError):  # it has just been booked
                        files[name.removesuffix(SUFFIX)] = self._read_file(name, folder)
        return files

    def _read_file(self, name: str, folder: int) -> _CachedRecord:
        stamp = stamp_of(os.lstat(name, dir_fd=folder))
        known = self._files.get(name.removesuffix(SUFFIX))
        is_same = known is not None and known.stamp == stamp
        if known and known.job and is_same:
            return known
        if not (job := read_job(name, folder)) and not is_same:
            log.warning("%s cannot be read as a job's record, and is left out", self._folder / name)
        return _CachedRecord(stamp, job)
