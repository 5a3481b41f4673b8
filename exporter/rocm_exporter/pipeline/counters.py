"""Turns one GPU's raw readings into totals that never fall, and into what each step added."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter.hardware.messages import Accumulators, RawGpu, SlowReadings, Status
from rocm_exporter.model import FRESH_INTERVALS, Counters, PartitionReadings, Readings
from rocm_exporter.pipeline.meters import BusyTrial, EnergyMeter, Gain, Increase, Meter
from rocm_exporter.pipeline.totals import Totals

TICKS_PER_SECOND = 1000  # where the table has no tick count of its own
LONGEST_REST_SECONDS = 15  # an idle card is left alone for this long at most
WRAP = 2**32
SLACK = 1.1  # the firmware's clock and ours are not read at quite the same instant

EccCounts = Mapping[str, Mapping[str, int]]  # by block, then error type


@dataclass(frozen=True, kw_only=True)
class Added:
    """What was added since the GPU's last reading."""

    joules: float = 0.0
    busy_seconds: Mapping[int | None, float] = field(default_factory=dict)  # None: the whole GPU
    unseen_since: float | None = None  # set if it covers a gap in sampling, which began then


class _BusyCount(NamedTuple):
    percent_ticks: float
    raw: RawGpu


class GpuCounters:
    """Owns the totals of one GPU, for as long as the exporter lives."""

    def __init__(self, interval: float) -> None:
        self.ecc_counts: EccCounts = {}  # the driver's own, as far as they are believed
        self._longest_step = max(FRESH_INTERVALS * interval, LONGEST_REST_SECONDS)
        self._energy = EnergyMeter(self._longest_step)
        self._has_energy = False
        self._last: RawGpu | None = None  # the last one with sensors
        self._busy: dict[int | None, Meter] = defaultdict(
            lambda: Meter(BusyTrial(self._longest_step), self._longest_step)
        )
        self._busy_counts: dict[int | None, _BusyCount] = {}
        self._throttled_seconds: dict[str, float] = defaultdict(float)
        self._ecc: dict[str, Totals] = defaultdict(Totals)
        self._ecc_totals: EccCounts = {}
        self._ecc_read_at: float | None = None
        self._binding: int | None = None
        self._pcie, self._xgmi_read, self._xgmi_written = Totals(), Totals(), Totals()
        self._pcie_source: str | None = None

    def update(self, raw: RawGpu) -> tuple[Readings, Added]:
        if raw.device.binding != self._binding:
            self._binding = raw.device.binding
            self._forget_the_last_driver()
        sensors, accumulators = raw.telemetry.sensors, raw.telemetry.accumulators
        energy, busy = Increase(), {}
        if raw.status is not Status.RESTING:
            cap, count = raw.slow.limits.power_cap_watts, accumulators.energy_joules
            energy = self._energy.read(raw.read_at, sensors.power_watts, count, cap)
        throttled: Mapping[str, float] = {}
        if raw.status is Status.OK:
            self._has_energy = sensors.power_watts is not None
            busy, throttled = self._add_busy(raw), self._add_throttled(raw)
            self._last = raw
        elif raw.status is Status.ASLEEP:
            self._last = None
            for meter in self._busy.values():
                meter.step(raw.read_at, None, None)
        self._follow_ecc(raw.slow)

        readings = Readings(
            sensors=sensors,
            memory=raw.memory,
            limits=raw.slow.limits,
            counters=self._counters(raw),
            throttled_ratio=throttled,
            retired_pages=raw.slow.retired_pages,
            partitions=self._partitions(raw),
        )
        gaps = [i.unseen_since for i in (energy, *busy.values()) if i.unseen_since is not None]
        added = Added(
            joules=energy.amount,
            busy_seconds={unit: increase.amount for unit, increase in busy.items()},
            unseen_since=min(gaps, default=None),
        )
        return readings, added

    def _forget_the_last_driver(self) -> None:
        """The driver's counts start again, and what the GPU did without it is not ours."""
        for totals in self._ecc.values():
            totals.restart()
        self._energy.forget_counter()
        self._busy_counts, self._last = {}, None

    def _counters(self, raw: RawGpu) -> Counters:
        telemetry, accumulators = raw.telemetry, raw.telemetry.accumulators
        # A sleeping card adds nothing. Of one that does not answer we cannot say that.
        is_quiet = raw.status in (Status.ASLEEP, Status.RESTING)
        has_energy = self._has_energy and (is_quiet or raw.status is Status.OK)
        has_load = telemetry.sensors.utilization_ratio is not None
        has_busy = has_load or (is_quiet and None in self._busy)
        source_before = self._pcie_source
        if accumulators.pcie_errors:
            self._pcie_source = raw.source
        return Counters(
            energy_joules=self._energy.total if has_energy else None,
            energy_method=self._energy.method if has_energy else None,
            busy_seconds=self._busy[None].total if has_busy else None,
            throttled_seconds={
                cause: self._throttled_seconds[cause]
                for cause in accumulators.throttled_ticks or telemetry.throttling
            },
            ecc_errors=self._ecc_totals,
            pcie_errors=self._pcie.follow(
                accumulators.pcie_errors, rebase=source_before != self._pcie_source
            ),
            xgmi_read_bytes=self._xgmi_read.follow(accumulators.xgmi_read_bytes),
            xgmi_written_bytes=self._xgmi_written.follow(accumulators.xgmi_written_bytes),
        )

    def _follow_ecc(self, slow: SlowReadings) -> None:
        """One read of the counts comes with many samples, and must count as one."""
        if slow.read_at != self._ecc_read_at:
            self._ecc_read_at, blocks = slow.read_at, slow.ecc_errors.items()
            self._ecc_totals = {block: self._ecc[block].follow(raw) for block, raw in blocks}
            self.ecc_counts = {block: self._ecc[block].believed(raw) for block, raw in blocks}

    def _add_busy(self, raw: RawGpu) -> dict[int | None, Increase]:
        added = {}
        for unit, (ratio, percent_ticks) in _activity(raw).items():
            gain = None
            if percent_ticks is not None:
                count = _BusyCount(percent_ticks, raw)
                gain = _busy_gain(self._busy_counts.get(unit), count)
                self._busy_counts[unit] = count
            added[unit] = self._busy[unit].step(raw.read_at, ratio, gain)
        return added

    def _add_throttled(self, raw: RawGpu) -> dict[str, float]:
        """Returns the part of the step that was throttled, or else the status bits."""
        bits = {cause: 1.0 if is_on else 0.0 for cause, is_on in raw.telemetry.throttling.items()}
        if not self._last:
            return bits
        seconds = raw.read_at - self._last.read_at
        ratios = _throttled_ratios(
            self._last.telemetry.accumulators, raw.telemetry.accumulators, seconds
        )
        for cause, part in (ratios or (bits if seconds <= self._longest_step else {})).items():
            self._throttled_seconds[cause] += part * seconds
        return ratios or bits

    def _partitions(self, raw: RawGpu) -> tuple[PartitionReadings, ...]:
        loads, from_driver = raw.telemetry.partition_utilization, raw.partition_memory_bytes
        held: dict[int | None, int] = defaultdict(int)
        unknown = set()
        for use in raw.uses or ():
            held[use.partition] += use.vram_bytes or 0
            if use.vram_bytes is None:
                unknown.add(use.partition)
        return tuple(
            PartitionReadings(
                index=index,
                utilization_ratio=loads.get(index),
                busy_seconds=self._busy[index].total if index in loads else None,
                memory_used_bytes=from_driver.get(
                    index, None if raw.uses is None or index in unknown else held[index]
                ),
            )
            for index in range(len(raw.device.partitions))
        )


