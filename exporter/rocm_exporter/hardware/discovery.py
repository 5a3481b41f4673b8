"""Finds the node's AMD GPUs. Nothing here reaches the hardware, so a stuck GPU cannot stall it."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace

from rocm_exporter.hardware.files import (
    list_inodes,
    list_names,
    parse_int,
    read_hex,
    read_int,
    read_text,
)
from rocm_exporter.hardware.models import TWO_DIE_PACKAGES, VIRTUAL_FUNCTIONS
from rocm_exporter.hardware.topology import KfdNode, derive_nodes, read_topology
from rocm_exporter.model import Feature

AMD = 0x1002
GPU_CLASSES = (0x03, 0x12)  # display controller, processing accelerator
BEFORE_AMDGPU = range(0x3000, 0x6000)  # device ids of old ATI chips, some on server boards


@dataclass(frozen=True, kw_only=True)
class PciGpu:
    address: str
    folder: str
    nodes: list[KfdNode]  # empty without KFD
    render_node: str | None
    card_node: str | None
    first_die: str | None = None  # of its package, where that has two
    hive: int | None = None
    is_virtual_function: bool = False
    binding: int | None = None  # the inode of the driver's link to it

    def drm_nodes(self) -> dict[str, int]:
        """The names of its nodes in /dev/dri, each with its partition."""
        nodes = {f"renderD{node.render_minor}": index for index, node in enumerate(self.nodes)}
        return nodes | {name: 0 for name in (self.render_node, self.card_node) if name}


@dataclass(frozen=True, kw_only=True)
class Inventory:
    gpus: dict[str, PciGpu]
    unbound: tuple[str, ...]
    released: tuple[str, ...]
    guest_functions: tuple[str, ...] = ()
    driver: Feature


def bus_fingerprint(sysfs: str) -> object:
    """Changes when a device comes or goes, or vfio-pci takes one. It lists hundreds of them."""
    return list_names(f"{sysfs}/bus/pci/devices"), list_names(f"{sysfs}/bus/pci/drivers/vfio-pci")


def driver_fingerprint(sysfs: str) -> object:
    """Changes when amdgpu takes a GPU or lets one go, is reloaded, or changes a partition mode."""
    return (
        list_inodes(f"{sysfs}/bus/pci/drivers/amdgpu"),
        # The driver binds a GPU as it starts to set it up, and adds these when it has finished.
        [name for name in list_names(f"{sysfs}/class/drm") if name.startswith("renderD")],
        read_text(f"{sysfs}/class/kfd/kfd/topology/generation_id"),
    )


def discover(sysfs: str) -> Inventory:
    drivers = _amd_gpu_drivers(f"{sysfs}/bus/pci/devices")
    bound = [address for address, driver in drivers.items() if driver == "amdgpu"]
    # On the host, a virtual function is a part of a board, with no driver while it awaits a guest.
    guest_functions = tuple(
        address
        for address in drivers
        if address not in bound and os.path.islink(f"{sysfs}/bus/pci/devices/{address}/physfn")
    )
    drivers = {a: driver for a, driver in drivers.items() if a not in guest_functions}
    topology = read_topology(f"{sysfs}/class/kfd/kfd/topology/nodes", bound)
    bindings = list_inodes(f"{sysfs}/bus/pci/drivers/amdgpu")
    gpus = {}
    first_dies: dict[str, str] = {}  # by serial
    for address in bound:
        folder = os.path.realpath(f"{sysfs}/bus/pci/devices/{address}")
        device_id, nodes = read_hex(f"{folder}/device"), topology.get(address, [])
        is_die = device_id in TWO_DIE_PACKAGES
        hive = nodes[0].hive if nodes else None
        serial = read_text(f"{folder}/serial_number") or address
        gpus[address] = PciGpu(
            address=address,
            folder=folder,
            nodes=nodes,
            render_node=drm_node(folder, "renderD"),
            card_node=drm_node(folder, "card"),
            first_die=first_dies.setdefault(serial, address) if is_die else None,
            hive=hive or read_int(f"{folder}/xgmi_hive_info/xgmi_hive_id") or None,
            is_virtual_function=device_id in VIRTUAL_FUNCTIONS
            or os.path.islink(f"{folder}/physfn"),
            binding=bindings.get(address),
        )
    return Inventory(
        gpus=gpus,
        unbound=tuple(address for address, driver in drivers.items() if driver is None),
        released=tuple(a for a, driver in drivers.items() if driver not in (None, "amdgpu")),
        guest_functions=guest_functions,
        driver=Feature(True) if bound else Feature(False, _why_none(sysfs, drivers)),
    )


def with_derived_nodes(
    sysfs: str, gpus: list[PciGpu], may_ask_mode: Callable[[PciGpu], bool]
) -> list[PciGpu]:
    """Fill in the GPUs whose topology is denied, as it is in an unprivileged container."""
    if all(gpu.nodes for gpu in gpus):
        return gpus
    derived = {}
    for gpu in gpus:
        if not gpu.nodes:
            minor = parse_int((gpu.render_node or "").removeprefix("renderD"))
            derived[gpu.address] = derive_nodes(
                sysfs, gpu.address, gpu.folder, minor, ask_mode=may_ask_mode(gpu)
            )
    ids = Counter(node.kfd_id for gpu in gpus for node in gpu.nodes or derived[gpu.address])

    def certain(node: KfdNode) -> KfdNode:
        # On a collision the kernel adds 1 to whichever came later, and we cannot tell which did.
        return node if ids[node.kfd_id] == 1 else replace(node, kfd_id=None)

    return [
        gpu if gpu.nodes else replace(gpu, nodes=list(map(certain, derived[gpu.address])))
        for gpu in gpus
    ]


def drm_node(device_folder: str, prefix: str) -> str | None:
    return next((n for n in list_names(f"{device_folder}/drm") if n.startswith(prefix)), None)


def _amd_gpu_drivers(devices: str) -> dict[str, str | None]:
    drivers = {}
    for address in list_names(devices):
        folder = f"{devices}/{address}"
        if read_hex(f"{folder}/vendor") != AMD:
            continue
        if (read_hex(f"{folder}/class") or 0) >> 16 not in GPU_CLASSES:
            continue
        link = f"{folder}/driver"
        driver = os.path.basename(os.path.realpath(link)) if os.path.islink(link) else None
        if driver or read_hex(f"{folder}/device") not in BEFORE_AMDGPU:
            drivers[address] = driver
    return drivers


def _why_none(sysfs: str, drivers: dict[str, str | None]) -> str:
    if drivers:
        holders = ", ".join(f"{a} has {driver or 'no driver'}" for a, driver in drivers.items())
        return f"amdgpu drives none of the AMD GPUs: {holders}"
    if not os.path.isdir(f"{sysfs}/bus/pci/devices"):
        return f"no AMD GPU found: {sysfs} has no PCI bus"
    return f"no AMD GPU found on the PCI bus in {sysfs}"
