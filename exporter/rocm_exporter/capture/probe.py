"""The process that reads the hardware for a capture. It prints a line of JSON as each read ends.

The recorder kills it once it falls silent, and keeps what it had printed.
"""

import ctypes
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import msgspec

from rocm_exporter._helpers.probe import begin_reporting
from rocm_exporter.capture.files import PAUSE_SECONDS, Copier, ReadLimits, ReportFile
from rocm_exporter.capture.format import GpuAnswers
from rocm_exporter.hardware.discovery import drm_node
from rocm_exporter.hardware.library import Library, LibraryError
from rocm_exporter.hardware.sysfs import SysfsGpu


class CopyFiles(msgspec.Struct, tag=True):
    sysfs: str
    procfs: str
    pids: list[int]
    limits: ReadLimits


class AskLibrary(msgspec.Struct, tag=True):
    sysfs: str
    rocm_path: str | None
    gpus: list[str]


def _copy_files(order: CopyFiles, report: ReportFile) -> None:
    jobs = Copier(order.sysfs, order.procfs, order.limits, report).jobs(order.pids)
    with ThreadPoolExecutor(len(jobs)) as threads:
        for outcome in [threads.submit(job) for job in jobs]:
            outcome.result()


def _ask_library(order: AskLibrary, report: Callable[[str, GpuAnswers], None]) -> None:
    """With the raw table beside them, its answers show where the two decoders differ."""
    library = Library(order.rocm_path)
    earlier: dict[str, tuple[dict[str, Any] | None, float]] = {}
    for pause in (PAUSE_SECONDS, 0):
        for address in order.gpus:
            folder = f"{order.sysfs}/bus/pci/devices/{address}"
            if SysfsGpu(folder).is_suspended():
                continue
            table, now = _table(library, address), time.monotonic()
            identity = library.identity(address, drm_node(folder, "renderD"))
            answers = GpuAnswers(
                uuid=identity.get("uuid", ""), model=identity.get("model", ""), table=table
            )
            if address in earlier:
                answers.earlier_table = earlier[address][0]
                answers.seconds_between = now - earlier[address][1]
            earlier[address] = table, now
            report(address, answers)
        time.sleep(pause)


def _table(library: Library, address: str) -> dict[str, Any] | None:
    try:
        fields: dict[str, Any] = _plain(library.table(address))
    except LibraryError:
        return None
    return fields


def _plain(value: Any) -> Any:
    if isinstance(value, ctypes.Structure):
        return {name: _plain(getattr(value, name)) for name, *_ in value._fields_}
    if isinstance(value, ctypes.Array):
        return [_plain(item) for item in value]
    if isinstance(value, ctypes._Pointer):
        return {"contents": _plain(value.contents)} if value else None
    return value


def main(descriptor: str, order_as_json: str) -> None:
    report = begin_reporting(descriptor)
    order = msgspec.json.decode(order_as_json, type=CopyFiles | AskLibrary)
    if isinstance(order, CopyFiles):
        _copy_files(order, report)
    else:
        _ask_library(order, report)
