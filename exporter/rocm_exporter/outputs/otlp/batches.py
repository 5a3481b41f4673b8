"""Makes each push's points from a snapshot, and remembers which totals have been delivered.

The SDK's own instruments are not used: they stamp every reading with the time of the push, and
give every counter the start time of the process.
"""

import math
import socket
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opentelemetry.sdk.metrics import export as sdk
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from rocm_exporter import __version__
from rocm_exporter.containers.accounts import UNWATCHED_SECONDS
from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.metric import COUNTER, Metric, text
from rocm_exporter.model import Snapshot
from rocm_exporter.outputs.otlp.attributes import AttributeMapper
from rocm_exporter.pipeline.freshness import aged

SCOPE = InstrumentationScope("rocm_exporter", __version__)

_Key = tuple[Metric, tuple[str, ...]]  # with the values of its labels


class _Figure(NamedTuple):
    labels: Mapping[str, str]
    value: float
    start: float  # since when it has counted
    time: float

    @property
    def container_id(self) -> str | None:
        return self.labels.get("container_id")


class Batch(NamedTuple):
    data: sdk.MetricsData
    totals: dict[_Key, _Figure]


class Batcher:
    """`began` is when pushing began. All times are Unix seconds."""

    def __init__(self, began: float, *, delta: bool) -> None:
        self._began, self._delta = began, delta
        self._delivered: dict[_Key, _Figure] = {}
        self._from_variables = OTELResourceDetector().detect()

    def batch(self, snapshot: Snapshot, now: float) -> Batch:
        self._forget_gone(snapshot)
        departed = {container.id for container in snapshot.containers if not container.running}
        mapper = AttributeMapper(
            {gpu.address: gpu.info for gpu in snapshot.gpus}, snapshot.exporter.container_labels
        )
        totals: dict[_Key, _Figure] = {}
        points: dict[Metric, list[sdk.NumberDataPoint]] = {}
        for key, figure in self._figures(snapshot, now):
            metric = key[0]
            if figure.container_id in departed and not self._outlives_container(key, figure):
                continue
            value, start = figure.value, figure.start if _is_up_down(metric) else 0
            if metric.kind == COUNTER:
                totals[key] = figure
                value, start = self._increase(key, figure) if self._delta else (value, figure.start)
            if (attributes := mapper.attributes(metric.otel_name, figure.labels)) is not None:
                point = sdk.NumberDataPoint(attributes, _nanos(start), _nanos(figure.time), value)
                points.setdefault(metric, []).append(point)
        metrics = [
            sdk.Metric(metric.otel_name, metric.help, metric.unit, self._instrument(metric, own))
            for metric, own in points.items()
        ]
        scopes = [sdk.ScopeMetrics(SCOPE, metrics, "")]
        resources = [sdk.ResourceMetrics(self._resource(snapshot), scopes, "")]
        return Batch(sdk.MetricsData(resources), totals)

    def delivered(self, batch: Batch) -> None:
        self._delivered |= batch.totals

    def _figures(self, snapshot: Snapshot, now: float) -> Iterator[tuple[_Key, _Figure]]:
        read_at = {gpu.address: gpu.last_success_time for gpu in snapshot.gpus}
        starts = {
            (container.id, use.gpu, text(use.partition)): use.start_time or container.start_time
            for container in snapshot.containers
            for use in container.usage
        }
        # What outlives the readings, such as `up`, is true now, and they were true when read.
        lasting = _series(aged(snapshot, math.inf))
        for key, (labels, value) in _series(snapshot).items():
            gpu = labels.get("gpu", "")
            place = labels.get("container_id", ""), gpu, labels.get("partition", "")
            start = starts.get(place) or snapshot.exporter.start_time
            if not start or key[0].name.startswith("exporter_otlp_"):  # a sidecar's are its own
                start = self._began
            time = now if key in lasting else read_at.get(gpu) or snapshot.time
            yield key, _Figure(labels, value, start, max(time, start))

    def _outlives_container(self, key: _Key, figure: _Figure) -> bool:
        """A total is sent until it has arrived, or a container's last joules would be lost."""
        if key[0].kind == COUNTER:
            return key not in self._delivered or self._delivered[key].value != figure.value
        return key[0].name == "container_allocated"  # it may hold a GPU with no process on it

    def _increase(self, key: _Key, total: _Figure) -> tuple[float, float]:
        """How much a counter has gained that has not been delivered, and since when."""
        last = self._delivered.get(key)
        if last and last.start == total.start:
            return max(0.0, total.value - last.value), min(last.time, total.time)
        if total.container_id and total.start > self._began:
            return total.value, total.start
        # It may have been counting before we were pushing. An earlier process has sent that part,
        # and a receiver adds up whatever it gets.
        self._delivered[key] = total
        return 0.0, total.time

    def _forget_gone(self, snapshot: Snapshot) -> None:
        """A container that is merely out of sight comes back with its old totals."""
        if snapshot.stale:
            return
        known = {None, *(container.id for container in snapshot.containers)}
        unwatched = {gpu.address for gpu in snapshot.gpus if not gpu.processes_known}
        self._delivered = {
            key: total
            for key, total in self._delivered.items()
            if total.container_id in known
            or (total.labels["gpu"] in unwatched and snapshot.time - total.time < UNWATCHED_SECONDS)
        }

    def _instrument(self, metric: Metric, points: list[sdk.NumberDataPoint]) -> sdk.Sum | sdk.Gauge:
        cumulative = sdk.AggregationTemporality.CUMULATIVE
        if metric.kind == COUNTER:
            temporality = sdk.AggregationTemporality.DELTA if self._delta else cumulative
            return sdk.Sum(points, temporality, is_monotonic=True)
        if _is_up_down(metric):
            return sdk.Sum(points, cumulative, is_monotonic=False)
        return sdk.Gauge(points)

    def _resource(self, snapshot: Snapshot) -> Resource:
        defaults = {
            "service.name": "rocm-exporter",
            "service.version": __version__,
            "service.instance.id": socket.gethostname(),  # tells a sidecar from its node's exporter
            "host.name": snapshot.hostname or socket.gethostname(),
        }
        return Resource(defaults).merge(self._from_variables)


def _series(snapshot: Snapshot) -> dict[_Key, tuple[dict[str, str], float]]:
    found: dict[_Key, tuple[dict[str, str], float]] = {}
    for metric in CATALOGUE:
        names = metric.label_names(snapshot)
        for values, value in metric.selector.series(snapshot):
            if value is not None:
                labels = {name: word for name, word in zip(names, values, strict=True) if word}
                found.setdefault((metric, values), (labels, float(value)))
    return found


def _is_up_down(metric: Metric) -> bool:
    """Whether it is an amount, which makes sense summed over GPUs."""
    return metric.unit == "By" or metric.otel_name == "hw.status"


def _nanos(seconds: float) -> int:
    """A float holds today's time to a microsecond. A remote's may be out of OTLP's range."""
    return round(min(max(seconds, 0), 2**33) * 1e6) * 1000
