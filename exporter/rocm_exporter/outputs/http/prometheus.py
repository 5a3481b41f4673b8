"""Renders a table of metrics in Prometheus's text format or in OpenMetrics.

prometheus_client writes each header and each series' name and labels, once. After that a scrape
only fills in values, which costs a tenth of having the library write everything each time.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from isal import igzip  # the standard library's gzip takes three times as long
from prometheus_client import exposition
from prometheus_client.metrics_core import Metric as Family
from prometheus_client.openmetrics import exposition as openmetrics

from rocm_exporter._helpers.error_counts import OUTPUT, ErrorCounts
from rocm_exporter.metrics.metric import COUNTER, LabelValues, Metric
from rocm_exporter.model import Snapshot


@dataclass(frozen=True)
class Format:
    content_type: str
    write: Callable[[Any], bytes]
    ending: str = ""


TEXT = Format("text/plain; version=0.0.4; charset=utf-8", exposition.generate_latest)
OPENMETRICS = Format(
    "application/openmetrics-text; version=1.0.0; charset=utf-8",
    openmetrics.generate_latest,
    "# EOF\n",
)


@dataclass(frozen=True)
class _OneFamily:
    family: Family

    def collect(self) -> Iterable[Family]:
        return [self.family]


class _FamilyText:
    def __init__(self, metric: Metric, form: Format) -> None:
        self._metric, self._form = metric, form
        self._header = self._write(None)
        self._names: LabelValues = ()
        self._starts: dict[LabelValues, str] = {}  # of each line, by label values

    def render(self, snapshot: Snapshot) -> str:
        names = self._metric.label_names(snapshot)
        earlier = self._starts if names == self._names else {}
        starts: dict[LabelValues, str] = {}  # so that series that have gone are forgotten
        lines = []
        for labels, value in self._metric.selector.series(snapshot):
            # Prometheus would refuse a scrape that has a series twice.
            if value is not None and labels not in starts:
                start = starts[labels] = earlier.get(labels) or self._line_start(names, labels)
                lines.append(f"{start}{+value}\n")  # the sign makes a bool a number
        self._names, self._starts = names, starts
        return self._header + "".join(lines) if lines else ""

    def _line_start(self, names: LabelValues, values: LabelValues) -> str:
        labels = {name: value for name, value in zip(names, values, strict=True) if value}
        return self._write(labels).removeprefix(self._header).removesuffix("0.0\n")

    def _write(self, labels: dict[str, str] | None) -> str:
        metric = self._metric
        name = metric.prometheus_name
        base = name.removesuffix("_total") if metric.kind == COUNTER else name
        family = Family(base, metric.help, metric.kind)
        if labels is not None:
            family.add_sample(name, labels, 0)
        text = self._form.write(_OneFamily(family)).decode().removesuffix(self._form.ending)
        if metric.kind == COUNTER and base == name:  # DCGM's, whose headers must not gain a _total
            return text.replace(f" {name}_total ", f" {name} ", 2)
        return text


class Exposition:
    """Renders when first asked, and again only when the snapshot has changed."""

    def __init__(self, metrics: Sequence[Metric], errors: ErrorCounts | None = None) -> None:
        self._metrics, self._errors = metrics, errors or ErrorCounts()
        self._families: dict[Format, list[_FamilyText]] = {}
        self._version: object = None
        self._bodies: dict[tuple[Format, bool], bytes] = {}

    def render(self, snapshot: Snapshot, form: Format = TEXT, *, compress: bool = False) -> bytes:
        # Between samples, a snapshot changes only by readings that expire, and by its status.
        expired = [not gpu.readings for gpu in snapshot.gpus]
        version = snapshot.sequence, snapshot.stale, expired, snapshot.exporter
        if version != self._version:
            self._version, self._bodies = version, {}
        if (form, compress) not in self._bodies:
            self._bodies[form, compress] = (
                igzip.compress(self.render(snapshot, form), compresslevel=1)
                if compress
                else self._text(snapshot, form)
            )
        return self._bodies[form, compress]

    def _text(self, snapshot: Snapshot, form: Format) -> bytes:
        if form not in self._families:
            self._families[form] = [_FamilyText(metric, form) for metric in self._metrics]
        parts = []
        for metric, family in zip(self._metrics, self._families[form], strict=True):
            try:
                parts.append(family.render(snapshot))
            except Exception as error:
                self._errors.add(OUTPUT, f"the metric {metric.prometheus_name}", error)
        return "".join([*parts, form.ending]).encode()
