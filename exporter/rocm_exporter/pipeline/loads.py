"""From what is known of a GPU to what the usage stage needs of it."""

from collections.abc import Iterator

from rocm_exporter.hardware.messages import RawGpu, ReadStatus
from rocm_exporter.model import Readings
from rocm_exporter.pipeline.counters import CounterDeltas
from rocm_exporter.pipeline.tracker import GpuTracker
from rocm_exporter.usage.types import DeviceLoad, GpuLoad

# Lost or hung, so that its holders do not pay for it.
UNAVAILABLE = frozenset(
    ReadStatus[name] for name in ("LOST", "UNBOUND", "HUNG", "RESETTING", "SILENT", "FROZEN")
)


def load_of(tracker: GpuTracker, fresh: bool) -> GpuLoad:
    device, raw, readings, added = tracker.device, tracker.raw, tracker.readings, tracker.added
    board = device.info.board or device.address
    is_available = tracker.status not in UNAVAILABLE
    if not raw or not readings or not (fresh or added.joules):
        return GpuLoad(address=device.address, board=board, is_available=is_available)
    counters = readings.counters
    return GpuLoad(
        address=device.address,
        board=board,
        read_at=raw.read_at,
        devices=list(_partitions(raw, readings, added)) or [_whole_gpu(raw, readings, added)],
        watts=readings.sensors.power_watts,
        joules=None if counters.energy_joules is None else added.joules,
        busy_seconds=_busy_seconds(None, counters.busy_seconds, added),
        unseen_since=added.unseen_since,
        uses=raw.uses,
        uses_complete=raw.uses_complete,
        is_available=is_available,
        throttled_ratio=readings.throttled_ratio,
        power_cap_watts=readings.limits.power_cap_watts,
        default_power_cap_watts=readings.limits.default_power_cap_watts,
    )


def _whole_gpu(raw: RawGpu, readings: Readings, added: CounterDeltas) -> DeviceLoad:
    hertz = readings.sensors.clock_hertz.get("gfx")
    return DeviceLoad(
        None,
        readings.sensors.utilization_ratio,
        _busy_seconds(None, readings.counters.busy_seconds, added),
        xcc_hertz=list(raw.telemetry.xcc_hertz.values()) or ([hertz] if hertz else []),
        # A process on an APU has GTT too, so its memory is no part of the VRAM.
        memory_size_bytes=None if raw.device.info.apu else readings.memory.size_bytes,
    )


def _partitions(raw: RawGpu, readings: Readings, added: CounterDeltas) -> Iterator[DeviceLoad]:
    """Each has as many XCCs, in order. With a clock missing, none is known to be its own."""
    clocks, count = raw.telemetry.xcc_hertz, len(readings.partitions)
    for info, part in zip(raw.device.partitions, readings.partitions, strict=True):
        each, left_over = divmod(len(clocks), count)
        is_known = not left_over and all(xcc < len(clocks) for xcc in clocks)
        xccs = range(part.index * each, (part.index + 1) * each) if is_known else ()
        yield DeviceLoad(
            part.index,
            part.utilization_ratio,
            _busy_seconds(part.index, part.busy_seconds, added),
            xcc_hertz=[clocks[xcc] for xcc in xccs],
            memory_size_bytes=info.memory_size_bytes,
        )


def _busy_seconds(partition: int | None, total: float | None, added: CounterDeltas) -> float | None:
    return None if total is None else added.busy_seconds.get(partition, 0.0)
