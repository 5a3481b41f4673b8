"""Reads the whole node, and starts afresh whenever its devices change."""

import os
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass, field

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.command_scan import CommandScanner
from rocm_exporter.hardware.discovery import (
    Inventory,
    PciGpu,
    bus_fingerprint,
    discover,
    driver_fingerprint,
    with_derived_nodes,
)
from rocm_exporter.hardware.driver import Driver, find_driver
from rocm_exporter.hardware.gpu_reader import GpuReader, ReadContext
from rocm_exporter.hardware.identity import IdentityReader
from rocm_exporter.hardware.library import Library, LibraryError, reads_same_devices
from rocm_exporter.hardware.messages import RawGpu, RawNode, ReadRequest, ReadStatus
from rocm_exporter.hardware.process_scan import ProcessScan, ProcessScanner
from rocm_exporter.hardware.sensor_files import Hwmon, SensorFiles
from rocm_exporter.model import Feature

LIBRARY_RETRY_SECONDS = 300
PROCESSES_LEFT_OUT = Feature(False, "listing the GPU processes failed or hung, and is tried later")


@dataclass
class _ReadResults:
    gpus: list[RawGpu] = field(default_factory=list)
    misread: dict[str, str] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)


class NodeReader:
    """Owns the list of devices, the library, the process scan, and a reader for each GPU."""

    def __init__(self, mark: progress.Mark, clock: Callable[[], float] = time.monotonic) -> None:
        self._publish_step = mark
        self._step = progress.IDLE
        self._clock = clock
        self._fingerprints: tuple[object, object] = None, None  # the bus's and the driver's
        self._inventory = Inventory(gpus={}, unbound=(), released=(), driver=Feature(False))
        self._readers: dict[str, GpuReader] = {}
        self._library: Library | str = ""  # or why there is none
        self._library_retry_at = 0.0
        self._scanner: ProcessScanner | CommandScanner | None = None
        self._scan: ProcessScan | None = None  # of this sample
        self._driver = Driver(None)
        self._refusing: set[str] = set()  # GPUs whose last read met with a reset
        self._guessed: set[str] = set()  # GPUs whose partition mode could not be asked for

    def read(self, request: ReadRequest) -> RawNode:
        self._follow_devices(request)
        results = self._read_gpus(request) if request.read_gpus else _ReadResults()
        # Had the devices changed meanwhile, a reading might be another GPU's.
        if results.gpus and self._has_driver_moved(request):
            self._follow_devices(request)
            results = self._read_gpus(request)
            if self._has_driver_moved(request):
                self._follow_devices(request)
                results = _ReadResults()
        inventory, library = self._inventory, self._library
        features = {"driver": inventory.driver}
        if inventory.gpus and request.source != "sysfs":
            features["amdsmi"] = (
                Feature(False, library)
                if isinstance(library, str)
                else Feature(True, library.wrapper)
            )
        if inventory.gpus:
            if not request.allows(progress.PROCESSES):
                features["processes"] = PROCESSES_LEFT_OUT
            elif self._scanner:
                features |= self._scanner.features
        return RawNode(
            bound=tuple(inventory.gpus),
            unbound=inventory.unbound,
            released=inventory.released,
            guest_functions=inventory.guest_functions,
            gpus=tuple(results.gpus),
            unread=tuple(results.unread),
            misread=results.misread,
            skipped=tuple(
                IdentityReader(gpu, request.sysfs, self._driver).device
                for address, gpu in inventory.gpus.items()
                if address in request.skip
            ),
            library_version=None if isinstance(library, str) else library.version,
            features=features,
        )

    def _mark(self, step: str, gpu: str) -> None:
        self._step = step
        self._publish_step(step, gpu)

    def _has_driver_moved(self, request: ReadRequest) -> bool:
        self._mark(progress.DISCOVERY, "")
        return driver_fingerprint(request.sysfs) != self._fingerprints[1]

    def _follow_devices(self, request: ReadRequest) -> None:
        self._mark(progress.DISCOVERY, "")
        current = bus_fingerprint(request.sysfs), driver_fingerprint(request.sysfs)
        changed, self._fingerprints = current != self._fingerprints, current
        if changed:
            self._inventory, self._readers, self._scan = discover(request.sysfs), {}, None
            self._driver = find_driver(request.sysfs, request.procfs)
        retry = isinstance(self._library, str) and self._clock() >= self._library_retry_at
        if changed or retry:
            self._mark(progress.LIBRARY_START, "")
            self._library = self._restart_library(request)
            self._library_retry_at = self._clock() + LIBRARY_RETRY_SECONDS

    def _restart_library(self, request: ReadRequest) -> Library | str:
        if isinstance(self._library, Library):
            self._library.close()
        if request.source == "sysfs":
            return "`source` is sysfs"
        if request.library_off or not self._inventory.gpus:
            return request.library_off or "there is no GPU to start libamd_smi for"
        if not request.rocm_path and not reads_same_devices(request.sysfs):
            return f"libamd_smi reads /sys, and {request.sysfs} is another tree"
        try:
            return Library(request.rocm_path)
        except LibraryError as error:
            return str(error)

    def _read_gpus(self, request: ReadRequest) -> _ReadResults:
        everyone = self._inventory.gpus
        own = [a for a in everyone if a not in request.skip and request.only in (None, a)]
        # What we knew of a GPU is out of date once another worker has read it.
        self._readers = {a: reader for a, reader in self._readers.items() if a in own}
        self._refusing.intersection_update(own)
        results = _ReadResults(unread=[address for address in own if address not in request.done])
        if not results.unread:
            return results
        self._add_readers(results.unread, request)
        if not (request.done and self._scan and request.allows(progress.PROCESSES)):
            self._scan = self._scan_processes(request)
        ends_at = self._clock() + request.budget_seconds
        while results.unread and self._clock() < ends_at:
            address = results.unread.pop(0)
            try:
                results.gpus.append(self._read_gpu(address, request))
            except Exception as error:
                if self._step in progress.OPTIONAL_CALLS:
                    raise  # the GPU will be read without that call
                results.misread[address] = _in_one_line(error)
        return results

    def _add_readers(self, wanted: list[str], request: ReadRequest) -> None:
        def may_ask_mode(gpu: PciGpu) -> bool:
            self._mark(progress.SENSORS, gpu.address)
            hwmon = Hwmon(gpu.folder)
            has_modes = os.path.exists(f"{gpu.folder}/current_compute_partition")
            if not has_modes or hwmon.has_no_sensor():
                return False
            if self._is_hive_in_reset(gpu, request) or not SensorFiles(hwmon).answers():
                self._guessed.add(gpu.address)
            return gpu.address not in self._guessed

        if new := [self._inventory.gpus[a] for a in wanted if a not in self._readers]:
            self._guessed -= {gpu.address for gpu in new}
            known = [reader.gpu for reader in self._readers.values()]
            everyone = with_derived_nodes(request.sysfs, [*known, *new], may_ask_mode)
            for gpu in everyone[len(known) :]:
                reader = GpuReader(gpu, request.sysfs, self._driver, self._mark, self._clock)
                self._readers[gpu.address] = reader

    def _scan_processes(self, request: ReadRequest) -> ProcessScan | None:
        if not request.allows(progress.PROCESSES):
            self._scanner = None
            return None
        self._mark(progress.PROCESSES, "")
        self._scanner = self._scanner or _new_scanner(request)
        gpus = self._inventory.gpus | {a: reader.gpu for a, reader in self._readers.items()}
        # The ids of GPUs that other workers read are wanted too, or they might be any GPU's.
        everyone = with_derived_nodes(request.sysfs, [*gpus.values()], may_ask_mode=lambda _: False)
        return self._scanner.take(everyone, self._clock())

    def _read_gpu(self, address: str, request: ReadRequest) -> RawGpu:
        reader = self._readers[address]
        self._refusing.discard(address)
        in_reset = self._is_hive_in_reset(reader.gpu, request)
        raw = reader.read(ReadContext(request, self._library, self._scan, in_reset))
        if raw.status is ReadStatus.RESETTING:
            self._refusing.add(address)
        elif raw.status is ReadStatus.OK and address in self._guessed and not in_reset:
            del self._readers[address]  # so that the next sample asks
        return raw

    def _is_hive_in_reset(self, gpu: PciGpu, request: ReadRequest) -> bool:
        """One fault resets every GPU of a hive."""
        if not request.resetting and not self._refusing:
            return False
        if None in request.resetting:
            return True
        return any(
            address == gpu.address or (gpu.hive and other.hive == gpu.hive)
            for address, other in self._inventory.gpus.items()
            if address in request.resetting or address in self._refusing
        )


def _new_scanner(request: ReadRequest) -> ProcessScanner | CommandScanner:
    if request.command_ancestor is None:
        return ProcessScanner(request.sysfs, request.procfs)
    return CommandScanner(request.sysfs, request.procfs, request.command_ancestor)


def _in_one_line(error: Exception) -> str:
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{error!r} in {os.path.basename(place.filename)}, line {place.lineno}"
