"""The node's boards, each of which is one slot, and how they are found.

This runs as a child process of the agent. It reads only what the driver keeps in memory, so a
hung GPU keeps its id and its slot, and no running exporter is needed.
"""

import re
import sys
from collections import defaultdict

import msgspec

from rocm_exporter.embedding import ListedGpu, list_gpus

# Placeholders, and the separators of the agent's resource.txt.
_UNUSABLE_SERIAL = re.compile(r"0*|f+|n/a|none|unknown|.*[:,].*", re.IGNORECASE)


class Board(msgspec.Struct, frozen=True, kw_only=True):
    """The dies and partitions that share a serial."""

    id: str
    serial: str | None
    unique_id: str | None = None  # of its first die
    addresses: tuple[str, ...]
    indexes: tuple[int, ...]  # of its GPUs, as the exporter numbers them
    model: str
    memory_bytes: int
    compute_units: int
    numa_node: int | None
    render_nodes: tuple[str, ...]  # paths
    group_ids: tuple[int, ...]  # that own those and /dev/kfd


class Survey(msgspec.Struct, frozen=True, kw_only=True):
    boards: tuple[Board, ...] = ()
    driver_version: str = ""
    problem: str = ""  # why there are no boards


def survey(sysfs: str, procfs: str) -> Survey:
    listing = list_gpus(sysfs, procfs)
    by_id: dict[str, list[ListedGpu]] = defaultdict(list)
    for gpu in listing.gpus:
        by_id[_board_id(gpu)].append(gpu)
    boards = tuple(_board(board_id, dies) for board_id, dies in by_id.items())
    return Survey(boards=boards, driver_version=listing.driver_version, problem=listing.problem)


def _board_id(gpu: ListedGpu) -> str:
    serial = gpu.serial or ""
    if serial.isprintable() and not _UNUSABLE_SERIAL.fullmatch(serial):
        return serial
    # Not the chip's unique_id, which some cards lack and none gives during a reset.
    return "pci-" + re.sub(r"[:.]", "-", gpu.address)


def _board(board_id: str, dies: list[ListedGpu]) -> Board:
    first, units = dies[0], [unit for die in dies for unit in die.units]
    return Board(
        id=board_id,
        serial=first.serial,
        unique_id=first.unique_id,
        addresses=tuple(die.address for die in dies),
        indexes=tuple(die.index for die in dies),
        model=first.model,
        memory_bytes=sum(die.memory_bytes for die in dies),
        compute_units=sum(unit.compute_units for unit in units),
        numa_node=first.numa_node,
        render_nodes=tuple(unit.render_node for unit in units),
        # Root's group would open far more to a session than the GPU.
        group_ids=tuple(sorted({gid for unit in units for gid in unit.group_ids} - {0})),
    )


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(survey(*sys.argv[1:])))
