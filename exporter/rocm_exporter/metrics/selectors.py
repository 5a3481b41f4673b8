"""The common ways in which the catalogue's rows take their series from a snapshot."""

from collections.abc import Callable, Iterable, Mapping
from operator import attrgetter
from typing import Any

from rocm_exporter.metrics.metric import CONTAINER_LABELS, LabelValues, Series, SeriesSelector, text
from rocm_exporter.model import Snapshot

Spread = Callable[[Any], Iterable[Series]]  # one value's series, with only their further labels
_Members = list[tuple[LabelValues, object]]


class Scope:
    """The things that have series, such as GPUs."""

    def __init__(self, labels: LabelValues, members: Callable[[Snapshot], _Members]) -> None:
        self._labels, self._members = labels, members

    def select(self, path: str) -> SeriesSelector:
        """One series for each member."""
        get = attrgetter(path)
        return SeriesSelector(
            self._labels, lambda s: [(own, get(member)) for own, member in self._members(s)]
        )

    def select_by(self, label: str, path: str) -> SeriesSelector:
        """One series for each key of each member's mapping."""
        return self.spreading(path, label)(lambda by_key: [((k,), n) for k, n in by_key.items()])

    def spreading(self, path: str, *labels: str) -> Callable[[Spread], SeriesSelector]:
        """A decorator, for a function that makes series of each member's value."""
        get = attrgetter(path)
        return lambda spread: SeriesSelector(
            self._labels + labels,
            lambda s: [
                (own + further, value)
                for own, member in self._members(s)
                for further, value in spread(get(member))
            ],
        )


GPUS = Scope(("gpu",), lambda s: [((gpu.address,), gpu) for gpu in s.gpus])
# These two have only the GPUs with readings. Paths start at the GPU, or at its readings.
READ_GPUS = Scope(("gpu",), lambda s: [((gpu.address,), gpu) for gpu in s.gpus if gpu.readings])
READINGS = Scope(("gpu",), lambda s: [((g.address,), g.readings) for g in s.gpus if g.readings])
_PARTITIONS = Scope(
    ("gpu", "partition"),
    lambda s: [
        ((gpu.address, str(part.index)), part)
        for gpu in s.gpus
        if gpu.readings
        for part in gpu.readings.partitions
    ],
)
NICS = Scope(("nic", "port"), lambda s: [((nic.name, str(nic.port)), nic) for nic in s.nics])
_NIC_READINGS = Scope(
    ("nic", "port"), lambda s: [((n.name, str(n.port)), n.readings) for n in s.nics if n.readings]
)
_USAGE = Scope(
    CONTAINER_LABELS,
    lambda s: [
        ((use.gpu, text(use.partition), c.id, c.name, c.pod, c.namespace), use)
        for c in s.containers
        if c.named
        for use in c.usage
    ],
)

of_gpu, of_gpu_by = GPUS.select, GPUS.select_by
of_readings, of_readings_by = READINGS.select, READINGS.select_by
of_partition, of_container = _PARTITIONS.select, _USAGE.select
of_nic, of_nic_by = _NIC_READINGS.select, _NIC_READINGS.select_by


def gpu_label(label: str, path: str) -> SeriesSelector:
    """An info series, for a GPU that has readings."""
    return READ_GPUS.spreading(path, label)(lambda word: [((word,), 1)] if word else [])


def of_exporter(path: str) -> SeriesSelector:
    get = attrgetter(path)
    return SeriesSelector((), lambda s: [((), get(s))])


def of_exporter_by(label: str, path: str) -> SeriesSelector:
    get: Callable[[object], Mapping[str, float]] = attrgetter(path)
    return SeriesSelector((label,), lambda s: [((key,), value) for key, value in get(s).items()])


def of_pushes(name: str) -> SeriesSelector:
    return SeriesSelector(
        (), lambda s: [((), getattr(s.exporter.otlp, name))] if s.exporter.otlp else []
    )
