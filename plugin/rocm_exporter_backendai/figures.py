"""A snapshot as Backend.AI's figures for the node, its devices and processes.

The unknown is left out. Containers, whose figures the manager acts on, are in `sessions.py`.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from rocm_exporter import Snapshot
from rocm_exporter.embedding import Gpu, Process, Readings, Usage
from rocm_exporter_backendai.devices import AgentDevice
from rocm_exporter_backendai.slots import Slots, joined

# The web UI finds these by their last word, so no other key may contain one of those words.
MEMORY, UTILIZATION, POWER = SHARED = ("rocm_mem", "rocm_util", "rocm_power")
TEMPERATURE = "rocm_temperature"
# A container's power, in percent of the cap. The web UI's SessionMetricGraph plots a container's
# key as bytes unless it has `util` (percent) or `used` (seconds) in it. SessionUsageMonitor would
# draw one that begins with `rocm` as a second bar of utilization.
CONTAINER_POWER = "gpu_power_util"

Owner = TypeVar("Owner")


class CapacityFigure(NamedTuple):
    value: float
    capacity: float | None


FigureTable = dict[str, dict[Owner, CapacityFigure]]  # by key, then by device, container or process
FigureValues = dict[str, float | None]  # by key


class Die(NamedTuple):
    """One GPU of a device, as it was last read. For a partition, it stands for that part alone."""

    device: AgentDevice
    gpu: Gpu
    readings: Readings

    @property
    def partitions(self) -> list[int | None]:
        """Those of the GPU that the device has. One that is not partitioned has only None."""
        own = self.device.partition
        if not self.gpu.partitions:
            return [None] if own in (None, 0) else []
        return [part.index for part in self.gpu.partitions if own in (None, part.index)]

    @property
    def hides_partition(self) -> bool:
        """Whether the device is a partition, and the snapshot does not say how the GPU is split."""
        mode_known = self.gpu.partitions or self.gpu.info.compute_partition == "SPX"
        return self.device.partition is not None and not mode_known

    def percent(self, partition: int | None = None) -> float | None:
        """The load of one partition, or of the whole GPU."""
        if self.gpu.asleep:  # its sensors are not read, but it is sure to do no work
            return 0
        ratios = {part.index: part.utilization_ratio for part in self.readings.partitions}
        whole = self.readings.sensors.utilization_ratio
        return as_percent(whole if partition is None else ratios.get(partition))

    def values(self) -> FigureValues:
        if self.device.partition is None:
            watts = self.readings.sensors.power_watts if self._has_power_meter else 0
            used = self.readings.memory.used_bytes
            return {MEMORY: used, UTILIZATION: self.percent(), POWER: watts}
        own = [part for part in self.readings.partitions if part.index == self.device.partition]
        return {
            MEMORY: own[0].memory_used_bytes if own else None,
            UTILIZATION: self.percent(self.device.partition),
            POWER: None,  # only the board has a meter
        }

    def capacities(self) -> FigureValues:
        return {
            MEMORY: self.device.memory_bytes / len(self.device.board.dies) or None,
            UTILIZATION: 100,
            POWER: self.readings.limits.power_cap_watts if self._has_power_meter else 0,
        }

    def temperature(self) -> CapacityFigure | None:
        celsius, limits = self.readings.sensors.temperature_celsius, self.readings.limits
        sensor = next((name for name in ("hotspot", "edge") if name in celsius), None)
        return (
            CapacityFigure(celsius[sensor], limits.critical_celsius.get(sensor)) if sensor else None
        )

    @property
    def _has_power_meter(self) -> bool:
        """The first die of a package reads the power of both."""
        return self.gpu.info.board in (None, self.gpu.address)


class DeviceFigures:
    """One snapshot, looked up by the node's devices."""

    def __init__(self, snapshot: Snapshot, slots: Slots) -> None:
        self.snapshot, self.slots = snapshot, slots
        self._gpus = {} if snapshot.stale else {gpu.address: gpu for gpu in snapshot.gpus}

    def die(self, device: AgentDevice, address: str) -> Die | None:
        gpu = self._gpus.get(address)
        if gpu and gpu.readings and device.board.has(gpu):
            return Die(device, gpu, gpu.readings)
        return None

    def devices_of(self, processes: Iterable[Process]) -> list[AgentDevice]:
        places = dict.fromkeys((process.gpu, process.partition) for process in processes)
        return joined([], filter(None, (self.slots.at(*place) for place in places)))

    def by_device(self, devices: Iterable[AgentDevice]) -> FigureTable[str]:
        table: FigureTable[str] = {key: {} for key in (*SHARED, TEMPERATURE)}
        for device in devices:
            if not (dies := self._dies([device])):
                continue
            values, capacities = summed(map(Die.values, dies)), summed(map(Die.capacities, dies))
            for key, value in values.items():
                if value is not None:
                    table[key][device.id] = CapacityFigure(value, capacities[key])
            temperatures = [die.temperature() for die in dies]
            if all(temperatures):
                table[TEMPERATURE][device.id] = _hottest(filter(None, temperatures))
        return table

    def of_node(self) -> dict[str, CapacityFigure]:
        """It adds up boards, whatever a slot is."""
        table = self.by_device(map(AgentDevice, self.slots.offered.values()))
        return {
            key: _hottest(boards.values()) if key == TEMPERATURE else _sum(boards.values())
            for key, boards in table.items()
            if boards
        }

    def by_process(self, pids: Collection[int]) -> FigureTable[int]:
        parts: dict[int, list[Process]] = defaultdict(list)
        for process in self.snapshot.processes:
            if process.pid in pids:
                parts[process.pid].append(process)
        table: FigureTable[int] = {key: {} for key in SHARED}
        for pid, own in parts.items():
            if not all(self.slots.at(part.gpu, part.partition) for part in own):
                continue
            if not (dies := self._dies(self.devices_of(own))):
                continue
            values = summed(own_values(die, own) for die in dies)
            capacities = joint_capacities((die.gpu.address, die.capacities()) for die in dies)
            enter(table, pid, values, capacities)
        return table

    def _dies(self, devices: Iterable[AgentDevice]) -> list[Die]:
        """All of them, or none."""
        dies = [self.die(d, address) for d in devices for address in d.board.addresses]
        return list(filter(None, dies)) if all(dies) else []


