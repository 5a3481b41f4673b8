"""Which GPUs and partitions Slurm's numbers stand for. Nothing here reaches the hardware."""

import os
import socket
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from rocm_exporter.hardware.discovery import discover, drm_node
from rocm_exporter.slurm.conf import Line, read_lines
from rocm_exporter.slurm.gres import DeviceFiles, numbered
from rocm_exporter.tenants.devices import Device

USUAL_CONF = "/etc/slurm/slurm.conf"
DRI = "/dev/dri"

Warn = Callable[[str], None]


def places_of(
    numbers: Sequence[int], environment: Mapping[str, str], sysfs: str, warn: Warn
) -> tuple[Device, ...]:
    by_file = _places_by_file(sysfs)
    in_pci_order = [file for file in by_file if file.startswith(f"{DRI}/renderD")]
    gpus = _configured(environment, in_pci_order, warn)
    if gpus is None:
        gpus = [(file,) for file in in_pci_order]
    places: list[Device] = []
    for number in numbers:
        files = gpus[number] if number < len(gpus) else ()
        targets = [_target(file, Path(sysfs).parent) for file in files]
        found = [by_file[target] for target in targets if target in by_file]
        if not found:
            named = f" ({', '.join(files)})" if files else ""
            warn(f"Slurm's GPU {number}{named} is not an AMD GPU of this node, and is left out")
        places += found
    return tuple(dict.fromkeys(places))


def _places_by_file(sysfs: str) -> dict[str, Device]:
    """In order of PCI address, then of partition."""
    places = {}
    for gpu in discover(sysfs).gpus.values():
        renders = [f"renderD{node.render_minor}" for node in gpu.nodes] or [gpu.render_node or ""]
        for index, render in enumerate(renders):
            card = drm_node(f"{sysfs}/class/drm/{render}/device", "card")
            for name in filter(None, (render, card)):
                places[f"{DRI}/{name}"] = Device(gpu.address, index if len(renders) > 1 else None)
    return places


def _configured(
    environment: Mapping[str, str], detected: Sequence[str], warn: Warn
) -> list[DeviceFiles] | None:
    conf = Path(environment.get("SLURM_CONF") or USUAL_CONF)  # a configless node's is a cached copy
    node = environment.get("SLURMD_NODENAME") or socket.gethostname().partition(".")[0]
    cluster = environment.get("SLURM_CLUSTER_NAME", "")
    try:
        gres_conf = list(read_lines(conf.parent, "gres.conf", cluster))
        gpus = numbered(gres_conf, _slurm_conf(conf, cluster, warn), node, detected)
    except (OSError, ValueError) as error:
        warn(f"GPUs are taken in PCI order, since gres.conf cannot be used: {error}")
        return None
    if gpus is None:
        warn(f"GPUs are taken in PCI order, since gres.conf lists none for {node}")
    return gpus


def _slurm_conf(conf: Path, cluster: str, warn: Warn) -> list[Line]:
    try:
        return list(read_lines(conf.parent, conf.name, cluster))
    except (OSError, ValueError) as error:
        warn(f"GPUs are taken from gres.conf alone: {error}")
        return []


def _target(file: str, root: Path) -> str:
    """Follows a link, such as those in /dev/dri/by-path. `root` holds the node's /dev."""
    path = os.path.realpath(root / file.lstrip("/"))
    return "/" + os.path.relpath(path, os.path.realpath(root))
