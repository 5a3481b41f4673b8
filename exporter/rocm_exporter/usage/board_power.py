"""Divides a board's power and energy among its devices, by their load."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.shares import proportions
from rocm_exporter.usage.types import DeviceLoad, GpuLoad, known_sum, known_times


class PowerPart(NamedTuple):
    """A device's part of its board's power and energy."""

    watts: float | None
    joules: float | None
    unseen_since: float | None  # set if the energy covers a gap in sampling
    is_shared: bool  # the board has other devices
    is_guess: bool  # with no load to go by


class _MeanLoad:
    """A device's load since its board's last energy reading.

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


class PowerDivider:
    def __init__(self) -> None:
        self._mean_loads: dict[Device, _MeanLoad] = {}

    def divide(self, board: Sequence[GpuLoad], in_use: Collection[int]) -> list[PowerPart]:
        """A part for each device of each GPU, in order. `in_use` has indexes into that list."""
        devices = [(gpu, device) for gpu in board for device in gpu.devices]
        watts, joules = known_sum([g.watts for g in board]), known_sum([g.joules for g in board])
        gaps = [gpu.unseen_since for gpu in board if gpu.joules and gpu.unseen_since is not None]
        of_power = _by_load([device.utilization_ratio for _, device in devices], in_use)
        means = [self._mean_load(gpu, device, has_energy=bool(joules)) for gpu, device in devices]
        of_energy = _by_load(means, in_use)
        return [
            PowerPart(
                watts=known_times(watts, of_power.get(index, 0.0)),
                joules=known_times(joules, of_energy.get(index, 0.0)),
                unseen_since=min(gaps, default=None),
                is_shared=len(devices) > 1,
                is_guess=device.utilization_ratio is None and len(of_power) > 1,
            )
            for index, (_, device) in enumerate(devices)
        ]

    def _mean_load(self, gpu: GpuLoad, load: DeviceLoad, *, has_energy: bool) -> float | None:
        if gpu.read_at is None or load.busy_seconds is None:
            return None
        device = Device(gpu.address, load.partition)
        mean = self._mean_loads.setdefault(device, _MeanLoad(gpu.read_at))
        mean.add(gpu.read_at, load.busy_seconds)
        return mean.take() if has_energy else None


def _by_load(loads: Sequence[float | None], in_use: Collection[int]) -> dict[int, float]:
    """Each device's part, by its index. With no loads, those that may be in use get equal ones."""
    if len(loads) > 1 and None not in loads and any(loads):
        return proportions({index: load or 0.0 for index, load in enumerate(loads)})
    return proportions(dict.fromkeys(in_use, 1.0))
