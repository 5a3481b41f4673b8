"""Judges what a query asks of a label."""

import re
import warnings
from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.migration.names import PEERS, shown
from rocm_exporter.migration.outcome import Outcome, blocked, noted
from rocm_exporter.migration.promql import UNKNOWN, Matcher

# A scrape always adds the first two, our chart adds `node`, and the last two are the custom.
TARGET_LABELS = ("job", "instance", "node", "cluster", "cluster_name")
_SERVED_SOMEWHERE = {
    label for peer in PEERS for metric in peer.metrics.values() for label in metric.selector.labels
}
_ONLY_SIGNS = re.compile(r"[.*+?()^$|]*")


class Purpose(Enum):
    SELECTS = auto()
    LISTS = auto()  # its values fill a variable
    JOINS = auto()
    GROUPS = auto()
    SHOWS = auto()  # in a legend or an annotation


class Need(NamedTuple):
    label: str
    purpose: Purpose
    matcher: Matcher | None = None


def judge_label(
    need: Need, peer: Peer, served: Collection[str], target_labels: Collection[str]
) -> Outcome:
    """`served` are the labels of the metric."""
    label = need.label
    if label in served or label == "__name__":
        return _of_value(need.matcher, peer)
    if label in target_labels:
        return _of_target_label(need)
    ours = peer.renamed_labels.get(label, label)
    if ours in served and need.purpose is not Purpose.SHOWS:
        change = f"The label `{label}` is `{ours}` here."
        return Outcome(changes=(change,), renamed_labels=(label,))
    return _of_missing(need, peer, ours)


def _of_value(matcher: Matcher | None, peer: Peer) -> Outcome:
    if not matcher or not _names_values(matcher):
        return Outcome()
    for foreign in peer.foreign_values:
        if matcher.label in foreign.labels and re.search(foreign.pattern, matcher.value):
            return blocked(f"`{_written(matcher)}` matches none of our series. {foreign.why}")
    return Outcome()


def _of_target_label(need: Need) -> Outcome:
    if need.matcher and _names_values(need.matcher):
        return noted(f"Your scrape must give our targets `{_written(need.matcher)}`.")
    if need.label in ("job", "instance") or need.purpose is Purpose.SHOWS:
        return Outcome()
    return noted(f"Your scrape must give our targets the label `{need.label}`.")


def _of_missing(need: Need, peer: Peer, ours: str) -> Outcome:
    gap = peer.label_gap_of(ours)
    missing = f"The label `{shown(need.label)}` is not served"
    if need.purpose is Purpose.SHOWS:
        return noted(f"{missing}, so a legend or an annotation shows nothing for it.")
    if need.matcher and _accepts_none(need.matcher):
        return noted(f"{missing}, so `{_written(need.matcher)}` lets every series pass.")
    is_elsewhere = ours in _SERVED_SOMEWHERE
    if need.purpose is Purpose.GROUPS and is_elsewhere and not gap:
        return Outcome()  # the other exporter's, in a query for both
    if not gap:
        why = f"{missing} on this metric. If your scrape adds it, say so with `--target-label`."
        return Outcome(blockers=(why,), unknown_labels=(need.label,))
    # A join on a label that neither side has still pairs them.
    is_harmless = need.purpose is Purpose.GROUPS or (
        need.purpose is Purpose.JOINS and not is_elsewhere
    )
    why = f"{missing} on this metric. {gap.why}"
    return noted(why) if is_harmless and gap.is_detail else blocked(why)


def _names_values(matcher: Matcher) -> bool:
    return (
        matcher.operator in ("=", "=~")
        and UNKNOWN not in matcher.value
        and not _ONLY_SIGNS.fullmatch(matcher.value)
    )


def _accepts_none(matcher: Matcher) -> bool:
    """Whether a series that lacks the label passes. A variable's value is taken not to be empty."""
    is_empty = not matcher.value
    if "~" in matcher.operator:
        try:
            with warnings.catch_warnings(action="ignore"):
                is_empty = bool(re.fullmatch(matcher.value, ""))
        except (re.error, RecursionError):  # Go's syntax, and not Python's
            return False
    return is_empty != matcher.operator.startswith("!")


def _written(matcher: Matcher) -> str:
    return shown(f'{matcher.label}{matcher.operator}"{matcher.value}"')
