"""Turns one GPU's raw readings into totals that never fall, and into what each step added."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field

from rocm_exporter.hardware.messages import Accumulators, GpuReading, Status
from rocm_exporter.model import FRESH_INTERVALS, Counters, PartitionReadings, Readings
from rocm_exporter.sampling.energy import EnergyMeter

TICKS_PER_SECOND = 1000  # where the table has no tick count of its own
LONGEST_REST_SECONDS = 15  # an idle card is left alone for this long at most
WRAP = 2**32


@dataclass(frozen=True, kw_only=True)
class Step:
    """What was added since the GPU's last reading."""

    joules: float = 0.0
    busy_seconds: Mapping[int | None, float] = field(default_factory=dict)  # None: the whole GPU
    after_gap: bool = False


class Totals:
    """Follows raw counts. Each starts at its raw value, and goes on rising when that restarts."""

    def __init__(self) -> None:
        self._raw: dict[str, int] = {}
        self._totals: dict[str, int] = {}

    def follow(self, counts: Mapping[str, int], *, rebase: bool = False) -> dict[str, int]:
        """With `rebase` the counts come from another source, and any difference means nothing."""
        if counts == self._raw:
            return self._totals.copy()
        for key, count in counts.items():
            last = self._raw.get(key)
            if last is None:
                self._totals[key] = count
            elif not rebase:
                self._totals[key] += count - last if count >= last else count
        self._raw.update(counts)
        return {key: self._totals[key] for key in counts}


