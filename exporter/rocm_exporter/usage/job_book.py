"""The Slurm jobs that the hooks have recorded, and how much of each has been booked."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Container
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.spans import Span, own_part

NAMING_SECONDS = 900  # that a job's names outlast its record, as its counters do
MAX_UNSEEN_JOBS = 1000  # whose record has gone before their end, and may come back


class LastRun(NamedTuple):
    """Where the last run of the exporter left off."""

    boot: str = ""
    time: float = 0.0
    booked: Mapping[str, float] = {}


class JobBook:
    """Owns the jobs' names, and their booked seconds by key, which outlast even a reboot."""

    def __init__(self) -> None:
        self.booked: dict[str, float] = {}
        self.finished: set[str] = set()  # booked to their end, so that their records may go
        self._boot, self._last_run = "", LastRun()
        self._jobs: Sequence[Job] = ()
        self._known: dict[str, tuple[Job, float]] = {}  # by key, with when its record was there
        self._by_id: dict[str, Job] = {}  # by number and by SLUID

    @property
    def running(self) -> list[Job]:
        return [job for job in self._jobs if job.boot == self._boot and not job.has_ended]

    def resume(self, boot: str, last_run: LastRun) -> None:
        self._boot, self._last_run, self.booked = boot, last_run, dict(last_run.booked)

    def note(self, jobs: Sequence[Job], now: float) -> None:
        self._jobs = jobs
        known = {k: each for k, each in self._known.items() if now - each[1] < NAMING_SECONDS}
        self._known = known | {job.key: (job, now) for job in jobs if job.boot == self._boot}
        in_order = sorted((job for job, _ in self._known.values()), key=lambda job: job.start_at)
        self._by_id = {name: job for job in in_order for name in (job.id, job.sluid) if name}
        present = {job.key for job in jobs}
        unseen = [key for key in self.booked if key not in present]
        for key in (*self.finished - present, *unseen[:-MAX_UNSEEN_JOBS]):
            self.booked.pop(key, None)
        self.finished &= present

    def owner(self, owner: Tenant) -> Tenant:
        """A recorded job has one id, whatever its cgroup is called."""
        job = self._by_id.get(owner.slurm_job_id)
        return owner._replace(id=job.container_id, slurm_job_id=job.id) if job else owner

    def named(self, container: Container) -> Container:
        job = self._by_id.get(container.slurm_job_id)
        return names_of(job, container) if job else container

    def book(self, now: float, wall: float) -> Iterator[tuple[Span, bool]]:
        """What each job has held since it was last booked, and whether that was in this boot."""
        for job in self._jobs:
            is_current, booked = job.boot == self._boot, self.booked.get(job.key, 0.0)
            held = job.held_seconds
            if not job.has_epilog:  # an earlier run may have seen more of it
                held = max(held, booked)
            if not job.has_ended:
                held = max(held, self._seconds_until_reboot(job))
            self.booked[job.key] = held
            if job.has_ended or not is_current:
                self.finished.add(job.key)
            origin = job.start_at if is_current else now - (wall - job.start)
            start, end = sorted((origin + booked, origin + held))
            for place in job.places if held != booked else ():
                others = [
                    (other.start_at, other.held_until_at)
                    for other, _ in self._known.values()
                    if is_current and other.key != job.key and place in other.places
                    if other.start_at < origin + held
                ]
                seconds = own_part((start, end), others)
                # Slurm's own end can lie before the epilog, as when a job is slow to die.
                seconds = seconds if held > booked else -seconds
                yield Span(names_of(job), place, start, end, seconds), is_current

    def _seconds_until_reboot(self, job: Job) -> float:
        """With no epilog, a job of the last boot ran until that boot was last seen."""
        last = self._last_run
        return last.time - job.start if self._boot != job.boot == last.boot else 0.0


def names_of(job: Job, known: Container | None = None) -> Container:
    return replace(
        known or Container(id=job.container_id, runtime="slurm", slurm_job_id=job.id),
        slurm_user=job.user,
        slurm_account=job.account,
        slurm_partition=job.partition,
        slurm_array_job_id=job.array_job_id,
        slurm_array_task_id=job.array_task_id,
    )
