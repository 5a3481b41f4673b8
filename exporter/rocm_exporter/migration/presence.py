"""Whether a selector has series on one model of GPU, and which."""

import itertools
import re

from rocm_exporter.metrics.compat.dcgm_peer import DCGM, PARTITION, WORKLOAD
from rocm_exporter.migration.labels import accepts_none, written
from rocm_exporter.migration.names import OWN, ServedMetric
from rocm_exporter.migration.needs import Needs, Purpose
from rocm_exporter.migration.outcome import Outcome, blocked
from rocm_exporter.migration.profiles import (
    OTHER_SENSORS,
    PARTITIONS,
    GpuProfile,
    RecordedSeries,
    is_recorded,
)
from rocm_exporter.migration.promql import UNKNOWN, Matcher, tokens_of

_MODEL_LABELS = ("modelName", "card_series")
_MODEL = re.compile(r"(?i)MI\d+[AX]?|Radeon")
_FAMILY_LENGTH = len("102-G302")  # one model has several part numbers, which start alike
_PARTITION_MODE = "gpu_compute_partition_type"
_SENSOR = re.compile("|".join(other for other, _ in OTHER_SENSORS.values()))


def series_of(served: ServedMetric, needs: Needs, gpu: GpuProfile) -> list[RecordedSeries]:
    matchers = [need.matcher for need in needs if need.matcher]
    return [
        series
        for series in gpu.series(served.metric.prometheus_name)
        if all(m.accepts(series.labels[m.label]) for m in matchers if m.label in series.labels)
    ]


def check_presence(served: ServedMetric, needs: Needs, gpu: GpuProfile) -> Outcome:
    name = served.metric.prometheus_name
    if series_of(served, needs, gpu) or (served.peer is OWN and not is_recorded(name)):
        return Outcome()
    why = f"`{name}` has no series on {gpu.title}."
    if others := [series.labels for series in gpu.series(name)]:
        label, values = next(iter(others[0])), (f"`{v}`" for each in others for v in each.values())
        why = f"On {gpu.title}, `{name}` has the `{label}` {', '.join(values)}, and no other."
    # Our own metrics have no label for the model, by which a query could name its GPUs.
    return Outcome(blockers=(why,), other_gpus=(why,) * (served.peer is OWN))


def other_sensor(served: ServedMetric, needs: Needs, gpu: GpuProfile) -> ServedMetric | None:
    """What can stand in for a metric that the GPU lacks."""
    name, _ = OTHER_SENSORS.get(served.metric.prometheus_name, ("", ""))
    if gpu.series(served.metric.prometheus_name) or not gpu.series(name):
        return None
    metric = served.peer.metrics[name]
    lost = {*served.metric.selector.labels} - {*metric.selector.labels}
    if any(need.label in lost and need.purpose is Purpose.SELECTS for need in needs):
        return None
    return served._replace(metric=metric, is_stand_in=True)


def sensors_in(query: str) -> frozenset[str]:
    """Those that it names outside its comments, of the metrics that can stand in for others."""
    tokens = tokens_of(query) if _SENSOR.search(query) else ()
    return frozenset(name for token in tokens for name in _SENSOR.findall(token.text))


def selects_gpus(query: str) -> bool:
    """Whether it has a matcher on the model, or on how the GPU is partitioned."""
    labels = (*_MODEL_LABELS, "card_model", PARTITION, _PARTITION_MODE)
    pairs = itertools.pairwise(token.text for token in tokens_of(query))
    return any(label in labels and sign in ("=", "!=", "=~", "!~") for label, sign in pairs)


def check_selected_gpus(served: ServedMetric, needs: Needs, gpu: GpuProfile) -> Outcome:
    """A selector may leave out a model, or partitions, on purpose."""
    for matcher in sorted(need.matcher for need in needs if need.matcher):
        is_served = matcher.label in served.metric.selector.labels
        if is_served and UNKNOWN not in matcher.value and _leaves_out(matcher, served, gpu):
            why = f"`{written(matcher)}` matches no series of {gpu.title}."
            return Outcome(blockers=(why,), other_gpus=(why,))
    return Outcome()


def _leaves_out(matcher: Matcher, served: ServedMetric, gpu: GpuProfile) -> bool:
    if matcher.label == PARTITION and PARTITION in uneven_labels(served, gpu):
        return not any(matcher.accepts(str(index)) for index in range(PARTITIONS))
    if matcher.label == PARTITION:
        return not accepts_none(matcher)
    if matcher.label == _PARTITION_MODE:
        modes = ("dpx", "tpx", "qpx", "cpx") if gpu.is_partitioned else ("spx", "none")
        return not any(map(matcher.accepts, modes))
    if matcher.label == "card_model":
        family = gpu.part_number[:_FAMILY_LENGTH]
        names_family = family and family in matcher.value and "!" not in matcher.operator
        return not (matcher.accepts(gpu.part_number) or names_family)
    if matcher.label not in _MODEL_LABELS:
        return False
    if "~" not in matcher.operator:
        return bool(_MODEL.search(matcher.value)) and not matcher.accepts(gpu.model)
    models = [_MODEL.search(choice) for choice in matcher.value.split("|")]
    is_named = any(model and model[0].lower() in gpu.model.lower() for model in models)
    return is_named if matcher.operator == "!~" else all(models) and not is_named


def check_workload(served: ServedMetric, needs: Needs, gpu: GpuProfile, is_joined: bool) -> Outcome:
    """`is_joined` is false if the query has only metrics that pair up with no workload's name."""
    name, peer = served.metric.prometheus_name, served.peer
    labels = WORKLOAD.intersection(served.metric.selector.labels)
    if peer is not DCGM or name in peer.by_partition:
        return Outcome()
    asked = {
        need.purpose
        for need in needs
        if peer.renamed_labels.get(need.label, need.label) in labels
        and not (need.matcher and accepts_none(need.matcher))
    }
    why = f"`{name}` is the board's, so on partitions it names no workload."
    fatal = {Purpose.SELECTS, Purpose.LISTS, *([Purpose.JOINS] * is_joined)}
    if gpu.is_partitioned and asked & fatal:
        return blocked(why)
    return Outcome(notes=(why,) * (Purpose.GROUPS in asked))


def uneven_labels(served: ServedMetric, gpu: GpuProfile) -> frozenset[str]:
    """Those that some of our families have and others lack, which upsets a join."""
    peer, name = served.peer, served.metric.prometheus_name
    labels = WORKLOAD.intersection(served.metric.selector.labels)
    if gpu.is_partitioned and peer is DCGM:
        labels = labels | {PARTITION} if name in peer.by_partition else frozenset()
    return labels.union(*(series.labels for series in gpu.series(name)))
