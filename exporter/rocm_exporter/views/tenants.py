"""Who is on each GPU, in words: containers with their shares and their processes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from rocm_exporter.hardware.models import TWO_DIE_PACKAGES
from rocm_exporter.model import Container, Frozen, Gpu, Process, Snapshot, Usage
from rocm_exporter.tenants.holders import key_of
from rocm_exporter.views.figures import ABSENT, When, now_of, percent, size, watts, when
from rocm_exporter.views.names import container_of, display_name, own_name

MEMORY_ONLY = "memory only"
UNUSED = "allocated, unused"
ALLOCATED = "allocated"
LAST_USER = "last user"
# The snapshot's methods, then the words that stand in where there is no share.
METHODS = {
    "exclusive": "It alone has work on this GPU or partition, so all of that load is its own.",
    "occupancy": "The load is divided by how many compute units each container occupies.",
    "engine_time": "The load is divided by each container's time on graphics and video engines.",
    "even": "Nothing tells who does the work, so it is divided equally. This is a guess.",
    MEMORY_ONLY: "It keeps memory here, and no work of its own is seen.",
    UNUSED: "It was given this GPU or partition, and has no process on it.",
    ALLOCATED: "It was given this GPU or partition. Its use cannot be seen now.",
    LAST_USER: "It was on the GPU before that stopped answering.",
}
_TWO_DIE_IDS = {f"{device_id:#06x}" for device_id in TWO_DIE_PACKAGES}


class ShareView(Frozen, frozen=True):
    name: str
    utilization: str = ABSENT  # as the power, it starts with ~ if it is an estimate
    memory: str = ABSENT
    power: str = ABSENT


class TenantView(Frozen, frozen=True, kw_only=True):
    owner: str  # tells it from others of the same name
    share: ShareView
    partition: int | None = None
    ratio: float = 0  # of the whole GPU's capacity
    memory_ratio: float = 0  # of the whole GPU's memory
    method: str
    last_seen: When | None = None  # only on a GPU that does not answer
    processes: Mapping[int, ShareView] = {}  # by PID
    more_processes: int = 0  # of its container on this GPU, whose PIDs were not kept


def is_one_of_two_dies(gpu: Gpu) -> bool:
    """By its model, since a sidecar may not have the other die in view."""
    return gpu.info.device_id in _TWO_DIE_IDS


def tenants_by_gpu(snapshot: Snapshot) -> dict[str, list[TenantView]]:
    """In an order that does not change with the load."""
    tenants = {}
    for gpu in snapshot.gpus:
        users = list(_users(snapshot, gpu))
        rows = [*(tenant for _, tenant in users), *_holders(snapshot, gpu, users)]
        rows = _with_last_seen(rows, gpu, now_of(snapshot))
        rows.sort(key=lambda t: (not t.processes, t.partition or 0, t.share.name, t.owner))
        tenants[gpu.address] = rows
    return tenants


def _users(snapshot: Snapshot, gpu: Gpu) -> Iterator[tuple[Container, TenantView]]:
    processes = defaultdict(list)
    for process in snapshot.processes:
        if process.gpu == gpu.address:
            processes[process.container_id, process.partition].append(process)
    for container in snapshot.containers:
        for use in container.usage:
            has_only_counters = not use.method and use.memory_used_bytes is None
            if use.gpu == gpu.address and not has_only_counters:
                yield container, _user(container, use, processes[container.id, use.partition], gpu)


def _user(container: Container, use: Usage, processes: list[Process], gpu: Gpu) -> TenantView:
    is_shared = use.method not in ("exclusive", None)
    is_divided = is_shared or (bool(use.method) and len(processes) > 1)
    memory_size = gpu.readings and gpu.readings.memory.size_bytes
    return TenantView(
        owner=container.id,
        share=_share(display_name(container), use, gpu, is_estimate=is_shared),
        partition=use.partition,
        ratio=(use.utilization_ratio or 0) / (len(gpu.partitions) or 1),
        memory_ratio=(use.memory_used_bytes or 0) / memory_size if memory_size else 0,
        method=use.method or MEMORY_ONLY,
        processes={p.pid: _share(p.name, p, gpu, is_estimate=is_divided) for p in processes},
    )


def _share(name: str, use: Usage | Process, gpu: Gpu, *, is_estimate: bool) -> ShareView:
    load, power = percent(use.utilization_ratio), watts(use.power_watts)
    if use.utilization_ratio is not None:
        load = f"~{load}" if is_estimate else load
        load = load if use.partition is None else f"{load} of P{use.partition}"
    # A board has one power reading, which is divided among its partitions or dies by their load.
    # An APU's has its CPU's power in it.
    shares_a_meter = use.partition is not None or is_one_of_two_dies(gpu) or gpu.info.apu
    if use.power_watts is not None and (is_estimate or shares_a_meter):
        power = f"~{power}"
    return ShareView(name, load, size(use.memory_used_bytes), power)


def _holders(
    snapshot: Snapshot, gpu: Gpu, users: list[tuple[Container, TenantView]]
) -> Iterator[TenantView]:
    """Those that were given the GPU, and are not among its users."""
    # An allocation may lack the id, and a job may use what the container around it was given.
    present = {(t.partition, name) for user, t in users for name in (user.id, own_name(user))}
    named = {hold.holder.id: hold.holder for hold in snapshot.holds if hold.holder.id}
    for given in (each for each in snapshot.allocations if each.gpu == gpu.address):
        holder = named.get(given.container_id) or Container(
            id=given.container_id, name=given.container, pod=given.pod, namespace=given.namespace
        )
        if present.isdisjoint((given.partition, name) for name in (holder.id, own_name(holder))):
            yield TenantView(
                owner=key_of(holder),
                share=ShareView(display_name(holder)),
                partition=given.partition,
                method=UNUSED if gpu.processes_known else ALLOCATED,
            )


def _with_last_seen(tenants: list[TenantView], gpu: Gpu, now: float) -> list[TenantView]:
    """One that was also given the GPU or partition has one row, which says both."""
    rows = {(tenant.owner, tenant.partition): tenant for tenant in tenants}
    for occupant in gpu.last_occupants:
        owner, share = occupant.container_id, ShareView(display_name(container_of(occupant)))
        by_partition: dict[int | None, dict[int, ShareView]] = defaultdict(dict)
        for pid, name in occupant.processes.items():
            by_partition[occupant.partitions.get(pid)][pid] = ShareView(name)
        for partition, processes in by_partition.items():
            new = TenantView(owner=owner, share=share, partition=partition, method=LAST_USER)
            if not (row := rows.get((owner, partition), new)).processes:
                rows[owner, partition] = replace(
                    row,
                    last_seen=when(occupant.last_seen, now),
                    processes=processes,
                    more_processes=occupant.more_processes,
                )
    return list(rows.values())
