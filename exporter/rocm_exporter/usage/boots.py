"""Books what belongs to earlier boots: the end of their holds, and the records of their jobs."""

from collections.abc import Mapping

import msgspec

from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.clock import EARLIEST_TIME
from rocm_exporter.usage.holds import HoldState, HoldTracker
from rocm_exporter.usage.hours import HourlyUsage
from rocm_exporter.usage.jobs import JobUpdate

BOOTS_KEPT = 3  # an epilog can run after the next boot, or the one after a failed one
KEPT_FOR_SECONDS = 86400  # of the present boot


class EarlierBoot(msgspec.Struct, kw_only=True):
    """It is part of the checkpoint."""

    to_wall: float  # added to one of its monotonic times, it gives Unix time
    sampled_at: float | None = None  # for the last time; None if no exporter ran in it
    holds: HoldState = msgspec.field(default_factory=HoldState)


class EarlierBoots:
    """It changes `boots`, which are by id and oldest first, in place."""

    def __init__(self, boots: dict[str, EarlierBoot], interval: float, longest_step: float) -> None:
        self._boots, self._interval, self._longest_step = boots, interval, longest_step

    def end(self, boot_id: str, boot: EarlierBoot, hours: HourlyUsage) -> None:
        assert boot.sampled_at is not None
        self._boots[boot_id] = boot
        spans = self._tracker(boot).end_boot(boot.sampled_at, self._interval)
        hours.add_spans(spans, boot.to_wall)

    def book(
        self, updates: Mapping[str, JobUpdate], hours: HourlyUsage, now: float, to_wall: float
    ) -> None:
        """`updates` are by boot. `now` and `to_wall` are of the present one."""
        for boot_id, jobs in updates.items():
            if jobs.changes:
                if boot_id not in self._boots:
                    dated = self._date(jobs.changes[0].job, to_wall)
                    self._boots[boot_id] = EarlierBoot(to_wall=dated)
                boot = self._boots[boot_id]
                hours.add_spans(self._tracker(boot).book_late_jobs(jobs), boot.to_wall)
        for boot_id in list(self._boots)[: None if now > KEPT_FOR_SECONDS else -BOOTS_KEPT]:
            if not updates:
                del self._boots[boot_id]

    def _tracker(self, boot: EarlierBoot) -> HoldTracker:
        return HoldTracker(boot.holds, self._longest_step, 0.0)

    def _date(self, job: Job, booted: float) -> float:
        """A boot that no exporter saw came after those that one did, and before the present one."""
        to_wall = job.start - job.start_at
        if job.start < EARLIEST_TIME or job.start > booted > EARLIEST_TIME:
            to_wall = booted - job.held_until_at
        ends = (b.to_wall + b.sampled_at for b in self._boots.values() if b.sampled_at is not None)
        return max([to_wall, *(end - job.start_at for end in ends)])
