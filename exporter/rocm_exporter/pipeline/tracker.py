"""What is known of one GPU from sample to sample. It outlasts workers, and the GPU itself."""

import math
from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from rocm_exporter.hardware.messages import ANSWERING, GpuDescription, RawGpu, ReadStatus, Telemetry
from rocm_exporter.model import FRESH_INTERVALS, Frozen, GpuInfo, Readings
from rocm_exporter.pipeline.counters import CounterDeltas, EccCounts, GpuCounters

FROZEN_SECONDS = 3.0  # the firmware's clock ticks every millisecond


class _LastFirmwareTime(Frozen, frozen=True):
    time: int | None
    since: float  # the end of the first read that gave this time


class StatusState(msgspec.Struct):
    """Of one GPU. It is part of the checkpoint, so that a fault's clock does not start again."""

    status: str | None = None  # the name of the last `ReadStatus`
    status_since: float = 0.0
    last_success_at: float | None = None
    frozen_time: int | None = None  # where the firmware's clock stands, if it has stopped


class GpuTracker:
    """Owns a GPU's status, its last raw reading, and the counters that come of them."""

    def __init__(
        self, address: str, state: StatusState, counters: GpuCounters, interval: float, now: float
    ) -> None:
        self.device = GpuDescription(address=address)
        self.state = state  # changed in place
        self.status: ReadStatus | None = None  # None until this run has read it
        self.status_since = now
        self.problem = ""  # what happened, if it could not be read
        self.raw: RawGpu | None = None  # the last one, however old
        self.readings: Readings | None = None
        self.added = CounterDeltas()
        self.read_errors = 0  # at most one for each sample
        self._has_failed_in_sample = False
        self.counters = counters
        self._longest_watch = max(FRESH_INTERVALS * interval, 2 * FROZEN_SECONDS)
        self._firmware_clock = _LastFirmwareTime(state.frozen_time, -math.inf)

    @property
    def up(self) -> bool:
        return self.status in ANSWERING

    @property
    def ecc_counts(self) -> EccCounts:
        return self.counters.ecc_counts

    def describe(self, unread: GpuDescription | None, remembered: GpuDescription | None) -> None:
        """Until it is read, a GPU is what the driver's folders and the store say that it is."""
        device = unread or self.device
        if remembered:
            info = _completed(device.info, remembered.info, GpuInfo.__struct_fields__)
            device = replace(
                unread or remembered, info=info, firmware=device.firmware or remembered.firmware
            )
        self.device = device

    def begin_sample(self) -> None:
        self._has_failed_in_sample = False

    def observe(self, raw: RawGpu | None) -> None:
        """Take this sample's reading. There is none, or the same again, if no read has ended."""
        self.added = CounterDeltas()
        if not raw or (self.raw and raw.read_at <= self.raw.read_at):
            return
        if self._is_frozen(raw):
            raw = replace(raw, status=ReadStatus.FROZEN, telemetry=Telemetry())
        if not self.raw or raw.device != self.raw.device:
            self.device = replace(raw.device, info=self._steady(raw.device))
        self.raw, self.problem = raw, ""
        self._set_status(raw.status, raw.read_at)
        self.readings, self.added = self.counters.update(raw)
        if raw.status is ReadStatus.LOST:
            self.readings, self.problem = None, "its PCI configuration reads as all ones"
        if self.up:
            self.state.last_success_at = raw.read_at

    def lose(self, status: ReadStatus, now: float, problem: str = "") -> None:
        self.readings, self.added, self.problem = None, CounterDeltas(), problem
        self._set_status(status, now)

    def _set_status(self, status: ReadStatus, now: float) -> None:
        state = self.state
        if status.name != state.status:
            state.status, state.status_since = status.name, now
        state.frozen_time = self._firmware_clock.time if status is ReadStatus.FROZEN else None
        self.status, self.status_since = status, state.status_since
        if not self.up and status is not ReadStatus.RELEASED and not self._has_failed_in_sample:
            self.read_errors += 1
            self._has_failed_in_sample = True

    def _is_frozen(self, raw: RawGpu) -> bool:
        """A stuck firmware can leave a table that reads well and never changes."""
        time = raw.telemetry.accumulators.firmware_time
        # If we were stopped meanwhile, whatever moves the table may have been stopped with us.
        looked_away = self.raw is not None and raw.read_at - self.raw.read_at > self._longest_watch
        is_new_doubt = looked_away and self.status is not ReadStatus.FROZEN
        if time is None or time != self._firmware_clock.time or is_new_doubt:
            self._firmware_clock = _LastFirmwareTime(time, raw.read_at + raw.read_seconds)
        return raw.read_at - self._firmware_clock.since >= FROZEN_SECONDS

    def _steady(self, device: GpuDescription) -> GpuInfo:
        """Keep what only libamd_smi or an answering GPU tells, so that labels do not flap."""
        info, known = device.info, self.device.info
        if not info.device_id:  # none of its files has been read
            return _completed(info, known, GpuInfo.__struct_fields__)
        if (info.unique_id, info.device_id) != (known.unique_id, known.device_id):
            return info
        fields = ["uuid", "model"]
        is_same_binding = self.device.binding in (device.binding, None)  # the store has none
        if device.partitions == self.device.partitions and is_same_binding:
            fields += ["compute_partition", "memory_partition"]
        return _completed(info, known, fields)


def _completed(info: GpuInfo, known: GpuInfo, fields: Iterable[str]) -> GpuInfo:
    lacking = {name: getattr(known, name) for name in fields if not getattr(info, name)}
    return replace(info, **lacking)
