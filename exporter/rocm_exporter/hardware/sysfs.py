"""One GPU's text files in sysfs (Documentation/gpu/amdgpu/thermal.rst in the kernel)."""

import errno
import os
import re

from rocm_exporter.hardware.discovery import AMD
from rocm_exporter.hardware.files import (
    list_names,
    read_bytes,
    read_count,
    read_hex,
    read_int,
    read_text,
)
from rocm_exporter.hardware.messages import Accumulators, Status, Telemetry
from rocm_exporter.model import Limits, Sensors

# hwmon's labels, in the words that the metrics table uses
_NAMES = {
    "junction": "hotspot",
    "mem": "memory",
    "sclk": "gfx",
    "mclk": "memory",
    "vddgfx": "gfx",
    "vddnb": "soc",
    "vddboard": "board",
}
_UNLABELLED = {"temp1": "edge", "freq1": "gfx", "freq2": "memory", "in0": "gfx"}
_PLAUSIBLE_CELSIUS = 250  # a card that has left the bus reads 511


class SysfsGpu:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._hwmon = ""
        self._files: list[str] = []
        self._channels: dict[str, str] = {}  # as temp2: hotspot
        self._port = _own_port(folder)

    @property
    def has_fan(self) -> bool:
        return "fan1_input" in self._files

    def find_sensors(self) -> None:
        hwmon = next(iter(list_names(f"{self._folder}/hwmon")), "")
        self._hwmon = f"{self._folder}/hwmon/{hwmon}"
        self._files = list_names(self._hwmon)
        self._channels = {}
        for name in self._files:
            if match := re.fullmatch(r"((?:temp|freq|in)\d+)_input", name):
                channel = match[1]
                label = read_text(f"{self._hwmon}/{channel}_label")
                label = label or _UNLABELLED.get(channel, channel)
                self._channels[channel] = _NAMES.get(label, label)

    def is_suspended(self) -> bool:
        return read_text(f"{self._folder}/power/runtime_status") in ("suspended", "suspending")

    def autosuspend_seconds(self) -> float:
        return (read_count(f"{self._folder}/power/autosuspend_delay_ms") or 5000) / 1000

    def table_version(self) -> str | None:
        """From the header that all versions share. We parse no more of the table than that."""
        try:
            header = read_bytes(f"{self._folder}/gpu_metrics")
        except OSError:
            return None
        return f"{header[2]}.{header[3]}" if len(header) >= 4 else None

    def memory_bytes(self, name: str) -> int | None:
        return read_count(f"{self._folder}/mem_info_{name}")

    def telemetry(self) -> Telemetry:
        microwatts = self._hwmon_count("power1_input")
        if microwatts is None:
            microwatts = self._hwmon_count("power1_average")
        sensors = Sensors(
            utilization_ratio=self._ratio("gpu_busy_percent"),
            memory_utilization_ratio=self._ratio("mem_busy_percent"),
            video_utilization_ratio=self._ratio("vcn_busy_percent"),
            power_watts=None if microwatts is None else microwatts / 1e6,
            temperature_celsius=self._celsius("input"),
            clock_hertz=self._read_channels("freq", "input", 1),
            voltage_volts={r: v for r, v in self._read_channels("in", "input", 1000).items() if v},
            fan_rpm=self._hwmon_count("fan1_input"),
            fan_ratio=self.fan_ratio(),
            pcie_lanes=_lanes(f"{self._port}/current_link_width"),
            pcie_transfers_per_second=_transfers(f"{self._port}/current_link_speed"),
        )
        return Telemetry(sensors=sensors, accumulators=Accumulators(pcie_errors=self.pcie_errors()))

    def fan_ratio(self) -> float | None:
        duty = self._hwmon_count("pwm1")
        return duty / 255 if duty is not None and duty <= 255 else None

    def pcie_errors(self) -> dict[str, int]:
        replays = read_count(f"{self._folder}/pcie_replay_count")
        return {} if replays is None else {"replay": replays}

    def limits(self) -> Limits:
        ends = (self._port, os.path.dirname(self._port))  # the card, and the slot that it is in
        lanes = [n for end in ends if (n := _lanes(f"{end}/max_link_width"))]
        speeds = [rate for end in ends if (rate := _transfers(f"{end}/max_link_speed"))]
        return Limits(
            power_cap_watts=(self._hwmon_count("power1_cap") or 0) / 1e6 or None,
            critical_celsius=self._celsius("crit"),
            emergency_celsius=self._celsius("emergency"),
            pcie_lanes=min(lanes, default=None),
            pcie_transfers_per_second=min(speeds, default=None),
        )

    def why_silent(self) -> Status:
        """Tell apart the reasons that no sensor answered."""
        try:
            read_bytes(f"{self._folder}/gpu_busy_percent")
        except OSError as error:
            if error.errno == errno.EBUSY:
                return Status.RESETTING
            if error.errno == errno.ENOENT and not self._channels and os.path.isdir(self._folder):
                # Some virtual functions have none.
                return Status.OK if list_names(f"{self._folder}/drm") else Status.STARTING
        if self.is_suspended():
            return Status.ASLEEP
        return Status.LOST if self._has_left_the_bus() else Status.SILENT

    def _has_left_the_bus(self) -> bool:
        try:
            with open(f"{self._folder}/config", "rb", buffering=0) as config:
                return config.read(8) == b"\xff" * 8  # what a read of no device returns
        except OSError:
            return False

    def _ratio(self, name: str) -> float | None:
        percent = read_count(f"{self._folder}/{name}")
        return percent / 100 if percent is not None and percent <= 100 else None

    def _hwmon_count(self, name: str) -> int | None:
        value = read_count(f"{self._hwmon}/{name}") if name in self._files else None
        return None if value == 2**32 - 1 else value

    def _celsius(self, suffix: str) -> dict[str, float]:
        values = self._read_channels("temp", suffix, 1000).items()
        return {sensor: value for sensor, value in values if 0 < abs(value) < _PLAUSIBLE_CELSIUS}

    def _read_channels(self, kind: str, suffix: str, divisor: int) -> dict[str, float]:
        return {
            name: value / divisor
            for channel, name in self._channels.items()
            if channel.startswith(kind)
            and (value := read_int(f"{self._hwmon}/{channel}_{suffix}")) is not None
        }


def _own_port(folder: str) -> str:
    """Newer cards have a PCIe switch of their own. Its outer port has the link to the slot."""
    while read_hex(f"{os.path.dirname(folder)}/vendor") == AMD:
        folder = os.path.dirname(folder)
    return folder


def _lanes(path: str) -> int | None:
    lanes = read_count(path)
    return lanes if lanes and lanes <= 32 else None


def _transfers(path: str) -> float | None:
    match = re.match(r"([0-9]{1,3}(?:\.[0-9])?) GT/s", read_text(path) or "")
    return float(match[1]) * 1e9 if match else None
