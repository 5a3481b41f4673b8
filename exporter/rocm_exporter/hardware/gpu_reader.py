"""Reads one GPU: from libamd_smi where that works, from sysfs where it does not."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from rocm_exporter.hardware import progress, ras
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.files import read_count
from rocm_exporter.hardware.identity import Identity
from rocm_exporter.hardware.library import Library, LibraryError
from rocm_exporter.hardware.messages import (
    Device,
    GpuReading,
    Request,
    SlowReadings,
    Status,
    Telemetry,
)
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.hardware.table import read_table
from rocm_exporter.model import Limits, Memory, Sensors

SLOW_SECONDS = 30  # between reads of ECC, limits and sizes
SUSPEND_MARGIN_SECONDS = 2
SECONDS_BETWEEN_RESTS = 60  # for a card that did not use its last one, as when it drives a screen
FALSE_THROTTLE_MARGIN_CELSIUS = 15


class GpuReader:
    def __init__(
        self, gpu: PciGpu, request: Request, mark: progress.Mark, clock: Callable[[], float]
    ) -> None:
        self.gpu = gpu
        self._mark: Callable[[str], None] = lambda step: mark(step, gpu.address)
        self._clock = clock
        self._identity = Identity(gpu, request.sysfs, request.procfs)
        self._sysfs = SysfsGpu(gpu.folder)
        self._from_library: dict[str, str] = {}
        self._device = Device(address=gpu.address)
        self._sizes = Memory()
        self._slow = SlowReadings()
        self._table_version: str | None = None
        self._table_clock = 0
        self._describe_at = self._slow_at = self._rest_until = self._next_rest_at = -math.inf
        self._last: GpuReading | None = None  # of the card while awake

    def read(self, request: Request, library: Library | str, in_use: bool) -> GpuReading:
        """`library` is a string, the reason, where there is none to use."""
        now = self._clock()
        self._mark("identity")
        asleep = self._sysfs.is_suspended()
        if now >= self._describe_at:
            self._describe(request, library, asleep)
            self._describe_at = now + SLOW_SECONDS
        reading = GpuReading(
            device=self._device,
            status=Status.ASLEEP,
            read_at=now,
            source_note=library if isinstance(library, str) else "the card has not been awake",
            memory=self._read_memory(request, library),
            partition_memory_bytes=self._read_partition_memory(),
        )
        if asleep:
            self._rest_until = self._next_rest_at = -math.inf
            return self._without_sensors(reading)
        last = self._last
        if last and now < self._rest_until and not in_use and reading.memory == last.memory:
            # The last reading is served on only while it is sure to stay fresh until the next.
            if now - last.read_at < 1.5 * request.interval:
                return last
            return self._without_sensors(replace(reading, status=Status.RESTING))
        self._last = reading = self._read_awake(reading, request, library)
        self._plan_rest(reading, in_use)
        return reading

    def _describe(self, request: Request, library: Library | str, asleep: bool) -> None:
        self._sysfs.find_sensors()
        step = progress.LIBRARY_IDENTITY
        wanted = len(self._from_library) < 2 and not asleep
        if wanted and isinstance(library, Library) and self._may_call(step, request):
            self._mark(step)
            self._from_library |= library.identity(self.gpu.address)
            self._mark("identity")
        self._device = self._identity.describe(self._from_library)
        self._sizes = Memory(
            size_bytes=self._sysfs.memory_bytes("vram_total") or None,
            gtt_size_bytes=self._sysfs.memory_bytes("gtt_total") or None,
        )

    def _read_memory(self, request: Request, library: Library | str) -> Memory:
        used, step = None, progress.LIBRARY_MEMORY
        # For a partition, or with no VRAM manager, the library asks KFD, which blocks the driver.
        plain = self._sizes.size_bytes and len(self.gpu.nodes) == 1
        if plain and isinstance(library, Library) and self._may_call(step, request):
            self._mark(step)
            used = library.vram_used(self.gpu.address)
        self._mark("memory")
        used = used or self._sysfs.memory_bytes("vram_used")
        size = self._sizes.size_bytes
        return replace(
            self._sizes,
            used_bytes=used if used is not None and size and used <= size else None,
            gtt_used_bytes=self._sysfs.memory_bytes("gtt_used"),
        )

    def _read_partition_memory(self) -> dict[int, int]:
        """Only AMD's out-of-tree driver has this file."""
        return {
            index: used
            for index, node in enumerate(self.gpu.nodes if self._device.partitions else ())
            if node.folder
            and (used := read_count(f"{node.folder}/mem_banks/0/used_memory")) is not None
        }

    def _read_awake(self, base: GpuReading, request: Request, library: Library | str) -> GpuReading:
        started = self._clock()
        try:
            telemetry, note = self._read_table(request, library), None
        except LibraryError as error:
            telemetry, note = None, str(error)
        library_seconds = self._clock() - started
        self._mark("sensors")
        from_table = telemetry is not None
        telemetry = self._complete(telemetry) if telemetry else self._sysfs.telemetry()
        status = Status.OK if _has_any(telemetry.sensors) else self._sysfs.why_silent()
        due = started >= self._slow_at or self.gpu.address in request.refresh_ecc
        if request.only or (due and not from_table):  # a probe must reach what the library reads
            self._table_version = self._sysfs.table_version()
        if (request.only or due) and status in (Status.OK, Status.SILENT):
            self._read_slow(status)
            self._slow_at = started + SLOW_SECONDS
        elif status is not Status.OK:
            self._slow_at = min(self._slow_at, started + SLOW_SECONDS / 6)
        return replace(
            base,
            status=status,
            read_at=started,
            library_seconds=library_seconds,
            source="amdsmi" if from_table else "sysfs",
            source_note=note,
            table_version=self._table_version,
            telemetry=self._corrected(telemetry) if status is Status.OK else Telemetry(),
            slow=self._slow if status in (Status.OK, Status.SILENT) else SlowReadings(),
        )

    def _read_table(self, request: Request, library: Library | str) -> Telemetry:
        if isinstance(library, str):
            raise LibraryError(library)
        if not self._may_call(progress.LIBRARY_TABLE, request):
            raise LibraryError("libamd_smi kept crashing or stalling on this GPU's metrics table")
        self._mark(progress.LIBRARY_TABLE)
        table = library.table(self.gpu.address)
        # When the driver fails the read, the library gives its last table again, with no error.
        last_clock, self._table_clock = self._table_clock, table.system_clock_counter
        if self._table_clock == last_clock and not self._sysfs.table_version():
            raise LibraryError("the driver gives no metrics table")
        header = table.common_header
        self._table_version = f"{header.format_revision}.{header.content_revision}"
        telemetry = read_table(table, [node.xccs for node in self.gpu.nodes])
        if not _has_any(telemetry.sensors):
            raise LibraryError(f"libamd_smi {library.version} found nothing in the metrics table")
        return telemetry

    def _complete(self, telemetry: Telemetry) -> Telemetry:
        """Add from sysfs what this card's table does not have."""
        sensors, accumulators = telemetry.sensors, telemetry.accumulators
        if self._sysfs.has_fan:
            sensors = replace(sensors, fan_ratio=self._sysfs.fan_ratio())
        else:
            sensors = replace(sensors, fan_rpm=None)  # the table says 0
        lacking = sensors.utilization_ratio is None or sensors.power_watts is None
        if lacking or not sensors.temperature_celsius:
            files = self._sysfs.telemetry().sensors
            gaps = [
                name for name in Sensors.__struct_fields__ if getattr(sensors, name) in (None, {})
            ]
            sensors = replace(sensors, **{name: getattr(files, name) for name in gaps})
        if not accumulators.pcie_errors:
            accumulators = replace(accumulators, pcie_errors=self._sysfs.pcie_errors())
        return replace(telemetry, sensors=sensors, accumulators=accumulators)

    def _corrected(self, telemetry: Telemetry) -> Telemetry:
        """Take out what the firmware is known to report falsely."""
        sensors = telemetry.sensors
        if self.gpu.first_die and not sensors.power_watts:  # the other die has the package's
            telemetry = replace(telemetry, sensors=replace(sensors, power_watts=None))
        if telemetry.throttling.get("thermal") and _is_cool(sensors, self._slow.limits):
            # RDNA3 firmware leaves its hotspot bit set on an idle card.
            telemetry = replace(telemetry, throttling={**telemetry.throttling, "thermal": False})
        return telemetry

    def _read_slow(self, status: Status) -> None:
        # The power cap comes from the firmware, which would only time out again.
        limits = self._sysfs.limits() if status is Status.OK else self._slow.limits
        self._mark("ECC")
        ecc_errors, ecc_complete = ras.read_ecc(self.gpu.folder)
        self._slow = SlowReadings(
            limits=limits,
            ecc_errors=ecc_errors,
            ecc_complete=ecc_complete,
            retired_pages=ras.read_retired_pages(self.gpu.folder),
        )

    def _plan_rest(self, reading: GpuReading, in_use: bool) -> None:
        """A sensor read restarts the driver's idle timer, so stay away for longer than that."""
        idle = reading.telemetry.sensors.utilization_ratio == 0 and not in_use
        self._rest_until = -math.inf
        if idle and self._device.may_suspend and reading.read_at >= self._next_rest_at:
            delay = self._sysfs.autosuspend_seconds() + SUSPEND_MARGIN_SECONDS
            self._rest_until = reading.read_at + delay
            self._next_rest_at = self._rest_until + SECONDS_BETWEEN_RESTS

    def _without_sensors(self, reading: GpuReading) -> GpuReading:
        if not self._last:
            return reading
        last = self._last
        return replace(
            reading,
            source=last.source,
            source_note=last.source_note,
            table_version=last.table_version,
            slow=last.slow if reading.status is Status.RESTING else SlowReadings(),
        )

    def _may_call(self, step: str, request: Request) -> bool:
        return (step, self.gpu.address) not in request.dropped_calls


def _has_any(sensors: Sensors) -> bool:
    load = sensors.utilization_ratio
    return load is not None or sensors.power_watts is not None or bool(sensors.temperature_celsius)


def _is_cool(sensors: Sensors, limits: Limits) -> bool:
    return all(
        celsius < limits.critical_celsius.get(sensor, 100) - FALSE_THROTTLE_MARGIN_CELSIUS
        for sensor, celsius in sensors.temperature_celsius.items()
    )
