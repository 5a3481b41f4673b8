"""Judges one selector: its metric, and the labels that the query needs of it."""

from collections.abc import Collection

from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM, OUR_DEVICES, RESERVED_MEMORY
from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.migration import names
from rocm_exporter.migration.labels import Need, judge_label
from rocm_exporter.migration.names import Lacking, Served
from rocm_exporter.migration.outcome import Outcome, Use, blocked, noted, total
from rocm_exporter.migration.promql import UNKNOWN, Parsed, Selector

_MEMORY_TOTAL = "DCGM_FI_DEV_FB_TOTAL"
_MEMORY_PARTS = ("DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE")


class SelectorJudge:
    def __init__(self, query: Parsed, needs: Collection[Need], targets: Collection[str]) -> None:
        self._query, self._needs, self._target_labels = query, needs, targets

    def judge(self, selector: Selector) -> Outcome:
        patterns = [m.value for m in selector.matchers if m[:2] == ("__name__", "=~")]
        if selector.name:
            return self._of_name(selector, selector.name)
        if patterns:
            return self._of_pattern(selector, patterns[0])
        return self._of_any_metric()

    def _of_name(self, selector: Selector, name: str) -> Outcome:
        if name == RESERVED_MEMORY and self._adds_up_memory():
            served = Served(DCGM, DCGM.metrics[_MEMORY_TOTAL])
            change = f"`{name}` is 0 here, since the driver's own memory counts as used."
            use = Use(selector, served, is_zero=True)
            return Outcome(changes=(change,), uses=(use,)) + self._of_served(served)
        match names.meaning(name):
            case Lacking(why, routes):
                return Outcome(blockers=(why,), routes=routes)
            case Served() as served:
                changes = (f"`{served.metric.name}` stands in for `{name}`.",)
                found = Outcome(uses=(Use(selector, served),), changes=changes * served.is_stand_in)
                return found + self._of_served(served)
        return Outcome()

    def _adds_up_memory(self) -> bool:
        return any(other.name in _MEMORY_PARTS for other in self._query.selectors.values())

    def _of_pattern(self, selector: Selector, pattern: str) -> Outcome:
        listed = names.names_in(pattern)
        if listed is None:
            why = f"The pattern `{names.shown(pattern)}` is too hard to judge. List the names."
            return blocked(why) if names.SOUNDS_LIKE_GPU.search(pattern) else Outcome()
        # A name whose stand-in is listed beside it is there for the NVIDIA nodes.
        return total(
            self._of_glob(selector, name) if "*" in name else self._of_name(selector, name)
            for name in listed
            if DCGM.stand_ins.get(name) not in listed
        )

    def _of_glob(self, selector: Selector, glob: str) -> Outcome:
        if not names.SOUNDS_LIKE_GPU.search(glob):
            return self._of_any_metric()
        pattern = names.shown(glob.replace("*", ".*"))
        found = names.served_matching(glob)
        if not found:
            return blocked(f"The pattern `{pattern}` matches no name that we serve.")
        some = ", ".join(f"`{names.shown(name)}`" for name in found[:5])
        rest = f" and {len(found) - 5} more" if found[5:] else ""
        note = noted(f"The pattern `{pattern}` finds only {some}{rest}.")
        return note + self._of_name(selector, found[0])

    def _of_any_metric(self) -> Outcome:
        for peer in names.PEERS:
            if any(need.label in peer.telling_labels for need in self._needs):
                labels = {label for m in peer.metrics.values() for label in m.selector.labels}
                return self._of_labels(peer, labels)
        return Outcome()

    def _of_served(self, served: Served) -> Outcome:
        peer, metric = served.peer, served.metric
        notes = [f"`{metric.name}`: {words}" for words in peer.caveats_of(metric.name)]
        if UNKNOWN in served.prefix:
            notes.append("The prefix in the dashboard's variable must be our `amd_prefix`.")
        elif served.prefix:
            notes.append(f"Set `amd_prefix: {served.prefix}`.")
        prefixes = (served.prefix,) if peer is AMD and UNKNOWN not in served.prefix else ()
        found = Outcome(notes=tuple(notes), prefixes=prefixes)
        return found + self._of_labels(peer, metric.selector.labels)

    def _of_labels(self, peer: Peer, served: Collection[str]) -> Outcome:
        needs = sorted(self._needs, key=lambda need: (need.label, need.purpose.value))
        judged = (judge_label(need, peer, served, self._target_labels) for need in needs)
        return Outcome(routes=(peer.route,)) + total(judged)


def is_for_nvidia_only(selector: Selector) -> bool:
    """As a rewrite leaves the selector that it has given a twin."""
    return ("device", "!~", OUR_DEVICES) in selector.matchers


def is_xid(outcome: Outcome) -> bool:
    return [use.served.metric.name for use in outcome.uses] == [xid.NAME]
