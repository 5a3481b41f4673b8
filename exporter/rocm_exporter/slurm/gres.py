"""The device files behind each number in SLURM_JOB_GPUS.

A number is a position in the list that slurmd makes as it starts, and no device's minor. This makes
the same list, after `_merge_config` in Slurm's gres.c and `_merge_system_gres_conf` in gres_gpu.c.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from rocm_exporter.slurm.conf import Line, expand, includes

AMD_DETECTORS = ("rsmi", "full")

DeviceFiles = tuple[
    str, ...
]  # of one GPU: several with MultipleFiles, and none if it is to be detected


class _Gres(NamedTuple):
    type: str
    files: DeviceFiles


def numbered(
    gres_conf: Iterable[Line], slurm_conf: Iterable[Line], node: str, detected: Sequence[str]
) -> list[DeviceFiles] | None:
    """`detected` has the render nodes in PCI order, as ROCm SMI lists them from 6.0.

    None if gres.conf says nothing of this node's GPUs.
    """
    lines = [line for line in gres_conf if includes(line.get("nodename", node), node)]
    detector = _detector(lines)
    listed = [gres for line in lines if line.get("name", "").lower() == "gpu" for gres in _of(line)]
    counts = _counts(slurm_conf, node)
    gpus = [gres.files for gres in (_chosen(listed, counts) if counts else listed)]
    if detector in AMD_DETECTORS:
        return _matched(gpus or [()] * len(detected), detected)
    if detector != "off":  # another vendor's GPUs
        return []
    return [files for files in gpus if files] or None


def _detector(lines: Sequence[Line]) -> str:
    """A node's own line overrides the one for all nodes."""
    naming = [line for line in lines if "autodetect" in line]
    own = [line for line in naming if "nodename" in line]
    return (own or naming)[-1]["autodetect"].lower() if naming else "off"


def _of(line: Line) -> list[_Gres]:
    kind = line.get("type", "").lower()
    if together := line.get("multiplefiles"):
        return [_Gres(kind, tuple(expand(together)))]
    if each := line.get("file") or line.get("files"):
        return [_Gres(kind, (file,)) for file in expand(each)]
    return [_Gres(kind, ())] * int(line.get("count", "1"))


def _counts(slurm_conf: Iterable[Line], node: str) -> list[tuple[str, int]]:
    """Each type of GPU in the node's `Gres=`, with its count. A dynamic node has no such line."""
    default = ""
    for line in slurm_conf:
        names = line.get("nodename", "")
        if names.upper() == "DEFAULT":
            default = line.get("gres", default)
        elif includes(names, node):
            entries = [each.split(":") for each in line.get("gres", default).lower().split(",")]
            return [_count(words) for name, *words in entries if name == "gpu"]
    return []


def _count(words: list[str]) -> tuple[str, int]:
    """Of `[type:][no_consume:]count`, where the count may be left out too."""
    count = int(words.pop()) if words and words[-1].isdecimal() else 1
    return next((word for word in words if word != "no_consume"), ""), count


def _chosen(listed: list[_Gres], counts: list[tuple[str, int]]) -> list[_Gres]:
    """slurm.conf says how many of each type are used, and which type comes first."""
    chosen, left = [], list(listed)
    for kind, count in counts:
        taken = [gres for gres in left if kind in ("", gres.type)][:count]
        for gres in taken:
            left.remove(gres)
        chosen += taken + [_Gres(kind, ())] * (count - len(taken))
    return chosen


def _matched(gpus: list[DeviceFiles], detected: Sequence[str]) -> list[DeviceFiles]:
    """A GPU with no file takes the lowest free render node. What was not detected comes last."""
    found: list[DeviceFiles] = [(file,) for file in detected]
    free = sorted((files for files in found if files not in gpus), key=_naturally)
    used = gpus + free[: gpus.count(())]
    others = [files for files in gpus if files and files not in found]
    return [files for files in found if files in used] + sorted(others, key=_naturally)


def _naturally(files: DeviceFiles) -> str:
    """Sorts card9 before card10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), ",".join(files))
