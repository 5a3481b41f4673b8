"""What has been found about a query, or a part of one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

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


@dataclass(frozen=True)
class Outcome:
    blockers: tuple[str, ...] = ()
    # Three kinds of blocker, which do no harm where another part of the query does the work.
    never_true: tuple[str, ...] = ()
    has_other_sensor: tuple[str, ...] = ()  # the query also names the one that the GPU has
    other_gpus: tuple[str, ...] = ()  # it is meant for another model, or for partitions
    false_alarms: tuple[str, ...] = ()  # why it is true of a healthy GPU
    if_partitioned: tuple[str, ...] = ()  # what would block it, were the team's GPUs partitioned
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

    def is_blocked_only_by(self, reasons: Iterable[str]) -> bool:
        return bool(self.blockers) and {*self.blockers} <= {*reasons}

    def in_another_query(self) -> "Outcome":
        return replace(self, uses=(), renamed_labels=())


def total(outcomes: Iterable[Outcome]) -> Outcome:
    return sum(outcomes, Outcome())


def blocked(why: str) -> Outcome:
    return Outcome(blockers=(why,))


def noted(*notes: str) -> Outcome:
    return Outcome(notes=notes)
