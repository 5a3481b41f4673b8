"""Pairs GPUs and NICs by PCI path, as RCCL does in graph/xml.cc, paths.cc and topo.cc.

Only what the kernel remembers of a device is read. RCCL also weighs the widths of the PCIe links,
but a read of those wakes a card.
"""

import math
import os
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

from rocm_exporter.hardware.files import list_names, read_hex, read_int
from rocm_exporter.hardware.messages import GpuPath
from rocm_exporter.network.discovery import PCI_ADDRESS

# Through one switch, several, a CPU, and two CPUs. The nearest comes first.
PIX, PXB, PHB, SYS = KINDS = ("PIX", "PXB", "PHB", "SYS")
_AMD_CPU, _INTEL, _BROADCOM = 0x1022, 0x8086, 0x1000
_BETWEEN_CPUS = {_AMD_CPU: 16e9, _INTEL: 10e9}  # in bytes per second, as graph/topo.h has them
_BETWEEN_OTHER_CPUS = 6e9
# QEMU, VMware, Amazon, Google and Microsoft. QEMU also imitates one old port of Intel's.
_HYPERVISORS = (0x1B36, 0x15AD, 0x1D0F, 0x1AE0, 0x1414)
_IMITATED_PORT = _INTEL, 0x3420


class PciPlace(NamedTuple):
    """Where a device is in the PCI tree."""

    chain: tuple[str, ...]  # the folders from its root port down to itself
    switches: tuple[str, ...]  # the folders of their upstream ports, from the top
    numa_node: int
    cpu_vendor: int | None  # None under a hypervisor's root port, or under none


def place_of(sysfs: str, address: str) -> PciPlace:
    parts = os.path.realpath(f"{sysfs}/bus/pci/devices/{address}").split("/")
    depth = len(list(takewhile(PCI_ADDRESS.fullmatch, reversed(parts))))
    chain = tuple("/".join(parts[: len(parts) - up]) for up in reversed(range(depth)))
    switches: list[str] = []
    for folder in reversed(chain[-3::-2]):  # a switch is an upstream and a downstream port
        if not (switches and _is_one_chip(switches[-1], folder)):
            switches.append(folder)
    vendor, device = read_hex(f"{chain[0]}/vendor"), read_hex(f"{chain[0]}/device")
    is_virtual = depth == 1 or vendor in _HYPERVISORS or (vendor, device) == _IMITATED_PORT
    numa_node = max(0, read_int(f"{chain[-1]}/numa_node") or 0)
    return PciPlace(chain, tuple(switches), numa_node, None if is_virtual else vendor)


def gpu_places(sysfs: str) -> dict[str, PciPlace]:
    bound = filter(PCI_ADDRESS.fullmatch, list_names(f"{sysfs}/bus/pci/drivers/amdgpu"))
    return {address: place_of(sysfs, address) for address in bound}


def paths_from(nic: PciPlace, gpus: Mapping[str, PciPlace]) -> dict[str, GpuPath]:
    return {address: path for address, gpu in gpus.items() if (path := _path(gpu, nic))}


def nearest(
    speeds: Mapping[str, float], paths: Mapping[str, Mapping[str, GpuPath]]
) -> dict[str, dict[str, str]]:
    """Gives each GPU the ports with the most bandwidth to it, and of those the nearest.

    All three are by port. The result has the kind of path to each of the port's GPUs. A speed of 0
    is unknown, as while a pod has the netdev, and is taken for the fastest.
    """
    fastest = max(speeds.values(), default=0)
    ranks: dict[str, dict[str, tuple[float, int]]] = {}  # by GPU and port
    for port, speed in speeds.items():
        for gpu, path in paths[port].items():
            bandwidth = min(speed or fastest, path.most_bytes_per_second)
            ranks.setdefault(gpu, {})[port] = bandwidth, -KINDS.index(path.kind)
    pairs: dict[str, dict[str, str]] = {}
    for gpu, own in sorted(ranks.items()):
        best = max(own.values())
        for port in (port for port, rank in own.items() if rank == best):
            pairs.setdefault(port, {})[gpu] = paths[port][gpu].kind
    return pairs


def _path(gpu: PciPlace, nic: PciPlace) -> GpuPath | None:
    """None if it is unknown. Of a guest's tree, only the switches are copied from the host's."""
    if set(gpu.switches) & set(nic.switches):
        return GpuPath(PIX if gpu.switches == nic.switches else PXB, math.inf)
    if gpu.cpu_vendor is None or nic.cpu_vendor is None:
        return None
    if gpu.numa_node == nic.numa_node:
        return GpuPath(PHB, math.inf)
    return GpuPath(SYS, _BETWEEN_CPUS.get(gpu.cpu_vendor, _BETWEEN_OTHER_CPUS))


def _is_one_chip(upper: str, lower: str) -> bool:
    """Broadcom's switches show themselves as two levels."""
    return (_model(upper), _model(lower)) in (
        ((_BROADCOM, 0xC010, _BROADCOM, 0xA), (_BROADCOM, 0xC010, _BROADCOM, 0xA)),
        ((_BROADCOM, 0xC030, _BROADCOM, 0x0), (_BROADCOM, 0xC030, _BROADCOM, 0x1)),
    )


def _model(folder: str) -> tuple[int | None, ...]:
    """Its ids. The first digit of the last one gives the level."""
    ids = (read_hex(f"{folder}/{name}") for name in ("vendor", "device", "subsystem_vendor"))
    return (*ids, (read_hex(f"{folder}/subsystem_device") or 0) >> 12)
