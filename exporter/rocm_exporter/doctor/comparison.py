"""The child process that gives each GPU's table to both libamd_smi and our decoder."""

import os
import time
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from rocm_exporter._helpers.probe import begin_reporting
from rocm_exporter.hardware.discovery import PciGpu, discover
from rocm_exporter.hardware.files import read_bytes
from rocm_exporter.hardware.library import Library, LibraryError
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.table.figures import figures_of
from rocm_exporter.hardware.table.from_library import from_library
from rocm_exporter.hardware.table.raw import RawTable, TableError

ROUNDS = 5
PAUSE_SECONDS = 0.12  # some libraries keep a table for 0.1 s

TableFigures = dict[str, float]


class CompareTables(msgspec.Struct):
    sysfs: str
    rocm_path: str | None
    gpus: list[str]


class Comparison(msgspec.Struct):
    agreed: int = 0
    differences: dict[str, tuple[float | None, float | None]] = {}  # the library's, and ours
    problem: str = ""  # why they could not be compared


def main(descriptor: str, order_as_json: str) -> None:
    report = begin_reporting(descriptor)
    order = msgspec.json.decode(order_as_json, type=CompareTables)
    os.environ["AMDSMI_GPU_METRICS_CACHE_MS"] = "0"
    library, gpus = Library(order.rocm_path), discover(order.sysfs).gpus
    for address in order.gpus:
        if not SysfsGpu(gpus[address].folder).is_suspended():
            try:
                report(address, _compare(library, gpus[address]))
            except (LibraryError, TableError, OSError) as error:
                report(address, Comparison(problem=str(error)))


def _compare(library: Library, gpu: PciGpu) -> Comparison:
    """The table moves, so the library's figure must lie between two of ours, in any one round.

    A figure that only we have is no difference: an older library has fewer.
    """
    path, xccs = f"{gpu.folder}/gpu_metrics", [node.xccs for node in gpu.nodes]
    agreed: set[str] = set()
    for _ in range(ROUNDS):
        earlier, struct, later = read_bytes(path), library.table(gpu.address), read_bytes(path)
        theirs = _figures(from_library(struct, len(xccs)), xccs)
        before, after = (_figures(decode(content), xccs) for content in (earlier, later))
        for name in theirs.keys() & before.keys() & after.keys():
            if min(before[name], after[name]) <= theirs[name] <= max(before[name], after[name]):
                agreed.add(name)
        if theirs.keys() <= agreed:
            break
        time.sleep(PAUSE_SECONDS)
    differences = {name: (theirs[name], after.get(name)) for name in theirs.keys() - agreed}
    return Comparison(len(agreed), dict(sorted(differences.items())))


def _figures(table: RawTable, partition_xccs: list[int]) -> TableFigures:
    return dict(_flattened("", msgspec.to_builtins(figures_of(table, partition_xccs))))


def _flattened(name: str, value: Any) -> Iterator[tuple[str, float]]:
    if isinstance(value, Mapping | list | tuple):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _flattened(f"{name}.{key}" if name else str(key), item)
    elif value is not None:
        yield name, float(value)
