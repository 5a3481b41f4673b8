"""A card for each GPU: what it is, its four figures, its partitions and who is on it."""

from collections import defaultdict
from collections.abc import Sequence

from rocm_exporter.model import Frozen, Gpu, Readings, Snapshot
from rocm_exporter.views.figures import (
    ABSENT,
    headline,
    is_resting,
    main_sensor,
    now_of,
    percent,
    size,
    watts,
)
from rocm_exporter.views.occupants import last_used_by
from rocm_exporter.views.schedulable import Unit, units_of
from rocm_exporter.views.tenants import TenantView, is_one_of_two_dies, tenants_by_gpu


class CardFigure(Frozen, frozen=True):
    label: str
    text: str
    detail: str
    scope: str = ""  # what it is of, where that is more than this GPU


class PartitionView(Frozen, frozen=True):
    """A partition."""

    index: int
    ratio: float | None
    utilization: str
    memory: str


class GpuCard(Frozen, frozen=True, kw_only=True):
    index: int
    address: str
    serial: str
    model: str
    mode: str  # of partitioning
    state: str
    note: str  # why it has no figures
    figures: list[CardFigure]
    partitions: list[PartitionView]
    tenants: list[TenantView]
    unused: str  # what to say if it has no tenants
    last_used_by: str  # empty while it answers


def cards_of(snapshot: Snapshot) -> list[GpuCard]:
    tenants, units = tenants_by_gpu(snapshot), defaultdict(list)
    for unit in units_of(snapshot):
        units[unit.gpu.address].append(unit)
    now = now_of(snapshot)
    return [_card(gpu, units[gpu.address], tenants[gpu.address], now) for gpu in snapshot.gpus]


def _card(gpu: Gpu, units: Sequence[Unit], tenants: list[TenantView], now: float) -> GpuCard:
    info = gpu.info
    modes = (info.compute_partition, info.memory_partition) if gpu.partitions else ()
    return GpuCard(
        index=info.index,
        address=gpu.address,
        serial=info.serial or "",
        model=info.model or info.gfx_target or "AMD GPU",
        mode=" ".join(filter(None, modes)),
        state=gpu.health.state,
        note=_note(gpu),
        figures=_figures(gpu),
        partitions=[
            PartitionView(
                unit.partition.index,
                unit.load.utilization_ratio,
                percent(unit.load.utilization_ratio),
                size(unit.load.memory_used_bytes),
            )
            for unit in units
            if unit.partition
        ],
        tenants=tenants,
        unused=_unused(gpu),
        last_used_by=last_used_by(gpu.last_occupants, now),
    )


def _note(gpu: Gpu) -> str:
    if not gpu.up:
        return "no data"
    return "asleep" if gpu.asleep else "resting" if is_resting(gpu) else ""


def _unused(gpu: Gpu) -> str:
    if not gpu.readings:
        return "Who was last on it is not known"
    return "Not in use" if gpu.processes_known else "Who uses it cannot be told"


def _power_scope(gpu: Gpu) -> str:
    return "the package" if gpu.info.apu else "both dies" if is_one_of_two_dies(gpu) else ""


def _figures(gpu: Gpu) -> list[CardFigure]:
    """In the order of `headline`."""
    readings = gpu.readings or Readings()
    load, used, power, celsius = headline(readings)
    total, cap = readings.memory.size_bytes, readings.limits.power_cap_watts
    power_detail = f"of {watts(cap)}" if cap else ""
    if power is None and gpu.up and gpu.info.board not in (None, gpu.address):
        power_detail = "on the other die"
    causes = {cause for cause, ratio in readings.throttled_ratio.items() if ratio >= 0.1}
    held_back = "throttled" if causes - {"power", "current"} else "power-capped" if causes else ""
    heat = ABSENT if celsius is None else f"{celsius:.0f} °C"
    return [
        CardFigure("Utilization", percent(load), held_back),
        CardFigure("Memory", size(used), f"of {size(total)}" if total else ""),
        CardFigure("Power", watts(power), power_detail, "" if power is None else _power_scope(gpu)),
        CardFigure("Temperature", heat, main_sensor(readings)),
    ]
