"""What each series is about. Its attributes are worked out once, for as long as it lasts."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocm_exporter.metrics.metric import Metric
from rocm_exporter.model import Snapshot
from rocm_exporter.outputs.otlp.attributes import AttributeMapper
from rocm_exporter.outputs.otlp.messages import DataPoint, SeriesKey, blank_point


class Subject(NamedTuple):
    container_id: str
    gpu: str
    place: tuple[str, str, str]  # those two, and the partition
    blank_point: DataPoint | None  # None for a series that the conventions have no place for


class Subjects:
    def __init__(self, *, keeps_labels: bool = False) -> None:
        self._keeps_labels = keeps_labels  # as they are, and not by the conventions
        self._known: dict[SeriesKey, Subject] = {}
        self._described_by: object = None

    def of(
        self, snapshot: Snapshot, metrics: Sequence[Metric]
    ) -> Iterator[tuple[Metric, list[tuple[SeriesKey, Subject, float]]]]:
        """Each metric that has series, with their values."""
        infos = {gpu.address: gpu.info for gpu in snapshot.gpus}
        described_by = infos, snapshot.exporter.container_labels
        mapper = None if self._keeps_labels else AttributeMapper(*described_by)
        earlier = self._known if described_by == self._described_by else {}
        known: dict[SeriesKey, Subject] = {}  # so that series that have gone are forgotten
        self._known, self._described_by = known, described_by
        for metric in metrics:
            series = []
            for values, value in metric.selector.series(snapshot):
                if value is not None and (key := (metric, values)) not in known:
                    subject = known[key] = earlier.get(key) or _subject(key, snapshot, mapper)
                    series.append((key, subject, float(value)))
            if series:
                yield metric, series


def _subject(key: SeriesKey, snapshot: Snapshot, mapper: AttributeMapper | None) -> Subject:
    metric, values = key
    names = metric.label_names(snapshot)
    labels = {name: word for name, word in zip(names, values, strict=True) if word}
    attributes = mapper.attributes(metric.otel_name, labels) if mapper else labels
    container_id, gpu = labels.get("container_id", ""), labels.get("gpu", "")
    place = container_id, gpu, labels.get("partition", "")
    return Subject(
        container_id, gpu, place, None if attributes is None else blank_point(attributes)
    )