def own_values(die: Die, uses: Iterable[Process | Usage]) -> FigureValues:
    """The sum of those uses that are on the die."""
    partitions = die.partitions
    there = [use for use in uses if use.gpu == die.gpu.address and use.partition in partitions]
    percents = [0 if die.gpu.asleep else as_percent(use.utilization_ratio) for use in there]
    percent = total(percents)
    return {
        MEMORY: total(use.memory_used_bytes for use in there),
        UTILIZATION: percent and percent / len(partitions),
        POWER: total(use.power_watts for use in there),
    }


def joint_capacities(by_address: Iterable[tuple[str, FigureValues]]) -> FigureValues:
    """Partitions of one GPU have its power cap between them."""
    parts = list(by_address)
    caps = {address: capacities[POWER] for address, capacities in parts}
    return summed(capacities for _, capacities in parts) | {POWER: total(caps.values())}


def enter(
    table: FigureTable[Owner], owner: Owner, values: FigureValues, capacities: FigureValues
) -> None:
    for key, value in values.items():
        if value is not None and capacities[key]:  # with none, the agent takes the value as 100%
            table[key][owner] = CapacityFigure(value, capacities[key])


def in_percent(figures: Mapping[Owner, CapacityFigure]) -> dict[Owner, CapacityFigure]:
    return {
        owner: CapacityFigure(100 * value / capacity, 100)
        for owner, (value, capacity) in figures.items()
        if capacity
    }


def summed(parts: Iterable[FigureValues]) -> FigureValues:
    listed = list(parts)
    return {key: total(part[key] for part in listed) for key in SHARED}


def total(parts: Iterable[float | None]) -> float | None:
    """Unknown if any part is."""
    result = 0.0
    for part in parts:
        if part is None:
            return None
        result += part
    return result


def as_percent(ratio: float | None) -> float | None:
    return None if ratio is None else 100 * ratio


def _sum(figures: Collection[CapacityFigure]) -> CapacityFigure:
    return CapacityFigure(sum(f.value for f in figures), total(f.capacity for f in figures))


def _hottest(figures: Iterable[CapacityFigure]) -> CapacityFigure:
    return max(figures, key=lambda figure: figure.value)
