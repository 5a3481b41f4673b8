"""One GPU's text files in sysfs that do not ask its firmware."""

import os
import re

from rocm_exporter.hardware.discovery import AMD
from rocm_exporter.hardware.files import parse_count, read_count, read_hex, read_text
from rocm_exporter.hardware.kept_files import KeptFiles

AMD_CPU = 0x1022  # the vendor of an Instinct's outer port, and of an EPYC's root ports
VEGA_INNER_PORT = AMD_CPU, 0x1471
AER_TYPES = ("correctable", "nonfatal", "fatal")
_AER_TOTAL = re.compile(rb"^TOTAL_ERR_[A-Z]+ ([0-9]{1,18})$", re.MULTILINE)

PcieLink = tuple[int | None, float | None]  # its lanes, and the transfers per second of each


class SysfsGpu:
    """The GPU's power state, its memory and its PCIe link."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._port = outer_port(folder)
        self._files = KeptFiles(folder)
        devices = [folder]
        while devices[-1] != os.path.dirname(self._port):
            devices.append(os.path.dirname(devices[-1]))
        self._aer_files = {os.path.basename(each): KeptFiles(each) for each in devices}

    def power_state(self) -> str:
        return self._files.read("power/runtime_status").decode(errors="replace").strip("\0 \n")

    def is_suspended(self) -> bool:
        """The driver answers no sensor read until the card is wholly awake."""
        return self.power_state() in ("suspended", "suspending", "resuming")

    def autosuspend_seconds(self) -> float:
        return (read_count(f"{self._folder}/power/autosuspend_delay_ms") or 5000) / 1000

    def memory_bytes(self, name: str) -> int | None:
        return parse_count(self._files.read(f"mem_info_{name}"))

    def link(self) -> PcieLink:
        """That to the slot."""
        return read_link(self._port, "current")

    def best_link(self) -> PcieLink:
        """The most that both the card and its slot have."""
        ends = (self._port, os.path.dirname(self._port))
        lanes = [n for end in ends if (n := _lanes(f"{end}/max_link_width"))]
        speeds = [rate for end in ends if (rate := _transfers(f"{end}/max_link_speed"))]
        return min(lanes, default=None), min(speeds, default=None)

    def replay_count(self) -> int | None:
        """This reads a register, and the driver does not guard it against a reset."""
        return read_count(f"{self._folder}/pcie_replay_count")

    def aer_errors(self) -> dict[str, dict[str, int]]:
        """Those of the GPU, its own bridges and its slot's port. The PCI core keeps the counts."""
        return {name: counts for name, each in self._aer_files.items() if (counts := _aer(each))}

    def has_crash_dump(self) -> bool:
        """The dump itself is not opened."""
        return os.access(f"{self._folder}/devcoredump", os.F_OK, follow_symlinks=False)

    def has_left_the_bus(self) -> bool:
        try:
            with open(f"{self._folder}/config", "rb", buffering=0) as config:
                return config.read(8) == b"\xff" * 8  # what a read of no device returns
        except OSError:
            return False


def outer_port(folder: str) -> str:
    """A card may have a PCIe switch of its own, whose outer port has the link to the slot.

    As amdgpu_device_cache_switch_state in the kernel tells it, and Vega's besides.
    """
    inner = os.path.dirname(folder)
    outer = os.path.dirname(inner)
    vendor, device = read_hex(f"{inner}/vendor"), read_hex(f"{inner}/device")
    is_own = vendor == AMD or (vendor, device) == VEGA_INNER_PORT
    return outer if is_own and read_hex(f"{outer}/vendor") in (AMD, AMD_CPU) else folder


def read_link(folder: str, kind: str) -> PcieLink:
    """`kind` is "current" or "max". This wakes the device."""
    return _lanes(f"{folder}/{kind}_link_width"), _transfers(f"{folder}/{kind}_link_speed")


def _aer(device: KeptFiles) -> dict[str, int]:
    return {
        error_type: int(total[1])
        for error_type in AER_TYPES
        if (total := _AER_TOTAL.search(device.read(f"aer_dev_{error_type}")))
    }


def _lanes(path: str) -> int | None:
    lanes = read_count(path)
    return lanes if lanes and lanes <= 32 else None


def _transfers(path: str) -> float | None:
    match = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", read_text(path) or "")
    return float(match[1]) * 1e9 if match else None
