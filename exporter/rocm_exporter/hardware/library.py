"""The one gate to libamd_smi: loads the wrapper that matches it, and makes the calls."""

import contextlib
import ctypes
import importlib
import os
import re
import sys
from typing import Any

from rocm_exporter.hardware.render_nodes import RenderNodes

# PyPI numbers the wrapper by ROCm release; the one that comes with the library, as the library.
_LIBRARY_OF_RELEASE = {
    (6, 0): (23,),
    (6, 1): (24, 5),
    (6, 2): (24, 6),
    (6, 3): (24, 7),
    (6, 4): (25,),
    (7, 0): (26, 0),
}
_FIRST_LIBRARY_MAJOR = 23


class LibraryError(Exception):
    """The library cannot be used, or cannot answer. The message says why."""


class Library:
    """A started libamd_smi. Its handles are void once the set of devices changes."""

    def __init__(self, rocm_path: str | None) -> None:
        self._amdsmi = amdsmi = _import_wrapper(rocm_path)
        self._render_nodes = RenderNodes()
        try:
            amdsmi.amdsmi_init()
        except Exception as error:
            raise LibraryError(f"libamd_smi did not start: {_one_line(error)}") from error
        finally:
            self._render_nodes.take_back()
        try:
            wrapper_version = importlib.import_module("amdsmi._version").__version__
            self.wrapper = f"wrapper {wrapper_version} in {os.path.dirname(amdsmi.__file__)}"
            self.version = _matching_version(amdsmi, wrapper_version)
            self._handles: dict[str, Any] = {}
            for handle in amdsmi.amdsmi_get_processor_handles():
                self._handles.setdefault(amdsmi.amdsmi_get_gpu_device_bdf(handle).lower(), handle)
            if not self._handles:
                raise LibraryError("libamd_smi finds no GPU, as when KFD's topology is denied")
            # Filling this struct costs a fraction of the wrapper's dict of 152 keys.
            self._table = amdsmi.amdsmi_wrapper.amdsmi_gpu_metrics_t()
        except Exception as error:
            self.close()
            raise LibraryError(_one_line(error)) from error

    def close(self) -> None:
        with contextlib.suppress(self._amdsmi.AmdSmiException):
            self._amdsmi.amdsmi_shut_down()

    def table(self, address: str) -> Any:
        """The GPU's metrics table, as the wrapper's struct. The next call overwrites it."""
        table, wrapper = self._table, self._amdsmi.amdsmi_wrapper
        ctypes.memset(ctypes.byref(table), 0, ctypes.sizeof(table))
        status = wrapper.amdsmi_get_gpu_metrics_info(self._handle(address), ctypes.byref(table))
        # With no error, the library gives all ones for a table that it does not know, and zeros
        # for one that was cut short.
        if status or table.system_clock_counter in (0, 2**64 - 1):
            raise LibraryError(f"libamd_smi {self.version} cannot read this GPU's metrics table")
        return table

    def identity(self, address: str, render_node: str | None) -> dict[str, str]:
        """What the driver's files do not hold. This opens the render node, and so wakes a card."""
        amdsmi, found = self._amdsmi, {}
        failures = (LibraryError, amdsmi.AmdSmiException, ValueError)
        with self._render_nodes.lent(render_node):
            with contextlib.suppress(*failures):
                found["uuid"] = amdsmi.amdsmi_get_gpu_device_uuid(self._handle(address))
            with contextlib.suppress(*failures):
                asic = amdsmi.amdsmi_get_gpu_asic_info(self._handle(address))
                found["model"] = asic["market_name"]
        return {key: text for key, text in found.items() if text and text != "N/A"}

    def _handle(self, address: str) -> Any:
        if address not in self._handles:
            raise LibraryError(f"libamd_smi {self.version} does not list this GPU")
        return self._handles[address]


def reads_same_devices(sysfs: str) -> bool:
    """The library always reads /sys. Two mounts of one sysfs have the same inode numbers."""
    try:
        ours, theirs = (os.stat(f"{root}/bus/pci/drivers/amdgpu") for root in (sysfs, "/sys"))
    except OSError:
        return False
    return ours.st_ino == theirs.st_ino


def _import_wrapper(rocm_path: str | None) -> Any:
    rocm = rocm_path or os.environ.get("ROCM_PATH") or "/opt/rocm"
    os.environ["ROCM_PATH"] = rocm  # where older wrappers look for the library
    for folder in (f"{rocm}/share/amd_smi", "/opt/rocm/share/amd_smi", "/usr/share/amd_smi"):
        if os.path.isfile(f"{folder}/amdsmi/__init__.py"):
            sys.path.insert(0, folder)
            break
    try:
        return importlib.import_module("amdsmi")
    except ModuleNotFoundError as error:
        raise LibraryError(f"no amdsmi wrapper in {rocm} or on Python's path: {error}") from error
    except AttributeError as error:  # a symbol that this library does not have
        raise LibraryError(f"the amdsmi wrapper does not match libamd_smi: {error}") from error
    except Exception as error:
        raise LibraryError(f"the amdsmi wrapper did not load: {_one_line(error)}") from error


def _matching_version(amdsmi: Any, wrapper_text: str) -> str:
    """A mismatched pair that imports gives wrong numbers with no error, so check first."""
    # The struct's fields differ between versions, but always begin with these three numbers.
    answer = (ctypes.c_uint32 * 16)()
    version_type = ctypes.POINTER(amdsmi.amdsmi_wrapper.amdsmi_version_t)
    amdsmi.amdsmi_wrapper.amdsmi_get_lib_version(ctypes.cast(answer, version_type))
    library = tuple(answer[:3])
    library_text = ".".join(map(str, library))
    major, minor = map(int, re.findall(r"\d+", wrapper_text)[:2])
    by_release = _LIBRARY_OF_RELEASE.get((major, minor))
    expected = (major, minor) if major >= _FIRST_LIBRARY_MAJOR else by_release
    if not expected or library[: len(expected)] != expected:
        raise LibraryError(
            f"the amdsmi wrapper {wrapper_text} does not match libamd_smi {library_text}"
        )
    return library_text


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())
