"""Turns one GPU's raw readings into totals that never fall, and into what each step added."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import asdict

from rocm_exporter.hardware.messages import RawGpu, ReadStatus, SlowReadings
from rocm_exporter.model import (
    FRESH_INTERVALS,
    Counters,
    Counts,
    Frozen,
    PartitionReadings,
    Readings,
)
from rocm_exporter.pipeline.meters import (
    BusyTrial,
    EnergyMeter,
    EnergyState,
    Gain,
    Increase,
    Meter,
    MeterState,
)
from rocm_exporter.pipeline.throttling import ThrottledRatios, Throttling
from rocm_exporter.pipeline.ticks import SLACK, rise, ticks_between
from rocm_exporter.pipeline.totals import DeviceSums, Totals

LONGEST_REST_SECONDS = 15  # an idle card is left alone for this long at most

EccCounts = Mapping[str, Mapping[str, int]]  # by block, then error type


class CounterDeltas(Frozen, frozen=True, kw_only=True):
    """What was added since the GPU's last reading."""

    joules: float = 0.0
    busy_seconds: Mapping[int | None, float] = {}  # None: the whole GPU
    unseen_since: float | None = None  # set if it covers a gap in sampling, which began then


class BusyCount(Frozen, frozen=True):
    percent_ticks: float
    read_at: float
    ticks: int | None
    firmware_time: int | None


class CounterState(msgspec.Struct, kw_only=True):
    """Energy and busy time, with the hardware's own counts. It is part of the checkpoint."""

    since: float  # Unix time
    binding: int | None = None
    energy: EnergyState = msgspec.field(default_factory=EnergyState)
    busy: dict[int | None, MeterState] = {}  # these two are by partition; None is the whole GPU
    busy_counts: dict[int | None, BusyCount] = {}


def longest_step(interval: float) -> float:
    """Past this, the time between two readings is a gap."""
    return max(FRESH_INTERVALS * interval, LONGEST_REST_SECONDS)


