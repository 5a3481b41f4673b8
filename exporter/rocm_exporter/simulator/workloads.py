"""Simulated GPU processes, whose true use is known, and their files in /proc and under KFD."""

import math
import random
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.tree import Tree

Demand = Callable[[float], float]  # seconds since the node started -> part of the GPU it wants
BETWEEN_KERNELS = 0.15  # how often a look at a busy process finds no wave in flight
MAX_WAVES_PER_CU = 32
RUNTIME_BYTES = 5 * MIB  # of true VRAM, that ROCm takes on an APU which has any


@dataclass(kw_only=True, eq=False)
class Workload:
    gpu: SimulatedGpu
    demand: Demand
    partition: int = 0
    # "memory" holds VRAM through KFD and has no queue.
    kind: Literal["compute", "memory", "gfx", "dec"] = "compute"
    name: str = "python3"
    cgroup: str = "/user.slice/user-1000.slice/session-1.scope"
    uid: int = 1000
    vram_bytes: int = 2 * GIB  # as it asks for it; an APU gives ROCm GTT instead
    waves_per_cu: int = MAX_WAVES_PER_CU  # that its kernels keep in flight
    # A load of 0.2 is a fifth of the CUs all the time, or with this, all of them a fifth of it.
    fills_gpu: bool = False
    pid: int = 0  # 0 takes the next free one
    parent: int = 1
    evicted_milliseconds: int = 0
    secondary_context: int | None = None  # newer drivers let a process have several

    load: float = 0.0  # what it gets of its GPU or partition now
    true_busy_seconds: float = 0.0
    true_joules: float = 0.0

    @property
    def uses_kfd(self) -> bool:
        return self.kind in ("compute", "memory")

    @property
    def held_bytes(self) -> tuple[int, int]:
        """What it really holds: VRAM, and GTT."""
        card = self.gpu.card
        if card.is_apu and self.uses_kfd:
            vram_bytes = min(RUNTIME_BYTES, self.vram_bytes) if card.has_vram_manager else 0
            return vram_bytes, self.vram_bytes - vram_bytes
        return self.vram_bytes, 0 if card.is_apu else 2 * MIB


def steady(load: float) -> Demand:
    return lambda _: load


def wave(mean: float, swing: float, period: float, phase: float = 0.0) -> Demand:
    return lambda now: mean + swing * math.sin(math.tau * (now / period + phase))


def bursts(load: float, seconds: float, seed: int, duty: float = 0.5) -> Demand:
    """On or off at random, for `seconds` at a time."""
    offset = random.Random(seed).random() * seconds

    def demand(now: float) -> float:
        slot = int((now + offset) / seconds)
        return load if random.Random(seed << 32 | slot).random() < duty else 0.0

    return demand


def add_process(
    tree: Tree,
    pid: int,
    name: str,
    cgroup: str,
    start_ticks: int = 1,
    *,
    uid: int = 0,
    parent: int = 1,
) -> None:
    status = f"Umask:\t0022\nUid:\t{uid}\t{uid}\t{uid}\t{uid}\nGid:\t100\t100\t100\t100"
    stat = f"{pid} ({name}) S {parent} {pid} {pid} 0 -1 {'0 ' * 13}{start_ticks} 0 0"
    files = {"comm": name, "cgroup": f"0::{cgroup}", "stat": stat, "status": status}
    tree.write(f"proc/{pid}", files)
    for descriptor in range(3):
        tree.link(f"proc/{pid}/fd/{descriptor}", "/dev/null")


def add_files(tree: Tree, work: Workload, visible_ids: Iterable[int], own_id: int | None) -> None:
    """A ROCm process has KFD files for every GPU that it can see, not only for its own."""
    render_node = f"/dev/dri/renderD{128 + work.gpu.minor + work.partition}"
    tree.link(f"proc/{work.pid}/fd/{_descriptor(work)}", render_node)
    if not work.uses_kfd or own_id is None:
        return
    tree.link(f"proc/{work.pid}/fd/3", "/dev/kfd")
    folder, kfd_ids = _context_folder(work), list(visible_ids)
    for context in (f"{KFD}/proc/{work.pid}", folder):
        if not (tree.root / context).exists():
            _add_context(tree, context, kfd_ids, has_occupancy=work.gpu.card.is_instinct)
    if work.kind == "compute":
        for queue in range(2):
            tree.write(folder, {f"queues/{_descriptor(work) * 2 + queue}/gpuid": own_id})


def update_files(tree: Tree, work: Workload, own_id: int | None, chance: random.Random) -> None:
    vram_bytes, gtt_bytes = work.held_bytes
    fdinfo = (
        f"pos:\t0\nflags:\t02100002\ndrm-driver:\tamdgpu\n"
        f"drm-client-id:\t{work.pid * 1000 + _descriptor(work)}\ndrm-pdev:\t{work.gpu.address}\n"
        f"drm-memory-vram:\t{vram_bytes // 1024} KiB\ndrm-memory-gtt: \t{gtt_bytes // 1024} KiB"
    )
    if not work.uses_kfd and work.true_busy_seconds:
        fdinfo += f"\ndrm-engine-{work.kind}:\t{round(work.true_busy_seconds * 1e9)} ns"
    tree.write(f"proc/{work.pid}", {f"fdinfo/{_descriptor(work)}": fdinfo})
    if work.uses_kfd and own_id is not None:
        files = {f"vram_{own_id}": _kfd_vram_bytes(work)}
        files[f"stats_{own_id}/evicted_ms"] = work.evicted_milliseconds
        if work.gpu.card.is_instinct:
            files[f"stats_{own_id}/cu_occupancy"] = occupancy(work, chance)
        tree.write(_context_folder(work), files)


def _context_folder(work: Workload) -> str:
    inside = "" if work.secondary_context is None else f"/context_{work.secondary_context}"
    return f"{KFD}/proc/{work.pid}{inside}"


def _add_context(tree: Tree, folder: str, kfd_ids: list[int], *, has_occupancy: bool) -> None:
    tree.write(folder, {"pasid": 0})
    for kfd_id in kfd_ids:
        tree.write(folder, {f"vram_{kfd_id}": 0, f"sdma_{kfd_id}": 0})
        tree.write(folder, {f"stats_{kfd_id}/evicted_ms": 0})
        if has_occupancy:
            tree.write(folder, {f"stats_{kfd_id}/cu_occupancy": 0})
    tree.mkdir(f"{folder}/queues")


def _descriptor(work: Workload) -> int:
    return 4 + work.gpu.minor + work.partition


def _kfd_vram_bytes(work: Workload) -> int:
    if work.gpu.card.is_apu and work.gpu.kernel.apu_vram_drifts:
        freed_gtt_bytes = int(work.true_busy_seconds) * 64 * MIB
        return (work.vram_bytes - freed_gtt_bytes) % 2**64
    return work.vram_bytes


def occupancy(work: Workload, chance: random.Random) -> int:
    """As kfd_get_cu_occupancy: the waves of one instant, over the most that a CU can hold."""
    if work.gpu.card.is_virtual_function or chance.random() < BETWEEN_KERNELS:
        return 0
    part = float(chance.random() < work.load) if work.fills_gpu else work.load
    compute_units = work.gpu.card.compute_units // work.gpu.partitions
    in_use = min(compute_units, part * compute_units * chance.uniform(0.6, 1.4))
    return math.ceil(in_use * work.waves_per_cu / MAX_WAVES_PER_CU)
