"""Makes each push's points from a snapshot, and remembers which totals have been delivered.

The SDK's own instruments are not used: they stamp every reading with the time of the push, and
give every counter the start time of the process.
"""

import math
from collections.abc import Iterator, Sequence

from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.metric import COUNTER, Metric, text
from rocm_exporter.model import Frozen, Snapshot
from rocm_exporter.outputs.otlp.messages import (
    Instrument,
    OtlpFamily,
    PushBatch,
    SeriesKey,
    SeriesPoint,
)
from rocm_exporter.outputs.otlp.resource import resource_of
from rocm_exporter.outputs.otlp.subjects import Subject, Subjects
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.usage.totals import UNWATCHED_SECONDS

SAME_MOMENT_SECONDS = 0.002  # Prometheus keeps times to the millisecond

_HELD = "container_held_seconds_total"
# A store carries these over a restart.
_CARRIED = (
    "energy_joules_total",
    "unattributed_energy_joules_total",
    "busy_seconds_total",
    "partition_busy_seconds_total",
)
# The driver counts it from each process's start, so it may be older than its container's account.
_OLDER_THAN_ITS_ACCOUNT = "container_evicted_seconds_total"

_Starts = dict[tuple[str, str, str], float | None]  # by a subject's place


class _SeriesValue(Frozen, frozen=True):
    subject: Subject
    value: float
    start: float  # since when it has counted
    time: float


