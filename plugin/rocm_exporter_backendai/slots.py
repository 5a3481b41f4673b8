"""The node's slots, as the agent fixes them when it starts, and the devices that ids name."""

import re
from collections.abc import Collection, Iterable

from rocm_exporter_backendai.boards import Board
from rocm_exporter_backendai.devices import AgentDevice

_PARTITION_ID = re.compile(r"(?P<board>.+)-p(?P<partition>[0-9]{1,3})")


class Slots:
    """Owns the list of boards: those known, those offered after the mask, and their devices.

    Only `known` grows after the start. What is free, or withheld just now, is not kept here.
    """

    def __init__(
        self, boards: Iterable[Board] = (), device_mask: str = "", *, by_partition: bool = False
    ) -> None:
        self.by_partition = by_partition
        mask = {_canonical(entry) for entry in re.split(r"[,\n]", device_mask)} - {""}
        # Masked boards are known too: a session from before the mask may still have one.
        self.known: dict[str, Board] = {}
        self._board_at: dict[str, Board] = {}
        self.learn(boards)
        self.offered = {key: b for key, b in self.known.items() if not mask & _names(b)}
        self.devices = {d.id: d for board in self.offered.values() for d in self.divide(board)}
        self.unmatched = sorted(mask.difference(*map(_names, self.known.values())))
        masked = [board for key, board in self.known.items() if key not in self.offered]
        # An address may also name a GPU that has left the bus, and so has no board.
        self.masked_addresses = mask.union(*(board.addresses for board in masked))

    def learn(self, boards: Iterable[Board]) -> None:
        """A board that comes after the start has no slot, but a running session may hold it."""
        for board in boards:
            known = self.known.setdefault(board.id, board)
            self._board_at |= dict.fromkeys(known.addresses, known)

    def divide(self, board: Board) -> list[AgentDevice]:
        if self.by_partition and board.partitions:
            return [AgentDevice(board, partition) for partition in range(board.partitions)]
        return [AgentDevice(board)]

    def named(self, key: str) -> AgentDevice | None:
        """Both kinds of id are understood: a session may be from before `slot_unit` changed."""
        if board := self.known.get(key):
            return AgentDevice(board)
        match = _PARTITION_ID.fullmatch(key)
        if match and (board := self.known.get(match["board"])):
            return AgentDevice(board, int(match["partition"]))
        return None

    def at(self, address: str, partition: int | None) -> AgentDevice | None:
        """The device that a GPU or partition of a snapshot belongs to."""
        if not (board := self._board_at.get(address)):
            return None
        return AgentDevice(board, partition if self.by_partition and board.partitions else None)

    def behind(self, render_nodes: Collection[str]) -> list[AgentDevice]:
        return [
            device
            for board in self.known.values()
            for device in self.divide(board)
            if any(unit.render_node in render_nodes for unit in device.units)
        ]

    def held(self, ids: Collection[str], otherwise: Iterable[AgentDevice]) -> list[AgentDevice]:
        """The devices of an allocation. Where its ids do not tell, `otherwise` names the rest.

        backend.ai-accelerator-rocm gave a card with no serial an empty id, which is lost.
        """
        found = [device for key in ids if (device := self.named(key))]
        if ids and len(found) == len(ids):
            return found
        return joined(found, otherwise)

    def taken_by(self, held: Collection[AgentDevice]) -> list[str]:
        """The slots that nobody else can be given while a session holds these."""
        return [key for key, slot in self.devices.items() if any(map(slot.overlaps, held))]


def joined(devices: Iterable[AgentDevice], more: Iterable[AgentDevice]) -> list[AgentDevice]:
    """Leaves out those of `more` that would count some hardware twice."""
    result = list(devices)
    for device in more:
        if not any(map(device.overlaps, result)):
            result.append(device)
    return result


def _canonical(entry: str) -> str:
    entry = entry.strip().lower()
    return f"0000:{entry}" if entry.count(":") == 1 else entry  # lspci leaves out the domain


def _names(board: Board) -> set[str]:
    return {board.id.lower(), *board.addresses, *(str(die.index) for die in board.dies)}
