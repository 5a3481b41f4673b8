"""Files of sysfs and procfs that stay open, so that a read is one system call and not three.

The kernel makes such a file's text anew at each read from offset 0 (seq_read_iter). An open one
holds neither its device, nor the driver, nor its process. Once those are gone, a read fails with
ENODEV (kernfs_seq_start) or ESRCH. Sensors are not kept: a read that failed is made again here.
"""

import os
import resource

from rocm_exporter.hardware.files import PAGE, read_bytes

# In the whole process, for a page of the kernel's memory each. Further files are opened each time.
MAX_KEPT = min(512, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 2)


class KeptFiles:
    """The files below one folder. They are closed with this object."""

    _count = 0

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._descriptors: dict[str, int] = {}

    def __del__(self) -> None:
        for name in list(self._descriptors):
            self._close(name)

    def read(self, name: str) -> bytes:
        """Empty if it cannot be read."""
        if name in self._descriptors and (content := self._read_kept(name)):
            return content
        path = f"{self._folder}/{name}"  # which may have been made anew
        try:
            if KeptFiles._count >= MAX_KEPT:
                return read_bytes(path)
            self._descriptors[name] = os.open(path, os.O_RDONLY)
        except OSError:
            return b""
        KeptFiles._count += 1
        return self._read_kept(name)

    def _read_kept(self, name: str) -> bytes:
        try:
            content = os.pread(self._descriptors[name], PAGE, 0)
            if len(content) == PAGE:  # as a list of v1 cgroups can be
                content = read_bytes(f"{self._folder}/{name}")
        except OSError:
            content = b""
        if not content:
            self._close(name)
        return content

    def _close(self, name: str) -> None:
        os.close(self._descriptors.pop(name))
        KeptFiles._count -= 1