class Batcher:
    """`began` is when pushing began. All times are Unix seconds."""

    def __init__(self, began: float, *, delta: bool, metrics: Sequence[Metric] = CATALOGUE) -> None:
        self._began, self._delta, self._metrics = began, delta, metrics
        self._subjects = Subjects()
        self._delivered: dict[SeriesKey, _SeriesValue] = {}
        self._offered: dict[
            SeriesKey, _SeriesValue
        ] = {}  # in the last batch, which may have arrived

    def batch(self, snapshot: Snapshot, now: float) -> PushBatch:
        self._forget_gone(snapshot)
        departed, entries = _departed(snapshot), []
        offered: dict[SeriesKey, _SeriesValue] = {}
        for metric, figures in self._figures(snapshot, now):
            instrument = self._instrument(metric)
            family = OtlpFamily(metric.otel_name, metric.help, metric.unit, instrument)
            has_start = instrument is not Instrument.GAUGE
            is_delta = instrument is Instrument.DELTA_COUNTER
            for key, figure in figures:
                subject = figure.subject
                if subject.blank_point is None:
                    continue
                if subject.container_id in departed and not self._outlives_container(key, figure):
                    continue
                offered[key] = figure
                value, start = figure.value, figure.start if has_start else 0
                if is_delta:
                    value, start = self._increase(key, figure)
                entries.append(
                    SeriesPoint(key, family, subject.blank_point, start, figure.time, value)
                )
        self._offered = offered
        return PushBatch(resource_of(snapshot), entries)

    def delivered(self, batch: PushBatch) -> None:
        """It is the last batch, or a part of that."""
        counters = Instrument.COUNTER, Instrument.DELTA_COUNTER
        for entry in batch.entries:
            if entry.family.instrument in counters:
                self._delivered[entry.key] = self._offered[entry.key]

    def _instrument(self, metric: Metric) -> Instrument:
        if metric.kind == COUNTER:
            return Instrument.DELTA_COUNTER if self._delta else Instrument.COUNTER
        is_amount = metric.unit == "By" or metric.otel == "hw.status"  # to be summed over GPUs
        return Instrument.UP_DOWN if is_amount else Instrument.GAUGE

    def _figures(
        self, snapshot: Snapshot, now: float
    ) -> Iterator[tuple[Metric, list[tuple[SeriesKey, _SeriesValue]]]]:
        # A sick GPU's last success stands still, while its memory and its holders go on changing.
        read_at = {gpu.address: gpu.last_success_time for gpu in snapshot.gpus if gpu.up}
        starts_of_use = _starts_of_use(snapshot)
        starts = {_HELD: _starts_of_holds(snapshot)} | dict.fromkeys(
            _CARRIED, _carried_starts(snapshot)
        )
        # What outlives the readings, such as `up`, is true now, and they were true when read.
        lasting = _with_series(aged(snapshot, math.inf), self._metrics)
        for metric, series in self._subjects.of(snapshot, self._metrics):
            is_lasting = metric in lasting
            is_own = metric.name.startswith("exporter_otlp_")  # even in a sidecar
            usual_start = (not is_own and snapshot.exporter.start_time) or self._began
            own_starts, figures = starts.get(metric.name, starts_of_use), []
            for key, subject, value in series:
                start = own_starts.get(subject.place) or usual_start
                time = now if is_lasting else read_at.get(subject.gpu) or snapshot.time
                time = self._in_order(key, value, max(time, start), now)
                figures.append((key, _SeriesValue(subject, value, start, time)))
            yield metric, figures

    def _in_order(self, key: SeriesKey, value: float, time: float, now: float) -> float:
        """For a series that goes back, or has two values at one time, Prometheus refuses all."""
        last = self._offered.get(key)
        if not last or time > last.time + SAME_MOMENT_SECONDS or last.time > now:
            return time  # the third is for a clock that was set back
        # A delta at the same time would be a 0 beside what was sent then.
        is_repeat = value == last.value and not (self._delta and key[0].kind == COUNTER)
        return last.time if is_repeat else now

    def _outlives_container(self, key: SeriesKey, figure: _SeriesValue) -> bool:
        """A total is sent until it has arrived, or a container's last joules would be lost."""
        if key[0].kind == COUNTER:
            return key not in self._delivered or self._delivered[key].value != figure.value
        return key[0].name == "container_allocated"

    def _increase(self, key: SeriesKey, total: _SeriesValue) -> tuple[float, float]:
        """How much a counter has gained that has not been delivered, and since when."""
        last = self._delivered.get(key)
        if last and last.start == total.start:
            return max(0.0, total.value - last.value), min(last.time, total.time)
        is_new = total.subject.container_id and total.start > self._began
        if is_new and key[0].name != _OLDER_THAN_ITS_ACCOUNT:
            return total.value, total.start
        # It may have been counting before we were pushing. An earlier process has sent that part,
        # and a receiver adds up whatever it gets.
        self._delivered[key] = total
        return 0.0, total.time

    def _forget_gone(self, snapshot: Snapshot) -> None:
        """A container that is merely out of sight comes back with its old totals."""
        if snapshot.stale:
            return
        known = {"", *(container.id for container in snapshot.containers)}
        known |= {hold.holder.id for hold in snapshot.holds}
        unwatched = {gpu.address for gpu in snapshot.gpus if not gpu.processes_known}
        self._delivered = {
            key: total
            for key, total in self._delivered.items()
            if total.subject.container_id in known
            or (total.subject.gpu in unwatched and snapshot.time - total.time < UNWATCHED_SECONDS)
        }


def _with_series(snapshot: Snapshot, metrics: Sequence[Metric]) -> set[Metric]:
    return {m for m in metrics if any(v is not None for _, v in m.selector.series(snapshot))}


def _departed(snapshot: Snapshot) -> set[str]:
    """Those that neither run nor hold a GPU."""
    gone = {container.id for container in snapshot.containers if not container.running}
    gone |= {hold.holder.id for hold in snapshot.holds if hold.has_ended}
    here = {container.id for container in snapshot.containers if container.running}
    here |= {hold.holder.id for hold in snapshot.holds if not hold.has_ended}
    return gone - here - {""}


def _starts_of_use(snapshot: Snapshot) -> _Starts:
    return {
        (container.id, use.gpu, text(use.partition)): use.start_time or container.start_time
        for container in snapshot.containers
        for use in container.usage
    }


def _starts_of_holds(snapshot: Snapshot) -> _Starts:
    return {(h.holder.id, h.gpu, text(h.partition)): h.start_time for h in snapshot.holds}


def _carried_starts(snapshot: Snapshot) -> _Starts:
    return {
        ("", gpu.address, text(partition)): gpu.readings.counters.carried_since
        for gpu in snapshot.gpus
        if gpu.readings
        for partition in (None, *(each.index for each in gpu.readings.partitions))
    }
