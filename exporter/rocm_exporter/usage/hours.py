"""From charges and spans to rows by the hour of Unix time: what a sample adds to the store."""

import json
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Container
from rocm_exporter.tenants.holders import UnixUser, identity_of
from rocm_exporter.usage.conditions import UNMEASURED, Conditions, TenantConditions
from rocm_exporter.usage.jobs import JobChange
from rocm_exporter.usage.shares import EXCLUSIVE
from rocm_exporter.usage.timeline import NOBODY
from rocm_exporter.usage.types import Charge, HoldSpan

HOUR = 3600
DESCRIBED = "\0\1"  # in a row's identity, between its tenant's and a description


class TenantColumns(NamedTuple):
    """What a report can be summed by. These are the columns of the store's table of tenants."""

    container_id: str = ""
    container: str = ""
    pod: str = ""
    namespace: str = ""
    job: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""  # Slurm's partition
    array_job: str = ""
    array_task: str = ""
    project: str = ""
    cluster: str = ""  # Slurm's name for it. With the number, these two tell one job from another
    job_start: float | None = None  # Unix time, by Slurm's clock where it tells
    workload_kind: str = ""
    workload: str = ""
    labels: str = ""  # a JSON object; empty if they are not known

    @property
    def description(self) -> tuple[str, str, str]:
        """What may change while the tenant runs. Its use up to then keeps the earlier one."""
        return self.workload_kind, self.workload, self.labels


class UsageSums(NamedTuple):
    """Seconds are of a whole GPU, so a partition counts as its part of the board."""

    held: float = 0.0
    watched: float = 0.0  # of the held time, that in which its use could be seen
    busy: float = 0.0
    joules: float = 0.0
    estimated_busy: float = 0.0  # these two are the parts of those that are a share
    estimated_joules: float = 0.0
    recorded: float = 0.0  # that the GPU was measured for; it is in nobody's row
    unavailable: float = 0.0  # that the holder's GPU was lost or hung; it is no part of `held`
    free: float = 0.0  # that nobody held it; it is in nobody's row


class HourRow(NamedTuple):
    """One tenant's use of one GPU in one hour."""

    use: UsageSums
    peak_bytes: int
    first: float  # seconds into the hour
    last: float
    conditions: Conditions = UNMEASURED

    def plus(self, other: "HourRow") -> "HourRow":
        return HourRow(
            UsageSums._make(map(operator.add, self.use, other.use)),
            max(self.peak_bytes, other.peak_bytes),
            min(self.first, other.first),
            max(self.last, other.last),
            self.conditions.plus(other.conditions),
        )


class Adoption(NamedTuple):
    """Rows that were written for a job before its record told which run of its number it is."""

    former: str  # these two are identities
    identity: str
    first_hour: int
    last_hour: int


RowKey = tuple[int, str, str]  # the hour, the tenant's identity and the GPU


