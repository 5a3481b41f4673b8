"""What a row of a compatibility table is, and how rows take their series from a snapshot."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from rocm_exporter.metrics.metric import GAUGE, Metric, Series, SeriesSelector, text
from rocm_exporter.model import Gpu, GpuInfo, Readings, Snapshot
from rocm_exporter.views.schedulable import Load, Unit, units_of

PERCENT, MIB, MHZ = 100, 2**-20, 1e-6  # factors from our base units

Labelled = list[tuple[tuple[str, ...], Unit]]


@dataclass(frozen=True, eq=False)
class PeerMetric(Metric):
    """Its name is whole, and does not tell its kind."""

    declared_kind: Literal["gauge", "counter"] = GAUGE

    @property
    def prometheus_name(self) -> str:
        return self.name

    @property
    def kind(self) -> Literal["gauge", "counter"]:
        return self.declared_kind


class Selectors:
    """Makes the selectors of one table, which all have the same labels."""

    def __init__(
        self,
        labels: Mapping[str, Callable[[Unit], object]],
        host_labels: tuple[str, ...],
        as_board: Callable[[Unit], Unit] = lambda unit: unit,
    ) -> None:
        """`as_board` gives what to label a board's readings as, from its first unit."""
        self._labels, self._as_board = labels, as_board
        self._node_names = (*host_labels, "simulated")
        self._names = (*labels, *self._node_names)
        self._snapshot: Snapshot | None = None
        self._units: Labelled = []
        self._boards: Labelled = []

    def of_node(self, get: Callable[[Snapshot], float | None]) -> SeriesSelector:
        return SeriesSelector(self._node_names, lambda s: [(self._node_labels(s), get(s))])

    def of_unit(self, get: Callable[[Unit], float | None]) -> SeriesSelector:
        def series(snapshot: Snapshot) -> Iterable[Series]:
            self._label(snapshot)
            return [(labels, get(unit)) for labels, unit in self._units]

        return SeriesSelector(self._names, series)

    def of_gpu(self, get: Callable[[Snapshot, Gpu], float | None]) -> SeriesSelector:
        """A figure of each board, which it has even with no readings."""

        def series(snapshot: Snapshot) -> Iterable[Series]:
            self._label(snapshot)
            return [(labels, get(snapshot, unit.gpu)) for labels, unit in self._boards]

        return SeriesSelector(self._names, series)

    def load(self, name: str, scale: float) -> SeriesSelector:
        """A field of each unit's Load."""
        get: Callable[[Load], float | None] = attrgetter(name)
        return self.of_unit(lambda unit: _scaled(get(unit.load), scale))

    def utilization(self, scale: float) -> SeriesSelector:
        """Each unit's, or the board's where no partition has one, as with table 1.5."""

        def lacks_partition_load(gpu: Gpu) -> bool:
            parts = gpu.readings.partitions if gpu.readings else ()
            return bool(parts) and all(part.utilization_ratio is None for part in parts)

        units = self.load("utilization_ratio", scale)
        boards = self.board("sensors.utilization_ratio", scale, lacks_partition_load)
        return SeriesSelector(self._names, lambda s: [*units.series(s), *boards.series(s)])

    def board(
        self,
        get: str | Callable[[Readings], float | None],
        scale: float = 1,
        only: Callable[[Gpu], bool] = lambda _: True,
    ) -> SeriesSelector:
        """A reading of each board, by its path or by a function."""
        read = attrgetter(get) if isinstance(get, str) else get

        def series(snapshot: Snapshot) -> Iterable[Series]:
            self._label(snapshot)
            return [
                (labels, _scaled(read(unit.gpu.readings), scale))
                for labels, unit in self._boards
                if unit.gpu.readings and only(unit.gpu)
            ]

        return SeriesSelector(self._names, series)

    def board_by(
        self, label: str, get: Callable[[Readings], Mapping[str, float]], scale: float = 1
    ) -> SeriesSelector:
        def series(snapshot: Snapshot) -> Iterable[Series]:
            self._label(snapshot)
            return [
                ((*labels, key), _scaled(value, scale))
                for labels, unit in self._boards
                if unit.gpu.readings
                for key, value in get(unit.gpu.readings).items()
            ]

        return SeriesSelector((*self._names, label), series)

    def _node_labels(self, snapshot: Snapshot) -> tuple[str, ...]:
        simulated = "true" if snapshot.simulated else ""
        return *(snapshot.hostname for _ in self._node_names[:-1]), simulated

    def _label(self, snapshot: Snapshot) -> None:
        """Once for all the table's rows, or a scrape would take eight times as long."""
        if snapshot == self._snapshot:
            return

        def labelled(unit: Unit) -> tuple[tuple[str, ...], Unit]:
            own = (text(get(unit)) for get in self._labels.values())
            return (*own, *self._node_labels(snapshot)), unit

        units = units_of(snapshot)
        self._snapshot = snapshot
        self._units = [labelled(unit) for unit in units]
        self._boards = [labelled(self._as_board(unit)) for unit in units if unit.is_first]


def entry(path: str, key: str) -> Callable[[Readings], float | None]:
    """One value of a mapping in the readings."""
    get: Callable[[Readings], Mapping[str, float]] = attrgetter(path)
    return lambda readings: get(readings).get(key)


def uuid_of(info: GpuInfo) -> str | None:
    """Dashboards select by it. With no libamd_smi, it is put together as version 27 does that."""
    if info.uuid or not info.unique_id or not info.device_id:
        return info.uuid
    chip, device = info.unique_id.zfill(16), info.device_id.removeprefix("0x")
    return f"{chip[:2]}00{device}-0000-1000-80{chip[2:4]}-{chip[4:]}"


def ecc_total(error_type: str, only_block: str | None = None) -> Callable[[Readings], int | None]:
    def total(readings: Readings) -> int | None:
        blocks = readings.counters.ecc_errors
        chosen = [blocks.get(only_block, {})] if only_block else blocks.values()
        counts = [by_type[error_type] for by_type in chosen if error_type in by_type]
        return sum(counts) if counts else None

    return total


def _scaled(value: float | None, scale: float) -> float | None:
    return None if value is None else round(value * scale, 3)  # 0.07 is 7 %, not 7.000000000000001
