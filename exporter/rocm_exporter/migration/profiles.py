"""The models of GPU that a team can name, and what the exporter serves for each.

profiles.json is recorded from the exporter, on the demo's nodes, by tests/migration/recording.py.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources

import msgspec

from rocm_exporter.metrics.compat import xid
from rocm_exporter.migration.values import Bounds, HealthyState, Values

DEFAULT_PROFILE = "mi300x"
PARTITIONED = {"mi300x": "mi300x-cpx"}  # the same boards, once they are partitioned
PARTITIONS = 8  # of each of those boards
# For a GPU that lacks one of AMD's metrics: the metric of the nearest sensor, and how it differs.
OTHER_SENSORS = {
    "gpu_edge_temperature": ("gpu_junction_temperature", "runs hotter, so review any threshold"),
    "gpu_hbm_temperature": ("gpu_memory_temperature", "is one series for all the stacks"),
    "gpu_average_package_power": ("gpu_package_power", "is not averaged"),
    "gpu_package_power": ("gpu_average_package_power", "is averaged"),
    "gpu_mma_activity": ("gpu_vcn_busy_instantaneous", "is the mean of the video engines"),
    "gpu_vcn_busy_instantaneous": ("gpu_mma_activity", "is of all the video engines"),
}
# The labels that tell apart the series of one metric on one GPU.
SUBJECT_LABELS = ("sensor", "clock", "clock_type", "rail", "cause", "hbm_index", "link_index")
XID_VALUES = frozenset((0, *(each.code for each in xid.XIDS)))


class RecordedSeries(msgspec.Struct, frozen=True, omit_defaults=True):
    metric: str
    profiles: tuple[str, ...] = ()
    labels: dict[str, str] = {}  # of SUBJECT_LABELS
    possible: tuple[float, float | None] | None = None
    healthy: dict[HealthyState, Bounds] = {}
    rates: dict[HealthyState, Bounds] = {}
    is_use: bool = False

    @property
    def values(self) -> Values:
        low, high = self.possible or (-math.inf, None)
        possible = Bounds(low, math.inf if high is None else high)
        counted = {
            state: Bounds(1, math.inf) if rate.high else Bounds(0, 0)
            for state, rate in self.rates.items()
        }
        xids = XID_VALUES if self.metric == xid.NAME else None
        return Values(possible, self.healthy or counted, self.rates, self.is_use, xids)


class GpuProfile(msgspec.Struct, frozen=True):
    name: str
    model: str  # as the labels have it
    part_number: str  # empty where the driver gives none
    is_partitioned: bool

    @property
    def title(self) -> str:
        model = self.model.removeprefix("AMD ").removeprefix("Instinct ")
        if self.is_partitioned:
            return f"a partitioned {model}"
        return f"an {model}" if model.startswith("MI") else f"a {model}"

    def series(self, metric: str) -> list[RecordedSeries]:
        return [each for each in _by_metric().get(metric, ()) if self.name in each.profiles]


class ProfileRecord(msgspec.Struct, frozen=True):
    profiles: list[GpuProfile]
    series: list[RecordedSeries]


@functools.cache
def recorded() -> ProfileRecord:
    content = resources.files(__package__).joinpath("profiles.json").read_bytes()
    return msgspec.json.decode(content, type=ProfileRecord)


def profiles_named(names: Iterable[str]) -> list[GpuProfile]:
    by_name = {profile.name: profile for profile in recorded().profiles}
    return [by_name[name] for name in dict.fromkeys(names)]


def is_recorded(metric: str) -> bool:
    """Of our own metrics, only those are that depend on the model."""
    return metric in _by_metric()


@functools.cache
def _by_metric() -> Mapping[str, Sequence[RecordedSeries]]:
    by_metric: dict[str, list[RecordedSeries]] = {}
    for series in recorded().series:
        by_metric.setdefault(series.metric, []).append(series)
    return by_metric
