"""What a row of the catalogue is."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from rocm_exporter.model import Snapshot

LabelValues = tuple[str, ...]
Series = tuple[LabelValues, float | None]  # label values, and the value; None is left out
GAUGE: Literal["gauge"] = "gauge"
COUNTER: Literal["counter"] = "counter"
CONTAINER_LABELS = ("gpu", "partition", "container_id", "container", "pod", "namespace")
_SUBJECT = re.compile(r"^(container|partition|exporter|node|pcie|xgmi|nic)_")
_UNIT_SUFFIX = re.compile(r"(_(bytes|seconds|joules|watts|hertz))?(_total)?$")


class SeriesSelector(NamedTuple):
    """Takes a metric's series from a snapshot."""

    labels: LabelValues
    series: Callable[[Snapshot], Iterable[Series]]
    # Further label names, which depend on the settings.
    extra_labels: Callable[[Snapshot], LabelValues] | None = None


@dataclass(frozen=True, eq=False)
class Metric:
    name: str  # for Prometheus, less the prefix
    unit: str  # in UCUM, as OpenTelemetry has it
    help: str
    selector: SeriesSelector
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
        labels, extra_labels = self.selector.labels, self.selector.extra_labels
        return labels + extra_labels(snapshot) if extra_labels else labels


def text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return "" if value is None else str(value)
