"""What a query asks of the labels of its series."""

from collections.abc import Collection, Iterable
from enum import Enum, auto
from typing import NamedTuple

from rocm_exporter.migration.names import PEERS
from rocm_exporter.migration.promql import Matcher

_RENAMED = {theirs: ours for peer in PEERS for theirs, ours in peer.renamed_labels.items()}


class Purpose(Enum):
    SELECTS = auto()
    LISTS = auto()  # its values fill a variable
    JOINS = auto()
    GROUPS = auto()
    DROPS = auto()  # with `without` or `ignoring`, by the peer's name alone
    SHOWS = auto()  # in a legend, or an alert's annotations or labels


class Need(NamedTuple):
    label: str
    purpose: Purpose
    matcher: Matcher | None = None


Needs = frozenset[Need]


def needing(labels: Iterable[str], purpose: Purpose) -> Needs:
    return frozenset(Need(label, purpose) for label in labels)


def dropping(labels: Collection[str]) -> Needs:
    return needing(
        (each for each in labels if _RENAMED.get(each, each) not in labels), Purpose.DROPS
    )


def only(needs: Needs, labels: Collection[str]) -> Needs:
    return frozenset(need for need in needs if need.label in labels)


def less(needs: Needs, labels: Collection[str]) -> Needs:
    return needs - only(needs, labels)
