"""What has been found about a query, or a part of one."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from rocm_exporter.migration.names import Served
from rocm_exporter.migration.promql import Selector


class Use(NamedTuple):
    """A selector that finds our series, once any change is made."""

    selector: Selector
    served: Served
    is_zero: bool = False  # of the served metric only the labels are wanted

    @property
    def is_changed(self) -> bool:
        return self.is_zero or self.served.is_stand_in


@dataclass(frozen=True)
class Outcome:
    blockers: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()  # why it, or a rule that it uses, must be rewritten
    notes: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    prefixes: tuple[str, ...] = ()  # that AMD's names have in it
    uses: tuple[Use, ...] = ()
    renamed_labels: tuple[str, ...] = ()
    unknown_labels: tuple[str, ...] = ()

    def __add__(self, other: "Outcome") -> "Outcome":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Outcome(*(tuple(dict.fromkeys(ours + theirs)) for ours, theirs in pairs))

    @property
    def finds_series(self) -> bool:
        return bool(self.routes) and not self.blockers

    def as_unused_choice(self) -> "Outcome":
        """Another choice gives the series that this one cannot."""
        return Outcome(notes=tuple(f"A part finds nothing: {why}" for why in self.blockers))

    def in_another_query(self) -> "Outcome":
        return replace(self, uses=(), renamed_labels=())


def total(outcomes: Iterable[Outcome]) -> Outcome:
    return sum(outcomes, Outcome())


def blocked(why: str) -> Outcome:
    return Outcome(blockers=(why,))


def noted(*notes: str) -> Outcome:
    return Outcome(notes=notes)
