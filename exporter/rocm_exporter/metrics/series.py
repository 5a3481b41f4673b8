"""The catalogue's selectors that serve one metric each."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from operator import attrgetter

from rocm_exporter.metrics.metric import CONTAINER_LABELS, Series, SeriesSelector, text
from rocm_exporter.metrics.selectors import GPUS, NICS, READ_GPUS, READINGS, Scope
from rocm_exporter.model import (
    ANY_CAUSE,
    STATES,
    Finding,
    Limits,
    NicInfo,
    PartitionInfo,
    Snapshot,
)
from rocm_exporter.settings import label_name

_INFO = (
    "index", "uuid", "serial", "model", "part_number", "device_id", "gfx_target", "compute_units",
    "driver_version", "vbios_version", "numa_node", "render_node", "compute_partition",
    "memory_partition", "board", "hive",
)  # fmt: skip
_CONTAINER_INFO = (
    "pod", "namespace", "pod_uid", "runtime", "image", "slurm_job_id", "backendai_kernel_id",
    "backendai_session_id", "backendai_user_id", "backendai_project_id", "slurm_user",
    "slurm_account", "slurm_partition", "slurm_array_job_id", "slurm_array_task_id",
    "workload_kind", "workload",
)  # fmt: skip
_NIC_INFO = ("address", "driver", "firmware", "link_layer", "netdev")
_fixed_labels = attrgetter(*_CONTAINER_INFO)


def _labelled(*labels: str) -> Callable[[Callable[[Snapshot], Iterable[Series]]], SeriesSelector]:
    return lambda series: SeriesSelector(labels, series)


def _simulated(snapshot: Snapshot) -> str:
    return "true" if snapshot.simulated else ""


@_labelled("gpu", *_INFO, "simulated")
def info(snapshot: Snapshot) -> Iterator[Series]:
    for gpu in snapshot.gpus:
        own = (text(getattr(gpu.info, name)) for name in _INFO)
        yield (gpu.address, *own, _simulated(snapshot)), 1


@_labelled("gpu", "version", "unused")
def table_info(snapshot: Snapshot) -> Iterator[Series]:
    for gpu in snapshot.gpus:
        if gpu.readings and gpu.table_version:
            is_used = gpu.source == "amdsmi" or gpu.table_decoded
            yield (gpu.address, gpu.table_version, "" if is_used else "true"), 1


# With the model, since a join for each component of each GPU is slow in a large fleet.
_GPUS_WITH_MODEL = Scope(
    ("gpu", "model", "device_id"),
    lambda s: [((g.address, text(g.info.model), text(g.info.device_id)), g) for g in s.gpus],
)


@_GPUS_WITH_MODEL.spreading("firmware", "component", "version")
def firmware(versions: Mapping[str, str]) -> Iterator[Series]:
    for component, version in versions.items():
        yield (component, version), 1


@READINGS.spreading("counters.below_clock_limit_seconds", "cause")
def below_clock_limit(by_cause: Mapping[str, float]) -> Iterator[Series]:
    for cause, seconds in by_cause.items():
        if cause != ANY_CAUSE:
            yield (cause,), seconds


@READINGS.spreading("counters.below_clock_limit_seconds")
def below_clock_limit_overall(by_cause: Mapping[str, float]) -> Iterator[Series]:
    yield (), by_cause.get(ANY_CAUSE)


@READINGS.spreading("limits", "sensor", "limit")
def temperature_limits(limits: Limits) -> Iterator[Series]:
    for sensor, celsius in limits.critical_celsius.items():
        yield (sensor, "critical"), celsius
    for sensor, celsius in limits.emergency_celsius.items():
        yield (sensor, "emergency"), celsius


@READINGS.spreading("counters.ecc_errors", "block", "error_type")
def ecc_errors(by_block: Mapping[str, Mapping[str, int]]) -> Iterator[Series]:
    for block, counts in by_block.items():
        for error_type, count in counts.items():
            yield (block, error_type), count


@READINGS.spreading("sensors.xgmi_bits_per_second")
def xgmi_lane_speed(bits_per_second: float | None) -> Iterator[Series]:
    yield (), None if bits_per_second is None else bits_per_second / 8


@NICS.spreading("info", *_NIC_INFO, "virtual_function")
def nic_info(info: NicInfo) -> Iterator[Series]:
    own = (text(getattr(info, name)) for name in _NIC_INFO)
    yield (*own, "true" if info.virtual_function else ""), 1


@_labelled("gpu", "nic", "path")
def gpu_nic_info(snapshot: Snapshot) -> Iterator[Series]:
    pairs = {(gpu, nic.name): path for nic in snapshot.nics for gpu, path in nic.gpus.items()}
    for (gpu, nic), path in sorted(pairs.items()):
        yield (gpu, nic, path), 1


@GPUS.spreading("partitions", "partition", "render_node", "compute_units")
def partition_info(partitions: Sequence[PartitionInfo]) -> Iterator[Series]:
    for part in partitions:
        yield tuple(map(text, (part.index, part.render_node, part.compute_units))), 1


@READ_GPUS.spreading("partitions", "partition")
def partition_sizes(partitions: Sequence[PartitionInfo]) -> Iterator[Series]:
    for part in partitions:
        yield (str(part.index),), part.memory_size_bytes


@_labelled("gpu", "partition", "container_id", "method")
def attribution_methods(snapshot: Snapshot) -> Iterator[Series]:
    for container in snapshot.containers:
        for use in container.usage:
            if container.named and use.method:
                yield (use.gpu, text(use.partition), container.id, use.method), 1


@_labelled(*CONTAINER_LABELS)
def allocations(snapshot: Snapshot) -> Iterator[Series]:
    for held in snapshot.allocations:
        place = held.gpu, text(held.partition)
        yield (*place, held.container_id, held.container, held.pod, held.namespace), 1


@_labelled(*CONTAINER_LABELS)
def held_seconds(snapshot: Snapshot) -> Iterator[Series]:
    for hold in snapshot.holds:
        holder, place = hold.holder, (hold.gpu, text(hold.partition))
        yield (*place, holder.id, holder.name, holder.pod, holder.namespace), hold.held_seconds


def _container_info(snapshot: Snapshot) -> Iterator[Series]:
    holders = {hold.holder.id: hold.holder for hold in snapshot.holds if hold.holder.id}
    for container in (holders | {c.id: c for c in snapshot.containers if c.named}).values():
        chosen = [container.labels.get(key, "") for key in snapshot.exporter.container_labels]
        yield (container.id, container.name, *_fixed_labels(container), *chosen), 1


container_info = SeriesSelector(
    ("container_id", "container", *_CONTAINER_INFO),
    _container_info,
    lambda snapshot: tuple(map(label_name, snapshot.exporter.container_labels)),
)


@GPUS.spreading("health.state", "state")
def health_states(current: str) -> Iterator[Series]:
    for state in STATES:
        yield (state,), state == current


@GPUS.spreading("health.findings", "reason", "state", "action")
def findings(own: Sequence[Finding]) -> Iterator[Series]:
    for finding in own:
        if not finding.silenced:
            yield (finding.reason, finding.state, finding.action), 1


@_labelled("gpu", "reason", "state")
def acknowledged(snapshot: Snapshot) -> Iterator[Series]:
    """Several NICs may have one reason, here and in `node_findings`."""
    labels = {(a.gpu, a.finding.reason, a.finding.state): 1 for a in snapshot.acknowledged}
    yield from labels.items()


@_labelled("reason", "state", "action")
def node_findings(snapshot: Snapshot) -> Iterator[Series]:
    labels = {(f.reason, f.state, f.action): 1 for f in snapshot.node_findings if not f.silenced}
    yield from labels.items()


@_labelled("nic", "port", "reason", "state", "action")
def nic_findings(snapshot: Snapshot) -> Iterator[Series]:
    for found in snapshot.node_findings:
        if found.nic and not found.silenced:
            yield (found.nic, text(found.port), found.reason, found.state, found.action), 1


@_labelled("version", "library_version", "simulated")
def exporter_info(snapshot: Snapshot) -> Iterator[Series]:
    state = snapshot.exporter
    if state.version:
        yield (state.version, text(state.library_version), _simulated(snapshot)), 1


@_labelled()
def gpu_count(snapshot: Snapshot) -> Iterator[Series]:
    yield (), None if snapshot.exporter.last_success_time is None else len(snapshot.gpus)


@_labelled("feature")
def features(snapshot: Snapshot) -> Iterator[Series]:
    for name, feature in snapshot.exporter.features.items():
        yield (name,), feature.up