class GpuCounters:
    """Owns the totals of one GPU, for as long as the exporter lives, or with a store the boot."""

    def __init__(self, interval: float, state: CounterState, *, is_resumed: bool) -> None:
        self.ecc_counts: EccCounts = {}  # the driver's own, as far as they are believed
        self._state, self._is_resumed = state, is_resumed
        self._longest_step = longest_step(interval)
        self._energy = EnergyMeter(state.energy, self._longest_step)
        self._has_energy = False
        self._last: RawGpu | None = None  # the last one with sensors
        self._busy = {partition: self._busy_meter(partition) for partition in state.busy}
        self._throttling = Throttling(self._longest_step)
        self._ecc: dict[str, Totals] = defaultdict(Totals)
        self._ecc_totals: EccCounts = {}
        self._ecc_read_at: float | None = None
        self._counts: dict[str, Totals] = defaultdict(Totals)  # by field of `Counts`
        self._pcie = Totals()
        self._pcie_from_register: bool | None = None
        self._aer = DeviceSums()

    def update(self, raw: RawGpu) -> tuple[Readings, CounterDeltas]:
        if raw.device.binding != self._state.binding:
            self._state.binding = raw.device.binding
            self._forget_the_last_driver()
        sensors, accumulators = raw.telemetry.sensors, raw.telemetry.accumulators
        energy, busy = Increase(), {}
        if raw.status is not ReadStatus.RESTING:
            cap, count = raw.slow.limits.power_cap_watts, accumulators.energy_joules
            energy = self._energy.read(raw.read_at, sensors.power_watts, count, cap)
        held_back = ThrottledRatios()
        if raw.status is ReadStatus.OK:
            self._has_energy = sensors.power_watts is not None
            busy, held_back = self._add_busy(raw), self._throttling.add(self._last, raw)
            self._last = raw
        elif raw.status is not ReadStatus.RESTING:
            for meter in self._busy.values():  # a gap, which the loads on either side do not fill
                meter.step(raw.read_at, None, None)
        if raw.status is ReadStatus.ASLEEP:
            self._last = None
        self._follow_ecc(raw.slow)

        readings = Readings(
            sensors=sensors,
            memory=raw.memory,
            limits=raw.slow.limits,
            counters=self._counters(raw),
            throttled_ratio=held_back.throttled,
            below_clock_limit_ratio=held_back.below_clock_limit,
            crash_dump_waiting=raw.has_crash_dump,
            retired_pages=raw.slow.retired_pages,
            partitions=self._partitions(raw),
        )
        gaps = [i.unseen_since for i in (energy, *busy.values()) if i.unseen_since is not None]
        added = CounterDeltas(
            joules=energy.amount,
            busy_seconds={unit: increase.amount for unit, increase in busy.items()},
            unseen_since=min(gaps, default=None),
        )
        return readings, added

    def _forget_the_last_driver(self) -> None:
        """The driver's counts start again, and what the GPU did without it is not ours."""
        for totals in self._ecc.values():
            totals.restart()
        self._state.energy.count = None
        self._state.busy_counts, self._last = {}, None

    def _counters(self, raw: RawGpu) -> Counters:
        telemetry, accumulators = raw.telemetry, raw.telemetry.accumulators
        # A sleeping card adds nothing. Of one that does not answer we cannot say that.
        is_quiet = raw.status in (ReadStatus.ASLEEP, ReadStatus.RESTING)
        has_energy = self._has_energy and (is_quiet or raw.status is ReadStatus.OK)
        has_load = telemetry.sensors.utilization_ratio is not None
        has_busy = has_load or (is_quiet and None in self._busy)
        throttling, was_from_register = self._throttling, self._pcie_from_register
        if accumulators.pcie_errors:
            self._pcie_from_register = accumulators.from_register
        return Counters(
            energy_joules=self._energy.total if has_energy else None,
            energy_method=self._energy.method if has_energy else None,
            busy_seconds=self._busy[None].total if has_busy else None,
            carried_since=self._state.since if self._is_resumed else None,
            throttled_seconds={
                cause: throttling.throttled[cause]
                for cause in accumulators.throttled_ticks or telemetry.throttling
            },
            below_clock_limit_seconds={
                cause: throttling.below_clock_limit[cause]
                for cause in accumulators.below_limit_ticks
            },
            throttling_watched_seconds=throttling.watched_seconds
            if accumulators.throttled_ticks
            else None,
            ecc_errors=self._ecc_totals,
            pcie_aer_errors=self._aer.follow(raw.aer_errors),
            pcie_errors=self._pcie.follow(
                accumulators.pcie_errors, rebase=was_from_register != self._pcie_from_register
            ),
            **self._follow_counts(accumulators.counts),
        )

    def _follow_counts(self, counts: Counts) -> dict[str, Any]:
        return {name: self._counts[name].follow(raw) for name, raw in asdict(counts).items()}

    def _follow_ecc(self, slow: SlowReadings) -> None:
        """One read of the counts comes with many samples, and must count as one."""
        if slow.read_at != self._ecc_read_at:
            self._ecc_read_at, blocks = slow.read_at, slow.ecc_errors.items()
            self._ecc_totals = {block: self._ecc[block].follow(raw) for block, raw in blocks}
            self.ecc_counts = {block: self._ecc[block].believed(raw) for block, raw in blocks}

    def _add_busy(self, raw: RawGpu) -> dict[int | None, Increase]:
        added, clock = {}, raw.telemetry.accumulators
        for unit, (ratio, percent_ticks) in _activity(raw).items():
            gain = None
            if percent_ticks is not None:
                count = BusyCount(percent_ticks, raw.read_at, clock.ticks, clock.firmware_time)
                gain = _busy_gain(self._state.busy_counts.get(unit), count)
                self._state.busy_counts[unit] = count
            if unit not in self._busy:
                self._busy[unit] = self._busy_meter(unit)
            added[unit] = self._busy[unit].step(raw.read_at, ratio, gain)
        return added

    def _busy_meter(self, partition: int | None) -> Meter:
        state = self._state.busy.setdefault(partition, MeterState(is_trusted=True))
        return Meter(state, BusyTrial(self._longest_step), self._longest_step)

    def _partitions(self, raw: RawGpu) -> tuple[PartitionReadings, ...]:
        if not raw.device.partitions:
            return ()
        loads = raw.telemetry.partition_utilization
        # No driver counts a partition's memory. KFD's `used_memory` is the whole board's.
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
                memory_used_bytes=None if raw.uses is None or index in unknown else held[index],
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


def _busy_gain(before: BusyCount | None, after: BusyCount) -> Gain:
    if not before:
        return Gain(None)
    seconds = after.read_at - before.read_at
    ticks = ticks_between(before, after, seconds)
    if not ticks:
        return Gain(None)
    ratio = rise(before.percent_ticks, after.percent_ticks) / 100 / ticks
    if 0 <= ratio <= SLACK:
        return Gain(min(ratio, 1.0) * seconds)
    has_fallen = after.percent_ticks < before.percent_ticks  # further than a wrap explains
    return Gain(None if has_fallen else ratio * seconds, is_possible=False)
