"""Keeps libamd_smi from holding render nodes open, as ROCm 6's does. That would pin the driver."""

import contextlib
import os
from collections.abc import Iterator

from rocm_exporter.hardware.files import list_names

DESCRIPTORS = "/proc/self/fd"


class RenderNodes:
    """The library's descriptors stay valid, and lead to /dev/null unless a call needs one."""

    def __init__(self) -> None:
        self._before = _open_nodes()  # not the library's
        self._taken: dict[int, str] = {}

    def take_back(self) -> None:
        for descriptor, path in _open_nodes().items():
            if descriptor not in self._before:
                self._taken[descriptor] = path
                _point(descriptor, os.devnull)

    @contextlib.contextmanager
    def lent(self, render_node: str | None) -> Iterator[None]:
        try:
            for descriptor, path in self._taken.items():
                if path == f"/dev/dri/{render_node}" and _target(descriptor) == os.devnull:
                    with contextlib.suppress(OSError):  # then the call fails, and gives nothing
                        _point(descriptor, path)
            yield
        finally:
            self.take_back()


def _open_nodes() -> dict[int, str]:
    targets = {int(name): _target(int(name)) for name in list_names(DESCRIPTORS)}
    return {number: path for number, path in targets.items() if path.startswith("/dev/dri/")}


def _target(descriptor: int) -> str:
    try:
        return os.readlink(f"{DESCRIPTORS}/{descriptor}")
    except OSError:  # the listing's own
        return ""


def _point(descriptor: int, path: str) -> None:
    opened = os.open(path, os.O_RDWR)
    os.dup2(opened, descriptor, inheritable=False)
    os.close(opened)
