"""Judges what a query asks of a label."""

import re
from collections.abc import Collection
from typing import NamedTuple

from rocm_exporter.metrics.compat.peer import LabelGap, Peer
from rocm_exporter.migration.names import shown
from rocm_exporter.migration.needs import Need, Purpose
from rocm_exporter.migration.outcome import Outcome, blocked, noted
from rocm_exporter.migration.promql import UNKNOWN, Matcher

# A scrape always adds the first two, our chart adds `node`, and the last two are the custom.
TARGET_LABELS = ("job", "instance", "node", "cluster", "cluster_name")
_ONLY_SIGNS = re.compile(r"[.*+?()^$|]*")


class KnownLabels(NamedTuple):
    served: Collection[str]  # on the metric
    of_targets: Collection[str]  # added by the team's scrape
    nearby: Collection[str]  # on any metric of an exporter that the query uses


def check_label(need: Need, peer: Peer, labels: KnownLabels) -> Outcome:
    label = need.label
    ours = peer.renamed_labels.get(label, label)
    if need.purpose is Purpose.DROPS:
        why = f"The label `{label}` is `{ours}` here. Add that where the query leaves it out."
        return blocked(why) if ours != label and ours in labels.served else Outcome()
    if label in labels.served or label == "__name__":
        return _of_value(need.matcher, peer)
    # A scrape gives a renamed label by copying ours, so only where there is one.
    if label in labels.of_targets and (ours == label or ours in labels.served):
        return _of_target_label(need) if ours == label else Outcome()
    if ours in labels.served and need.purpose is not Purpose.SHOWS:
        change = f"The label `{label}` is `{ours}` here."
        return Outcome(changes=(change,), renamed_labels=(label,))
    return _of_missing(need, peer.label_gap_of(ours), ours in labels.nearby)


def _of_value(matcher: Matcher | None, peer: Peer) -> Outcome:
    if not matcher or not _names_values(matcher):
        return Outcome()
    for values in peer.foreign_values:
        if matcher.label not in values.labels or (values.ours and _has(matcher, values.ours)):
            continue
        if _has(matcher, values.theirs):
            return blocked(f"`{written(matcher)}` matches none of our series. {values.why}")
        if values.ours and UNKNOWN not in matcher.value:
            return noted(f"Check `{written(matcher)}`. {values.why}")
    return Outcome()


def _of_target_label(need: Need) -> Outcome:
    if need.matcher and _names_values(need.matcher) and UNKNOWN not in need.matcher.value:
        return noted(f"Your scrape must give our targets `{written(need.matcher)}`.")
    if need.label in ("job", "instance") or need.purpose is Purpose.SHOWS:
        return Outcome()
    return noted(f"Your scrape must give our targets the label `{need.label}`.")


def _of_missing(need: Need, gap: LabelGap | None, is_nearby: bool) -> Outcome:
    missing, matcher = f"The label `{shown(need.label)}` is not served", need.matcher
    if need.purpose is Purpose.SHOWS:
        return noted(f"{missing}, so a legend or an alert shows nothing for it.")
    leaves_out_faults = gap and gap.tells_the_value and matcher and matcher.value != ".*"
    if matcher and accepts_none(matcher) and not leaves_out_faults:
        return noted(f"{missing}, so `{written(matcher)}` lets every series pass.")
    if not gap and is_nearby and need.purpose is Purpose.GROUPS:
        return Outcome()  # it is there for another of the query's metrics
    if not gap:
        why = f"{missing} on this metric. If your scrape adds it, say so with `--target-label`."
        return Outcome(blockers=(why,), unknown_labels=(need.label,))
    # A join on a label that neither side has still pairs them.
    is_harmless = need.purpose is Purpose.GROUPS or (
        need.purpose is Purpose.JOINS and not is_nearby
    )
    why = f"{missing} on this metric. {gap.why}"
    return noted(why) if is_harmless and gap.is_detail else blocked(why)


def _has(matcher: Matcher, pattern: str) -> bool:
    return bool(re.search(pattern, matcher.value, re.IGNORECASE))


def _names_values(matcher: Matcher) -> bool:
    return matcher.operator in ("=", "=~") and not _ONLY_SIGNS.fullmatch(matcher.value)


def accepts_none(matcher: Matcher) -> bool:
    """Whether a series that lacks the label passes. A variable's value is taken not to be empty.

    The user's pattern is never run, since Python's engine can take for ever on one.
    """
    takes_empty = not matcher.value
    if "~" in matcher.operator:
        bare = re.sub(r"^\((.*)\)$", r"\1", matcher.value.strip("^$"))
        choices = re.sub(r"\([^()]*\)", "x", bare).split("|")
        takes_empty = any(choice.strip("^$") in ("", ".*") for choice in choices)
    return takes_empty != matcher.operator.startswith("!")


def written(matcher: Matcher) -> str:
    return shown(f'{matcher.label}{matcher.operator}"{matcher.value}"')
