"""Finds the node's NICs. Nothing here reaches a driver, so a stuck NIC cannot stall it."""

import os
import re
from collections.abc import Mapping

from rocm_exporter.hardware.files import list_inodes, list_names
from rocm_exporter.hardware.messages import NicDescription

RDMA, SLINGSHOT = CLASSES = ("infiniband", "cxi")  # in /sys/class
MAX_VIRTUAL_FUNCTIONS = 64  # with more, none is read: each costs its firmware's time
PCI_ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")


def list_nics(sysfs: str) -> dict[str, int]:
    """Each one's path below /sys/class, as infiniband/mlx5_0, with its inode."""
    return {
        f"{kind}/{name}": inode
        for kind in CLASSES
        for name, inode in sorted(list_inodes(f"{sysfs}/class/{kind}").items())
        if name.isprintable()
    }


def list_bus(sysfs: str) -> dict[str, bool]:
    """By PCI address, whether a NIC there has a reason to be missing from `list_nics`.

    It has one if it is a guest's or a pod's, and so has a driver and no netdev here. A bond is
    listed only under its first port.
    """

    def is_handed_over(device: str) -> bool:
        netdevs = list_names(f"{device}/net")
        is_bonded = any(os.path.islink(f"{device}/net/{name}/master") for name in netdevs)
        return is_bonded if netdevs else os.path.islink(f"{device}/driver")

    bus = f"{sysfs}/bus/pci/devices"
    return {address: is_handed_over(f"{bus}/{address}") for address in list_names(bus)}


def describe_nics(sysfs: str, listed: Mapping[str, int]) -> list[NicDescription]:
    nics: dict[str, NicDescription] = {}  # by identity
    for path, inode in listed.items():
        nic = _describe(sysfs, path, inode, taken=nics)
        nics[nic.identity] = nic
    physical = [nic for nic in nics.values() if not nic.virtual_function]
    return physical if len(nics) - len(physical) > MAX_VIRTUAL_FUNCTIONS else list(nics.values())


def _describe(
    sysfs: str, path: str, inode: int, taken: Mapping[str, NicDescription]
) -> NicDescription:
    device = os.path.realpath(f"{sysfs}/class/{path}/device")
    parent, driver = os.path.basename(device), f"{device}/driver"
    address = parent if PCI_ADDRESS.fullmatch(parent) else None
    return NicDescription(
        path=path,
        identity=address if address and address not in taken else path,
        binding=inode,
        address=address,
        driver=os.path.basename(os.readlink(driver)) if os.path.islink(driver) else None,
        # One of mlx5's subfunctions is handed out in the same way.
        virtual_function=os.path.islink(f"{device}/physfn") or os.path.exists(f"{device}/sfnum"),
    )
