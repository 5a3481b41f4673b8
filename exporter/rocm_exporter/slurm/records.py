"""What a prolog or an epilog records, given what is on record for that job's number."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.slurm.environment import JobEnvironment
from rocm_exporter.slurm.job_files import JobRecord
from rocm_exporter.slurm.places import JobDevices
from rocm_exporter.tenants.jobs import Job

# A hook that seems to run later than this after its job's start or end has a clock that is ahead.
MAX_HOOK_DELAY_SECONDS = 300


class HookTime(NamedTuple):
    boot: str
    wall: float  # Unix time
    at: float  # on the monotonic clock

    def at_of(self, wall: float) -> float:
        return self.at - (self.wall - wall)

    def plausible(self, wall: int | None) -> int | None:
        """Slurm's times are the controller's. One before this boot or in the future is no use."""
        return wall if wall is not None and 0 <= self.at_of(wall) <= self.at else None


def at_prolog(
    job_env: JobEnvironment,
    devices: JobDevices,
    last: JobRecord | None,
    now: HookTime,
    *,
    is_prompt: bool,
) -> Job | None:
    """None if there is nothing to record. `is_prompt` says that Slurm runs it as the job starts."""
    before = last.job if last and last.job.boot == now.boot else None
    if not devices.places or (before and _is_repeat(job_env, before, now)):
        return None
    start = now.plausible(job_env.start)
    if start is None or (is_prompt and now.wall - start > MAX_HOOK_DELAY_SECONDS):
        # Whichever clock is wrong, the later one cannot lengthen the job.
        now = now._replace(wall=max(now.wall, job_env.start or 0))
        job = _begun(job_env, devices, now.wall, before, now)
    else:
        job = _begun(job_env, devices, start, before, now)
    limit_seconds = (job_env.end or 0) - (job_env.start or now.wall)  # both by Slurm's clock
    return replace(job, limit_at=job.start_at + limit_seconds if limit_seconds > 0 else None)


def after_reboot(
    job_env: JobEnvironment, last: JobRecord, now: HookTime, watched_until: Mapping[str, float]
) -> Job | None:
    """The epilog of a job that ended with an earlier boot. None if there is nothing to record.

    Slurm ends it only once it misses the node. An exporter that saw the job knows better when the
    node went down, and books it until then.
    """
    job = last.job
    if job.has_ended or job.start_at <= watched_until.get(job.boot, -1):
        return None
    booted = now.wall - now.at
    end_at = job.start_at + min(job_env.end or 0, booted) - job.slurm_start
    end_at = max(job.held_until_at, min(end_at, job.limit_at or end_at))
    ended = replace(job, held_until_at=end_at, has_ended=True, has_epilog=True)
    return _rest(ended, job) if last.is_booked else ended


def at_epilog(
    job_env: JobEnvironment, devices: JobDevices, last: JobRecord | None, now: HookTime
) -> Job | None:
    """None if there is nothing to record."""
    start = now.plausible(job_env.start)
    if last and last.job.boot != now.boot:
        if start is None:  # Slurm is clearing up after a job that ended with its boot
            return None
        last = None
    if last and not _began_since(job_env, last.job, now):
        if last.job.has_epilog:
            return None
        ended = _ended(last.job, job_env, now)
        return _rest(ended, last.job) if last.is_booked else ended
    if not devices.places:
        return None
    if job_env.start and job_env.end and job_env.start > now.wall:  # our clock is behind
        now = now._replace(wall=job_env.end)
        start = now.plausible(job_env.start)
    start_or_end = start or now.plausible(job_env.end) or now.wall
    return _ended(_begun(job_env, devices, start_or_end, last and last.job, now), job_env, now)


def latest(records: Sequence[JobRecord], boot: str) -> JobRecord | None:
    def recency(record: JobRecord) -> tuple[bool, float, bool]:
        return record.job.boot == boot, record.job.start_at, not record.is_booked

    return max(records, key=recency, default=None)


def _is_repeat(job_env: JobEnvironment, job: Job, now: HookTime) -> bool:
    """Slurm before 23.02 gives no start, and then only an epilog in between shows a new run."""
    is_over = job.has_ended and job.held_until_at <= now.at
    return job_env.run == job.run and (job_env.start is not None or not is_over)


def _began_since(job_env: JobEnvironment, job: Job, now: HookTime) -> bool:
    """Whether the epilog is of a later run, whose prolog was lost.

    The count of restarts cannot tell: a requeue raises it while the old run is still ending.
    """
    start = now.plausible(job_env.start)
    is_same_start = job.run.startswith(f"{job_env.start}/")
    return start is not None and not is_same_start and now.at_of(start) > job.start_at


def _begun(
    job_env: JobEnvironment,
    devices: JobDevices,
    start: float,
    before: Job | None,
    now: HookTime,
) -> Job:
    if before and now.at_of(start) < before.held_until_at:  # two runs never overlap
        start = now.wall - max(0.0, now.at - before.held_until_at)
    return Job(
        key=_key(job_env.id, start, now.boot),
        id=job_env.id,
        cluster=job_env.cluster,
        sluid=job_env.sluid,
        user=job_env.user,
        account=job_env.account,
        partition=job_env.partition,
        array_job_id=job_env.array_job_id,
        array_task_id=job_env.array_task_id,
        places=devices.places,
        gpu_fractions=devices.gpu_fractions,
        shard_fraction=devices.shard_fraction,
        may_share=devices.may_share,
        boot=now.boot,
        start=float(start),
        start_at=now.at_of(start),
        held_until_at=now.at,
        run=job_env.run,
    )


def _ended(job: Job, job_env: JobEnvironment, now: HookTime) -> Job:
    start, end = job_env.start, job_env.end
    if end is None or end < (start or 0):
        end_at = now.at
    else:
        # Both are by Slurm's clock, so neither an error nor a step of ours matters.
        end_at = min(now.at, job.start_at + end - (start or 0))
        if job.start != start and 0 <= now.wall - end <= MAX_HOOK_DELAY_SECONDS:
            end_at = min(end_at, now.at_of(end))  # its record began later than it did
    return replace(job, held_until_at=max(job.start_at, end_at), has_ended=True, has_epilog=True)


def _rest(ended: Job, booked: Job) -> Job | None:
    """What the job held after the exporter had given up waiting for its epilog."""
    if ended.held_until_at <= booked.held_until_at:
        return None
    start = booked.start + booked.held_seconds
    return replace(ended, key=f"{booked.key}-rest", start=start, start_at=booked.held_until_at)


def _key(job_id: str, start: float, boot: str) -> str:
    """An epilog that finds its prolog's record damaged arrives at the same key."""
    return f"{job_id}-{round(start * 1000)}-{boot[:8]}"
