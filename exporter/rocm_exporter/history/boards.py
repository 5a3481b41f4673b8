"""Which board is in which slot. A board is known by its serial, its unique id, or its place."""

from collections.abc import Callable, Collection, Iterable, Mapping

from rocm_exporter.history.records import BoardRecord
from rocm_exporter.model import GpuInfo


class BoardRegistry:
    """Owns every board that the node has had. Each slot has at most one."""

    def __init__(self, boards: Iterable[BoardRecord], vacated: Iterable[str]) -> None:
        self.boards = list(boards)
        self.by_address = {board.address: board for board in self.boards if not board.replaced}
        self.vacated = set(vacated)  # empty slots that nothing is missing from

    def settle(self, seen: Mapping[str, GpuInfo], on_bus: Collection[str], wall: float) -> None:
        """`seen` has the GPUs on the bus that have been read, or found unreadable."""

        def has_moved_unnamed(board: BoardRecord, _: str, info: GpuInfo) -> bool:
            """As when the firmware renumbers the bus, and the driver has not yet loaded."""
            is_gone = not board.replaced and board.address not in on_bus
            # A virtual function at another address is a part of whichever board the host chose.
            return is_gone and not is_named(info) and not info.virtual_function

        found: dict[str, BoardRecord] = {}
        tests: list[Callable[[BoardRecord, str, GpuInfo], bool]]
        tests = [_is_same_chip, _has_same_serial, _is_in_same_slot, has_moved_unnamed]
        for fits in tests:
            for address in sorted(seen.keys() - found.keys()):
                taken, info = {board.id for board in found.values()}, seen[address]
                fitting = [
                    board
                    for board in self.boards
                    if board.id not in taken
                    and not _differ(board.info, info)
                    and fits(board, address, info)
                ]
                if fitting:
                    found[address] = min(fitting, key=lambda board: board.address != address)
        for address, board in found.items():
            self._seat(board, address)
        for address in sorted(seen.keys() - found.keys()):
            self.add(address, wall)
        for address, info in seen.items():
            board = self.by_address[address]
            if _tells_as_much(info, board.info):
                board.info = info

    def add(self, address: str, wall: float) -> BoardRecord:
        number = max((board.id for board in self.boards), default=0) + 1
        self.boards.append(board := BoardRecord(id=number, address=address, first_seen=wall))
        self._seat(board, address)
        return board

    def retire(self, board: BoardRecord) -> None:
        """It was another machine's. It keeps its history, and is known again if it is ever seen."""
        del self.by_address[board.address]
        self.vacated.add(board.address)
        board.replaced, board.index = True, None

    def _seat(self, board: BoardRecord, address: str) -> None:
        """A newcomer replaces the slot's board. One from another slot changes places with it."""
        former = self.by_address.pop(address, None)
        if self.by_address.get(board.address) is board:
            del self.by_address[board.address]
            if former:
                former.address = board.address
                self.by_address[former.address] = former
            else:
                self.vacated.add(board.address)
        elif former and former is not board:
            former.replaced, former.index = True, None
        board.address, board.replaced = address, False
        self.by_address[address] = board
        self.vacated.discard(address)


def is_named(info: GpuInfo) -> bool:
    return bool(info.serial or info.unique_id)


def _differ(known: GpuInfo, seen: GpuInfo) -> bool:
    if known.serial and seen.serial:
        return known.serial != seen.serial
    pairs = (known.unique_id, seen.unique_id), (known.device_id, seen.device_id)
    return any(one and other and one != other for one, other in pairs)


def _is_same_chip(board: BoardRecord, _: str, info: GpuInfo) -> bool:
    return info.unique_id is not None and info.unique_id == board.info.unique_id


def _has_same_serial(board: BoardRecord, _: str, info: GpuInfo) -> bool:
    """The dies of one board share it. Their unique ids, or else their slots, tell them apart."""
    return info.serial is not None and info.serial == board.info.serial


def _is_in_same_slot(board: BoardRecord, address: str, _: GpuInfo) -> bool:
    return not board.replaced and board.address == address


def _tells_as_much(seen: GpuInfo, known: GpuInfo) -> bool:
    """A GPU that hangs, or has no driver, tells little of itself."""
    names = ("serial", "unique_id", "device_id")
    return all(getattr(seen, name) or not getattr(known, name) for name in names)
