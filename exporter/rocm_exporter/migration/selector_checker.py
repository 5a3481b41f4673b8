"""Judges one selector: its metric, and the labels that the query needs of it."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from rocm_exporter.metrics.compat import xid
from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM, OUR_DEVICES, RESERVED_MEMORY, WORKLOAD
from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.migration import names
from rocm_exporter.migration.labels import KnownLabels, check_label
from rocm_exporter.migration.names import MissingMetric, ServedMetric
from rocm_exporter.migration.needs import Needs, Purpose
from rocm_exporter.migration.outcome import Outcome, SelectorUse, blocked, noted, total
from rocm_exporter.migration.promql import UNKNOWN, ParsedQuery, VectorSelector

_MEMORY_TOTAL = "DCGM_FI_DEV_FB_TOTAL"
_MEMORY_PARTS = ("DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE")
_PEERS_JOB = re.compile(r"(?i)^(?!.*rocm-exporter).*(dcgm|(amd|gpu|device).*metrics.exporter)")
_NVIDIA_RESOURCE = re.compile(r"^(?!.*amd).*nvidia.com.gpu")


class SelectorChecker:
    def __init__(self, query: ParsedQuery, needs: Needs, target_labels: Collection[str]) -> None:
        self._query, self._needs, self._target_labels = query, needs, target_labels

    def check(self, selector: VectorSelector, but: Collection[str] = ()) -> Outcome:
        """`but` are names in its pattern that are judged elsewhere."""
        if selector.name:
            return self._of_name(selector, selector.name)
        if not (pattern := selector.name_pattern):
            return self._of_any_metric()
        listed = names.listed_by(selector)
        if listed is None:
            why = f"The pattern `{names.shown(pattern)}` is too hard to judge. List the names."
            return blocked(why) if names.SOUNDS_LIKE_GPU.search(pattern) else Outcome()
        # A name whose stand-in is listed beside it is there for the NVIDIA nodes.
        return total(
            self._of_glob(selector, name) if "*" in name else self._of_name(selector, name)
            for name in listed
            if DCGM.stand_ins.get(name) not in listed and name not in but
        )

    def _of_name(self, selector: VectorSelector, name: str) -> Outcome:
        if name == RESERVED_MEMORY and any(other in _MEMORY_PARTS for other in self._names()):
            served = ServedMetric(DCGM, DCGM.metrics[_MEMORY_TOTAL])
            change = f"`{name}` is 0 here, since the driver's own memory counts as used."
            use = SelectorUse(selector, served, is_zero=True)
            return Outcome(changes=(change,), uses=(use,)) + self._of_served(served)
        match names.meaning(name):
            case MissingMetric(why, routes):
                return Outcome(blockers=(why,), routes=routes)
            case ServedMetric() as served:
                change = f"`{served.metric.name}` stands in for `{name}`."
                changes = (change,) if served.is_stand_in else ()
                return Outcome(
                    uses=(SelectorUse(selector, served),), changes=changes
                ) + self._of_served(served)
        return self._of_other_program(selector)

    def _of_other_program(self, selector: VectorSelector) -> Outcome:
        """Its metric is no GPU exporter's, but its labels may still leave our nodes out."""
        values = [m.value for m in selector.matchers if m.operator in ("=", "=~")]
        if selector.name == "up" and any(map(_PEERS_JOB.match, values)):
            return blocked("It watches only the other exporter. Add our job, `rocm-exporter`.")
        if any(map(_NVIDIA_RESOURCE.match, values)):
            why = "It selects NVIDIA's Kubernetes resource. AMD's is `amd_com_gpu`."
            return blocked(why) if self._peers() else noted(why)
        return Outcome()

    def _of_glob(self, selector: VectorSelector, glob: str) -> Outcome:
        theirs = (name for name in (*DCGM.metrics, *DCGM.stand_ins) if fnmatchcase(name, glob))
        if not (names.SOUNDS_LIKE_GPU.search(glob) or (glob.isupper() and any(theirs))):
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
                return self._of_labels(peer, peer.labels)
        return Outcome()

    def _of_served(self, served: ServedMetric) -> Outcome:
        peer, metric = served.peer, served.metric
        notes = [f"`{metric.name}`: {words}" for words in peer.caveats_of(metric.name)]
        if UNKNOWN in served.prefix:
            notes.append("The prefix in the dashboard's variable must be our `amd_prefix`.")
        elif served.prefix:
            notes.append(f"Set `amd_prefix: {served.prefix}`.")
        if peer is DCGM and metric.name not in peer.by_partition and self._needs_workload(served):
            notes.append(f"`{metric.name}` is the board's, so on partitions it names no workload.")
        prefixes = (served.prefix,) if peer is AMD and UNKNOWN not in served.prefix else ()
        found = Outcome(notes=tuple(notes), prefixes=prefixes)
        return found + self._of_labels(peer, metric.selector.labels)

    def _needs_workload(self, served: ServedMetric) -> bool:
        asked = {need.label for need in self._needs if need.purpose is not Purpose.SHOWS}
        ours = {served.peer.renamed_labels.get(label, label) for label in asked}
        return bool(ours & WORKLOAD & {*served.metric.selector.labels})

    def _of_labels(self, peer: Peer, served: Collection[str]) -> Outcome:
        nearby = peer.labels.union(*(other.labels for other in self._peers()))
        labels = KnownLabels(served, self._target_labels, nearby)
        needs = sorted(self._needs, key=lambda need: (need.label, need.purpose.value, str(need)))
        return Outcome(routes=(peer.route,)) + total(check_label(n, peer, labels) for n in needs)

    def _names(self) -> set[str]:
        return {selector.name for selector in self._query.selectors.values()}

    def _peers(self) -> set[Peer]:
        """Those whose metrics the query names."""
        routes = {
            r for name in self._names() if (found := names.meaning(name)) for r in found.routes
        }
        return {peer for peer in names.PEERS if peer.route in routes}


def is_for_nvidia_only(selector: VectorSelector) -> bool:
    """As a rewrite leaves the selector that it has given a twin."""
    return ("device", "!~", OUR_DEVICES) in selector.matchers


def is_xid(outcome: Outcome) -> bool:
    return [use.served.metric.name for use in outcome.uses] == [xid.NAME]
