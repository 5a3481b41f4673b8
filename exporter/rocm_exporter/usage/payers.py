"""Who is billed for use. That is its tenant, except in four cases that only bills know of.

A ROCm process in no container is its Unix user's. A container that was started on a Slurm job's
GPU is part of that job. The idle power of a device is its holder's, if it has only one. And what a
GPU counted while it was lost or hung is nobody's.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import UnixUser, identity_of, key_in
from rocm_exporter.usage.jobs import JobChange, with_names_of
from rocm_exporter.usage.shares import EVEN, EXCLUSIVE
from rocm_exporter.usage.timeline import BLANK, NOBODY, GpuTimeline, holders_among, pieces
from rocm_exporter.usage.types import Charge, UsageDelta

IDLE_RATIO = 0.01  # above it, unattributed energy is of work that nobody was seen to do


class Payers(NamedTuple):
    """What one sample knows. With no holders, each tenant pays for its own."""

    names: Mapping[str, Container]  # by tenant
    users: Mapping[int, UnixUser]  # by uid
    jobs: Sequence[JobChange] = ()
    timelines: Mapping[str, GpuTimeline] = {}  # these two are by GPU
    boards: Mapping[str, str] = {}
    holders: Mapping[str, Container] = {}  # by identity

    def charges(self, deltas: Sequence[UsageDelta]) -> Iterator[Charge]:
        jobs: dict[Device, list[JobChange]] = defaultdict(list)
        for change in self.jobs:
            for device in change.job.places:
                jobs[device].append(change)
        for whole in deltas:
            if not whole.tenant:
                yield from self._of_idle_power(whole, deltas)
                continue
            delta, tenant = whole, self.names[whole.tenant.id]
            if failed := _unavailable_part(self.timelines.get(whole.device.gpu, BLANK), whole):
                nobodys = replace(_part(whole, failed), method=None, shares_power=False)
                yield Charge(NOBODY, None, nobodys)
                delta = _part(whole, 1 - failed)
            if delta.unix_uses:
                yield from self._of_users(delta, tenant)
            elif job := _job_around(delta, jobs.get(delta.device, ())):
                tenant = with_names_of(job.job, tenant)
                yield _charge(replace(tenant, slurm_job_id=job.job.id), delta, job.holder)
            else:
                yield _charge(tenant, delta)

    def _of_users(self, delta: UsageDelta, host: Container) -> Iterator[Charge]:
        uses = {uid: use for uid, use in delta.unix_uses.items() if uid in self.users}
        if delta.method == EXCLUSIVE and any(0 < use.part < 1 for use in uses.values()):
            delta = replace(delta, method=EVEN)  # it is a guess which process did the work
        for uid, use in uses.items():
            user = self.users[uid]
            yield Charge(identity_of(user), user, _part(delta, use.part), use.memory_bytes)
        if (left := 1 - sum(use.part for use in uses.values())) > 1e-9:
            yield _charge(host, _part(delta, left))

    def _of_idle_power(self, delta: UsageDelta, deltas: Sequence[UsageDelta]) -> Iterator[Charge]:
        """One die reports the power of its whole board."""
        joules, seconds, gpu = delta.joules, delta.end - delta.start, delta.device.gpu
        if not joules or seconds <= 0 or gpu not in self.boards:
            yield Charge(NOBODY, None, delta)
            return
        dies = [other for other, board in self.boards.items() if board == self.boards[gpu]]
        unseen = sum(d.busy_seconds or 0 for d in deltas if not d.tenant and d.device.gpu in dies)
        left = joules
        for die in dies if unseen <= IDLE_RATIO * seconds else ():
            alone = _time_alone(self.timelines.get(die, BLANK), delta.start, delta.end)
            for (identity, fraction), own_seconds in alone.items():
                own_joules = joules * fraction * own_seconds / seconds / len(dies)
                left -= own_joules
                own = UsageDelta(
                    tenant=None,
                    device=Device(die, None),
                    start=delta.start,
                    end=delta.end,
                    busy_seconds=None,
                    joules=own_joules,
                    shares_power=len(dies) > 1 or fraction < 1,
                )
                holder = self.holders.get(identity) or Container(id=key_in(identity), named=False)
                yield Charge(identity, holder, own)
        yield Charge(NOBODY, None, replace(delta, joules=max(0.0, left)))


def _charge(payer: Container, delta: UsageDelta, job: Container | None = None) -> Charge:
    memory_bytes = delta.gauges.memory_bytes if delta.gauges else None
    return Charge(identity_of(payer), payer, delta, memory_bytes or 0, job)


def _part(delta: UsageDelta, part: float) -> UsageDelta:
    busy, joules = delta.busy_seconds or 0.0, delta.joules or 0.0
    return replace(delta, busy_seconds=busy * part, joules=joules * part)


def _unavailable_part(timeline: GpuTimeline, delta: UsageDelta) -> float:
    """The hardware's counters run on through a hang, so the next delta covers all of it."""
    periods = pieces(timeline, delta.start, delta.end)
    seconds = sum(seconds for period, seconds in periods if not period.is_available)
    return min(1.0, seconds / (delta.end - delta.start)) if seconds > 0 else 0.0


def _job_around(delta: UsageDelta, jobs: Iterable[JobChange]) -> JobChange | None:
    """Docker's daemon starts a container outside the job's cgroup, so only the time tells."""
    tenant = delta.tenant
    if not tenant or not tenant.is_container or tenant.slurm_job_id or tenant.pod_uid:
        return None
    found = [each for each in jobs if each.is_running or each.job.held_until_at > delta.start]
    return found[0] if len(found) == 1 and found[0].job.start_at <= delta.started_at else None


def _time_alone(timeline: GpuTimeline, start: float, end: float) -> dict[tuple[str, float], float]:
    """The seconds for which a holder had a device to itself, by identity and part of the GPU."""
    alone: dict[tuple[str, float], float] = defaultdict(float)
    for period, seconds in pieces(timeline, start, end):
        if period.claims and period.is_available:
            holders = holders_among(period.claims)
            partitions = [claim.partition for claim in holders]
            for claim, part in holders.items():
                if partitions.count(claim.partition) == 1:
                    alone[claim.holder, claim.gpu_fraction * part] += seconds
    return alone
