"""What containers, jobs and GPUs are called, for people."""

import re

from rocm_exporter.model import Container, Occupant, Snapshot
from rocm_exporter.tenants.selection import Selection

_LONG_ID = re.compile(r"[0-9a-f]{64}")
SHORT_ID_LENGTH = 12  # as Docker shows it


def display_name(container: Container) -> str:
    name = own_name(container)
    if container.runtime == "slurm" and (container.pod or container.name):
        return f"Slurm job {container.slurm_job_id} in {name}"
    return name


def own_name(container: Container) -> str:
    if container.pod:
        return "/".join(filter(None, (container.namespace, container.pod, container.name)))
    if container.name:
        return container.name
    if container.slurm_job_id:
        return f"Slurm job {container.slurm_job_id}"
    return container.id[:SHORT_ID_LENGTH] if _LONG_ID.fullmatch(container.id) else container.id


def container_of(occupant: Occupant) -> Container:
    return Container(
        id=occupant.container_id,
        name=occupant.container,
        pod=occupant.pod,
        namespace=occupant.namespace,
        runtime="slurm" if occupant.container_id.startswith("job_") else "",
        slurm_job_id=occupant.slurm_job_id,
    )


def tenant_name(tenant: Selection) -> str:
    names = (f"{kind} {name}" for kind, name in tenant._asdict().items() if name)
    return ", ".join(names) or "one tenant"


def place_name(snapshot: Snapshot, address: str, partition: int | None = None) -> str:
    """A GPU that is no longer listed has only its address."""
    names = (f"GPU {gpu.info.index}" for gpu in snapshot.gpus if gpu.address == address)
    name = next(names, address)
    return name if partition is None else f"{name} P{partition}"
