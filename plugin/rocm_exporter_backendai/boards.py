"""The node's boards, each of which is one slot, and how they are found.

This runs as a child process of the agent. It reads only what the driver keeps in memory, so a
hung GPU keeps its id and its slot, and no running exporter is needed.
"""

import re
import sys
from collections import defaultdict
from pathlib import Path

import msgspec

from rocm_exporter.hardware.discovery import PciGpu, discover
from rocm_exporter.hardware.files import read_count, read_int, read_text
from rocm_exporter.model import Frozen

KFD = "/dev/kfd"
# Placeholders, and the separators of the agent's resource.txt.
_UNUSABLE_SERIAL = re.compile(r"0*|f+|n/a|none|unknown|.*[:,].*", re.IGNORECASE)


class Board(Frozen, frozen=True, kw_only=True):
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


class Survey(Frozen, frozen=True, kw_only=True):
    boards: tuple[Board, ...] = ()
    driver_version: str = ""
    problem: str = ""  # why there are no boards


def survey(sysfs: str, procfs: str) -> Survey:
    inventory, root = discover(sysfs), Path(sysfs).parent
    if not inventory.gpus:
        return Survey(problem=inventory.driver.detail)
    gpus = [gpu for gpu in inventory.gpus.values() if gpu.nodes]  # ROCm runs on no others
    if not gpus or not (root / KFD.lstrip("/")).exists():
        return Survey(problem=f"amdgpu offers no GPU for compute: {KFD} is missing or lists none")
    by_id: dict[str, list[PciGpu]] = defaultdict(list)
    for gpu in gpus:
        by_id[_board_id(gpu)].append(gpu)
    order = sorted([*inventory.gpus, *inventory.unbound])
    return Survey(
        boards=tuple(_board(board_id, dies, order, root) for board_id, dies in by_id.items()),
        driver_version=read_text(f"{sysfs}/module/amdgpu/version")
        or read_text(f"{procfs}/sys/kernel/osrelease")
        or "",
    )


def _serial(gpu: PciGpu) -> str | None:
    return read_text(f"{gpu.folder}/serial_number") or None


def _board_id(gpu: PciGpu) -> str:
    serial = _serial(gpu) or ""
    if serial.isprintable() and not _UNUSABLE_SERIAL.fullmatch(serial):
        return serial
    # Not the chip's unique_id, which some cards lack and none gives during a reset.
    return "pci-" + re.sub(r"[:.]", "-", gpu.address)


def _board(board_id: str, dies: list[PciGpu], order: list[str], root: Path) -> Board:
    first, nodes = dies[0], [node for die in dies for node in die.nodes]
    render_nodes = tuple(f"/dev/dri/renderD{node.render_minor}" for node in nodes)
    files = [root / path.lstrip("/") for path in (KFD, *render_nodes)]
    numa_node = read_int(f"{first.folder}/numa_node")
    return Board(
        id=board_id,
        serial=_serial(first),
        unique_id=read_text(f"{first.folder}/unique_id") or None,
        addresses=tuple(die.address for die in dies),
        indexes=tuple(order.index(die.address) for die in dies),
        model=read_text(f"{first.folder}/product_name") or f"AMD {nodes[0].gfx_target or 'GPU'}",
        memory_bytes=sum(map(_memory_bytes, dies)),
        compute_units=sum(node.compute_units or 0 for node in nodes),
        numa_node=None if numa_node == -1 else numa_node,
        render_nodes=render_nodes,
        # Root's group would open far more to a session than the GPU.
        group_ids=tuple(sorted({file.stat().st_gid for file in files if file.exists()} - {0})),
    )


def _memory_bytes(gpu: PciGpu) -> int:
    """An MI300A has no VRAM manager, and only KFD knows its size."""
    from_kfd = sum(node.memory_bytes or 0 for node in gpu.nodes)
    return read_count(f"{gpu.folder}/mem_info_vram_total") or from_kfd


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(survey(*sys.argv[1:])))
