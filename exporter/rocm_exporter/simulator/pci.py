"""The PCI core's part of sysfs: devices, the bridges above them, and their links."""

from collections.abc import Mapping

from rocm_exporter.simulator.tree import FileContents, Tree

AMD, AMD_CPU, QEMU = 0x1002, 0x1022, 0x1B36
SUBSYSTEM = AMD, 0x0C34
SHARED_SWITCH = 0x1000, 0xC030  # Broadcom's PEX89000, which a GPU shares with its NIC
BRIDGE_CLASS = 0x060400
# Each file's first line and its total, as aer.c has them
AER_TOTALS = {
    "correctable": ("RxErr", "TOTAL_ERR_COR"),
    "nonfatal": ("CmpltTO", "TOTAL_ERR_NONFATAL"),
    "fatal": ("DLP", "TOTAL_ERR_FATAL"),
}


def device_folder(address: str, *, has_switch: bool = True, shares_switch: bool = False) -> str:
    """A card has a PCIe switch of its own. An APU has none, and a guest is shown none."""
    bus = int(address[5:7], 16)
    if has_switch:
        bridges = f"0000:{bus - 3:02x}:01.1/0000:{bus - 2:02x}:00.0/0000:{bus - 1:02x}:00.0"
    else:
        bridges = f"0000:{bus - 1:02x}:08.1"
    if shares_switch:  # a further one, whose downstream port is the card's slot
        bridges = f"0000:00:{bus // 8 + 1:02x}.1/0000:{bus - 4:02x}:00.0/{bridges}"
    return f"sys/devices/pci0000:00/{bridges}/{address}"


def above(folder: str, levels: int = 1) -> str:
    return folder.rsplit("/", levels)[0]


def link_files(kind: str, lanes: int, gigatransfers: float) -> FileContents:
    """`kind` is "max" or "current"."""
    return {f"{kind}_link_width": lanes, f"{kind}_link_speed": f"{gigatransfers:.1f} GT/s PCIe"}


def aer_files(counts: Mapping[str, int]) -> FileContents:
    """One report can set several bits, so the lines above the total do not add up to it."""
    return {
        f"aer_dev_{kind}": f"{bit} {counts[kind]}\nUndefined {counts[kind]}\n{total} {counts[kind]}"
        for kind, (bit, total) in AER_TOTALS.items()
    }


def plug(tree: Tree, folder: str, vendor: int, device_id: int, pci_class: int) -> None:
    """Put a device on the bus, with no driver."""
    tree.write(
        folder,
        {
            "vendor": f"{vendor:#06x}",
            "device": f"{device_id:#06x}",
            "class": f"{pci_class:#08x}",
            "subsystem_vendor": f"{SUBSYSTEM[0]:#06x}",
            "subsystem_device": f"{SUBSYSTEM[1]:#06x}",
            "revision": "0x00",
        },
    )
    tree.link(f"sys/bus/pci/devices/{_address(folder)}", folder)


def plug_bridge(tree: Tree, folder: str, ids: tuple[int, int], lanes: int, speed: float) -> None:
    plug(tree, folder, *ids, BRIDGE_CLASS)
    tree.write(folder, link_files("max", lanes, speed))


def bind(tree: Tree, folder: str, driver: str) -> None:
    tree.link(f"sys/bus/pci/drivers/{driver}/{_address(folder)}", folder)
    tree.link(f"{folder}/driver", f"sys/bus/pci/drivers/{driver}")


def _address(folder: str) -> str:
    return folder.rpartition("/")[2]
