"""Asks one GPU's firmware: through libamd_smi, else our own decoder, else the text files."""

import os

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.library import Library, LibraryError
from rocm_exporter.hardware.messages import Telemetry
from rocm_exporter.hardware.sensor_files import Hwmon, SensorFiles
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.table.figures import figures_of
from rocm_exporter.hardware.table.from_library import MISREAD_BLOCKS_VERSION, from_library
from rocm_exporter.hardware.table.places import check_whole, version_of
from rocm_exporter.hardware.table.raw import PARTITION_FIELDS, RawTable, TableError
from rocm_exporter.model import Frozen, Limits, Sensors

HOTSPOT_MARGIN_CELSIUS = 5  # firmware that throttles for it holds the hotspot at its limit
USUAL_HOTSPOT_LIMIT_CELSIUS = 100


class TelemetryResult(Frozen, frozen=True):
    telemetry: Telemetry
    source: str
    source_note: str | None = None  # why not amdsmi, and why not the decoder either
    is_decoded: bool = False


class TelemetryReader:
    """Chooses the source of a GPU's telemetry, and remembers the last table that it gave."""

    def __init__(self, gpu: PciGpu, sysfs: SysfsGpu, mark: progress.GpuMark) -> None:
        self.table_version: str | None = None
        self._gpu, self._sysfs, self._mark = gpu, sysfs, mark
        self._partition_xccs = [node.xccs for node in gpu.nodes]
        self._table_clock: int | None = None

    def read(self, library: Library | str, hwmon: Hwmon, files: SensorFiles) -> TelemetryResult:
        """`library` is a string, the reason, where there is none to use."""
        try:
            return TelemetryResult(
                self._figures(self._ask_library(library, files), hwmon, files), "amdsmi"
            )
        except (LibraryError, TableError) as error:
            why_not_library = str(error)
        try:
            telemetry = self._figures(self._decode(files), hwmon, files)
        except TableError as error:
            note = "; ".join(dict.fromkeys((why_not_library, str(error))))
            return TelemetryResult(Telemetry(sensors=self._read_files(files)), "sysfs", note)
        return TelemetryResult(telemetry, "sysfs", why_not_library, is_decoded=True)

    def corrected(self, telemetry: Telemetry, limits: Limits) -> Telemetry:
        """Take out what the firmware or the driver is known to report falsely."""
        sensors, throttling = telemetry.sensors, telemetry.throttling
        if self._gpu.is_virtual_function:  # older drivers say that all its links are down
            sensors = replace(sensors, xgmi_link_up={})
        # RDNA3 and RDNA4 leave the hotspot's bit set, idle or loaded, so go by its temperature.
        if telemetry.hotspot_throttling and _is_hotspot_at_limit(sensors, limits):
            throttling = {**throttling, "thermal": True}
        return replace(telemetry, sensors=sensors, throttling=throttling)

    def _ask_library(self, library: Library | str, files: SensorFiles) -> RawTable:
        if isinstance(library, str):
            raise LibraryError(library)
        if files.stop:
            raise TableError("the driver gives no metrics table")
        self._mark(progress.LIBRARY_TABLE)
        partitions = len(self._partition_xccs)
        table = from_library(library.table(self._gpu.address), partitions)
        last_clock, self._table_clock = self._table_clock, table.system_clock_counter
        if table.version == MISREAD_BLOCKS_VERSION and partitions > 1 and self._has_file():
            ours = self._decode(files)
            table = replace(table, **{name: getattr(ours, name) for name in PARTITION_FIELDS})
        elif _is_doubtful(table, last_clock) and self._has_file():
            check_whole(files.table())
        self.table_version = table.version
        return table

    def _has_file(self) -> bool:
        """A capture may have the library's answers alone."""
        return os.path.isfile(f"{self._gpu.folder}/gpu_metrics")

    def _decode(self, files: SensorFiles) -> RawTable:
        content = files.table()
        if not files.stop:
            self.table_version = version_of(content)
        return decode(content)

    def _figures(self, table: RawTable, hwmon: Hwmon, files: SensorFiles) -> Telemetry:
        telemetry = figures_of(table, self._partition_xccs)
        if not has_any(telemetry.sensors):
            raise TableError(f"table {table.version} has no load, power or temperature")
        return replace(telemetry, sensors=self._completed(telemetry.sensors, hwmon, files))

    def _read_files(self, files: SensorFiles) -> Sensors:
        sensors = files.sensors()
        # A guest's PCI files describe a link that the hypervisor made up.
        if files.stop or not has_any(sensors) or self._gpu.is_virtual_function:
            return sensors
        lanes, transfers = self._sysfs.link()
        return replace(sensors, pcie_lanes=lanes, pcie_transfers_per_second=transfers)

    def _completed(self, sensors: Sensors, hwmon: Hwmon, files: SensorFiles) -> Sensors:
        """Add from sysfs what this card's table does not have."""
        # One die has the power of a whole package. The other's is 0, in hwmon too.
        sensors = files.completed(sensors, with_power=not self._gpu.first_die)
        if hwmon.board_files:
            node, baseboard = files.board_watts()
            sensors = replace(sensors, node_power_watts=node, baseboard_power_watts=baseboard)
        return sensors


def has_any(sensors: Sensors) -> bool:
    load = sensors.utilization_ratio
    return load is not None or sensors.power_watts is not None or bool(sensors.temperature_celsius)


def _is_doubtful(table: RawTable, last_clock: int | None) -> bool:
    """With no error, the library gives its last table again when the driver fails the read, and
    zeros for the end of one that is cut short. At first, it may be older than we are."""
    is_old = last_clock in (None, table.system_clock_counter)
    return is_old or 0 in (table.firmware_timestamp, table.current_uclk)


def _is_hotspot_at_limit(sensors: Sensors, limits: Limits) -> bool:
    limit = limits.critical_celsius.get("hotspot", USUAL_HOTSPOT_LIMIT_CELSIUS)
    return sensors.temperature_celsius.get("hotspot", 0) >= limit - HOTSPOT_MARGIN_CELSIUS
