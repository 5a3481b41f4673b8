"""What a row of the catalogue is, and the ways that rows take their series from a snapshot."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal, NamedTuple

from rocm_exporter.model import Snapshot

Series = tuple[tuple[str, ...], float | None]  # label values, and the value; None is left out
GAUGE: Literal["gauge"] = "gauge"
COUNTER: Literal["counter"] = "counter"
CONTAINER_LABELS = ("gpu", "partition", "container_id", "container", "pod", "namespace")
_SUBJECT = re.compile(r"^(container|partition|exporter|node|pcie|xgmi)_")
_UNIT_SUFFIX = re.compile(r"(_(bytes|seconds|joules|watts|hertz))?(_total)?$")


class Selector(NamedTuple):
    labels: tuple[str, ...]
    series: Callable[[Snapshot], Iterable[Series]]
    # Further label names, which depend on the settings.
    extra_labels: Callable[[Snapshot], tuple[str, ...]] = lambda _: ()


@dataclass(frozen=True, eq=False)
class Metric:
    name: str  # for Prometheus, less the prefix
    unit: str  # in UCUM, as OpenTelemetry has it
    help: str
    selector: Selector
    otel: str | None = None  # its name in the semantic conventions, if they have one

    @property
    def prometheus_name(self) -> str:
        return f"amdgpu_{self.name}"

    @property
    def otel_name(self) -> str:
        """With no unit and no `_total`: OpenTelemetry has fields for those."""
        return self.otel or "amdgpu." + _SUBJECT.sub(r"\1.", _UNIT_SUFFIX.sub("", self.name))

    @property
    def kind(self) -> Literal["gauge", "counter"]:
        return COUNTER if self.name.endswith("_total") else GAUGE

    def label_names(self, snapshot: Snapshot) -> tuple[str, ...]:
        """A label whose value is empty does not apply to that series, and is left out."""
        return self.selector.labels + self.selector.extra_labels(snapshot)


def text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)


def of_gpu(path: str) -> Selector:
    get = attrgetter(path)
    return Selector(("gpu",), lambda s: [((gpu.address,), get(gpu)) for gpu in s.gpus])


def of_readings(path: str, scale: float = 1) -> Selector:
    get = attrgetter(path)
    return Selector(
        ("gpu",),
        lambda s: [
            ((gpu.address,), value * scale)
            for gpu in s.gpus
            if gpu.readings and (value := get(gpu.readings)) is not None
        ],
    )


def of_readings_by(label: str, path: str) -> Selector:
    get: Callable[[object], Mapping[str, float]] = attrgetter(path)
    return Selector(
        ("gpu", label),
        lambda s: [
            ((gpu.address, key), value)
            for gpu in s.gpus
            if gpu.readings
            for key, value in get(gpu.readings).items()
        ],
    )


def gpu_label(label: str, path: str) -> Selector:
    """An info series, for a GPU that has readings."""
    get = attrgetter(path)
    return Selector(
        ("gpu", label),
        lambda s: [((gpu.address, get(gpu)), 1) for gpu in s.gpus if gpu.readings and get(gpu)],
    )


def of_partition(name: str) -> Selector:
    return Selector(
        ("gpu", "partition"),
        lambda s: [
            ((gpu.address, str(part.index)), getattr(part, name))
            for gpu in s.gpus
            if gpu.readings
            for part in gpu.readings.partitions
        ],
    )


def of_container(name: str) -> Selector:
    return Selector(
        CONTAINER_LABELS,
        lambda s: [
            ((use.gpu, text(use.partition), c.id, c.name, c.pod, c.namespace), getattr(use, name))
            for c in s.containers
            if c.named
            for use in c.usage
        ],
    )


def of_exporter(path: str) -> Selector:
    get = attrgetter(path)
    return Selector((), lambda s: [((), get(s))])


def of_exporter_by(label: str, path: str) -> Selector:
    get: Callable[[object], Mapping[str, float]] = attrgetter(path)
    return Selector((label,), lambda s: [((key,), value) for key, value in get(s).items()])


def of_pushes(name: str) -> Selector:
    return Selector((), lambda s: [((), getattr(s.exporter.otlp, name))] if s.exporter.otlp else [])