class GpuCounters:
    def __init__(self, interval: float) -> None:
        self._longest_step = max(FRESH_INTERVALS * interval, LONGEST_REST_SECONDS)
        self._energy = EnergyMeter(self._longest_step)
        self._has_energy = False
        self._last: GpuReading | None = None  # the last one with sensors
        self._busy_seconds: dict[int | None, float] = defaultdict(float)
        self._throttled_seconds: dict[str, float] = defaultdict(float)
        self._ecc: dict[str, Totals] = defaultdict(Totals)
        self._pcie, self._xgmi_read, self._xgmi_written = Totals(), Totals(), Totals()

    def update(self, reading: GpuReading) -> tuple[Readings, Step]:
        last, telemetry = self._last, reading.telemetry
        sensors, raw = telemetry.sensors, telemetry.accumulators
        joules = 0.0
        if reading.status is not Status.RESTING:
            cap = reading.slow.limits.power_cap_watts
            joules = self._energy.step(reading.read_at, sensors.power_watts, raw.energy_joules, cap)
        busy: dict[int | None, float] = {}
        throttled: Mapping[str, float] = {c: float(on) for c, on in telemetry.throttling.items()}
        seconds = reading.read_at - last.read_at if last else 0.0
        if reading.status is Status.OK:
            self._last = reading
            self._has_energy = sensors.power_watts is not None or raw.energy_joules is not None
            if last:
                busy = self._add_busy(last, reading, seconds)
                throttled = self._add_throttled(last, reading, seconds) or throttled
        elif reading.status is Status.ASLEEP:
            self._last = None

        # A sleeping card adds nothing. Of one that does not answer we cannot say that.
        quiet = reading.status in (Status.ASLEEP, Status.RESTING)
        has_energy = self._has_energy and (quiet or reading.status is Status.OK)
        has_busy = sensors.utilization_ratio is not None or (quiet and None in self._busy_seconds)
        counters = Counters(
            energy_joules=self._energy.joules if has_energy else None,
            energy_method=self._energy.method if has_energy else None,
            busy_seconds=self._busy_seconds[None] if has_busy else None,
            throttled_seconds={
                cause: self._throttled_seconds[cause]
                for cause in raw.throttled_ticks or telemetry.throttling
            },
            ecc_errors={
                block: self._ecc[block].follow(counts)
                for block, counts in reading.slow.ecc_errors.items()
            },
            pcie_errors=self._pcie.follow(
                raw.pcie_errors, rebase=last is not None and last.source != reading.source
            ),
            xgmi_read_bytes=self._xgmi_read.follow(raw.xgmi_read_bytes),
            xgmi_written_bytes=self._xgmi_written.follow(raw.xgmi_written_bytes),
        )
        readings = Readings(
            sensors=sensors,
            memory=reading.memory,
            limits=reading.slow.limits,
            counters=counters,
            throttled_ratio=throttled,
            retired_pages=reading.slow.retired_pages,
            partitions=self._partitions(reading),
        )
        step = Step(joules=joules, busy_seconds=busy, after_gap=seconds > self._longest_step)
        return readings, step

    def _add_busy(
        self, last: GpuReading, reading: GpuReading, seconds: float
    ) -> dict[int | None, float]:
        before, after = _activity(last), _activity(reading)
        ticks = _ticks(last.telemetry.accumulators, reading.telemetry.accumulators, seconds)
        added = {}
        for unit in after.keys() & before.keys():
            (ratio_before, count_before), (ratio, count) = before[unit], after[unit]
            mean = _mean_ratio(count_before, count, ticks and ticks * 100)
            if mean is None and seconds <= self._longest_step:
                mean = (ratio_before + ratio) / 2
            added[unit] = (mean or 0.0) * seconds
            self._busy_seconds[unit] += added[unit]
        return added

    def _add_throttled(
        self, last: GpuReading, reading: GpuReading, seconds: float
    ) -> dict[str, float]:
        """Returns the part of the step that was throttled, where residency counters tell."""
        before, after = last.telemetry.accumulators, reading.telemetry.accumulators
        ticks = _ticks(before, after, seconds)
        ratios = {
            cause: ratio
            for cause, count in after.throttled_ticks.items()
            if (ratio := _mean_ratio(before.throttled_ticks.get(cause), count, ticks)) is not None
        }
        status_bits = reading.telemetry.throttling if seconds <= self._longest_step else {}
        for cause, part in (ratios or status_bits).items():
            self._throttled_seconds[cause] += part * seconds
        return ratios

    def _partitions(self, reading: GpuReading) -> tuple[PartitionReadings, ...]:
        loads, from_driver = reading.telemetry.partition_utilization, reading.partition_memory_bytes
        held: dict[int | None, int] = defaultdict(int)
        for use in reading.uses or ():
            held[use.partition] += use.vram_bytes or 0
        return tuple(
            PartitionReadings(
                index=index,
                utilization_ratio=loads.get(index),
                busy_seconds=self._busy_seconds[index] if index in loads else None,
                memory_used_bytes=from_driver.get(
                    index, None if reading.uses is None else held[index]
                ),
            )
            for index in range(len(reading.device.partitions))
        )


def _activity(reading: GpuReading) -> dict[int | None, tuple[float, float | None]]:
    """The utilization and the activity accumulator of the GPU and of each partition."""
    telemetry, raw = reading.telemetry, reading.telemetry.accumulators
    units: dict[int | None, tuple[float, float | None]] = {
        index: (ratio, raw.partition_busy_percent_ticks.get(index))
        for index, ratio in telemetry.partition_utilization.items()
    }
    if telemetry.sensors.utilization_ratio is not None:
        units[None] = telemetry.sensors.utilization_ratio, raw.busy_percent_ticks
    return units


def _ticks(before: Accumulators, after: Accumulators, seconds: float) -> float | None:
    """The firmware's ticks between two readings. None if it has started again since."""
    if (after.firmware_time or 0) < (before.firmware_time or 0):
        return None
    if after.ticks is None or before.ticks is None:
        stalled = after.firmware_time is not None and after.firmware_time == before.firmware_time
        return None if stalled else seconds * TICKS_PER_SECOND
    return (after.ticks - before.ticks) % WRAP


def _mean_ratio(before: float | None, after: float | None, full: float | None) -> float | None:
    """What an accumulator gained, as a part of the most that it could."""
    if before is None or after is None or not full:
        return None
    ratio = (after - before if after >= before else after - before + WRAP) / full
    return min(ratio, 1.0) if 0 <= ratio <= 1.1 else None
