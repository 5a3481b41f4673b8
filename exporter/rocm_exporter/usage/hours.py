"""From deltas and spans to rows by the hour of Unix time: what a sample adds to the store."""

import operator
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter.model import Container
from rocm_exporter.tenants.holders import key_of
from rocm_exporter.usage.shares import EXCLUSIVE
from rocm_exporter.usage.types import Coverage, HoldSpan, UsageDelta, gpu_fraction

HOUR = 3600
NOBODY = ""  # the identity of what is unattributed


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
    job_start: float | None = None  # Unix time, by the node's clock at the prolog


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

    def plus(self, other: "HourRow") -> "HourRow":
        return HourRow(
            UsageSums._make(map(operator.add, self.use, other.use)),
            max(self.peak_bytes, other.peak_bytes),
            min(self.first, other.first),
            max(self.last, other.last),
        )


RowKey = tuple[int, str, str]  # the hour, the tenant's identity and the GPU


@dataclass
class HourlyUsage:
    rows: dict[RowKey, HourRow] = field(default_factory=dict)
    names: dict[str, TenantColumns] = field(default_factory=dict)  # by identity
    models: dict[str, str] = field(default_factory=dict)  # by GPU
    cluster: str = ""  # the setting

    def cluster_of(self, identity: str) -> str:
        return self.cluster or ("" if identity == NOBODY else self.names[identity].cluster)

    def add_deltas(
        self, deltas: Iterable[UsageDelta], names: Mapping[str, Container], to_wall: float
    ) -> None:
        """`names` are by tenant, and `to_wall` turns a monotonic time into Unix time."""
        for delta in deltas:
            busy, joules = (delta.busy_seconds or 0.0) * delta.gpu_fraction, delta.joules or 0.0
            is_share = delta.method not in (EXCLUSIVE, None)
            use = UsageSums(
                busy=busy,
                joules=joules,
                estimated_busy=busy if is_share else 0.0,
                estimated_joules=joules if is_share or delta.shares_power else 0.0,
                recorded=delta.measured_seconds,
            )
            if delta.tenant or any(use):
                tenant = names[delta.tenant.id] if delta.tenant else None
                start, end = delta.start + to_wall, delta.end + to_wall
                peak = (delta.gauges.memory_bytes or 0) if delta.gauges else 0
                self.add(tenant, delta.device.gpu, start, end, use, peak)

    def add_spans(
        self, spans: Iterable[HoldSpan], coverage: Mapping[str, Coverage], to_wall: float
    ) -> None:
        for span in spans:
            seen = coverage.get(span.device.gpu) or Coverage()
            held = span.seconds * gpu_fraction(span.device, seen.partitions)
            use = UsageSums(held=held, watched=held * _part_since(span, seen.watched_since))
            self.add(span.holder, span.device.gpu, span.start + to_wall, span.end + to_wall, use)

    def add(
        self,
        tenant: Container | None,
        gpu: str,
        start: float,
        end: float,
        use: UsageSums,
        peak: int = 0,
    ) -> None:
        """Spreads it evenly from its start to its end."""
        identity = self._identity(tenant) if tenant else NOBODY
        for hour, first, last in _hours(start, end):
            part = (last - first) / (end - start) if end > start else 1.0
            own = use if part > 1 - 1e-9 else UsageSums(*(value * part for value in use))
            self._put((hour, identity, gpu), HourRow(own, peak, first, last))

    def merge(self, later: "HourlyUsage") -> None:
        self.names |= later.names
        self.models |= later.models
        self.cluster = later.cluster or self.cluster
        for key, row in later.rows.items():
            self._put(key, row)

    def keep_newest(self, limit: int) -> None:
        """Past the limit, the oldest tenth goes, and is then unknown."""
        if len(self.rows) > limit:
            self.rows = {key: self.rows[key] for key in sorted(self.rows)[-limit * 9 // 10 :]}
            kept = {identity for _, identity, _ in self.rows}
            self.names = {key: names for key, names in self.names.items() if key in kept}

    def _put(self, key: RowKey, row: HourRow) -> None:
        self.rows[key] = self.rows[key].plus(row) if key in self.rows else row

    def _identity(self, tenant: Container) -> str:
        """Names may come late, so they are no part of it. Slurm reuses its numbers, in time."""
        identity = f"{key_of(tenant)}\0{tenant.slurm_user}\0{tenant.slurm_account}"
        if tenant.slurm_start_time is not None:
            identity += f"\0{tenant.slurm_cluster}\0{tenant.slurm_start_time}"
        if not (known := self.names.get(identity)) or not known.container:
            self.names[identity] = TenantColumns(
                container_id=tenant.id,
                container=tenant.name,
                pod=tenant.pod,
                namespace=tenant.namespace,
                job=tenant.slurm_job_id,
                user=tenant.slurm_user or tenant.backendai_user_id,
                account=tenant.slurm_account,
                queue=tenant.slurm_partition,
                array_job=tenant.slurm_array_job_id,
                array_task=tenant.slurm_array_task_id,
                project=tenant.backendai_project_id,
                cluster=tenant.slurm_cluster,
                job_start=tenant.slurm_start_time,
            )
        return identity


def _part_since(span: HoldSpan, since: float | None) -> float:
    if since is None or span.end <= since:
        return 0.0
    return (span.end - max(span.start, since)) / (span.end - span.start)


def _hours(start: float, end: float) -> Iterator[tuple[int, float, float]]:
    """Each hour that it touches, with its start and end in that hour."""
    hour = int(start // HOUR)
    while True:
        yield hour, max(start - hour * HOUR, 0.0), min(end - hour * HOUR, HOUR)
        hour += 1
        if hour * HOUR >= end:
            return
