"""A snapshot for strangers, with no more than /metrics shows.

Each part that can hold a name or free text is built from a list of what it keeps. So a field that
is added later is withheld until it is listed here.
"""

from typing import Any, TypeVar

from msgspec.structs import replace

from rocm_exporter.model import (
    Acknowledged,
    Container,
    Cordon,
    ExporterState,
    Feature,
    Finding,
    Frozen,
    Gpu,
    Nic,
    Reduction,
    Snapshot,
)

WITHHELD = "the details are withheld"
REDUCTION = Reduction(
    note="Reduced to what /metrics shows: no processes, events, evidence or notes. "
    "To see all, send the exporter's token, or ask as root at localhost."
)
_KEPT: dict[type[Frozen], str] = {
    Snapshot: """schema_version sequence time age_seconds interval_seconds hostname simulated
        node_read nics_pending allocations node_event_counts""",
    Gpu: """address info partitions firmware up asleep source table_version table_decoded readings
        age_seconds last_success_time read_seconds read_errors event_counts""",
    Nic: "name port info gpus readings age_seconds",
    Container: """id name pod namespace pod_uid runtime image slurm_job_id slurm_user slurm_account
        slurm_partition slurm_array_job_id slurm_array_task_id backendai_kernel_id
        backendai_session_id backendai_user_id backendai_project_id labels named running
        workload_kind workload start_time usage""",
    Finding: "reason state action since silenced nic port",
    Acknowledged: "gpu time until in_service",
    Cordon: "time until",
    ExporterState: """version library_version start_time sample_seconds last_success_time samples
        errors abandoned_workers expected_gpus container_labels otlp""",
}

_SnapshotPart = TypeVar("_SnapshotPart", bound=Frozen)


def public_view(snapshot: Snapshot) -> Snapshot:
    features = {
        name: Feature(feature.up, "" if feature.up else WITHHELD)
        for name, feature in snapshot.exporter.features.items()
    }
    in_use = {process.gpu for process in snapshot.processes}
    return _kept(
        snapshot,
        # What it lacked when it came from another exporter, it still lacks.
        reduced=snapshot.reduced if snapshot.reduced and snapshot.reduced.namespace else REDUCTION,
        gpus=tuple(_gpu(gpu, is_in_use=gpu.address in in_use) for gpu in snapshot.gpus),
        nics=tuple(map(_kept, snapshot.nics)),
        containers=tuple(_kept(each) for each in snapshot.containers if each.named),
        holds=tuple(replace(hold, holder=_holder(hold.holder)) for hold in snapshot.holds),
        node_findings=tuple(map(_finding, snapshot.node_findings)),
        acknowledged=tuple(_kept(a, finding=_finding(a.finding)) for a in snapshot.acknowledged),
        exporter=_kept(snapshot.exporter, features=features),
    )


def without_tenants(view: Snapshot) -> Snapshot:
    """Of a public view, for an exporter that keeps its tenants' names out of /metrics."""
    return replace(
        view,
        gpus=tuple(replace(gpu, processes_known=False) for gpu in view.gpus),
        containers=(),
        allocations=(),
        holds=(),
    )


def _holder(holder: Container) -> Container:
    if holder.id:
        return _kept(holder)
    # Until it has an id, it has no series of `amdgpu_container_info`.
    return Container(
        id="", name=holder.name, pod=holder.pod, namespace=holder.namespace, running=holder.running
    )


def _gpu(gpu: Gpu, *, is_in_use: bool) -> Gpu:
    return _kept(
        gpu,
        # Or a reader would conclude from the empty list of processes that nobody runs there.
        processes_known=gpu.processes_known and not is_in_use,
        source_note=gpu.source_note and WITHHELD,
        health=replace(
            gpu.health,
            findings=tuple(map(_finding, gpu.health.findings)),
            cordon=gpu.health.cordon and _kept(gpu.health.cordon),
        ),
    )


def _finding(finding: Finding) -> Finding:
    return _kept(finding, evidence=WITHHELD)


def _kept(part: _SnapshotPart, **others: Any) -> _SnapshotPart:
    kind = type(part)
    return kind(**{name: getattr(part, name) for name in _KEPT[kind].split()}, **others)
