"""What a metric's name means to us."""

import functools
import re
from fnmatch import fnmatchcase
from typing import NamedTuple

from rocm_exporter.metrics.catalogue import CATALOGUE
from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.peer import Peer
from rocm_exporter.metrics.metric import Metric
from rocm_exporter.migration.promql import UNKNOWN, VectorSelector

OWN = Peer("rocm-exporter", "/metrics", {metric.prometheus_name: metric for metric in CATALOGUE})
PEERS = (AMD, DCGM, OWN)
SOUNDS_LIKE_GPU = re.compile(r"(?i)gpu|dcgm|nvidia|nvml|rocm|pcie_|xgmi|vram")
MAX_ALTERNATIVES = 100
# Families of other programs, which no prefix of AMD's exporter should be mistaken for.
_NOT_A_GPU_EXPORTER = re.compile(r"node_|kube_|container_|gpu_operator_|vllm|[^:]*:amdgpu_")
_ANOTHER_GPU_EXPORTER = re.compile(r"(?i)nvidia|nvml|nv_gpu|dcgm|rocm|intel|habana")
_AMD_NAME_STARTS = re.compile(r"(?=gpu_|pcie_)")
_MAY_BE_AMD = re.compile(rf"gpu_|amd_(gpu|pcie)_|amdgpu_|{UNKNOWN}")
_GROUP = re.compile(r"\((?:\?:)?([^()]*)\)")


class ServedMetric(NamedTuple):
    peer: Peer
    metric: Metric
    prefix: str = ""  # of AMD's exporter
    is_stand_in: bool = False  # the query names another

    @property
    def routes(self) -> tuple[str, ...]:
        return (self.peer.route,)


class MissingMetric(NamedTuple):
    why: str
    routes: tuple[str, ...] = ()  # where the peer's other metrics are


@functools.lru_cache(maxsize=4096)
def meaning(name: str) -> ServedMetric | MissingMetric | None:
    """None for a metric that is no GPU exporter's."""
    for peer in (OWN, DCGM):
        if found := _of_peer(peer, name, ""):
            return found
    if _NOT_A_GPU_EXPORTER.match(name):
        return None
    if ":" in name:
        why = f"`{name}` looks like a GPU's recording rule. Give its rule file as well."
        return MissingMetric(why) if SOUNDS_LIKE_GPU.search(name) else None
    if not _ANOTHER_GPU_EXPORTER.match(name) and (found := _of_amd(name)):
        return found
    if UNKNOWN in name:
        return MissingMetric(
            f"The metric `{shown(name)}` depends on a variable with no set values."
        )
    if _ANOTHER_GPU_EXPORTER.match(name) or _MAY_BE_AMD.match(name):
        return MissingMetric(
            f"`{name}` is not served, and we know no equivalent. See docs/metrics.md."
        )
    return None


def shown(text: str) -> str:
    return text.replace(UNKNOWN, "$…")


def listed_by(selector: VectorSelector) -> list[str] | None:
    """The names that its pattern lists, with `*` for any text. None if the pattern is harder.

    The user's pattern is never run, since Python's engine can take for ever on one.
    """
    patterns = [selector.name_pattern]
    while len(patterns) <= MAX_ALTERNATIVES:
        index = next((i for i, each in enumerate(patterns) if _GROUP.search(each)), None)
        if index is None:
            names = [name.strip("^$") for each in patterns for name in each.split("|")]
            is_simple = all(re.fullmatch(r"([\w:]|\.[*+])*", name) for name in names)
            globs = [re.sub(r"\.[*+]", "*", name) for name in dict.fromkeys(names)]
            return globs if is_simple else None
        before, choices, after = _GROUP.split(patterns.pop(index), maxsplit=1)
        patterns += [before + choice + after for choice in choices.split("|")]
    return None


def served_matching(glob: str) -> list[str]:
    prefix = re.split(r"gpu_|pcie_|\*", glob)[0]
    names = [*DCGM.metrics, *OWN.metrics, *(prefix + name for name in AMD.metrics)]
    return [
        name
        for name in names
        if fnmatchcase(name, glob) and isinstance(meaning(name), ServedMetric)
    ]


def _of_amd(name: str) -> ServedMetric | MissingMetric | None:
    starts = [match.start() for match in _AMD_NAME_STARTS.finditer(name)]
    # Other programs have names like its network cards', so those count only with its usual prefix.
    starts += [len(prefix) for prefix in ("amd_", UNKNOWN) if name.startswith(prefix)]
    found = (_of_peer(AMD, name[start:], name[:start]) for start in starts)
    return next(filter(None, found), None)


def _of_peer(peer: Peer, name: str, prefix: str) -> ServedMetric | MissingMetric | None:
    if name in peer.metrics:
        return ServedMetric(peer, peer.metrics[name], prefix)
    if name in peer.stand_ins:
        return ServedMetric(peer, peer.metrics[peer.stand_ins[name]], is_stand_in=True)
    if gap := peer.gap_of(name):
        return MissingMetric(
            f"`{name}` is not served. {gap.why} Nearest: {gap.nearest}.", (peer.route,)
        )
    return None