@dataclass
class HourlyUsage:
    rows: dict[RowKey, HourRow] = field(default_factory=dict)
    names: dict[str, TenantColumns] = field(default_factory=dict)  # by identity
    models: dict[str, str] = field(default_factory=dict)  # by GPU
    cluster: str = ""  # the setting
    gpu_counts: dict[float, int] = field(default_factory=dict)  # of the node, by since when
    adoptions: list[Adoption] = field(default_factory=list)

    def cluster_of(self, identity: str) -> str:
        return self.cluster or ("" if identity == NOBODY else self.names[identity].cluster)

    def add_charges(
        self, charges: Iterable[Charge], to_wall: float, conditions: TenantConditions
    ) -> None:
        """`to_wall` turns a monotonic time into Unix time."""
        for charge in charges:
            delta = charge.delta
            busy, joules = (delta.busy_seconds or 0.0) * delta.gpu_fraction, delta.joules or 0.0
            is_share = delta.method not in (EXCLUSIVE, None)
            use = UsageSums(
                watched=busy if charge.job else 0.0,
                busy=busy,
                joules=joules,
                estimated_busy=busy if is_share else 0.0,
                estimated_joules=joules if is_share or delta.shares_power else 0.0,
                recorded=delta.measured_seconds,
            )
            place = delta.device.gpu, delta.start + to_wall, delta.end + to_wall
            met = UNMEASURED
            if charge.payer and delta.tenant:
                met = conditions.get((delta.tenant.id, delta.device), UNMEASURED)
            if charge.payer or any(use):
                self._add(charge.identity, charge.payer, *place, use, charge.memory_bytes, met)
            if charge.job:  # idle is watched less busy, so that part of the time changes rows
                self.add(charge.job, *place, UsageSums(watched=-busy))

    def add_spans(self, spans: Iterable[HoldSpan], to_wall: float) -> None:
        for span in spans:
            seconds = span.seconds * span.gpu_fraction
            if not span.holder:
                use = UsageSums(free=seconds)
            elif span.is_available:
                use = UsageSums(held=seconds, watched=seconds if span.is_watched else 0.0)
            else:
                use = UsageSums(unavailable=seconds)
            start, end = span.start + to_wall, span.end + to_wall
            self._add(span.identity, span.holder, span.device.gpu, start, end, use, 0)

    def adopt_unrecorded(self, jobs: Iterable[JobChange], to_wall: float) -> None:
        """With no prolog, a job's use has gone to its bare number. Format 2 lacked its start."""
        for change in jobs:
            if change.is_new:
                job, identity = change.job, identity_of(change.holder)
                first, last = (int((job.start_at + s + to_wall) // HOUR) for s in (0, change.held))
                formers = {f"job_{name}" for name in (job.id, job.sluid) if name}
                formers.add(identity_of(replace(change.holder, slurm_start_time=None)))
                self.adoptions += [Adoption(former, identity, first, last) for former in formers]

    def add(
        self,
        tenant: Container | None,
        gpu: str,
        start: float,
        end: float,
        use: UsageSums,
        peak: int = 0,
        conditions: Conditions = UNMEASURED,
    ) -> None:
        identity = identity_of(tenant) if tenant else NOBODY
        self._add(identity, tenant, gpu, start, end, use, peak, conditions)

    def merge(self, later: "HourlyUsage") -> None:
        for identity, names in later.names.items():
            self._name(identity, names)
        self.models |= later.models
        self.gpu_counts |= later.gpu_counts
        self.adoptions += later.adoptions
        self.cluster = later.cluster or self.cluster
        for key, row in later.rows.items():
            self._put(key, row)

    def keep_newest(self, limit: int) -> None:
        """Past the limit, the oldest tenth goes, and is then unknown."""
        if len(self.rows) > limit:
            self.rows = {key: self.rows[key] for key in sorted(self.rows)[-limit * 9 // 10 :]}
            kept = {identity for _, identity, _ in self.rows}
            self.names = {key: names for key, names in self.names.items() if key in kept}
            self.adoptions = [each for each in self.adoptions if each.identity in kept]

    def _add(
        self,
        identity: str,
        tenant: Container | None,
        gpu: str,
        start: float,
        end: float,
        use: UsageSums,
        peak: int,
        conditions: Conditions = UNMEASURED,
    ) -> None:
        """Spreads it evenly from its start to its end."""
        if tenant:
            names = _columns(tenant)
            if any(names.description) and not names.job:  # a job's rows may yet be adopted
                identity += DESCRIBED + "\0".join(names.description)
            self._name(identity, names)
        for hour, first, last in _hours(start, end):
            part = (last - first) / (end - start) if end > start else 1.0
            own, met = use, conditions
            if part <= 1 - 1e-9:
                own, met = UsageSums(*(value * part for value in use)), conditions.times(part)
            self._put((hour, identity, gpu), HourRow(own, peak, first, last, met))

    def _put(self, key: RowKey, row: HourRow) -> None:
        self.rows[key] = self.rows[key].plus(row) if key in self.rows else row

    def _name(self, identity: str, names: TenantColumns) -> None:
        """Names may come late, and a holder that only an earlier run has seen has none."""
        known = self.names.get(identity)
        if not known or names.count("") <= known.count(""):
            self.names[identity] = names


def _columns(tenant: Container) -> TenantColumns:
    unix_user = tenant.user if isinstance(tenant, UnixUser) else ""
    is_described = tenant.labels or tenant.workload
    return TenantColumns(
        container_id=tenant.id,
        container=tenant.name,
        pod=tenant.pod,
        namespace=tenant.namespace,
        job=tenant.slurm_job_id,
        user=tenant.slurm_user or tenant.backendai_user_id or unix_user,
        account=tenant.slurm_account,
        queue=tenant.slurm_partition,
        array_job=tenant.slurm_array_job_id,
        array_task=tenant.slurm_array_task_id,
        project=tenant.backendai_project_id,
        cluster=tenant.slurm_cluster,
        job_start=tenant.slurm_start_time,
        workload_kind=tenant.workload_kind,
        workload=tenant.workload,
        labels=json.dumps(tenant.labels, sort_keys=True) if is_described else "",
    )


def _hours(start: float, end: float) -> Iterator[tuple[int, float, float]]:
    """Each hour that it touches, with its start and end in that hour."""
    hour = int(start // HOUR)
    while True:
        yield hour, max(start - hour * HOUR, 0.0), min(end - hour * HOUR, HOUR)
        hour += 1
        if hour * HOUR >= end:
            return
