"""Another exporter: what we serve under its names, and where we differ from it.

`migrate` and the manual's list both read this, so neither can promise what is not served.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import cached_property
from typing import NamedTuple

from rocm_exporter.metrics.metric import Metric


class Caveat(NamedTuple):
    """How served metrics differ from the peer's."""

    names: tuple[str, ...]  # these may have a `*`
    words: str


class Gap(NamedTuple):
    """Metrics that we do not serve."""

    names: tuple[str, ...]  # these may have a `*`
    why: str
    nearest: str


class LabelGap(NamedTuple):
    """Labels that the peer has and we lack, on all metrics or on some."""

    labels: tuple[str, ...]
    why: str
    is_detail: bool = False  # grouping by it still gives each GPU its right figure
    tells_the_value: bool = False  # so a matcher on it is a condition, and cannot be left out


class ForeignValues(NamedTuple):
    """Values that a label has only on the peer."""

    labels: tuple[str, ...]
    theirs: str  # a pattern; found in a matcher's text, it means that none of our series match
    why: str
    ours: str = ""  # unless this one is found too


@dataclass(frozen=True, eq=False)
class Peer:
    title: str
    route: str
    metrics: Mapping[str, Metric]  # by name, with no prefix
    caveats: Sequence[Caveat] = ()
    gaps: Sequence[Gap] = ()
    label_gaps: Sequence[LabelGap] = ()
    foreign_values: Sequence[ForeignValues] = ()
    stand_ins: Mapping[str, str] = field(default_factory=dict)  # their name, and the served one
    renamed_labels: Mapping[str, str] = field(default_factory=dict)  # theirs, and ours
    by_partition: frozenset[str] = frozenset()  # where the other metrics lack the partition's label
    telling_labels: frozenset[str] = frozenset()  # a selector with no name is theirs if it has one

    @cached_property
    def labels(self) -> frozenset[str]:
        return frozenset(label for each in self.metrics.values() for label in each.selector.labels)

    def caveats_of(self, name: str) -> list[str]:
        return [caveat.words for caveat in self.caveats if _is_among(name, caveat.names)]

    def gap_of(self, name: str) -> Gap | None:
        return next((gap for gap in self.gaps if _is_among(name, gap.names)), None)

    def label_gap_of(self, label: str) -> LabelGap | None:
        return next((gap for gap in self.label_gaps if _is_among(label, gap.labels)), None)


def _is_among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
