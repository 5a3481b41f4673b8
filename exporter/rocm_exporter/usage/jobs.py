"""From the records of Slurm's jobs to spans of held time, and to the jobs' names."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.model import Container, Frozen
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.holds import JobHolds, own_part
from rocm_exporter.usage.types import HoldSpan

NAMING_SECONDS = 900  # that a job's names outlast its record, as its counters do
MAX_UNSEEN_JOBS = 1000  # whose record has gone before their end, and may come back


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
        self.finished: set[str] = set()  # booked to their end, so that their records may go
        self._boot, self._last_run = boot, last_run
        self._booked = dict(last_run.booked_jobs)
        self._jobs: Sequence[Job] = ()
        self._known: dict[str, tuple[Job, float]] = {}  # by key, with when its record was there
        self._by_id: dict[str, Job] = {}  # by number and by SLUID

    def progress(self, wall: float) -> JobProgress:
        return JobProgress(boot=self._boot, saved_time=wall, booked_jobs=self._booked)

    def note(self, jobs: Sequence[Job], now: float) -> None:
        self._jobs = jobs
        known = {k: each for k, each in self._known.items() if now - each[1] < NAMING_SECONDS}
        self._known = known | {job.key: (job, now) for job in jobs if job.boot == self._boot}
        in_order = sorted((job for job, _ in self._known.values()), key=lambda job: job.start_at)
        self._by_id = {name: job for job in in_order for name in (job.id, job.sluid) if name}
        present = {job.key for job in jobs}
        unseen = [key for key in self._booked if key not in present]
        for key in (*self.finished - present, *unseen[:-MAX_UNSEEN_JOBS]):
            self._booked.pop(key, None)
        self.finished &= present

    def known_as(self, tenant: Tenant) -> Tenant:
        """A recorded job has one id, whatever its cgroup is called."""
        job = self._by_id.get(tenant.slurm_job_id)
        return replace(tenant, id=job.container_id, slurm_job_id=job.id) if job else tenant

    def named(self, container: Container) -> Container:
        job = self._by_id.get(container.slurm_job_id)
        return _with_names_of(job, container) if job else container

    def book(self, names: Mapping[str, Container], now: float, wall: float) -> JobHolds:
        """What the jobs have held since they were last booked. `names` are by tenant."""
        current: list[HoldSpan] = []
        earlier: list[HoldSpan] = []
        running: dict[Device, dict[str, Container]] = defaultdict(dict)
        since: dict[Device, float] = {}
        for job in self._jobs:
            is_current, holder = job.boot == self._boot, _holder(job, names)
            booked = self._booked.get(job.key, self._seconds_presumed_booked(job))
            held = job.held_seconds
            if not job.has_epilog:  # an earlier run may have seen more of it
                held = max(held, booked)
            if not job.has_ended:
                held = max(held, self._seconds_until_reboot(job))
            self._booked[job.key] = held
            if job.has_ended or not is_current:
                self.finished.add(job.key)
            else:
                for device in job.places:
                    running[device][job.container_id] = holder
                    since[device] = min(job.start_at, since.get(device, now))
            if held != booked:
                origin = job.start_at if is_current else now - (wall - job.start)
                spans = self._spans(job, holder, origin + booked, origin + held)
                (current if is_current else earlier).extend(spans)
        return JobHolds(current, earlier, running, since)

    def _spans(
        self, job: Job, holder: Container, booked_until: float, held_until: float
    ) -> Iterator[HoldSpan]:
        start, end = sorted((booked_until, held_until))
        # Slurm's own end can lie before the epilog, as when a job is slow to die.
        sign = 1 if held_until > booked_until else -1
        for device in job.places:
            others = [
                (other.start_at, other.held_until_at)
                for other, _ in self._known.values()
                if other.boot == job.boot and other.key != job.key and device in other.places
                if other.start_at < held_until
            ]
            yield HoldSpan(holder, device, start, end, sign * own_part((start, end), others))

    def _seconds_presumed_booked(self, job: Job) -> float:
        until = self._last_run.all_booked_until or job.start
        seconds = max(0.0, until - job.start)
        return min(seconds, job.held_seconds) if job.has_ended else seconds

    def _seconds_until_reboot(self, job: Job) -> float:
        """With no epilog, a job of the last boot ran until that boot was last seen."""
        last = self._last_run
        return last.saved_time - job.start if self._boot != job.boot == last.boot else 0.0


def _holder(job: Job, names: Mapping[str, Container]) -> Container:
    """A job in a pod has the pod's names, once it has a process."""
    known = names.get(job.container_id)
    if known and known.named:
        return known
    return _with_names_of(job, Container(id=job.container_id, runtime="slurm", slurm_job_id=job.id))


def _with_names_of(job: Job, container: Container) -> Container:
    return replace(
        container,
        slurm_user=job.user,
        slurm_account=job.account,
        slurm_partition=job.partition,
        slurm_array_job_id=job.array_job_id,
        slurm_array_task_id=job.array_task_id,
        slurm_cluster=job.cluster,
        slurm_start_time=job.start,
    )
