"""Which free partitions a new session gets."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from rocm_exporter_backendai.devices import AgentDevice


def together(free: Sequence[AgentDevice], count: int) -> list[AgentDevice]:
    """On one board if any has room, else on one NUMA node, and on as few boards as can be.

    It fills the tightest place, which keeps whole boards free for larger sessions. With too few
    free, it returns them all.
    """
    if board := _tightest(_grouped(free, _board), count):
        return board[:count]
    boards = _grouped(_tightest(_grouped(free, _numa_node), count) or free, _board)
    boards.sort(key=len)
    chosen: list[AgentDevice] = []
    while boards and len(chosen) < count:
        missing = count - len(chosen)
        chosen += (_tightest(boards, missing) or boards.pop())[:missing]
    return chosen


def _tightest(groups: list[list[AgentDevice]], count: int) -> list[AgentDevice]:
    return min((group for group in groups if len(group) >= count), key=len, default=[])


def _grouped(
    devices: Sequence[AgentDevice], key: Callable[[AgentDevice], Hashable]
) -> list[list[AgentDevice]]:
    groups = defaultdict(list)
    for device in devices:
        groups[key(device)].append(device)
    return list(groups.values())


def _board(device: AgentDevice) -> str:
    return device.board.id


def _numa_node(device: AgentDevice) -> int | None:
    return device.board.dies[0].numa_node
