"""The pipeline's middle stage: takes each sample through the steps of `usage/`, in order."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import PIPELINE, ErrorCounts
from rocm_exporter.model import Allocation, Container, Feature, Gpu, Hold, Process
from rocm_exporter.pipeline.checkpoint import Checkpoint
from rocm_exporter.pipeline.counters import longest_step
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.allocations import AllocationFinder, allocations_of
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import Holders, HoldersReading, UnixUser, identity_of
from rocm_exporter.tenants.names import Lookups, TenantNames
from rocm_exporter.usage.attribute import Attribution, Attributor
from rocm_exporter.usage.boots import EarlierBoot, EarlierBoots
from rocm_exporter.usage.claimants import memory_readings, without_ignored
from rocm_exporter.usage.clock import clock_after, follow_clock
from rocm_exporter.usage.conditions import ConditionMeter, TenantConditions
from rocm_exporter.usage.holds import Holdings, HoldTracker
from rocm_exporter.usage.hours import HourlyUsage
from rocm_exporter.usage.jobs import JobTracker, JobUpdate
from rocm_exporter.usage.payers import Payers
from rocm_exporter.usage.totals import RETENTION_SECONDS, UsageTotals
from rocm_exporter.usage.types import Coverage, GpuLoad, UsageDelta

USER_NAMES_KEPT = 64  # so that the first sample after a restart can bill those users for the gap


class UsageSample(NamedTuple):
    """What one sample adds to the snapshot and to the store."""

    hours: HourlyUsage
    is_attributed: bool = False  # False if our own code failed, and so every GPU would seem unused
    containers: tuple[Container, ...] = ()
    processes: tuple[Process, ...] = ()
    allocations: tuple[Allocation, ...] = ()
    access: tuple[Allocation, ...] = ()
    holds: tuple[Hold, ...] = ()


class UsageStage:
    """Owns the steps. They keep what a restart needs in the checkpoint that it is given."""

    def __init__(
        self,
        settings: SamplerSettings,
        lookups: Lookups,
        errors: ErrorCounts,
        checkpoint: Checkpoint,
        now: float,
    ) -> None:
        self._step = step = longest_step(settings.interval)
        self._settings, self._errors, self._checkpoint = settings, errors, checkpoint
        self._attributor = Attributor(checkpoint.attribution, step, settings.cgroup_patterns)
        self._conditions = ConditionMeter(step)
        self._names, self._users = TenantNames(lookups, RETENTION_SECONDS), lookups.users
        self._allocations = AllocationFinder(lookups)
        self._holds = HoldTracker(checkpoint.holds, step, now)
        self._boots = EarlierBoots(checkpoint.earlier_boots, settings.interval, step)
        self._totals = UsageTotals(checkpoint.totals, settings.max_containers, now)
        self._idle_seconds = 0.0  # of the last step, if no GPU was held in it
        self._gpu_count: tuple[float, int] | None = None  # with since when

    @property
    def features(self) -> dict[str, Feature]:
        return self._allocations.features | self._totals.features

    def unattributed_joules(self, gpu: str) -> float:
        return self._totals.unattributed_joules(gpu)

    def follow_reboot(self, last: Checkpoint, now: float) -> HourlyUsage:
        """Returns what was held between the last sample of that boot and its end."""
        hours = HourlyUsage(cluster=self._settings.cluster)
        if last.saved_at:
            to_wall = last.clock.to_wall or last.saved_time - last.saved_at
            self._checkpoint.earlier_boots |= last.earlier_boots
            boot = EarlierBoot(to_wall=to_wall, sampled_at=last.saved_at, holds=last.holds)
            self._boots.end(last.boot, boot, hours)
            self._checkpoint.clock = clock_after(last.saved_at + to_wall, now)
            self._checkpoint.holds.follows_reboot = True
        return hours

    def follow_late(self, last: Checkpoint) -> None:
        """`last` is of an earlier run in this boot, and came after this run's first sample."""
        self._checkpoint.earlier_boots |= last.earlier_boots
        self._checkpoint.clock = last.clock
        self._holds.prepend(last.holds)

    def follow_loss(self, booked_until: float | None, now: float, wall: float) -> None:
        """With no timelines, a job that had no prolog would be billed again for its memory."""
        if booked_until:
            self._checkpoint.holds.forgotten_until = now - max(0.0, wall - booked_until)

    def update(
        self,
        loads: Sequence[GpuLoad],
        gpus: Sequence[Gpu] | None,
        jobs: JobTracker,
        now: float,
        wall: float,
    ) -> UsageSample:
        """`gpus` is None until all are known, since their holders would seem to have gone."""
        models = {gpu.address: gpu.info.model for gpu in gpus or () if gpu.info.model}
        sample = UsageSample(HourlyUsage(models=models, cluster=self._settings.cluster))
        clock = self._checkpoint.clock
        seconds, to_wall = now - clock.set_at, follow_clock(clock, now, wall, self._idle_seconds)
        self._idle_seconds = 0.0
        use, payers = Attribution(), Payers({}, {})
        with self._errors.containing(PIPELINE, "the division among containers"):
            use, payers = self._attribute(loads, jobs, now)
            watched = {load.address for load in loads if load.uses is not None}
            listed, processes = self._totals.add_deltas(
                use.deltas, payers.names, watched, now, wall
            )
            sample = sample._replace(is_attributed=True, containers=listed, processes=processes)
        if gpus is not None:
            with self._errors.containing(PIPELINE, "the list of allocations"):
                self._count_gpus(len(gpus), sample.hours, now + to_wall)
                memory = memory_readings(use.deltas, use.coverage, payers.names, payers.users, jobs)
                by_boot = jobs.updates(payers.names, memory)
                job_update = by_boot.pop(jobs.boot, JobUpdate())
                self._boots.book(by_boot, sample.hours, now, to_wall)
                given = self._allocations.find(gpus, payers.names, memory)
                holdings = self._follow_holds(gpus, use, job_update, given, memory, now)
                sample.hours.add_spans(holdings.spans, to_wall)
                sample.hours.adopt_unrecorded(job_update.changes, to_wall)
                if not holdings.current and not any(span.holder for span in holdings.spans):
                    self._idle_seconds = min(seconds, self._step)
                payers = self._with_holders(payers, loads, job_update, holdings)
                holders = (*(reading.holders for reading in given.values()), _running(job_update))
                sample = sample._replace(
                    allocations=allocations_of(holders),
                    access=allocations_of([self._allocations.access]),
                    holds=self._totals.add_holdings(holdings, now, wall),
                )
        conditions: TenantConditions = {}
        with self._errors.containing(PIPELINE, "the conditions that jobs met"):
            conditions = self._conditions.measure(loads, use.deltas)
        with self._errors.containing(PIPELINE, "the hours of use"):
            sample.hours.add_charges(payers.charges(use.deltas), to_wall, conditions)
        return sample

    def _attribute(
        self, loads: Sequence[GpuLoad], jobs: JobTracker, now: float
    ) -> tuple[Attribution, Payers]:
        """Who used what, and what each of them is called."""
        found, coverage = self._attributor.attribute(loads)
        deltas = [_as_known(delta, jobs) for delta in found]
        tenants = (delta.tenant for delta in deltas if delta.tenant)
        own_names = self._names.update(tenants, self._totals.container_ids, now)
        names = {key: jobs.named(each) for key, each in own_names.items()}
        return Attribution(deltas, coverage), Payers(names, self._users_in(deltas, now))

    def _follow_holds(
        self,
        gpus: Sequence[Gpu],
        use: Attribution,
        jobs: JobUpdate,
        allocations: Mapping[str, HoldersReading],
        memory: Mapping[str, HoldersReading],
        now: float,
    ) -> Holdings:
        ignored = self._settings.ignore_holders
        return self._holds.follow(
            {gpu.address: _with_mode(use.coverage.get(gpu.address), gpu) for gpu in gpus},
            jobs,
            without_ignored(allocations, ignored),
            without_ignored(memory, ignored),
            now,
        )

    def _with_holders(
        self, payers: Payers, loads: Sequence[GpuLoad], jobs: JobUpdate, holdings: Holdings
    ) -> Payers:
        return payers._replace(
            jobs=jobs.changes,
            timelines=self._checkpoint.holds.timelines,
            boards={load.address: load.board for load in loads},
            holders={identity_of(holder): holder for holder, _ in holdings.current},
        )

    def _users_in(self, deltas: Iterable[UsageDelta], now: float) -> dict[int, UnixUser]:
        """By uid, of those whose names are known."""
        last, users = self._checkpoint.user_names, {}
        for uid in {uid for delta in deltas for uid in delta.unix_uses}:
            last_name = last.pop(uid, None)  # so that the latest are kept
            if name := self._users.name_of(uid, now) or last_name:
                last[uid], users[uid] = name, UnixUser(id=HOST, user=name)
        for uid in list(last)[:-USER_NAMES_KEPT]:
            del last[uid]
        return users

    def _count_gpus(self, count: int, hours: HourlyUsage, time: float) -> None:
        """It goes with each sample, since the store may be a new file."""
        if not self._gpu_count or self._gpu_count[1] != count or time < self._gpu_count[0]:
            self._gpu_count = time, count
        hours.gpu_counts.update([self._gpu_count])


def _as_known(delta: UsageDelta, jobs: JobTracker) -> UsageDelta:
    if not delta.tenant or not delta.tenant.slurm_job_id:
        return delta
    return replace(delta, tenant=jobs.known_as(delta.tenant))


def _with_mode(coverage: Coverage | None, gpu: Gpu) -> Coverage:
    """A GPU that cannot be read is divided as the driver's folders say."""
    coverage = coverage or Coverage()
    count = len(gpu.partitions)
    return replace(coverage, partitions=count) if count > coverage.partitions else coverage


def _running(jobs: JobUpdate) -> Holders:
    holders: dict[Device, dict[str, Container]] = defaultdict(dict)
    for change in jobs.changes:
        for device in change.job.places if change.is_running else ():
            holders[device][change.holder.id] = change.holder
    return holders
