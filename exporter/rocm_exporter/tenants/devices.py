"""The names by which engines and schedulers know a GPU or partition."""

import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rocm_exporter.model import Gpu
from rocm_exporter.tenants.amd_toolkit import CDI_PREFIX

MAX_PARTITIONS = 8
HAMI_MARK = "#"
# What plugins add to an id, to offer one GPU several times.
_REPLICA = re.compile(rf"({HAMI_MARK}|-slice-|::)[0-9]+\Z")
DRA_DRIVER = "gpu.amd.com"


class Device(NamedTuple):
    """What a tenant can be given: a whole GPU, or one partition."""

    gpu: str
    partition: int | None


@functools.lru_cache(maxsize=1024)
def spelling(device: str) -> str:
    device = _REPLICA.sub("", device)
    return device and posixpath.normpath(device.replace("amdgpu_xcp.", "amdgpu_xcp_"))


def devices_by_name(gpus: Sequence[Gpu]) -> dict[str, list[Device]]:
    """Every name by which Docker, the device plugin or the DRA driver knows a GPU or partition."""
    devices = defaultdict(list)
    for gpu in gpus:
        units: list[tuple[int | None, str | None, str | None, str | None]] = [
            (p.index, p.platform_device if p.index else gpu.address, p.card_node, p.render_node)
            for p in gpu.partitions
        ] or [(None, gpu.address, gpu.info.card_node, gpu.info.render_node)]
        for partition, device, card, render in units:
            names = [spelling(device or ""), "/dev/dri"]
            if card and render:
                dra_name = f"gpu-{card.removeprefix('card')}-{render.removeprefix('renderD')}"
                names += [f"/dev/dri/{card}", f"/dev/dri/{render}", dra_name]
            if device:  # udev's links
                link = f"/dev/dri/by-path/{'platform' if partition else 'pci'}-{spelling(device)}"
                names += [f"{link}-card", f"{link}-render"]
            for name in filter(None, names):
                devices[name].append(Device(gpu.address, partition))
    for number, gpu in enumerate(sorted(gpus, key=lambda gpu: gpu.address)):
        devices.update(_by_mode(number, gpu))
    for number, (gpu, partition) in enumerate(_in_toolkit_order(gpus)):
        names = [str(number), "all"]
        own_ids = (each.unique_id for each in gpu.partitions if each.index == partition)
        if unique_id := next(own_ids, None) or gpu.info.unique_id:
            names.append(f"0x{unique_id.lower().removeprefix('0x').lstrip('0')}")
        for name in names:
            devices[CDI_PREFIX + name].append(Device(gpu.address, partition))
    return dict(devices)


def _by_mode(number: int, gpu: Gpu) -> dict[str, list[Device]]:
    """Where AMD's DRA driver partitions GPUs on demand, `gpu-0-cpx-nps4` is a share of the first.

    Only its slot says which partition. With none, or until the GPU has changed its mode, the name
    is ours but stands for no device.
    """
    count = len(gpu.partitions)
    devices: dict[str, list[Device]] = {}
    for mode in ("spx", "dpx", "tpx", "qpx", "cpx"):
        name = f"gpu-{number}-{mode}"
        is_current = mode == (gpu.info.compute_partition or "").lower()
        whole = [Device(gpu.address, None)] if is_current and not count else []
        devices[name] = whole
        for slot in range(MAX_PARTITIONS):
            is_partition = is_current and slot < count
            devices[f"{name}-slot{slot}"] = [Device(gpu.address, slot)] if is_partition else whole
    return devices


def _in_toolkit_order(gpus: Sequence[Gpu]) -> Iterator[tuple[Gpu, int | None]]:
    """As GetAMDGPUs in AMD's container toolkit: by PCI address, then by render node."""
    for gpu in sorted(gpus, key=lambda gpu: gpu.address):
        if not gpu.partitions and gpu.info.render_node:
            yield gpu, None
        for partition in gpu.partitions:  # the driver gives out their nodes in this order
            # Some kernels spell the folder with a dot, and there the toolkit misses it.
            if not (partition.platform_device or "").startswith("amdgpu_xcp."):
                yield gpu, partition.index
