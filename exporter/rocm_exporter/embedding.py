"""All that the Backend.AI plugin takes from the exporter, besides `Snapshot`. It is private.

It lists a node's GPUs without touching them, starts child processes, opens a source of snapshots,
and names the parts of a snapshot and of the settings that the plugin works with.
"""

from pathlib import Path

import msgspec

from rocm_exporter._helpers.child import start_child
from rocm_exporter._helpers.memory_file import memory_file
from rocm_exporter.hardware.discovery import PciGpu, discover
from rocm_exporter.hardware.driver import find_driver
from rocm_exporter.hardware.files import read_count, read_int, read_text
from rocm_exporter.hardware.identity import real_unique_id
from rocm_exporter.history.report import HistoryError
from rocm_exporter.model import (
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Finding,
    Frozen,
    Gpu,
    Health,
    Process,
    Readings,
    Usage,
)
from rocm_exporter.settings import RemoteSettings, SamplerSettings, SettingsError, about
from rocm_exporter.settings_parser import validate
from rocm_exporter.sources.source import Source
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.views.schedulable import STORED_REASONS, Service, lacks_history, service_of

__all__ = [
    "HEALTHY",
    "HOST",
    "KFD",
    "STORED_REASONS",
    "UNHEALTHY",
    "UNKNOWN",
    "ComputeUnit",
    "Finding",
    "Gpu",
    "Health",
    "HistoryError",
    "ListedGpu",
    "Listing",
    "Process",
    "Readings",
    "RemoteSettings",
    "SamplerSettings",
    "Service",
    "SettingsError",
    "Source",
    "Usage",
    "about",
    "cordoned_gpus",
    "lacks_history",
    "list_gpus",
    "local_source",
    "memory_file",
    "remote_source",
    "service_of",
    "start_child",
    "validate",
]

KFD = "/dev/kfd"


class ComputeUnit(Frozen, frozen=True, kw_only=True):
    """What a program sees as one device: a whole GPU, or one partition."""

    render_node: str  # its path
    compute_units: int
    memory_bytes: int
    group_ids: tuple[int, ...]  # that own its render node and /dev/kfd


class ListedGpu(Frozen, frozen=True, kw_only=True):
    address: str
    index: int  # as a snapshot numbers it
    serial: str | None
    unique_id: str | None
    model: str
    memory_bytes: int
    numa_node: int | None
    units: tuple[ComputeUnit, ...]  # in partition order


class Listing(Frozen, frozen=True, kw_only=True):
    gpus: tuple[ListedGpu, ...] = ()
    driver_version: str = ""
    problem: str = ""  # why there are no GPUs


def list_gpus(sysfs: str, procfs: str) -> Listing:
    """The GPUs that ROCm can run on, hung ones too: it reads only what the driver has in memory."""
    inventory, root = discover(sysfs), Path(sysfs).parent
    if not inventory.gpus:
        return Listing(problem=inventory.driver.detail)
    gpus = [gpu for gpu in inventory.gpus.values() if gpu.nodes]
    if not gpus or not (root / KFD.lstrip("/")).exists():
        return Listing(problem=f"amdgpu offers no GPU for compute: {KFD} is missing or lists none")
    order = sorted([*inventory.gpus, *inventory.unbound, *inventory.released])
    return Listing(
        gpus=tuple(_listed(gpu, order.index(gpu.address), root) for gpu in gpus),
        driver_version=find_driver(sysfs, procfs).version or "",
    )


# The store and the sources are imported when asked for, so that listing GPUs starts fast.


def cordoned_gpus(settings: SamplerSettings, wall: float) -> list[Gpu]:
    """By the store in `state_dir`, or else in its usual place. Blocks; raises HistoryError."""
    from rocm_exporter.store import cordons, database

    with database.explaining(database.USUAL_FOLDER):
        folder = database.folder_of(settings.state_dir) or database.USUAL_FOLDER
    boards = cordons.cordoned_boards(folder, wall)
    return [Gpu(address=board.address, info=board.info) for board in boards if not board.replaced]


def local_source(settings: SamplerSettings) -> Source:
    """Samples this node. Fields that a subclass of the settings adds are left out."""
    from rocm_exporter.sources.sampler import Sampler

    values = msgspec.to_builtins(settings)
    return Sampler(**{name: values[name] for name in SamplerSettings.__struct_fields__})


def remote_source(url: str, credentials: RemoteSettings, interval: float) -> Source:
    """Polls the exporter there. Raises SettingsError."""
    from rocm_exporter.sources.remote import RemoteSampler

    return RemoteSampler(url, credentials, interval)


def _listed(gpu: PciGpu, index: int, root: Path) -> ListedGpu:
    units = tuple(
        ComputeUnit(
            render_node=(path := f"/dev/dri/renderD{node.render_minor}"),
            compute_units=node.compute_units or 0,
            memory_bytes=node.memory_bytes or 0,
            group_ids=_owning_groups(root, KFD, path),
        )
        for node in gpu.nodes
    )
    numa_node = read_int(f"{gpu.folder}/numa_node")
    return ListedGpu(
        address=gpu.address,
        index=index,
        serial=read_text(f"{gpu.folder}/serial_number") or None,
        unique_id=real_unique_id(read_text(f"{gpu.folder}/unique_id")),
        model=read_text(f"{gpu.folder}/product_name") or f"AMD {gpu.nodes[0].gfx_target or 'GPU'}",
        # An MI300A has no VRAM manager, and only KFD knows its size.
        memory_bytes=read_count(f"{gpu.folder}/mem_info_vram_total")
        or sum(unit.memory_bytes for unit in units),
        numa_node=None if numa_node == -1 else numa_node,
        units=units,
    )


def _owning_groups(root: Path, *paths: str) -> tuple[int, ...]:
    files = [root / path.lstrip("/") for path in paths]
    return tuple(sorted({file.stat().st_gid for file in files if file.exists()}))
