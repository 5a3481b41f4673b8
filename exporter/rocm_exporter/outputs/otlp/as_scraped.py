"""Makes each push what a scrape would have given Prometheus, so that its rules need no change."""

from collections.abc import Sequence

from msgspec.structs import replace
from opentelemetry.sdk.resources import Resource

from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.metric import COUNTER, Metric, SeriesSelector
from rocm_exporter.model import Snapshot
from rocm_exporter.outputs.otlp.messages import (
    Instrument,
    OtlpFamily,
    PushBatch,
    SeriesKey,
    SeriesPoint,
)
from rocm_exporter.outputs.otlp.resource import SERVICE, resource_of
from rocm_exporter.outputs.otlp.subjects import Subjects

# A sidecar repeats its node's series, and the rules count only the node's job.
SIDECAR_SERVICE = f"{SERVICE}-sidecar"
ENDING_SECONDS = 900  # for which a series' end is offered. By then Prometheus has ended it itself

_UP = Metric("up", "", "The exporter is running.", SeriesSelector((), lambda _: [((), 1)]))


class ScrapeBatcher:
    """Owns the series that the receiver takes to be alive."""

    def __init__(self, metrics: Sequence[Metric] = CATALOGUE, *, is_sidecar: bool = False) -> None:
        self._families = {metric: _family(metric, metric.prometheus_name) for metric in metrics}
        self._families[_UP] = _family(_UP, "up")
        pushed = Metric(
            "exporter_pushed_gpus",
            "",
            "The GPUs that further pushes will cover, which is 0 at a clean stop.",
            SeriesSelector((), lambda each: [((), 0 if self.is_stopping else len(each.gpus))]),
        )
        self._families[pushed] = _family(pushed, pushed.prometheus_name)
        self.is_stopping = False
        self._is_sidecar = is_sidecar
        self._subjects = Subjects(keeps_labels=True)
        self._alive: dict[SeriesKey, SeriesPoint] = {}

    def batch(self, snapshot: Snapshot, now: float) -> PushBatch:
        present = {
            key: SeriesPoint(key, self._families[metric], subject.blank_point, 0, now, value)
            for metric, series in self._subjects.of(snapshot, list(self._families))
            for key, subject, value in series
            if subject.blank_point is not None
        }
        gone = {
            key: entry
            for key, entry in self._alive.items()
            if key not in present and now - entry.time < ENDING_SECONDS
        }
        self._alive = present | gone
        # Unless it is told of the end, Prometheus goes on giving the last value for five minutes.
        ends = [replace(entry, time=now, value=None) for entry in gone.values()]
        return PushBatch(self._resource(snapshot), [*present.values(), *ends])

    def delivered(self, batch: PushBatch) -> None:
        for entry in batch.entries:
            if entry.value is None:
                del self._alive[entry.key]

    def _resource(self, snapshot: Snapshot) -> Resource:
        """Prometheus makes `job` and `instance` from the service. VictoriaMetrics must be told."""
        if self._is_sidecar:
            resource = resource_of(snapshot, SIDECAR_SERVICE)
        else:  # a pod's name changes with each upgrade, and would then be counted twice
            resource = resource_of(snapshot, instance=snapshot.hostname)
        job, instance = (resource.attributes[f"service.{key}"] for key in ("name", "instance.id"))
        return Resource({"job": job, "instance": instance}).merge(resource)


def _family(metric: Metric, name: str) -> OtlpFamily:
    """It has no unit, which a receiver would add to the name."""
    instrument = Instrument.COUNTER if metric.kind == COUNTER else Instrument.GAUGE
    return OtlpFamily(name, metric.help, "", instrument)
