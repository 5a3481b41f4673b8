"""The agent's allocation map, kept in step with the boards that can be handed out."""

from collections.abc import Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from ai.backend.agent.alloc_map import DeviceSlotInfo, DiscretePropertyAllocMap
from ai.backend.common.types import DeviceId, SlotName, SlotTypes

from rocm_exporter_backendai.best_effort import BestEffort
from rocm_exporter_backendai.devices import AgentDevice, in_id_order
from rocm_exporter_backendai.placement import together
from rocm_exporter_backendai.watch import NodeWatcher

SLOT = SlotName("rocm.device")

SlotAllocation = Mapping[SlotName, Mapping[DeviceId, Decimal]]


class Restored(NamedTuple):
    """A session from before the agent started, whose ids need not be those of today's slots."""

    ids: Sequence[str]
    slots: Sequence[str]

    @property
    def uncounted(self) -> int:
        """How many more devices the manager charges it for than it has slots. May be negative."""
        return len(self.ids or self.slots) - len(self.slots)


class SlotMap:
    """Owns one of the agent's maps. A slot is kept from new sessions by having no room left."""

    def __init__(self, watch: NodeWatcher, steering: BestEffort) -> None:
        self._watch = watch
        self._restored: list[Restored] = []
        self._is_steered = False
        self.alloc_map = DiscretePropertyAllocMap(
            device_slots={
                DeviceId(key): DeviceSlotInfo(SlotTypes.COUNT, SLOT, Decimal(1))
                for key in watch.slots.devices
            },
            exclusive_slot_types={SLOT},
        )
        with steering.attempt():
            # A subclass would break the agent's auto-split mode, which compares the exact type.
            own = {"allocate": self._allocate, "free": self._free, "clear": self._clear}
            vars(self.alloc_map).update(own)
            self._is_steered = True

    def note_restored(self, session: Restored) -> None:
        if self._is_steered:  # or nothing would tell us of its end
            self._restored.append(session)
        self.refresh()

    def refresh(self) -> list[AgentDevice]:
        """Returns the free slots, and leaves room in those alone."""
        withheld, taken = self._watch.withheld(), self._taken()
        free = [
            device
            for key, device in self._watch.slots.devices.items()
            if key not in taken and device.board.id not in withheld
        ]
        self._open_only(free)
        return free

    def in_use(self) -> int:
        """As the manager counts it."""
        return sum(self._taken().values()) + sum(each.uncounted for each in self._restored)

    def _taken(self) -> dict[str, int]:
        counts = self.alloc_map.allocations[SLOT]
        return {key: int(count) for key, count in counts.items() if count > 0}

    def _open_only(self, devices: Iterable[AgentDevice]) -> None:
        # The map adds up the room of all slots, so none may have less than it has given out.
        open_ids, taken = {device.id for device in devices}, self._taken()
        for key, slot in self.alloc_map.device_slots.items():
            slot.amount = Decimal(1 if key in open_ids else taken.get(key, 0))

    def _allocate(
        self, slots: Mapping[SlotName, Decimal], *rest: Any, **named: Any
    ) -> SlotAllocation:
        free = self.refresh()
        if self._watch.slots.by_partition:
            self._open_only(together(free, int(slots.get(SLOT, 0))))
        allocate = DiscretePropertyAllocMap.allocate
        try:
            given: SlotAllocation = allocate(self.alloc_map, slots, *rest, **named)
        finally:
            self._open_only(free)
        return given

    def _free(self, existing_alloc: SlotAllocation) -> None:
        """When a session fails to restart, the agent frees the ids that it first had."""
        ids = ids_of(existing_alloc)
        slots: Sequence[str] = ids
        if ids and (session := next((each for each in self._restored if each.ids == ids), None)):
            self._restored.remove(session)
            slots = session.slots
        taken = self._taken()
        DiscretePropertyAllocMap.free(self.alloc_map, allocation_of(k for k in slots if k in taken))

    def _clear(self) -> None:
        self._restored.clear()
        DiscretePropertyAllocMap.clear(self.alloc_map)


def capacity(watch: NodeWatcher, maps: Iterable[SlotMap]) -> int:
    """The manager takes what its sessions use from this, and must be left with what is free.

    So a lost board counts until its session ends, and a session that has a board of eight
    partitions for the price of one hides the other seven.
    """
    withheld = watch.withheld()
    usable = sum(1 for device in watch.slots.devices.values() if device.board.id not in withheld)
    return usable + sum(len(each.refresh()) + each.in_use() - usable for each in maps)


def ids_of(allocation: SlotAllocation) -> list[str]:
    return in_id_order(key for key, amount in allocation.get(SLOT, {}).items() if amount > 0)


def allocation_of(ids: Iterable[str]) -> SlotAllocation:
    return {SLOT: {DeviceId(key): Decimal(1) for key in ids}}
