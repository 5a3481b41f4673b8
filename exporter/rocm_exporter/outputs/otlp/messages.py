"""What a push is made of, and how it is written as OTLP's protobuf messages."""

import enum
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2
from opentelemetry.sdk.resources import Resource

from rocm_exporter import __version__
from rocm_exporter.metrics.metric import Metric
from rocm_exporter.model import Frozen
from rocm_exporter.outputs.otlp.transport import ExportRequest

DataPoint = metrics_pb2.NumberDataPoint
SeriesKey = tuple[Metric, tuple[str, ...]]  # of a series: its metric, and the values of its labels


class Instrument(enum.Enum):
    GAUGE = enum.auto()
    UP_DOWN = enum.auto()
    COUNTER = enum.auto()
    DELTA_COUNTER = enum.auto()


class OtlpFamily(NamedTuple):
    name: str
    help: str
    unit: str
    instrument: Instrument


class SeriesPoint(Frozen, frozen=True):
    """One point of one series. Times are Unix seconds."""

    key: SeriesKey
    family: OtlpFamily
    blank: DataPoint  # with its attributes
    start: float  # 0 if it has none
    time: float
    value: float | None  # None says that the series has ended


class PushBatch(NamedTuple):
    resource: Resource
    entries: Sequence[SeriesPoint]

    @property
    def request(self) -> ExportRequest:
        request = ExportRequest()
        own = request.resource_metrics.add()
        own.resource.attributes.extend(_pairs(self.resource.attributes))
        scope = own.scope_metrics.add()
        scope.scope.name, scope.scope.version = "rocm_exporter", __version__
        by_family: dict[OtlpFamily, list[SeriesPoint]] = {}
        for family, run in itertools.groupby(self.entries, attrgetter("family")):
            by_family.setdefault(family, []).extend(run)
        for family, entries in by_family.items():
            _write(scope.metrics.add(), family, entries)
        return request

    def halves(self) -> tuple["PushBatch", "PushBatch"]:
        """The older points first, since Prometheus gives each request's times to `target_info`."""
        entries = sorted(self.entries, key=lambda entry: entry.time)
        middle = len(entries) // 2
        return PushBatch(self.resource, entries[:middle]), PushBatch(
            self.resource, entries[middle:]
        )


def blank_point(attributes: Mapping[str, object]) -> DataPoint:
    return DataPoint(attributes=_pairs(attributes))


def _write(message: metrics_pb2.Metric, family: OtlpFamily, entries: Sequence[SeriesPoint]) -> None:
    message.name, message.description, message.unit, instrument = family
    if instrument is not Instrument.GAUGE:
        message.sum.is_monotonic = instrument is not Instrument.UP_DOWN
        message.sum.aggregation_temporality = (
            metrics_pb2.AGGREGATION_TEMPORALITY_DELTA
            if instrument is Instrument.DELTA_COUNTER
            else metrics_pb2.AGGREGATION_TEMPORALITY_CUMULATIVE
        )
    written = (message.gauge if instrument is Instrument.GAUGE else message.sum).data_points
    for entry in entries:
        point, value = entry.blank, entry.value
        point.start_time_unix_nano, point.time_unix_nano = _nanos(entry.start), _nanos(entry.time)
        point.as_double = math.nan if value is None else value
        point.flags = metrics_pb2.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK if value is None else 0
        written.append(point)  # which copies it


def _pairs(attributes: Mapping[str, object]) -> list[KeyValue]:
    return [KeyValue(key=key, value=_value(value)) for key, value in attributes.items()]


def _value(value: object) -> AnyValue:
    if isinstance(value, tuple):
        return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    return AnyValue(string_value=str(value))


@functools.lru_cache(maxsize=256)
def _nanos(seconds: float) -> int:
    """A float holds today's time to a microsecond. A remote's may be out of OTLP's range."""
    return round(min(max(seconds, 0), 2**33) * 1e6) * 1000
