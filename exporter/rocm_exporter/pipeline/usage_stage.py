"""The pipeline's middle stage: takes each sample through the steps of `usage/`, in order."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter._helpers.error_counts import PIPELINE, ErrorCounts
from rocm_exporter.model import Allocation, Container, Feature, Gpu, Hold, Process
from rocm_exporter.pipeline.checkpoint import Checkpoint
from rocm_exporter.pipeline.counters import longest_step
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.allocations import AllocationFinder, allocations_of
from rocm_exporter.tenants.names import Lookups, TenantNames
from rocm_exporter.usage.attribute import Attribution, Attributor, last_coverage
from rocm_exporter.usage.holds import HoldTracker, memory_readings, spans_until_reboot
from rocm_exporter.usage.hours import HourlyUsage
from rocm_exporter.usage.jobs import JobTracker
from rocm_exporter.usage.totals import RETENTION_SECONDS, UsageTotals
from rocm_exporter.usage.types import GpuLoad


class UsageSample(NamedTuple):
    """What one sample adds to the snapshot and to the store."""

    is_attributed: bool  # False if our own code failed, and so every GPU would seem unused
    containers: tuple[Container, ...]
    processes: tuple[Process, ...]
    allocations: tuple[Allocation, ...]
    holds: tuple[Hold, ...]
    hours: HourlyUsage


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
        step = longest_step(settings.interval)
        self._errors, self._cluster = errors, settings.cluster
        self._attributor = Attributor(checkpoint.attribution, step, settings.cgroup_patterns)
        self._names = TenantNames(lookups, RETENTION_SECONDS)
        self._allocations = AllocationFinder(lookups)
        self._holds = HoldTracker(checkpoint.holds, step, now)
        self._totals = UsageTotals(checkpoint.totals, settings.max_containers, now)

    @property
    def features(self) -> dict[str, Feature]:
        return self._allocations.features | self._totals.features

    def unattributed_joules(self, gpu: str) -> float:
        return self._totals.unattributed_joules(gpu)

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
        hours = HourlyUsage(models=models, cluster=self._cluster)
        sample = UsageSample(False, (), (), (), (), hours)
        deltas, coverage = Attribution()
        names: dict[str, Container] = {}
        with self._errors.containing(PIPELINE, "the division among containers"):
            found, coverage = self._attributor.attribute(loads)
            found = [replace(d, tenant=jobs.known_as(d.tenant)) if d.tenant else d for d in found]
            tenants = (delta.tenant for delta in found if delta.tenant)
            own_names = self._names.update(tenants, self._totals.container_ids, now)
            deltas, names = found, {key: jobs.named(each) for key, each in own_names.items()}
            watched = {load.address for load in loads if load.uses is not None}
            containers, processes = self._totals.add_deltas(deltas, names, watched, now, wall)
            sample.hours.add_deltas(deltas, names, wall - now)
            sample = sample._replace(is_attributed=True, containers=containers, processes=processes)
        if gpus is None:
            return sample
        with self._errors.containing(PIPELINE, "the list of allocations"):
            given = self._allocations.find(gpus, names)
            job_holds = jobs.book(names, now, wall)
            memory = memory_readings(deltas, coverage, names)
            holdings = self._holds.follow(job_holds, given, memory, now)
            spans = (*holdings.spans, *job_holds.earlier_spans)
            sample.hours.add_spans(spans, coverage, wall - now)
            holders = (*(reading.holders for reading in given.values()), job_holds.running)
            return sample._replace(
                allocations=allocations_of(holders),
                holds=self._totals.add_holdings(holdings, now, wall),
            )
        return sample


def hours_until_reboot(last: Checkpoint, interval: float) -> HourlyUsage:
    """What was held between the last sample of an earlier boot and that boot's end."""
    hours, spans = HourlyUsage(), spans_until_reboot(last.holds, last.saved_at, interval)
    hours.add_spans(spans, last_coverage(last.attribution), last.saved_time - last.saved_at)
    return hours
