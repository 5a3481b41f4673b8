"""What a prolog or an epilog records, given what is on record for that job's number."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.slurm.environment import Told
from rocm_exporter.slurm.job_files import Record
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.jobs import Job


class Moment(NamedTuple):
    boot: str
    wall: float  # Unix time
    at: float  # on the monotonic clock

    def at_of(self, wall: float) -> float:
        return self.at - (self.wall - wall)

    def plausible(self, wall: int | None) -> int | None:
        """Slurm's times are the controller's. One before this boot or in the future is no use."""
        return wall if wall is not None and 0 <= self.at_of(wall) <= self.at else None


def at_prolog(
    told: Told, places: tuple[Device, ...], last: Record | None, now: Moment
) -> Job | None:
    """None if there is nothing to record."""
    before = last.job if last and last.job.boot == now.boot else None
    if not places or (before and _is_repeat(told, before, now)):
        return None
    job = _begun(told, places, now.plausible(told.start) or now.wall, before, now)
    has_limit = told.end is not None and told.end > now.wall
    return replace(job, limit_at=now.at_of(told.end or 0) if has_limit else None)


def at_epilog(
    told: Told, places: tuple[Device, ...], last: Record | None, now: Moment
) -> Job | None:
    """None if there is nothing to record."""
    start = now.plausible(told.start)
    if last and last.job.boot != now.boot:
        if start is None:  # Slurm is clearing up after a job that ended with its boot
            return None
        last = None
    if last and not _began_since(told, last.job, now):
        if last.job.has_epilog:
            return None
        ended = _ended(last.job, told, now)
        return _rest(ended, last.job) if last.is_booked else ended
    if not places:
        return None
    start_or_end = start or now.plausible(told.end) or now.wall
    return _ended(_begun(told, places, start_or_end, last and last.job, now), told, now)


def latest(records: Sequence[Record], boot: str) -> Record | None:
    def recency(record: Record) -> tuple[bool, float, bool]:
        return record.job.boot == boot, record.job.start_at, not record.is_booked

    return max(records, key=recency, default=None)


def _is_repeat(told: Told, job: Job, now: Moment) -> bool:
    """Slurm before 23.02 gives no start, and then only an epilog in between shows a new run."""
    is_over = job.has_ended and job.held_until_at <= now.at
    return told.run == job.run and (told.start is not None or not is_over)


def _began_since(told: Told, job: Job, now: Moment) -> bool:
    """Whether the epilog is of a later run, whose prolog was lost.

    The count of restarts cannot tell: a requeue raises it while the old run is still ending.
    """
    start = now.plausible(told.start)
    is_same_start = job.run.startswith(f"{told.start}/")
    return start is not None and not is_same_start and now.at_of(start) > job.start_at


def _begun(
    told: Told, places: tuple[Device, ...], start: float, before: Job | None, now: Moment
) -> Job:
    if before and now.at_of(start) < before.held_until_at:  # two runs never overlap
        start = now.wall - max(0.0, now.at - before.held_until_at)
    return Job(
        key=_key(told.id, start, now.boot),
        id=told.id,
        sluid=told.sluid,
        user=told.user,
        account=told.account,
        partition=told.partition,
        array_job_id=told.array_job_id,
        array_task_id=told.array_task_id,
        places=places,
        boot=now.boot,
        start=float(start),
        start_at=now.at_of(start),
        held_until_at=now.at,
        run=told.run,
    )


def _ended(job: Job, told: Told, now: Moment) -> Job:
    end = now.plausible(told.end)
    if end is None or end < (told.start or 0):
        end_at = now.at
    elif job.start == told.start:  # both by Slurm's clock, so a step of ours does not matter
        end_at = min(now.at, job.start_at + (end - job.start))
    else:
        end_at = now.at_of(end)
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
