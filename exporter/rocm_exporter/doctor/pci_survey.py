"""The process that reads the PCI devices between GPUs and their NICs, since a read may hang.

It reads nothing that reaches a GPU or its card's own bridges, and nothing that would wake a device.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import msgspec

from rocm_exporter._helpers.probe import begin_reporting
from rocm_exporter.hardware.files import read_text
from rocm_exporter.hardware.sysfs import PcieLink, outer_port, read_link
from rocm_exporter.network.pairing import PciPlace, place_of

# From Linux's pci_regs.h
_FIRST_EXTENDED, _CONFIG_BYTES, _ACS = 0x100, 0x1000, 0x000D
_ACS_REDIRECTS = 0x4 | 0x8  # requests and completions between peers


class SurveyPaths(msgspec.Struct):
    sysfs: str
    pairs: list[tuple[str, str]]  # the addresses of a GPU and of a NIC


class SlowedLink(msgspec.Struct, frozen=True):
    device: str  # the address of its lower end
    current: PcieLink
    best: PcieLink


class PathSurvey(msgspec.Struct, kw_only=True):
    """A None is what could not be read."""

    is_virtual: bool = False
    iommu_modes: list[str | None] = []  # of the two ends, each empty if it has no IOMMU
    redirects: dict[str, bool | None] = {}  # by the address of a switch's port
    slowed_links: list[SlowedLink | None] = []


def survey(gpu: PciPlace, nic: PciPlace) -> PathSurvey:
    if gpu.cpu_vendor is None or nic.cpu_vendor is None:
        return PathSurvey(is_virtual=True)
    above_card = gpu.chain[: gpu.chain.index(outer_port(gpu.chain[-1]))]
    own = [each for each in (*above_card, *nic.chain) if (each in gpu.chain) != (each in nic.chain)]
    # A chain alternates between the upper and the lower ends of links.
    lower_ends = {*gpu.chain[1::2], *nic.chain[1::2]}
    # Without a switch in common, the traffic passes the CPU whatever ACS says.
    ports = set(own) - lower_ends if set(gpu.switches) & set(nic.switches) else set()
    return PathSurvey(
        iommu_modes=[iommu_mode(end.chain[-1]) for end in (gpu, nic)],
        redirects={os.path.basename(port): acs_redirects(port) for port in ports},
        slowed_links=list(_slowed_links([each for each in own if each in lower_ends])),
    )


def iommu_mode(folder: str) -> str | None:
    group = f"{folder}/iommu_group"
    return read_text(f"{group}/type") if os.path.exists(group) else ""


def acs_redirects(folder: str) -> bool | None:
    """Without CAP_SYS_ADMIN, the file ends before the extended capabilities begin."""
    if not _is_awake(folder):
        return None
    offset = _FIRST_EXTENDED
    try:
        with open(f"{folder}/config", "rb", buffering=0) as config:
            for _ in range(_CONFIG_BYTES // 8):  # a faulty list may go round
                entry = os.pread(config.fileno(), 8, offset)
                header = int.from_bytes(entry[:4], "little")
                if len(entry) < 8 or header == 0xFFFFFFFF:
                    return None
                if header & 0xFFFF == _ACS:
                    return bool(entry[6] & _ACS_REDIRECTS)
                if (offset := header >> 20 & 0xFFC) < _FIRST_EXTENDED:
                    return False
    except OSError:
        pass
    return None


def _slowed_links(lower_ends: list[str]) -> Iterator[SlowedLink | None]:
    for folder in lower_ends:
        if not _is_awake(folder):
            yield None
            continue
        current, best = read_link(folder, "current"), read_link(folder, "max")
        if None in (*current, *best):
            yield None
        elif current != best:
            yield SlowedLink(os.path.basename(folder), current, best)


def _is_awake(folder: str) -> bool:
    return read_text(f"{folder}/power/runtime_status") not in ("suspended", "suspending")


def main(descriptor: str, order_as_json: str) -> None:
    report = begin_reporting(descriptor)
    order = msgspec.json.decode(order_as_json, type=SurveyPaths)

    def one(pair: tuple[str, str]) -> None:
        report(pair, survey(*(place_of(order.sysfs, address) for address in pair)))

    with ThreadPoolExecutor(len(order.pairs)) as threads:  # so that a hang costs only its own path
        list(threads.map(one, order.pairs))
