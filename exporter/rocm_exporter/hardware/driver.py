"""Which amdgpu this is, for the few faults of its own that no file gives away."""

import re
from typing import NamedTuple

from rocm_exporter.hardware.files import read_text


class Driver(NamedTuple):
    version: str | None  # AMD numbers its out-of-tree driver by the kernel that it came from

    @property
    def flags_bad_pages_rightly(self) -> bool:
        """6.1 and 6.8 look each page up at the wrong address, and so flag every one as failed."""
        return self._is_at_least(6, 12)

    @property
    def counts_apu_memory_rightly(self) -> bool:
        """In 6.12, KFD subtracts freed GTT from a process's VRAM, which drifts low and wraps."""
        return self._is_at_least(7, 2)

    def _is_at_least(self, major: int, minor: int) -> bool:
        numbers = re.match(r"(\d{1,9})\.(\d{1,9})", self.version or "")
        return numbers is not None and (int(numbers[1]), int(numbers[2])) >= (major, minor)


def find_driver(sysfs: str, procfs: str) -> Driver:
    """The driver in the kernel's own tree has no version but the kernel's."""
    own = read_text(f"{sysfs}/module/amdgpu/version")
    return Driver(own or read_text(f"{procfs}/sys/kernel/osrelease"))
