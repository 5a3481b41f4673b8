"""From the records of Slurm's jobs to what is new in them, and to the jobs' names."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Container, Frozen
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import HoldersReading
from rocm_exporter.tenants.jobs import Job

NAMING_SECONDS = 900  # that a job's names outlast its record, as its counters do
MAX_UNSEEN_JOBS = 1000  # whose record has gone before their end, and may come back
ENDED_JOBS_PER_SAMPLE = 200  # so that the records of a long outage delay no scrape


class JobChange(NamedTuple):
    job: Job
    holder: Container
    booked: float  # these two are seconds from its start: until this sample, and from now on
    held: float
    is_running: bool
    is_new: bool  # to this run of the exporter


class JobUpdate(NamedTuple):
    """What the records of one boot say at one sample."""

    changes: Sequence[JobChange] = ()
    awaited_since: float = math.inf  # the first start of those that are left for a later sample


class JobProgress(Frozen, frozen=True, kw_only=True):
    """How far the jobs are booked. Without it they would be billed again, so it is a record.

    Users' files hold it, so a field keeps its name and meaning, and a new one has a default.
    """

    boot: str = ""  # these two are of the sample that saved it
    saved_time: float = 0.0
    booked_jobs: Mapping[str, float] = {}  # seconds, by key
    all_booked_until: float | None = None  # Unix time; it stands in for those if they are damaged


class JobTracker:
    """Owns the jobs' names, and their booked seconds, which outlast even a reboot."""

    def __init__(self, boot: str, last_run: JobProgress) -> None:
        self.boot = boot
        self.finished: set[str] = set()  # booked to their end, so that their records may go
        self._last_run = last_run
        self._booked = dict(last_run.booked_jobs)
        self._jobs: Sequence[Job] = ()
        self._reported: set[str] = set()  # the keys of those that have been in an update
        self._known: dict[str, tuple[Job, float]] = {}  # by key, with when its record was there
        self._by_id: dict[str, Job] = {}  # by number and by SLUID

    @property
    def last_booked_time(self) -> float | None:
        """The Unix time until which an earlier run booked this boot."""
        last = self._last_run
        return last.saved_time if last.boot == self.boot else last.all_booked_until

    def progress(self, wall: float) -> JobProgress:
        return JobProgress(boot=self.boot, saved_time=wall, booked_jobs=self._booked)

    def note(self, jobs: Sequence[Job], now: float) -> None:
        self._jobs = jobs
        known = {k: each for k, each in self._known.items() if now - each[1] < NAMING_SECONDS}
        self._known = known | {
            job.key: (job, now)
            for job in jobs
            if job.boot == self.boot
            and (not job.has_ended or now - job.held_until_at < NAMING_SECONDS)
        }
        in_order = sorted((job for job, _ in self._known.values()), key=lambda job: job.start_at)
        self._by_id = {name: job for job in in_order for name in (job.id, job.sluid) if name}
        present = {job.key for job in jobs}
        unseen = [key for key in self._booked if key not in present]
        for key in (*self.finished - present, *unseen[:-MAX_UNSEEN_JOBS]):
            self._booked.pop(key, None)
        self.finished &= present
        self._reported &= present

    def known_as(self, tenant: Tenant) -> Tenant:
        """A recorded job has one id, whatever its cgroup is called."""
        job = self._by_id.get(tenant.slurm_job_id)
        return replace(tenant, id=job.container_id, slurm_job_id=job.id) if job else tenant

    def named(self, container: Container) -> Container:
        job = self._by_id.get(container.slurm_job_id)
        return with_names_of(job, container) if job else container

    def devices_of(self, tenant: Tenant) -> Collection[Device]:
        """Those for which a record, and not its memory, says how long the tenant held them."""
        job = self._by_id.get(tenant.slurm_job_id)
        return job.places if job else ()

    def updates(
        self, names: Mapping[str, Container], memory: Mapping[str, HoldersReading]
    ) -> dict[str, JobUpdate]:
        """By boot; it then counts as booked. `names` are by tenant, and `memory` by GPU."""
        changes: dict[str, list[JobChange]] = defaultdict(list)
        awaited_since: dict[str, float] = {}
        room = ENDED_JOBS_PER_SAMPLE
        for job in self._jobs:
            is_running = job.boot == self.boot and not job.has_ended
            is_running = is_running and not (job.key in self.finished or _is_displaced(job, memory))
            if not is_running and job.key not in self.finished:
                room -= 1
                if room < 0:
                    if job.start_at < awaited_since.get(job.boot, math.inf):
                        awaited_since[job.boot] = job.start_at
                    continue
                self.finished.add(job.key)
            booked = self._booked.get(job.key, self._seconds_presumed_booked(job))
            held = job.held_seconds
            if not job.has_epilog:  # an earlier run may have seen more of it
                held = max(held, booked)
            self._booked[job.key] = held
            if is_running or held != booked:
                holder, is_new = _holder(job, names), job.key not in self._reported
                changes[job.boot].append(JobChange(job, holder, booked, held, is_running, is_new))
                self._reported.add(job.key)
        return {
            boot: JobUpdate(changes[boot], awaited_since.get(boot, math.inf))
            for boot in changes.keys() | awaited_since.keys()
        }

    def _seconds_presumed_booked(self, job: Job) -> float:
        until = self._last_run.all_booked_until or job.start
        seconds = max(0.0, until - job.start)
        return min(seconds, job.held_seconds) if job.has_ended else seconds


def _is_displaced(job: Job, memory: Mapping[str, HoldersReading]) -> bool:
    """By a later job that has no record, as when a restore has taken that and this one's end."""
    if not job.is_in_doubt or job.may_share:
        return False
    return any(
        holder.slurm_job_id and reading.started_at[identity] > job.start_at
        for device in job.places
        if (reading := memory.get(device.gpu))
        for identity, holder in reading.holders.get(device, {}).items()
    )


def _holder(job: Job, names: Mapping[str, Container]) -> Container:
    """A job in a pod has the pod's names, once it has a process."""
    known = names.get(job.container_id)
    if not known or not known.named:
        known = Container(id=job.container_id, runtime="slurm", slurm_job_id=job.id)
    return with_names_of(job, known)


def with_names_of(job: Job, container: Container) -> Container:
    return replace(
        container,
        slurm_user=job.user,
        slurm_account=job.account,
        slurm_partition=job.partition,
        slurm_array_job_id=job.array_job_id,
        slurm_array_task_id=job.array_task_id,
        slurm_cluster=job.cluster,
        slurm_start_time=job.slurm_start,
    )