def _activity(raw: RawGpu) -> dict[int | None, tuple[float, float | None]]:
    """The utilization and the activity accumulator of the GPU and of each partition."""
    telemetry, accumulators = raw.telemetry, raw.telemetry.accumulators
    units: dict[int | None, tuple[float, float | None]] = {
        index: (ratio, accumulators.partition_busy_percent_ticks.get(index))
        for index, ratio in telemetry.partition_utilization.items()
    }
    if telemetry.sensors.utilization_ratio is not None:
        units[None] = telemetry.sensors.utilization_ratio, accumulators.busy_percent_ticks
    return units


def _busy_gain(before: _BusyCount | None, after: _BusyCount) -> Gain:
    if not before:
        return Gain(None)
    seconds = after.raw.read_at - before.raw.read_at
    ticks = _ticks(before.raw.telemetry.accumulators, after.raw.telemetry.accumulators, seconds)
    if not ticks:
        return Gain(None)
    ratio = _rise(before.percent_ticks, after.percent_ticks) / 100 / ticks
    if 0 <= ratio <= SLACK:
        return Gain(min(ratio, 1.0) * seconds)
    has_fallen = after.percent_ticks < before.percent_ticks  # further than a wrap explains
    return Gain(None if has_fallen else ratio * seconds, is_possible=False)


def _throttled_ratios(
    before: Accumulators, after: Accumulators, seconds: float
) -> dict[str, float]:
    """Throttlers of one cause may act at once, so the one that acted longest stands for it."""
    ratios = {}
    if ticks := _ticks(before, after, seconds):
        for cause, counts in after.throttled_ticks.items():
            rises = list(map(_rise, before.throttled_ticks.get(cause, ()), counts))
            if rises and 0 <= (ratio := max(rises) / ticks) <= SLACK:
                ratios[cause] = min(ratio, 1.0)
    return ratios


def _ticks(before: Accumulators, after: Accumulators, seconds: float) -> float | None:
    """The firmware's ticks between two readings. None if it has started again since."""
    if (after.firmware_time or 0) < (before.firmware_time or 0):
        return None
    if after.ticks is None or before.ticks is None:
        stalled = after.firmware_time is not None and after.firmware_time == before.firmware_time
        return None if stalled else seconds * TICKS_PER_SECOND
    return (after.ticks - before.ticks) % WRAP


def _rise(before: float, after: float) -> float:
    return after - before if after >= before else after - before + WRAP
