"""The device files behind each number in SLURM_JOB_GPUS, and the shards of each.

A number is a position in the list that slurmd makes as it starts, and no device's minor. This makes
the same list, after `_merge_config` in Slurm's gres.c and `_merge_system_gres_conf` in gres_gpu.c.
"""

import re
from collections.abc import Sequence, Set
from typing import NamedTuple

from rocm_exporter.slurm.conf import Line, NodeConf, expand

# Slurm takes the first of these that is anywhere in the value. With any other, it detects no GPU.
DETECTORS = ("full", "nvml", "rsmi", "oneapi", "nrt", "nvidia", "amd")
AMD_DETECTORS = ("full", "rsmi", "amd")
_COUNT = re.compile(r"([0-9]+)([kmgtp]?)", re.IGNORECASE)

# Of one GPU: several with MultipleFiles, and none if it is to be detected.
DeviceFiles = tuple[str, ...]
# The node's AMD GPUs in PCI order, each with the render node and the card of each partition.
AmdGpus = Sequence[Sequence[DeviceFiles]]


class _Gres(NamedTuple):
    type: str
    files: DeviceFiles


def numbered(conf: NodeConf, amd_gpus: AmdGpus, vendors: Set[str]) -> list[DeviceFiles] | None:
    """None if gres.conf says nothing of this node's GPUs. Raises ValueError.

    A detector whose library is missing is only a notice to Slurm, and then the `File` lines count
    as they stand. The hook's environment shows that, unless `Flags` chooses the variables: a
    detector sets only its own vendor's, and a `File` line sets those of all `vendors`.
    """
    gpus, detector = _configured(conf), _detector(conf)
    with_files = [files for files in gpus if files]
    has_flags = any("gpu_env" in line.get("flags", "").lower() for line in _named("gpu", conf))
    if not detector:
        return with_files or None
    if {"amd", "opencl"} <= vendors and with_files and not has_flags:
        return with_files
    has_found_nvidia = detector == "full" and vendors == {"nvidia"} and not has_flags
    if detector in AMD_DETECTORS and not has_found_nvidia:
        detected = _detected(amd_gpus, detector, len(gpus))
        return _matched(gpus or [()] * len(detected), detected)
    # Another vendor's detector puts the GPUs that it finds first.
    ours = [files for files in with_files if files[0].startswith("/dev/dri/")]
    others = [files for files in gpus if files not in ours]
    return others + _by_name(ours) if others else ours


def in_detected_order(conf: NodeConf, amd_gpus: AmdGpus) -> list[DeviceFiles]:
    """As a dynamic node does it when it has no gres.conf. Raises ValueError."""
    detected = _detected(amd_gpus, "full", configured_count(conf))
    _check_none_missing(configured_count(conf), detected)
    return detected


def configured_count(conf: NodeConf) -> int:
    """0 if it is left to the detector."""
    return len(_configured(conf))


def may_share(conf: NodeConf) -> bool:
    """Whether Slurm may run several jobs on one GPU, as far as its files say."""
    shared = (_named(name, conf) or _counts(name, conf) for name in ("shard", "mps"))
    return any(shared) or conf.gres is None


