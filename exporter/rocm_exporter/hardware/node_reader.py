"""Reads the whole node, and starts afresh whenever its devices change."""

import time
from collections.abc import Callable

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.discovery import Inventory, discover, fingerprint, with_derived_nodes
from rocm_exporter.hardware.gpu_reader import GpuReader
from rocm_exporter.hardware.identity import Identity
from rocm_exporter.hardware.library import Library, LibraryError, reads_same_devices
from rocm_exporter.hardware.messages import GpuReading, NodeReading, Request
from rocm_exporter.hardware.processes import ProcessScanner
from rocm_exporter.model import Feature

LIBRARY_RETRY_SECONDS = 300


class NodeReader:
    def __init__(self, mark: progress.Mark, clock: Callable[[], float] = time.monotonic) -> None:
        self._mark = mark
        self._clock = clock
        self._fingerprint: object = None
        self._inventory = Inventory(gpus={}, unbound=(), released=(), driver=Feature(False))
        self._readers: dict[str, GpuReader] = {}
        self._library: Library | str = ""  # or why there is none
        self._library_retry_at = 0.0
        self._processes: ProcessScanner | None = None

    def read(self, request: Request) -> NodeReading:
        self._follow_devices(request)
        gpus = self._read_gpus(request) if request.read_gpus else ()
        # Had the devices changed meanwhile, a reading might be another GPU's.
        if gpus and self._follow_devices(request):
            gpus = self._read_gpus(request)
            if self._follow_devices(request):
                gpus = ()
        inventory, library = self._inventory, self._library
        features = {"driver": inventory.driver}
        if inventory.gpus:
            features["amdsmi"] = (
                Feature(False, library)
                if isinstance(library, str)
                else Feature(True, library.wrapper)
            )
            features |= self._processes.features if self._processes else {}
        return NodeReading(
            bound=tuple(inventory.gpus),
            unbound=inventory.unbound,
            released=inventory.released,
            gpus=gpus,
            skipped=tuple(
                Identity(gpu, request.sysfs, request.procfs).outline({})
                for address, gpu in inventory.gpus.items()
                if address in request.skip
            ),
            library_version=None if isinstance(library, str) else library.version,
            features=features,
        )

    def _follow_devices(self, request: Request) -> bool:
        """Returns whether they have changed."""
        self._mark("discovery", "")
        current = fingerprint(request.sysfs)
        changed, self._fingerprint = current != self._fingerprint, current
        if changed:
            self._inventory, self._readers = discover(request.sysfs), {}
        retry = isinstance(self._library, str) and self._clock() >= self._library_retry_at
        if changed or retry:
            self._mark(progress.LIBRARY_START, "")
            self._library = self._restart_library(request)
            self._library_retry_at = self._clock() + LIBRARY_RETRY_SECONDS
        return changed

    def _restart_library(self, request: Request) -> Library | str:
        if isinstance(self._library, Library):
            self._library.close()
        if request.library_off or not self._inventory.gpus:
            return request.library_off or "there is no GPU to start libamd_smi for"
        if not request.rocm_path and not reads_same_devices(request.sysfs):
            return f"libamd_smi reads /sys, and {request.sysfs} is another tree"
        try:
            return Library(request.rocm_path)
        except LibraryError as error:
            return str(error)

    def _read_gpus(self, request: Request) -> tuple[GpuReading, ...]:
        everyone = self._inventory.gpus
        wanted = [a for a in everyone if a not in request.skip and request.only in (None, a)]
        if new := [everyone[address] for address in wanted if address not in self._readers]:
            known = [reader.gpu for reader in self._readers.values()]
            for gpu in with_derived_nodes([*known, *new], self._mark)[len(known) :]:
                self._readers[gpu.address] = GpuReader(gpu, request, self._mark, self._clock)
        if not request.read_processes:
            self._processes = None
        elif wanted:
            self._mark(progress.PROCESSES, "")
            self._processes = self._processes or ProcessScanner(request.sysfs, request.procfs)
            gpus = everyone | {address: reader.gpu for address, reader in self._readers.items()}
            self._processes.scan(gpus.values(), self._clock())
        return tuple(self._read_gpu(self._readers[address], request) for address in wanted)

    def _read_gpu(self, reader: GpuReader, request: Request) -> GpuReading:
        started, processes = self._clock(), self._processes
        in_use = processes is not None and processes.has_queues(reader.gpu)
        reading = reader.read(request, self._library, in_use)
        if processes:
            self._mark(progress.PROCESSES, reader.gpu.address)
            uses = processes.uses(reader.gpu, reading.memory.used_bytes)
            complete = uses is not None and processes.sees_all
            reading = replace(reading, uses=uses, uses_complete=complete)
        return replace(reading, read_seconds=self._clock() - started)
