"""Which of the DRA driver's devices should be tainted. It does no I/O."""

from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from rocm_exporter.model import Gpu, Snapshot
from rocm_exporter.views.schedulable import Service, lacks_history, service_of


class TaintPlan(NamedTuple):
    wanted: frozenset[str] = frozenset()
    well_since: Mapping[str, float] = {}  # of the wanted devices that no longer need their taint
    # Tainted while the store was unreadable, and so for a fault whose end shows without it.
    without_store: frozenset[str] = frozenset()


def plan_taints(
    last: TaintPlan,
    snapshot: Snapshot,
    published: Mapping[str, str],
    tainted: Collection[str],
    settle_seconds: float,
    now: float,
) -> TaintPlan:
    """A taint comes at once, and goes when its device has been well for `settle_seconds`.

    That outlasts a restart, whose first samples cannot show every fault. `published` has each
    device in the driver's ResourceSlices, with its GPU's address if the slice gives one.
    """
    service = {address: own.status for address, own in service_of(snapshot).items()}
    gpus = _gpus_by_device(snapshot, published)
    # A device of no GPU may be that of one whose name is not known yet, as after a reboot.
    is_unsure = not snapshot.node_read or snapshot.stale or Service.UNKNOWN in service.values()
    held = set(tainted) - last.without_store if lacks_history(snapshot) else set()
    wanted, well_since = set(), {}
    for device in {*gpus, *tainted}:
        statuses = {service[address] for address in gpus.get(device, ()) if address in service}
        if Service.OUT in statuses:
            wanted.add(device)
        elif device in tainted:
            if device in held or Service.UNKNOWN in statuses or (is_unsure and not statuses):
                wanted.add(device)
            elif now - (since := last.well_since.get(device, now)) < settle_seconds:
                wanted.add(device)
                well_since[device] = since
            else:
                well_since[device] = since  # until its rule has really gone
    without_store = {*wanted, *tainted} - held if lacks_history(snapshot) else ()
    return TaintPlan(frozenset(wanted), well_since, frozenset(without_store))


def _gpus_by_device(snapshot: Snapshot, published: Mapping[str, str]) -> dict[str, set[str]]:
    """The driver lists its devices only as it starts, so a name can stand for two GPUs.

    The scheduler goes by the slice, and the container gets the nodes that the name spells out.
    A name that no slice has yet is tainted too, since a waiting claim would get it at once.
    """
    # The name of a GPU that has left the bus may have gone to another.
    in_order = sorted(snapshot.gpus, key=lambda gpu: gpu.up)
    by_name = {name: gpu.address for gpu in in_order for name in _device_names(gpu)}
    return {
        device: {published.get(device, ""), by_name.get(device, "")} - {""}
        for device in {*published, *by_name}
    }


def _device_names(gpu: Gpu) -> Iterator[str]:
    nodes = [(each.card_node, each.render_node) for each in gpu.partitions]
    for card, render in nodes or [(gpu.info.card_node, gpu.info.render_node)]:
        if card and render:
            yield f"gpu-{card.removeprefix('card')}-{render.removeprefix('renderD')}"