def shard_counts(conf: NodeConf, gpus: Sequence[DeviceFiles]) -> list[int]:
    """Of each of `gpus`, after `_merge_lists` in gres_c_s.c."""
    lines = _named("shard", conf)
    by_files = {
        gres.files: _number(line.get("count", "1")) // len(listed)
        for line in lines
        if (listed := _with_files(line))
        for gres in listed
    }
    if by_files:
        return [by_files.get(files, 0) for files in gpus]
    total = sum(count for _, count in _counts("shard", conf))
    total = total or sum(_number(line.get("count", "1")) for line in lines)
    return [(total + index) // len(gpus) for index in range(len(gpus))]  # the last get the rest


def _named(name: str, conf: NodeConf) -> list[Line]:
    return [line for line in conf.gres or () if line.get("name", "").lower() == name]


def _configured(conf: NodeConf) -> list[DeviceFiles]:
    listed = [gres for line in _named("gpu", conf) for gres in _of(line)]
    counts = _counts("gpu", conf)
    return [gres.files for gres in (_chosen(listed, counts) if counts else listed)]


def _detector(conf: NodeConf) -> str | None:
    """A node's own line overrides the one for all nodes. After `Name=`, Slurm ignores it."""
    naming = [line for line in conf.gres or () if "autodetect" in line]
    own = [line for line in naming if "nodename" in line]
    for_all = [line for line in naming if next(iter(line)) == "autodetect"]
    value = (own or for_all)[-1]["autodetect"].lower() if own or for_all else ""
    return next((detector for detector in DETECTORS if detector in value), None)


def _detected(amd_gpus: AmdGpus, detector: str, wanted: int) -> list[DeviceFiles]:
    """ROCm SMI lists each partition, in PCI order from 6.0. gpu_amd.c sees only a GPU's first.

    `full` takes the second where ROCm SMI is missing, and only the count can show that.
    """
    partitions: list[DeviceFiles] = [files[:1] for gpu in amd_gpus for files in gpu]
    is_whole = wanted == len(amd_gpus) != len(partitions)
    if detector == "amd" or (detector == "full" and is_whole):
        return [gpu[0] for gpu in amd_gpus]
    return partitions


def _with_files(line: Line) -> list[_Gres]:
    kind = line.get("type", "").lower()
    if together := line.get("multiplefiles"):
        return [_Gres(kind, tuple(expand(together)))]
    return [_Gres(kind, (file,)) for file in expand(line.get("file") or line.get("files", ""))]


def _of(line: Line) -> list[_Gres]:
    to_detect = _Gres(line.get("type", "").lower(), ())
    return _with_files(line) or [to_detect] * _number(line.get("count", "1"))


def _counts(name: str, conf: NodeConf) -> list[tuple[str, int]]:
    """Each type of that resource in the node's `Gres=`, with its count."""
    entries = [each.split(":") for each in conf.node_gres.lower().split(",")]
    return [_count(words) for first, *words in entries if first == name]


def _count(words: list[str]) -> tuple[str, int]:
    """Of `[type:][no_consume:]count`, where the count may be left out too."""
    count = _number(words.pop()) if words and _COUNT.fullmatch(words[-1]) else 1
    return next((word for word in words if word != "no_consume"), ""), count


def _number(text: str) -> int:
    """`2K` is 2048."""
    if not (count := _COUNT.fullmatch(text)):
        raise ValueError(f"gres.conf has Count={text}, which is no number")
    return int(count[1]) << 10 * " kmgtp".index(count[2].lower() or " ")


def _chosen(listed: list[_Gres], counts: list[tuple[str, int]]) -> list[_Gres]:
    """slurm.conf says how many of each type are used, and which type comes first."""
    chosen, left = [], list(listed)
    for kind, count in counts:
        taken = [gres for gres in left if kind in ("", gres.type)][:count]
        for gres in taken:
            left.remove(gres)
        chosen += taken + [_Gres(kind, ())] * (count - len(taken))
    return chosen


def _matched(gpus: list[DeviceFiles], detected: list[DeviceFiles]) -> list[DeviceFiles]:
    """A GPU with no file takes the lowest free render node. What was not detected comes last."""
    free = _by_name([files for files in detected if files not in gpus])
    _check_none_missing(gpus.count(()), free)
    used = gpus + free[: gpus.count(())]
    others = [files for files in gpus if files and files not in detected]
    in_order = [files for files in detected if files in used]
    if any(_is_render_node(files) for files in others) and in_order == _by_name(in_order):
        return _by_name(in_order + others)  # one has gone unseen, and its name gives its place
    return in_order + _by_name(others)


def _check_none_missing(wanted: int, detected: Sequence[DeviceFiles]) -> None:
    if wanted > len(detected) > 0:
        raise ValueError(
            f"Slurm has {wanted - len(detected)} more GPUs than were seen here in this boot,"
            " so its numbers may stand for any of them"
        )


def _is_render_node(files: DeviceFiles) -> bool:
    return files[0].startswith("/dev/dri/renderD")


def _by_name(gpus: list[DeviceFiles]) -> list[DeviceFiles]:
    return sorted(gpus, key=_naturally)


def _naturally(files: DeviceFiles) -> str:
    """Sorts card9 before card10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(9), ",".join(files))
