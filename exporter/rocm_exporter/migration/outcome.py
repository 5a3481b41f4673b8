"""What has been found about a query, or a part of one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from rocm_exporter.metrics.compat.dcgm_peer import PARTITION, WORKLOAD
from rocm_exporter.migration.names import ServedMetric
from rocm_exporter.migration.promql import VectorSelector


class SelectorUse(NamedTuple):
    """A selector that finds our series, once any change is made."""

    selector: VectorSelector
    served: ServedMetric
    is_zero: bool = False  # of the served metric only the labels are wanted

    @property
    def is_changed(self) -> bool:
        return self.is_zero or self.served.is_stand_in

    @property
    def uneven_labels(self) -> frozenset[str]:
        """Those that some of our families have and others lack, which upsets a join."""
        peer, metric = self.served.peer, self.served.metric
        labels = WORKLOAD.intersection(metric.selector.labels)
        return labels | {PARTITION} if metric.name in peer.by_partition else labels


@dataclass(frozen=True)
class Outcome:
    blockers: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # why it, or a rule that it uses, must be rewritten
    notes: tuple[str, ...] = ()
    idle_parts: tuple[str, ...] = ()  # why a part finds nothing, though another part does
    routes: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()  # that AMD's names have in it
    uses: tuple[SelectorUse, ...] = ()
    renamed_labels: tuple[str, ...] = ()
    unknown_labels: tuple[str, ...] = ()

    def __add__(self, other: "Outcome") -> "Outcome":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Outcome(*(tuple(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))

    @property
    def finds_series(self) -> bool:
        return bool(self.routes) and not self.blockers

    def in_another_query(self) -> "Outcome":
        return replace(self, uses=(), renamed_labels=())


def total(outcomes: Iterable[Outcome]) -> Outcome:
    return sum(outcomes, Outcome())


def blocked(why: str) -> Outcome:
    return Outcome(blockers=(why,))


def noted(*notes: str) -> Outcome:
    return Outcome(notes=notes)
