"""Withholds what is too old to be true. Every consumer's snapshot passes through here."""

from msgspec.structs import replace

from rocm_exporter.history.occupants import OccupantTracker
from rocm_exporter.model import FRESH_INTERVALS, HEALTHY, UNKNOWN, Gpu, Nic, Occupant, Snapshot


def aged(snapshot: Snapshot, seconds: float) -> Snapshot:
    """The snapshot as it may be served so many seconds later."""
    limit = FRESH_INTERVALS * snapshot.interval_seconds
    gpus = tuple(_aged_gpu(snapshot, gpu, seconds, limit) for gpu in snapshot.gpus)
    nics = tuple(_aged_nic(nic, seconds, limit) for nic in snapshot.nics)
    snapshot = replace(snapshot, age_seconds=snapshot.age_seconds + seconds, gpus=gpus, nics=nics)
    if snapshot.stale:
        return replace(snapshot, containers=(), allocations=(), access=(), holds=(), processes=())
    unread = {gpu.address for gpu in gpus if gpu.readings is None}
    if not unread:
        return snapshot
    return replace(
        snapshot,
        containers=tuple(
            replace(container, usage=tuple(u for u in container.usage if u.gpu not in unread))
            for container in snapshot.containers
        ),
        processes=tuple(process for process in snapshot.processes if process.gpu not in unread),
    )


def _aged_gpu(snapshot: Snapshot, gpu: Gpu, seconds: float, limit: float) -> Gpu:
    if gpu.age_seconds is None:
        return gpu
    age = gpu.age_seconds + seconds
    if age <= limit:
        return replace(gpu, age_seconds=age)
    # No data is never healthy, and does not make a sick GPU well.
    health = replace(gpu.health, state=UNKNOWN) if gpu.health.state == HEALTHY else gpu.health
    return replace(
        gpu,
        age_seconds=age,
        up=False,
        asleep=False,
        readings=None,
        processes_known=False,
        health=health,
        last_occupants=gpu.last_occupants or _occupants(snapshot, gpu),
    )


def _aged_nic(nic: Nic, seconds: float, limit: float) -> Nic:
    if nic.age_seconds is None:
        return nic
    age = nic.age_seconds + seconds
    return replace(nic, age_seconds=age, readings=nic.readings if age <= limit else None)


def _occupants(snapshot: Snapshot, gpu: Gpu) -> tuple[Occupant, ...]:
    """Its processes are about to be withheld, and whoever drains it needs to know them."""
    occupancy, own = OccupantTracker(), (p for p in snapshot.processes if p.gpu == gpu.address)
    occupancy.note(snapshot.containers, own, gpu.last_success_time or snapshot.time)
    return occupancy.last_on(gpu.address)
