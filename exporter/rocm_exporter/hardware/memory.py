"""One GPU's memory. The driver counts it itself, so a sleeping or hung card has it too."""

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.library import Library
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.model import Memory


class MemoryReader:
    """Keeps the sizes, which seldom change, and reads what is in use."""

    def __init__(self, gpu: PciGpu, sysfs: SysfsGpu, mark: progress.GpuMark) -> None:
        self._gpu, self._sysfs, self._mark = gpu, sysfs, mark
        self._sizes = Memory()

    def find_sizes(self) -> None:
        self._sizes = Memory(
            size_bytes=self._sysfs.memory_bytes("vram_total") or None,
            gtt_size_bytes=self._sysfs.memory_bytes("gtt_total") or None,
        )

    def read(self, library: Library | str) -> Memory:
        used, size = None, self._sizes.size_bytes
        # For a partition, or with no VRAM manager, the library asks KFD, which blocks the driver.
        if size and len(self._gpu.nodes) == 1 and isinstance(library, Library):
            self._mark(progress.LIBRARY_MEMORY)
            used = library.vram_used(self._gpu.address)
        self._mark(progress.MEMORY)
        used = used or self._sysfs.memory_bytes("vram_used")
        return replace(
            self._sizes,
            used_bytes=used if used is not None and size and used <= size else None,
            gtt_used_bytes=self._sysfs.memory_bytes("gtt_used"),
        )
