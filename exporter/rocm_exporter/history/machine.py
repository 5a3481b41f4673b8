"""Tells a node that has lost boards from a store that has come up on another machine."""

from collections.abc import Mapping

from rocm_exporter.history.boards import BoardRegistry, is_named
from rocm_exporter.history.records import BoardRecord, StoredHistory
from rocm_exporter.model import GpuInfo


class MachineCheck:
    """One board of the last boot proves that the machine is the same, whatever its id says."""

    def __init__(self, stored: StoredHistory, is_same_boot: bool) -> None:
        last = stored.last_boot
        self._actual = stored.machine_id
        self.machine = (last and last.machine) or stored.machine_id
        self.unconfirmed = frozenset(board.id for board in stored.boards if not board.replaced)
        if last and is_same_boot:
            self.unconfirmed = last.unconfirmed_boards

    @property
    def has_another_id(self) -> bool:
        """True only until the boards have been looked at."""
        return self._actual not in ("", self.machine)

    def foreign_boards(
        self, registry: BoardRegistry, seen: Mapping[str, GpuInfo]
    ) -> list[BoardRecord]:
        """Those to retire. `seen` has every GPU on the bus, and the registry is settled for it."""
        earlier = [board for board in registry.by_address.values() if board.id in self.unconfirmed]
        has_another_id, self.machine = self.has_another_id, self._actual or self.machine
        if any(is_named(seen[board.address]) for board in earlier if board.address in seen):
            self.unconfirmed = frozenset()
        if not self.unconfirmed:
            return []
        if has_another_id:
            self.unconfirmed = frozenset()
            return earlier
        # A virtual machine may keep its id on another host. Each new board then stands in for an
        # old one, so that a host with too few still shows it.
        missing = [board for board in earlier if board.address not in seen]
        missing.sort(key=lambda board: not board.is_listed)
        return missing[: max(0, len(registry.by_address) - len(self.unconfirmed))]
