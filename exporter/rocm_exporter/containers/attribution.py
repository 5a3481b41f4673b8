"""Divides each board's utilization, power, energy and busy time among the processes on it."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter.containers.shares import (
    Work,
    WorkMeter,
    divide,
    has_unread,
    proportions,
    undivided_owners,
)
from rocm_exporter.hardware.messages import ProcessUse


class UnitLoad(NamedTuple):
    """A whole GPU, or one partition."""

    partition: int | None
    utilization_ratio: float | None = None
    busy_seconds: float | None = None  # since the last sample


@dataclass(frozen=True, kw_only=True)
class GpuLoad:
    address: str
    board: str  # the GPUs of one board share one power reading
    units: Sequence[UnitLoad]
    read_at: float | None = None
    watts: float | None = None
    joules: float | None = None  # since the last sample
    unseen_since: float | None = None  # set if those cover a gap in sampling, which began then
    uses: Sequence[ProcessUse] | None = None
    uses_complete: bool = False


class Portion(NamedTuple):
    """One process's part of one unit. Energy and busy time are those since the last sample."""

    work: Work
    gpu: str
    method: str | None
    utilization_ratio: float | None
    watts: float | None
    joules: float | None
    busy_seconds: float | None
    is_own: bool  # False if only the sum over its container's processes means anything


@dataclass
class Attribution:
    portions: list[Portion] = field(default_factory=list)
    unattributed_joules: dict[str, float] = field(default_factory=dict)


class _Unit(NamedTuple):
    gpu: GpuLoad
    load: UnitLoad
    works: list[Work]
    method: str | None
    shares: dict[int, float]
    same_tenants_since: float

    def saw_all_since(self, gap_began_at: float | None) -> bool:
        """Nobody saw who ran during a gap, so it is billed only if the same tenants span it."""
        return gap_began_at is None or self.same_tenants_since <= gap_began_at

    @property
    def may_be_in_use(self) -> bool:
        return bool(self.shares) or self.gpu.uses is None or has_unread(self.works)


class _Sight(NamedTuple):
    """The last sight of a GPU's processes."""

    read_at: float | None = None
    works: Sequence[Work] = ()
    same_tenants_since: float = math.inf


class _MeanLoad:
    """A unit's load since its board's last energy reading.

    One die has the board's energy, and the other's readings may come more often or less.
    """

    def __init__(self, read_at: float) -> None:
        self._since = self._read_at = read_at
        self._busy_seconds = 0.0
        self._ratio: float | None = None

    def add(self, read_at: float, busy_seconds: float) -> None:
        if read_at > self._read_at:
            self._read_at = read_at
            self._busy_seconds += busy_seconds

    def take(self) -> float | None:
        """With no new reading, the last mean stands."""
        if self._read_at > self._since:
            self._ratio = self._busy_seconds / (self._read_at - self._since)
            self._since, self._busy_seconds = self._read_at, 0.0
        return self._ratio


class Attributor:
    """Remembers who was on each GPU, and divides each sample among those who are."""

    def __init__(self) -> None:
        self._meters: dict[str, WorkMeter] = defaultdict(WorkMeter)
        self._sights: dict[str, _Sight] = defaultdict(_Sight)
        self._means: dict[tuple[str, int | None], _MeanLoad] = {}  # by GPU and partition

    def divide(self, gpus: Sequence[GpuLoad]) -> Attribution:
        boards: dict[str, list[_Unit]] = defaultdict(list)
        for gpu in gpus:
            boards[gpu.board] += self._units(gpu)
        attribution = Attribution()
        for units in boards.values():
            _divide_board(units, self._mean_loads(units), attribution)
        return attribution

    def _mean_loads(self, units: list[_Unit]) -> list[float | None]:
        has_energy = any(unit.gpu.joules for unit in units)
        loads: list[float | None] = []
        for unit in units:
            read_at, seconds = unit.gpu.read_at, unit.load.busy_seconds
            if read_at is None or seconds is None:
                loads.append(None)
                continue
            place = unit.gpu.address, unit.load.partition
            mean = self._means.setdefault(place, _MeanLoad(read_at))
            mean.add(read_at, seconds)
            loads.append(mean.take() if has_energy else None)
        return loads

    def _units(self, gpu: GpuLoad) -> list[_Unit]:
        works: Sequence[Work] = ()
        sight = self._sights[gpu.address]
        if gpu.uses is not None and gpu.read_at is not None:
            if gpu.read_at != sight.read_at:
                works = self._meters[gpu.address].observe(gpu.uses)
                is_same = sight.read_at is not None and _tenants(works) == _tenants(sight.works)
                since = sight.same_tenants_since if is_same else gpu.read_at
                sight = self._sights[gpu.address] = _Sight(gpu.read_at, works, since)
            works = sight.works
        by_partition: dict[int | None, list[Work]] = defaultdict(list)
        for work in works:
            by_partition[work.use.partition].append(work)
        return [
            _Unit(gpu, load, own, *divide(own), sight.same_tenants_since)
            for load in gpu.units
            for own in [by_partition[load.partition]]
        ]


