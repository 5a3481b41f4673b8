"""What Slurm's configuration files say of a node, after its parse_config.c and hostlist.c."""

import re
import socket
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

Line = dict[str, str]  # by key, in lower case
Warn = Callable[[str], None]

USUAL_CONF = "/etc/slurm/slurm.conf"
# Each of the others implies Alloc.
_ALLOC_FLAGS = {"alloc", "contain", "deferbatch", "forcerequeueonfail", "runinjob", "x11"}
MAX_INCLUDE_DEPTH = 10
_COMMENT = re.compile(r"(?<!\\)#.*")
_CONTINUATION = re.compile(r"\\[^\S\n]*\n")
_INCLUDE = re.compile(r"include\s+(\S+)", re.IGNORECASE)
_PAIR = re.compile(r'(?<!\S)([\w.]+)\s*=\s*(?:"([^"]*)"|(\S+))')
_LISTED_NAME = re.compile(r"(?:[^,\s\[]|\[[^\]]*\])+")


class NodeConf(NamedTuple):
    node: str
    gres: Sequence[Line] | None  # its lines in gres.conf; None if that cannot be read
    node_gres: str  # its `Gres=` in slurm.conf; a dynamic node has none
    runs_prolog_at_start: bool  # and not only at the job's first step here


def read_node_conf(environment: Mapping[str, str], warn: Warn) -> NodeConf:
    path = Path(environment.get("SLURM_CONF") or USUAL_CONF)  # a configless node's is a cached copy
    node = environment.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    cluster = environment.get("SLURM_CLUSTER_NAME", "")
    try:
        lines = read_lines(path.parent, "gres.conf", cluster)
        gres = [line for line in lines if includes(line.get("nodename", node), node)]
    except (OSError, ValueError) as error:
        warn(f"GPUs are taken in PCI order, since gres.conf cannot be used: {error}")
        gres = None
    try:
        settings = list(read_lines(path.parent, path.name, cluster))
        flags = ",".join(line.get("prologflags", "") for line in settings).lower().split(",")
        return NodeConf(node, gres, _node_gres(settings, node), not _ALLOC_FLAGS.isdisjoint(flags))
    except (OSError, ValueError) as error:
        if gres is not None:
            warn(f"GPUs are taken from gres.conf alone: {error}")
        return NodeConf(node, gres, "", runs_prolog_at_start=True)


def _node_gres(settings: Sequence[Line], node: str) -> str:
    default = ""
    for line in settings:
        names = line.get("nodename", "")
        if names.upper() == "DEFAULT":
            default = line.get("gres", default)
        elif includes(names, node):
            return line.get("gres", default)
    return ""


def read_lines(folder: Path, name: str, cluster: str, depth: int = 0) -> Iterator[Line]:
    """With the lines of the files that it includes. Raises OSError or ValueError."""
    if depth > MAX_INCLUDE_DEPTH:
        raise ValueError(f"{folder / name} includes itself")
    text = (folder / name).read_text(encoding="utf-8-sig", errors="replace")
    for line in _CONTINUATION.sub("", _COMMENT.sub("", text)).splitlines():
        if included := _INCLUDE.match(line):
            if "*" not in included[1]:  # Slurm skips a pattern
                yield from read_lines(
                    folder, included[1].replace("%c", cluster), cluster, depth + 1
                )
        elif pairs := _PAIR.findall(line):
            yield {key.lower(): quoted or bare for key, quoted, bare in pairs}


def expand(hostlist: str) -> list[str]:
    """`a[08-09,12],b` is a08, a09, a12 and b. Raises ValueError."""
    return [name for pattern in _LISTED_NAME.findall(hostlist) for name in _expand(pattern)]


def includes(hostlist: str, name: str) -> bool:
    return any(name in _expand(pattern, name) for pattern in _LISTED_NAME.findall(hostlist))


def _expand(pattern: str, wanted: str | None = None) -> Iterator[str]:
    """It leaves out what cannot be the `wanted` name, since a cluster may have very many."""
    head, bracket, rest = pattern.partition("[")
    if not bracket:
        yield pattern
    elif wanted is None or wanted.startswith(head):
        spans, _, tail = rest.partition("]")
        for span in spans.split(","):
            first, _, last = span.strip().partition("-")
            for number in range(int(first), int(last or first) + 1):
                yield from _expand(f"{head}{number:0{len(first)}}{tail}", wanted)
