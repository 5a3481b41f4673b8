"""Reads the NICs that a request names."""

import math
import time
from collections.abc import Callable

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.files import list_inodes, list_names, read_text
from rocm_exporter.hardware.messages import GpuPath, NicDescription, RawNic, RawNode, ReadRequest
from rocm_exporter.hardware.progress import Mark
from rocm_exporter.network.discovery import SLINGSHOT, describe_nics, list_bus, list_nics
from rocm_exporter.network.pairing import gpu_places, paths_from, place_of
from rocm_exporter.network.ports import MLX5, SLOW_SECONDS, PortReader, RdmaPort, SlingshotPort

MAX_MLX5_PORTS = 2  # in switchdev mode it has many, and all but the first stand for other functions


class NicReader:
    """Owns one NIC's ports, for as long as the driver keeps it registered under one name."""

    def __init__(self, sysfs: str, device: NicDescription) -> None:
        self.device = device
        self.paths: dict[str, GpuPath] = {}
        self._sysfs, self._folder = sysfs, f"{sysfs}/class/{device.path}"
        self._ports: list[PortReader] = []
        self._firmware: str | None = None
        self._model = ""

    def read(self, request: ReadRequest, mark: Mark, clock: Callable[[], float]) -> RawNic:
        def begin(step: str) -> bool:
            if is_allowed := request.allows(step, self.device.path):
                mark(step, self.device.path)
            return is_allowed

        now = clock()
        if not self._ports:  # the kernel lists a device a moment before its ports
            begin(progress.IDENTITY)
            self._firmware = read_text(f"{self._folder}/fw_ver") or None
            ids = ("device/vendor", "device/device", "device/subsystem_device", "board_id")
            self._model = " ".join(filter(None, (read_text(f"{self._folder}/{n}") for n in ids)))
            self._ports = self._find_ports()
        ports = tuple(port.read(now, begin) for port in self._ports)
        return RawNic(
            device=self.device,
            firmware=self._firmware,
            model=self._model,
            paths=self.paths,
            ports=ports,
            read_at=now,
            read_seconds=clock() - now,
        )

    def _find_ports(self) -> list[PortReader]:
        if self.device.path.startswith(f"{SLINGSHOT}/"):
            return [SlingshotPort(self._sysfs, self.device, 1)]
        numbers = sorted(int(n) for n in list_names(f"{self._folder}/ports") if n.isdecimal())
        if self.device.driver == MLX5 and len(numbers) > MAX_MLX5_PORTS:
            del numbers[1:]
        return [RdmaPort(self._sysfs, self.device, number) for number in numbers]


class NetworkReader:
    """Owns a reader for each NIC. It answers a request as `NodeReader` does for GPUs."""

    def __init__(self, mark: Mark, clock: Callable[[], float] = time.monotonic) -> None:
        self._mark, self._clock = mark, clock
        self._listed: dict[str, int] = {}
        self._readers: dict[str, NicReader] = {}  # by path
        self._bus: dict[str, bool] = {}
        self._bus_at = -math.inf
        self._gpu_bindings: dict[str, int] | None = None  # when the paths were found

    def read(self, request: ReadRequest) -> RawNode:
        self._mark(progress.NIC_DISCOVERY, "")
        self._discover(request.sysfs)
        others = request.skip | request.done
        unread = [p for p in self._readers if p not in others and request.only in (None, p)]
        nics, misread, ends_at = [], {}, self._clock() + request.budget_seconds
        while unread and self._clock() < ends_at:
            path = unread.pop(0)
            try:
                nics.append(self._readers[path].read(request, self._mark, self._clock))
            except Exception as error:
                misread[path] = repr(error)
        return RawNode(
            bound=tuple(self._readers),
            nics=tuple(nics),
            unread=tuple(unread),
            misread=misread,
            pci_devices=self._bus,
        )

    def _discover(self, sysfs: str) -> None:
        if (listed := list_nics(sysfs)) != self._listed:
            known, self._readers = self._readers, {}
            for device in describe_nics(sysfs, listed):
                kept = known.get(device.path)
                is_same = kept and kept.device == device
                self._readers[device.path] = kept if kept and is_same else NicReader(sysfs, device)
            self._listed, self._bus_at, self._gpu_bindings = listed, -math.inf, None
        if self._clock() - self._bus_at >= SLOW_SECONDS:
            self._bus = list_bus(sysfs)
            self._bus_at = self._clock()
            if (bindings := list_inodes(f"{sysfs}/bus/pci/drivers/amdgpu")) != self._gpu_bindings:
                self._gpu_bindings = bindings
                self._find_paths(sysfs)

    def _find_paths(self, sysfs: str) -> None:
        """A host's virtual function is left out, since it shares a port that has its own paths."""
        gpus = gpu_places(sysfs)
        for reader in self._readers.values():
            if (address := reader.device.address) and not reader.device.virtual_function:
                reader.paths = paths_from(place_of(sysfs, address), gpus)
