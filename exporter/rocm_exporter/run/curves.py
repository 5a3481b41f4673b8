"""What the report plots, taken from each snapshot. The values are in the plots' units."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from rocm_exporter.model import FRESH_INTERVALS, Gpu, Readings, Snapshot, Usage
from rocm_exporter.run.curve import Curve
from rocm_exporter.tenants.cgroups import COMMAND
from rocm_exporter.usage.types import known_sum, known_times
from rocm_exporter.views.figures import headline, limits

LOAD, MEMORY, POWER, CLOCK, HEAT = "load", "memory", "power", "clock", "heat"  # of a GPU
PARTITION_LOAD, SENT, RECEIVED = "partition_load", "sent", "received"
GIB, GIGABIT_BYTES = 2**30, 1e9 / 8

_Value = tuple[str, int | None, float | None]  # a plot, a partition, and the value


class RunCurves:
    """A GPU is followed from the start, since the command may come to it at any time."""

    def __init__(self, interval: float) -> None:
        # By plot, then by GPU and partition, or by NIC and port.
        self.plots: dict[str, dict[tuple[str, int | None], Curve]] = defaultdict(
            lambda: defaultdict(lambda: Curve(FRESH_INTERVALS * interval))
        )
        self.limits: dict[str, dict[str, float]] = defaultdict(dict)  # by plot, then GPU
        self.used_partitions: set[tuple[str, int | None]] = set()
        self._occupied: set[str] = set()  # the GPUs that it was on when they were last seen

    def add(self, snapshot: Snapshot, at: float) -> None:
        """`at` is in seconds since the command started."""
        usage = [each for c in snapshot.containers if c.id == COMMAND for each in c.usage]
        sees_processes = (feature := snapshot.exporter.features.get("processes")) and feature.up
        for gpu in snapshot.gpus:
            if not (readings := gpu.readings):
                continue
            own = [each for each in usage if each.gpu == gpu.address]
            values = list(self._of_gpu(gpu, readings))
            # Once it has left a GPU, its counters say so. With none, nobody can see.
            if own or (sees_processes and gpu.address not in self._occupied):
                values += self._of_command(gpu, own)
            for plot, partition, value in values:
                self.plots[plot][gpu.address, partition].add(_read_at(at, gpu.age_seconds), value)
        for nic in snapshot.nics:
            if port := nic.readings:
                rates = port.transmit_bytes_per_second, port.receive_bytes_per_second
                for plot, rate in zip((SENT, RECEIVED), rates, strict=True):
                    curve = self.plots[plot][nic.name, nic.port]
                    curve.add(_read_at(at, nic.age_seconds), known_times(rate, 1 / GIGABIT_BYTES))

    def _of_gpu(self, gpu: Gpu, readings: Readings) -> Iterator[_Value]:
        _, size, cap, critical = limits(readings)
        size = None if gpu.info.apu else size  # whose processes have GTT too
        for plot, limit in ((MEMORY, known_times(size, 1 / GIB)), (POWER, cap), (HEAT, critical)):
            if limit:
                self.limits[plot][gpu.address] = limit
        yield CLOCK, None, known_times(readings.sensors.clock_hertz.get("gfx"), 1e-6)
        yield HEAT, None, headline(readings)[-1]

    def _of_command(self, gpu: Gpu, usage: Sequence[Usage]) -> Iterator[_Value]:
        """It has 0 where it has no process."""
        present = [each for each in usage if each.method or each.memory_used_bytes is not None]
        (self._occupied.add if present else self._occupied.discard)(gpu.address)
        self.used_partitions |= {(gpu.address, each.partition) for each in present}
        loads = {each.partition: known_times(each.utilization_ratio, 100) for each in present}
        for partition in gpu.partitions:
            yield PARTITION_LOAD, partition.index, loads.get(partition.index, 0)
        if not present:
            yield from ((plot, None, 0) for plot in (LOAD, MEMORY, POWER))
            return
        known = [load for load in loads.values() if load is not None]
        yield LOAD, None, sum(known) / len(known) if known else None
        yield MEMORY, None, known_times(known_sum([u.memory_used_bytes for u in present]), 1 / GIB)
        yield POWER, None, known_sum([each.power_watts for each in present])


def _read_at(at: float, age: float | None) -> float:
    """Rounded, so that a reading which several snapshots have counts once."""
    return round(at - (age or 0.0), 2)
