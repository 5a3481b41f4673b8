"""Asks one GPU's firmware: through libamd_smi where that works, through sysfs where it does not."""

import os
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.discovery import PciGpu
from rocm_exporter.hardware.library import Library, LibraryError
from rocm_exporter.hardware.messages import Telemetry
from rocm_exporter.hardware.sensor_files import Hwmon, SensorFiles
from rocm_exporter.hardware.sysfs import SysfsGpu
from rocm_exporter.hardware.table import read_table
from rocm_exporter.model import Limits, Sensors

HOTSPOT_MARGIN_CELSIUS = 5  # firmware that throttles for it holds the hotspot at its limit
USUAL_HOTSPOT_LIMIT_CELSIUS = 100


class Answer(NamedTuple):
    telemetry: Telemetry
    source: str
    source_note: str | None  # why not amdsmi


class TelemetryReader:
    """Chooses the source of a GPU's telemetry, and remembers the last table that it gave."""

    def __init__(self, gpu: PciGpu, sysfs: SysfsGpu, mark: progress.GpuMark) -> None:
        self.table_version: str | None = None
        self._gpu, self._sysfs, self._mark = gpu, sysfs, mark
        self._table_clock: int | None = None

    def read(self, library: Library | str, hwmon: Hwmon, files: SensorFiles) -> Answer:
        """`library` is a string, the reason, where there is none to use."""
        try:
            telemetry = self._read_table(library, files)
        except LibraryError as error:
            return Answer(Telemetry(sensors=self._read_files(files)), "sysfs", str(error))
        sensors = self._completed(telemetry.sensors, hwmon, files)
        return Answer(replace(telemetry, sensors=sensors), "amdsmi", None)

    def corrected(self, telemetry: Telemetry, limits: Limits) -> Telemetry:
        """Take out what the firmware or the driver is known to report falsely."""
        sensors, throttling = telemetry.sensors, telemetry.throttling
        if self._gpu.first_die and not sensors.power_watts:  # the other die has the package's
            sensors = replace(sensors, power_watts=None)
        if self._gpu.is_virtual_function:  # older drivers say that all its links are down
            sensors = replace(sensors, xgmi_link_up={})
        # RDNA3 and RDNA4 leave the hotspot's bit set, idle or loaded, so go by its temperature.
        if telemetry.hotspot_throttling and _is_hotspot_at_limit(sensors, limits):
            throttling = {**throttling, "thermal": True}
        return replace(telemetry, sensors=sensors, throttling=throttling)

    def _read_table(self, library: Library | str, files: SensorFiles) -> Telemetry:
        if isinstance(library, str):
            raise LibraryError(library)
        if files.stop:
            raise LibraryError("the driver gives no metrics table")
        self._mark(progress.LIBRARY_TABLE)
        table = library.table(self._gpu.address)
        last_clock, self._table_clock = self._table_clock, table.system_clock_counter
        if self._may_be_stale(last_clock) and not files.table_version():
            raise LibraryError("the driver gives no metrics table")
        header = table.common_header
        self.table_version = f"{header.format_revision}.{header.content_revision}"
        telemetry = read_table(table, [node.xccs for node in self._gpu.nodes])
        if not has_any(telemetry.sensors):
            raise LibraryError(f"libamd_smi {library.version} found nothing in the metrics table")
        return telemetry

    def _may_be_stale(self, last_clock: int | None) -> bool:
        """When the driver fails the read, the library gives its last table again, with no error."""
        if last_clock is None:  # the library may be older than we are; a capture may lack the file
            return os.path.exists(f"{self._gpu.folder}/gpu_metrics")
        return last_clock == self._table_clock

    def _read_files(self, files: SensorFiles) -> Sensors:
        sensors = files.sensors()
        # A guest's PCI files describe a link that the hypervisor made up.
        if files.stop or not has_any(sensors) or self._gpu.is_virtual_function:
            return sensors
        lanes, transfers = self._sysfs.link()
        return replace(sensors, pcie_lanes=lanes, pcie_transfers_per_second=transfers)

    def _completed(self, sensors: Sensors, hwmon: Hwmon, files: SensorFiles) -> Sensors:
        """Add from sysfs what this card's table does not have."""
        if hwmon.has_fan:
            sensors = replace(sensors, fan_ratio=files.fan_ratio())
        else:
            sensors = replace(sensors, fan_rpm=None)  # the table says 0
        lacking = sensors.utilization_ratio is None or sensors.power_watts is None
        if lacking or not sensors.temperature_celsius:
            from_files = self._read_files(files)
            gaps = [
                name for name in Sensors.__struct_fields__ if getattr(sensors, name) in (None, {})
            ]
            sensors = replace(sensors, **{name: getattr(from_files, name) for name in gaps})
        return sensors


def has_any(sensors: Sensors) -> bool:
    load = sensors.utilization_ratio
    return load is not None or sensors.power_watts is not None or bool(sensors.temperature_celsius)


def _is_hotspot_at_limit(sensors: Sensors, limits: Limits) -> bool:
    limit = limits.critical_celsius.get("hotspot", USUAL_HOTSPOT_LIMIT_CELSIUS)
    return sensors.temperature_celsius.get("hotspot", 0) >= limit - HOTSPOT_MARGIN_CELSIUS
