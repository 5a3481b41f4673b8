"""One GPU's memory. The driver counts it itself, so a sleeping or hung card has it too.

libamd_smi is not asked. It reads the same file, or else asks KFD, which blocks the driver.
"""

from msgspec.structs import replace

from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.model import Memory


class MemoryReader:
    """Keeps the sizes, which seldom change, and reads what is in use."""

    def __init__(self, sysfs: SysfsGpu) -> None:
        self._sysfs = sysfs
        self._sizes = Memory()

    def find_sizes(self) -> None:
        self._sizes = Memory(
            size_bytes=self._sysfs.memory_bytes("vram_total") or None,
            gtt_size_bytes=self._sysfs.memory_bytes("gtt_total") or None,
        )

    def read(self) -> Memory:
        used, size = self._sysfs.memory_bytes("vram_used"), self._sizes.size_bytes
        return replace(
            self._sizes,
            used_bytes=used if used is not None and size and used <= size else None,
            gtt_used_bytes=self._sysfs.memory_bytes("gtt_used"),
        )
