"""The figures of a job's report, for each of its GPUs and for all, worked out from their sums."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.model import Frozen
from rocm_exporter.reports.query import UsageRow
from rocm_exporter.reports.rows import total_of
from rocm_exporter.usage.conditions import UNMEASURED
from rocm_exporter.usage.hours import HOUR

MOSTLY = 0.5  # a figure is unknown if it was measured for less than this part of the time


class GpuFigures(Frozen, frozen=True, kw_only=True):
    """None, or a missing cause, means "not known". A partition counts as its part of a GPU."""

    gpu: str  # its row's key, which is NODE/ADDRESS among several nodes
    model: str = ""
    watched_gpu_seconds: float = 0.0  # what the ratios of throttling and eviction are parts of
    busy_gpu_seconds: float = 0.0
    load_ratio: float | None = None
    is_shared: bool = False  # most of its load is an estimated share
    shares_power: bool = False  # most of its energy is
    mean_watts: float | None = None
    peak_memory_bytes: int = 0
    memory_ratio: float | None = None  # that peak, as a part of the GPU's or partition's memory
    throttled_ratio: Mapping[str, float] = {}  # by cause; several may act at once
    lowered_cap_ratio: float | None = None  # at a power cap that was below the default
    lowered_cap_watts: float | None = None  # the mean of that cap
    default_cap_watts: int | None = None
    evicted_ratio: float | None = None
    clock_hertz: float | None = None  # these two are means over its busy time
    slowest_xcc_hertz: float | None = None
    used_network: bool | None = None  # RDMA left its node while it worked
    after_link_loss_seconds: float = 0.0  # for which it stayed after a NIC lost its link
    stalled_ratio: float = 0.0

    @property
    def heat_ratio(self) -> float:
        """At least this part of the time was throttled for heat."""
        heat = (ratio for cause, ratio in self.throttled_ratio.items() if cause != "power")
        return max(heat, default=0.0)


def gpu_figures(row: UsageRow) -> GpuFigures:
    met, busy = row.conditions or UNMEASURED, row.busy_gpu_hours * HOUR
    # Those who share a GPU hold only a part of it each, but meet all that happens to it.
    measured = met.throttle_watched_seconds or 0.0, met.eviction_watched_seconds or 0.0
    seconds = max(row.watched_gpu_hours * HOUR, *measured)
    is_watched = row.watched_gpu_hours >= MOSTLY * row.held_gpu_hours
    has_throttling, has_evictions = (each >= MOSTLY * busy for each in measured)
    throttled = met.throttled_seconds() if has_throttling and seconds else {}
    return GpuFigures(
        gpu=row.key,
        model=row.model,
        watched_gpu_seconds=seconds,
        busy_gpu_seconds=busy,
        load_ratio=_part(row.busy_gpu_hours, row.watched_gpu_hours) if is_watched else None,
        is_shared=row.estimated_busy_gpu_hours > MOSTLY * row.busy_gpu_hours,
        shares_power=row.estimated_energy_kwh > MOSTLY * row.energy_kwh,
        mean_watts=_mean(row.energy_kwh * 1000 or None, row.watched_gpu_hours),
        peak_memory_bytes=row.peak_memory_bytes,
        memory_ratio=_part(row.peak_memory_bytes, met.memory_size_bytes),
        throttled_ratio={cause: min(1.0, own / seconds) for cause, own in throttled.items()},
        lowered_cap_ratio=_part(met.lowered_cap_seconds, seconds) if throttled else None,
        lowered_cap_watts=_mean(met.lowered_cap_joules, met.lowered_cap_seconds),
        default_cap_watts=met.default_cap_watts,
        evicted_ratio=_part(met.evicted_seconds, seconds) if has_evictions else None,
        clock_hertz=_mean(met.clock_cycles, met.clock_seconds),
        slowest_xcc_hertz=_mean(met.slowest_xcc_cycles, met.clock_seconds),
        used_network=None if met.network_seconds is None else met.network_seconds > 0,
        after_link_loss_seconds=met.after_link_loss_seconds or 0.0,
        stalled_ratio=_part(met.stalled_seconds, seconds) or 0.0,
    )


def total_figures(rows: Sequence[UsageRow], gpus: Sequence[GpuFigures]) -> GpuFigures:
    """GPUs may differ in size, so its share of memory is the largest of theirs."""
    ratios = [gpu.memory_ratio for gpu in gpus if gpu.memory_ratio is not None]
    total = gpu_figures(total_of("total", rows))
    return replace(total, model="", memory_ratio=max(ratios, default=None), default_cap_watts=None)


def _mean(amount: float | None, weight: float | None) -> float | None:
    return None if amount is None or not weight or weight < 1e-9 else amount / weight


def _part(amount: float | None, whole: float | None) -> float | None:
    ratio = _mean(amount, whole)
    return None if ratio is None else min(1.0, ratio)
