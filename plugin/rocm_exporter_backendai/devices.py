"""What one `rocm.device` is: a board, or one partition of a board."""

from collections.abc import Iterable
from typing import NamedTuple

from rocm_exporter.embedding import ComputeUnit
from rocm_exporter_backendai.boards import Board


class AgentDevice(NamedTuple):
    """A board as one survey found it, or the partition of it with that number."""

    board: Board
    partition: int | None = None

    @property
    def id(self) -> str:
        return self.board.id if self.partition is None else f"{self.board.id}-p{self.partition}"

    @property
    def units(self) -> list[ComputeUnit]:
        """Empty for a partition that a change of mode has taken away."""
        units = [unit for die in self.board.dies for unit in die.units]
        return units if self.partition is None else units[self.partition : self.partition + 1]

    @property
    def memory_bytes(self) -> int:
        if self.partition is None:
            return sum(die.memory_bytes for die in self.board.dies)
        return sum(unit.memory_bytes for unit in self.units)

    @property
    def compute_units(self) -> int:
        return sum(unit.compute_units for unit in self.units)

    @property
    def group_ids(self) -> set[int]:
        # Root's group would open far more to a session than the GPU.
        return {gid for unit in self.units for gid in unit.group_ids} - {0}

    def overlaps(self, other: "AgentDevice") -> bool:
        if self.board.id != other.board.id:
            return False
        return None in (self.partition, other.partition) or self.partition == other.partition


def in_id_order(ids: Iterable[str]) -> list[str]:
    """Numbers by value, as sessions have always seen them, then the other ids."""
    return sorted(ids, key=lambda key: (0, int(key), key) if key.isdecimal() else (1, 0, key))