def _tenants(works: Sequence[Work]) -> set[tuple[str, int | None]]:
    return {(work.owner.id, work.use.partition) for work in works if work.is_user}


def _divide_board(units: list[_Unit], means: list[float | None], attribution: Attribution) -> None:
    gpus = {unit.gpu.address: unit.gpu for unit in units}.values()
    all_watts = [gpu.watts for gpu in gpus if gpu.watts is not None]
    all_joules = {gpu.address: gpu.joules for gpu in gpus if gpu.joules is not None}
    power_parts = _parts(units, [unit.load.utilization_ratio for unit in units])
    energy_parts = _parts(units, means)
    gaps = [gpu.unseen_since for gpu in gpus if gpu.joules and gpu.unseen_since is not None]
    energy_gap = min(gaps, default=None)
    unbilled = 1.0
    for index, unit in enumerate(units):
        energy_part = energy_parts.get(index, 0.0) if unit.saw_all_since(energy_gap) else 0.0
        if unit.shares:
            unbilled -= energy_part
        watts = sum(all_watts) * power_parts.get(index, 0.0) if all_watts else None
        joules = sum(all_joules.values()) * energy_part if all_joules else None
        is_busy_time_theirs = unit.saw_all_since(unit.gpu.unseen_since)
        busy_seconds = _times(unit.load.busy_seconds, 1.0 if is_busy_time_theirs else 0.0)
        # With no load to go by, even a unit's only user gets a guess at its part of the board.
        guessed = unit.load.utilization_ratio is None and len(power_parts) > 1
        method = "even" if guessed else unit.method
        undivided = undivided_owners(unit.works) if unit.load.utilization_ratio != 0 else set()
        if is_untold := has_unread(unit.works):
            watts = joules = busy_seconds = None
        ratio = None if is_untold else unit.load.utilization_ratio
        for work in unit.works:
            share = unit.shares.get(work.use.pid, 0.0)
            # With engine time unknown or out of sight, "no share" may not mean "no work".
            sure = work.is_user or (unit.gpu.uses_complete and work.engine_gain is not None)
            counted = work.is_user or unit.gpu.uses_complete
            attribution.portions.append(
                Portion(
                    work=work,
                    gpu=unit.gpu.address,
                    method=method if work.is_user else None,
                    utilization_ratio=_times(ratio, share) if sure else None,
                    watts=_times(watts, share) if sure else None,
                    joules=_times(joules, share) if counted else None,
                    busy_seconds=_times(busy_seconds, share) if counted else None,
                    is_own=not (share and work.owner.id in undivided),
                )
            )
    for address, board_joules in all_joules.items():
        attribution.unattributed_joules[address] = board_joules * max(0.0, round(unbilled, 12))


def _parts(units: list[_Unit], loads: list[float | None]) -> dict[int, float]:
    """Each unit's part of the board: by load, or else equally among those that may be in use."""
    if len(units) > 1 and None not in loads and any(loads):
        return proportions({index: load or 0.0 for index, load in enumerate(loads)})
    in_use = [index for index, unit in enumerate(units) if unit.may_be_in_use]
    return proportions(dict.fromkeys(in_use, 1.0))


def _times(value: float | None, factor: float) -> float | None:
    return None if value is None else value * factor
