"""Judges one selector: its metric, and the labels that the query needs of it."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM, OUR_DEVICES, RESERVED_MEMORY
from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.migration import names, presence
from rocm_exporter.migration.labels import KnownLabels, check_label
from rocm_exporter.migration.names import MissingMetric, ServedMetric
from rocm_exporter.migration.needs import Needs
from rocm_exporter.migration.outcome import Outcome, SelectorUse, blocked, noted, total
from rocm_exporter.migration.profiles import OTHER_SENSORS, GpuProfile
from rocm_exporter.migration.promql import UNKNOWN, ParsedQuery, VectorSelector

_MEMORY_TOTAL = "DCGM_FI_DEV_FB_TOTAL"
_MEMORY_PARTS = ("DCGM_FI_DEV_FB_USED", "DCGM_FI_DEV_FB_FREE")
_PEERS_JOB = re.compile(r"(?i)^(?!.*rocm-exporter).*(dcgm|(amd|gpu|device).*metrics.exporter)")
_NVIDIA_RESOURCE = re.compile(r"^(?!.*amd).*nvidia.com.gpu")


class SelectorChecker:
    def __init__(
        self, query: ParsedQuery, needs: Needs, target_labels: Collection[str], gpu: GpuProfile
    ) -> None:
        self._gpu = gpu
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
            found = self._of_served(served) + presence.check_presence(
                served, self._needs, self._gpu
            )
            return Outcome(changes=(change,), uses=(use,)) + found
        match names.meaning(name):
            case MissingMetric(why, routes):
                return Outcome(blockers=(why,), routes=routes)
            case ServedMetric() as served:
                return self._on_gpu(selector, name, served)
        return self._of_other_program(selector)

    def _on_gpu(self, selector: VectorSelector, name: str, served: ServedMetric) -> Outcome:
        gpu, needs = self._gpu, self._needs
        lack = presence.check_presence(served, needs, gpu)
        other = presence.other_sensor(served, needs, gpu)
        if other and (covered := self._with_both_sensors(selector, other, lack)):
            return covered
        if (left_out := presence.check_selected_gpus(served, needs, gpu)).blockers:
            return self._of_served(served) + left_out
        change = f"`{served.metric.name}` stands in for `{name}`."
        if other:
            _, difference = OTHER_SENSORS[served.metric.name]
            change = f"{lack.blockers[0]} `{other.metric.name}` stands in, and {difference}."
            served, lack = other, Outcome()
        use = SelectorUse(selector, served)
        found = Outcome(uses=(use,), changes=(change,) * served.is_stand_in)
        return found + self._of_served(served) + lack

    def _with_both_sensors(
        self, selector: VectorSelector, other: ServedMetric, lack: Outcome
    ) -> Outcome | None:
        """Where the team already asks for the other sensor, a rewrite would count it twice."""
        sensor = other.metric.name
        if any(name.endswith(sensor) for name in names.listed_by(selector) or ()):
            return Outcome()
        if sensor in presence.sensors_in(self._query.text):
            return lack + Outcome(has_other_sensor=lack.blockers, routes=other.routes)
        if sensor in self._query.sensors_beside:
            note = f"{lack.blockers[0]} The query beside it has `{sensor}` instead."
            return Outcome(notes=(note,), routes=other.routes)
        return None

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
        found = [name for name in names.served_matching(glob) if self._has_series(name)]
        if not found:
            title = self._gpu.title
            return blocked(f"The pattern `{pattern}` matches no name that we serve for {title}.")
        some = ", ".join(f"`{names.shown(name)}`" for name in found[:5])
        rest = f" and {len(found) - 5} more" if found[5:] else ""
        note = noted(f"The pattern `{pattern}` finds only {some}{rest}.")
        return note + self._of_name(selector, found[0])

    def _has_series(self, name: str) -> bool:
        served = names.meaning(name)
        return isinstance(served, ServedMetric) and not (
            presence.check_presence(served, self._needs, self._gpu).blockers
        )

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
        prefixes = (served.prefix,) if peer is AMD and UNKNOWN not in served.prefix else ()
        found = Outcome(notes=tuple(notes), prefixes=prefixes)
        is_joined = any(n in DCGM.by_partition or n not in DCGM.metrics for n in self._names())
        found += presence.check_workload(served, self._needs, self._gpu, is_joined)
        return found + self._of_labels(peer, metric.selector.labels)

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
