"""The pipeline's middle stage: who used each GPU, who held it, and what that adds to the hours."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Allocation, Container, Feature, Gpu, Hold, Process
from rocm_exporter.pipeline.counters import CarriedCounters, longest_step
from rocm_exporter.pipeline.stored import Books, Carry
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.allocations import AllocationFinder, allocations_of
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import key_of
from rocm_exporter.tenants.names import Lookups
from rocm_exporter.usage.attribution import Attribution, Attributor
from rocm_exporter.usage.holds import Evidence, HoldBook, last_spans
from rocm_exporter.usage.hours import Hours
from rocm_exporter.usage.job_book import JobBook, LastRun, names_of
from rocm_exporter.usage.ledger import Ledger
from rocm_exporter.usage.loads import GpuLoad
from rocm_exporter.usage.looks import Look
from rocm_exporter.usage.recorder import Recorder

_Holders = dict[Device, dict[str, Container]]


class _Division(NamedTuple):
    loads: Sequence[GpuLoad] = ()
    attribution: Attribution = Attribution()


class Bookkeeper:
    """Owns the books of use, of holding and of jobs. Each sample calls `divide`, then `hold`."""

    def __init__(self, settings: SamplerSettings, lookups: Lookups) -> None:
        self.jobs = JobBook()
        self._attributor = Attributor(settings.cgroup_patterns)
        self._ledger = Ledger(lookups, settings.max_containers, self.jobs.owner)
        self._allocation_finder = AllocationFinder(lookups)
        self._interval = settings.interval
        self._holds = HoldBook(longest_step(settings.interval))
        self._recorder = Recorder(longest_step(settings.interval))
        self._division = _Division()
        self._boot: str | None = None  # None while there is no store
        self._hours = Hours()

    @property
    def features(self) -> dict[str, Feature]:
        return self._allocation_finder.features | self._ledger.features

    def unattributed_joules(self, gpu: str) -> float:
        return self._ledger.unattributed[gpu]

    def open_books(self, boot: str, carry: Carry) -> None:
        self._boot = boot
        self.jobs.resume(boot, LastRun(carry.boot, carry.saved_time, carry.booked_jobs))

    def close_last_boot(self, carry: Carry) -> None:
        recorder = Recorder(0)
        recorder.watches |= carry.watches
        spans = last_spans(carry.holds, carry.saved_at, self._interval)
        to_wall = carry.saved_time - carry.saved_at
        self._hours.merge(recorder.record((), Attribution(), (), spans, to_wall))

    def count_on(self, carry: Carry, now: float) -> None:
        """From an earlier run in this boot, before this run has counted anything."""
        self._attributor.resume(carry.companies, carry.sole_users)
        self._ledger.resume(carry.accounts, carry.unattributed_joules, now)
        self._holds.resume(carry.holds, self._allocation_finder.sources, now)
        self._recorder.watches |= carry.watches

    def divide(
        self, loads: Sequence[GpuLoad], now: float, wall: float
    ) -> tuple[tuple[Container, ...], tuple[Process, ...]]:
        self._division = _Division()
        attribution = self._attributor.divide(loads)
        containers, processes = self._ledger.book(attribution, loads, now, wall)
        self._division = _Division(loads, attribution)
        return tuple(map(self.jobs.named, containers)), processes

    def hold(
        self,
        gpus: Sequence[Gpu],
        containers: Sequence[Container],
        node_read: bool,
        now: float,
        wall: float,
    ) -> tuple[tuple[Allocation, ...], tuple[Hold, ...]]:
        tenants = {container.id: _names(container) for container in containers}
        given = self._allocation_finder.find(gpus, tenants)
        running: _Holders = defaultdict(dict)
        jobs_since: dict[Device, float] = {}
        for job in self.jobs.running:
            for place in job.places:
                jobs_since[place] = min(job.start_at, jobs_since.get(place, now))
                running[place][job.container_id] = _published(names_of(job), tenants)
        allocations = allocations_of([*(each.holders for each in given.values()), running])
        # Until each GPU is known, its holders would seem to have gone.
        booked = list(self.jobs.book(now, wall)) if node_read else []
        booked = [
            (s._replace(holder=_published(s.holder, tenants)), is_now) for s, is_now in booked
        ]
        evidence = Evidence(
            job_spans=[span for span, is_current in booked if is_current],
            running_jobs=running,
            jobs_since=jobs_since,
            allocations={s: Look(*each) for s, each in given.items()} if node_read else {},
            memory=self._memory_looks(tenants) if node_read else {},
        )
        spans, holds = self._holds.book(evidence, now, wall)
        if self._boot is not None:
            spans += [span for span, is_current in booked if not is_current]
            loads, attribution = self._division
            spent = [(tenants[each.container_id], each) for each in self._ledger.spent if loads]
            self._hours.merge(self._recorder.record(loads, attribution, spent, spans, wall - now))
        return allocations, tuple(holds)

    def take_books(
        self, counters: Mapping[str, CarriedCounters], now: float, wall: float
    ) -> Books | None:
        if self._boot is None:
            return None
        carry = Carry(
            boot=self._boot,
            saved_at=now,
            saved_time=wall,
            booked_jobs=self.jobs.booked,
            counters=counters,
            unattributed_joules=self._ledger.unattributed,
            companies=self._attributor.companies(),
            sole_users=list(self._attributor.sole_users.values()),
            watches=self._recorder.watches,
            accounts=self._ledger.carried(),
            holds=self._holds.carried(),
        )
        hours, self._hours = self._hours, Hours()
        return Books(carry, hours, frozenset(self.jobs.finished))

    def _memory_looks(self, tenants: Mapping[str, Container]) -> dict[str, Look]:
        holders: dict[str, _Holders] = defaultdict(lambda: defaultdict(dict))
        started_at: dict[str, dict[str, float]] = defaultdict(dict)
        for spending in self._ledger.spent if self._division.loads else ():
            if spending.memory_bytes and spending.container_id != HOST:
                gpu, tenant = spending.place[0], tenants[spending.container_id]
                holders[gpu][spending.place][key_of(tenant)] = tenant
                started_at[gpu][key_of(tenant)] = spending.started_at
        return {
            gpu.address: Look(gpu.read_at, dict(holders[gpu.address]), started_at[gpu.address])
            for gpu in self._division.loads
            if gpu.read_at is not None and gpu.uses is not None
        }


def _names(container: Container) -> Container:
    return replace(container, usage=(), running=True, start_time=None)


def _published(holder: Container, tenants: Mapping[str, Container]) -> Container:
    """A job in a pod has the pod's names, once it has a process."""
    tenant = tenants.get(holder.id)
    return tenant if tenant and tenant.named else holder
