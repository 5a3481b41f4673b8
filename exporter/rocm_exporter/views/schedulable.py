"""The node as a scheduler sees it: which GPUs may get work, and who holds each GPU or partition."""

import enum
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.health.rules import CORDONED
from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Container,
    Finding,
    Gpu,
    PartitionInfo,
    Snapshot,
)

STORED_REASONS = frozenset({"cordoned", "recurring"})  # nothing but the store shows these


class Service(enum.Enum):
    IN = enum.auto()
    OUT = enum.auto()
    UNKNOWN = enum.auto()  # a scheduler should keep what it was last told


class GpuService(NamedTuple):
    status: Service
    findings: tuple[Finding, ...] = ()  # those that keep it out


class Holder(NamedTuple):
    pod: str = ""
    namespace: str = ""
    container: str = ""
    pod_uid: str = ""
    job_id: str = ""
    job_user: str = ""
    job_partition: str = ""


class Load(NamedTuple):
    utilization_ratio: float | None = None
    memory_used_bytes: int | None = None
    memory_size_bytes: int | None = None

    @property
    def memory_free_bytes(self) -> int | None:
        used, size = self.memory_used_bytes, self.memory_size_bytes
        return None if used is None or size is None else max(0, size - used)


class Unit(NamedTuple):
    """A whole GPU, or one partition."""

    number: int  # among all the node's units
    gpu: Gpu
    partition: PartitionInfo | None
    holder: Holder
    load: Load

    @property
    def is_first(self) -> bool:
        """Of those in view: a sidecar has only its tenant's partitions."""
        return not self.partition or self.partition == self.gpu.partitions[0]


def service_of(snapshot: Snapshot) -> dict[str, GpuService]:
    """Whether each GPU, by address, may get new work. Every scheduler is told by this.

    A GPU is out of service while it is unhealthy. Cordons, acknowledgements and the site's own
    reasons are all in that state, so that a reader from an older release withholds it too.
    """
    is_current = snapshot.node_read and not snapshot.stale
    return {gpu.address: _service(gpu, is_current) for gpu in snapshot.gpus}


def _service(gpu: Gpu, is_current: bool) -> GpuService:
    health = gpu.health
    if health.state == UNHEALTHY:  # however old: a lack of data does not make a sick GPU well
        return GpuService(Service.OUT, tuple(f for f in health.findings if f.state == UNHEALTHY))
    is_known = is_current and health.state in (HEALTHY, DEGRADED)
    return GpuService(Service.IN if is_known else Service.UNKNOWN)


def lacks_history(snapshot: Snapshot) -> bool:
    """So keep out what is out for `STORED_REASONS`, and nothing more."""
    return has_unread_store(snapshot) or awaits_fleet(snapshot)


def awaits_fleet(snapshot: Snapshot) -> bool:
    """The node may have been re-imaged, and so may not even know which boards it should have."""
    return "fleet_history" in snapshot.exporter.features


def has_unread_store(snapshot: Snapshot) -> bool:
    return "store_history" in snapshot.exporter.features


def without_cordons(snapshot: Snapshot) -> Snapshot:
    """For what a remediator acts on. It reboots the node, and goes by no reason."""
    return replace(snapshot, gpus=tuple(map(_without_cordon, snapshot.gpus)))


def _without_cordon(gpu: Gpu) -> Gpu:
    findings = tuple(each for each in gpu.health.findings if each.reason != CORDONED.reason)
    if findings == gpu.health.findings:
        return gpu
    states = {each.state for each in findings}
    state = next((each for each in (UNHEALTHY, UNKNOWN, DEGRADED) if each in states), HEALTHY)
    return replace(gpu, health=replace(gpu.health, state=state, findings=findings))


def units_of(snapshot: Snapshot) -> list[Unit]:
    holders = _holders(snapshot)
    units: list[Unit] = []
    number = next_index = 0
    for gpu in snapshot.gpus:
        # A GPU that is not listed keeps its numbers. It is taken to be partitioned like this one.
        number += max(0, gpu.info.index - next_index) * (len(gpu.partitions) or 1)
        next_index = gpu.info.index + 1
        for partition in gpu.partitions or [None]:
            holder = _agreed(holders.get((gpu.address, partition.index if partition else None), ()))
            units.append(Unit(number, gpu, partition, holder, _load(gpu, partition)))
            number += 1
    return units


def _load(gpu: Gpu, partition: PartitionInfo | None) -> Load:
    readings = gpu.readings
    if not readings:
        return Load()
    if not partition:
        memory = readings.memory
        return Load(readings.sensors.utilization_ratio, memory.used_bytes, memory.size_bytes)
    for own in readings.partitions:
        if own.index == partition.index:
            return Load(own.utilization_ratio, own.memory_used_bytes, partition.memory_size_bytes)
    return Load(memory_size_bytes=partition.memory_size_bytes)


def _holders(snapshot: Snapshot) -> dict[tuple[str, int | None], list[Holder]]:
    """Who Slurm gave each unit to, or else the kubelet, or else whoever has work on it."""
    users, pods, jobs = defaultdict(list), defaultdict(list), defaultdict(list)
    pod_uids = {}
    for container in snapshot.containers:
        if container.running and container.named:
            pod_uids[container.id] = container.pod_uid
            for use in container.usage:
                if use.method:
                    users[use.gpu, use.partition].append(_holder(container))
    recorded = {h.holder.id: h.holder for h in snapshot.holds if h.holder.runtime == "slurm"}
    for held in snapshot.allocations:
        if job := recorded.get(held.container_id):
            jobs[held.gpu, held.partition].append(_holder(job))
        elif held.pod:
            pod_uid = pod_uids.get(held.container_id, "")
            holder = Holder(held.pod, held.namespace, held.container, pod_uid)
            pods[held.gpu, held.partition].append(holder)
    return users | pods | jobs


def _holder(container: Container) -> Holder:
    return Holder(
        pod=container.pod,
        namespace=container.namespace,
        container=container.name if container.pod else "",
        pod_uid=container.pod_uid,
        job_id=container.slurm_job_id,
        job_user=container.slurm_user,
        job_partition=container.slurm_partition,
    )


def _agreed(holders: Sequence[Holder]) -> Holder:
    """A series for each would count a shared GPU twice, so it has only the labels they share."""
    return Holder(*(v[0] if len(set(v)) == 1 else "" for v in zip(*holders, strict=True)))
