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
from rocm_exporter.model import Snapshot
from rocm_exporter.outputs.catalogue import CATALOGUE
from rocm_exporter.outputs.metric import COUNTER, Metric
from rocm_exporter.outputs.otlp.attributes import AttributeMapper
from rocm_exporter.sampling.freshness import aged

SCOPE = InstrumentationScope("rocm_exporter", __version__)

_Key = tuple[Metric, tuple[str, ...]]  # with the values of its labels


class _Total(NamedTuple):
    value: float
    time: float
    start: float  # since when it has counted
    origin: float  # when its container or exporter started
    container_id: str | None


class Batch(NamedTuple):
    data: sdk.MetricsData
    totals: dict[_Key, _Total]


class Batcher:
    """`began` is when pushing began. All times are Unix seconds."""

    def __init__(self, began: float, *, delta: bool) -> None:
        self._began, self._delta = began, delta
        self._delivered: dict[_Key, _Total] = {}
        self._from_variables = OTELResourceDetector().detect()

    def batch(self, snapshot: Snapshot, now: float) -> Batch:
        self._forget_gone(snapshot)
        totals: dict[_Key, _Total] = {}
        mapper = AttributeMapper(
            {gpu.address: gpu.info for gpu in snapshot.gpus}, snapshot.exporter.container_labels
        )
        points: dict[Metric, list[sdk.NumberDataPoint]] = {}
        for key, labels, value, start, time in self._figures(snapshot, now, totals):
            metric = key[0]
            if (attributes := mapper.attributes(metric.otel_name, labels)) is not None:
                point = sdk.NumberDataPoint(attributes, _nanos(start), _nanos(time), value)
                points.setdefault(metric, []).append(point)
        metrics = [
            sdk.Metric(metric.otel_name, metric.help, metric.unit, self._instrument(metric, own))
            for metric, own in points.items()
        ]
        scopes = [sdk.ScopeMetrics(SCOPE, metrics, "")]
        return Batch(
            sdk.MetricsData([sdk.ResourceMetrics(self._resource(snapshot), scopes, "")]), totals
        )

    def delivered(self, batch: Batch) -> None:
        self._delivered |= batch.totals

    def _figures(
        self, snapshot: Snapshot, now: float, totals: dict[_Key, _Total]
    ) -> Iterator[tuple[_Key, Mapping[str, str], float, float, float]]:
        """Each series to send, with its value, start and time. Puts its counters in `totals`."""
        read_at = {gpu.address: gpu.last_success_time for gpu in snapshot.gpus}
        starts = {container.id: container.start_time for container in snapshot.containers}
        departed = {container.id for container in snapshot.containers if not container.running}
        # What outlives the readings, such as `up`, is true now, and they were true when read.
        lasting = _series(aged(snapshot, math.inf))
        for key, (labels, value) in _series(snapshot).items():
            metric, container_id = key[0], labels.get("container_id")
            origin = starts.get(container_id or "") or snapshot.exporter.start_time
            if not origin or metric.name.startswith("exporter_otlp_"):  # a sidecar's are its own
                origin = self._began
            time = now if key in lasting else read_at.get(labels.get("gpu", "")) or snapshot.time
            time = max(time, origin)
            if metric.kind == COUNTER:
                total = _Total(value, time, origin, origin, container_id)
                last = self._delivered.get(key)
                # A container that has left is sent once more, or its last joules would be lost.
                if container_id not in departed or not last or last.value != value:
                    totals[key], amount, start = self._count(key, total)
                    yield key, labels, amount, start, time
            elif container_id not in departed or metric.name == "container_allocated":
                yield key, labels, value, origin if _is_up_down(metric) else 0, time

    def _count(self, key: _Key, total: _Total) -> tuple[_Total, float, float]:
        """The total to remember, and the value and start to send."""
        last = self._delivered.get(key)
        if last and last.origin == total.origin:
            if total.value < last.value:  # a container came back to a GPU that had forgotten it
                total = total._replace(start=min(last.time, total.time))
                return total, total.value, total.start
            total = total._replace(start=last.start)
            if self._delta:
                return total, total.value - last.value, min(last.time, total.time)
        elif self._delta and not (total.container_id and total.origin > self._began):
            # It was counting before we were pushing. That part may have been sent by an earlier
            # process, and a receiver adds up whatever it gets.
            self._delivered[key] = total
            return total, 0.0, total.time
        return total, total.value, total.start

    def _forget_gone(self, snapshot: Snapshot) -> None:
        if not snapshot.stale:  # a stale one lists no containers, but they may be there
            known = {None, *(container.id for container in snapshot.containers)}
            self._delivered = {k: t for k, t in self._delivered.items() if t.container_id in known}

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
        for values, value in metric.reader.series(snapshot):
            if value is not None:
                labels = {name: text for name, text in zip(names, values, strict=True) if text}
                found.setdefault((metric, values), (labels, float(value)))
    return found


def _is_up_down(metric: Metric) -> bool:
    """Whether it is an amount, which makes sense summed over GPUs."""
    return metric.unit == "By" or metric.otel_name == "hw.status"


def _nanos(seconds: float) -> int:
    """A float holds today's time to a microsecond. A remote's may be out of OTLP's range."""
    return round(min(max(seconds, 0), 2**33) * 1e6) * 1000
