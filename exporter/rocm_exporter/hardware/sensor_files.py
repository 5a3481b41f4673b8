"""The files that ask a GPU's firmware (Documentation/gpu/amdgpu/thermal.rst in the kernel)."""

import enum
import errno
import os
import re
from collections.abc import Callable, Container

from msgspec.structs import replace

from rocm_exporter.hardware.files import list_names, parse_int, read_bytes, read_text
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
_LOAD_FILES = {  # by the field of `Sensors`
    "utilization_ratio": "gpu_busy_percent",
    "memory_utilization_ratio": "mem_busy_percent",
    "video_utilization_ratio": "vcn_busy_percent",
}
_PLAUSIBLE_CELSIUS = 250  # a card that has left the bus reads 511
_IN_RESET = (errno.EPERM, errno.EBUSY)  # Linux 6.1 and 6.12, and from 7.2
_FIRMWARE_HUNG = (errno.ETIME, errno.ETIMEDOUT, errno.EREMOTEIO)


class StopReason(enum.Enum):
    """Why no more is asked of the firmware in this sample."""

    REFUSED = enum.auto()  # as in a reset
    TIMED_OUT = enum.auto()  # each further read would spin for 2 s, and log a line


class Hwmon:
    """Which sensors a GPU has. Finding that out asks nothing of the firmware."""

    def __init__(self, gpu_folder: str) -> None:
        name = next(iter(list_names(f"{gpu_folder}/hwmon")), "")
        self.gpu_folder = gpu_folder
        self.folder = f"{gpu_folder}/hwmon/{name}"
        self.files = frozenset(list_names(self.folder))
        self.board_files = frozenset(list_names(f"{gpu_folder}/board"))
        self.load_files = {
            field: name
            for field, name in _LOAD_FILES.items()
            if os.path.exists(f"{gpu_folder}/{name}")
        }
        self.channels: dict[str, str] = {}  # as temp2: hotspot
        for file in sorted(self.files):
            if match := re.fullmatch(r"((?:temp|freq|in)\d+)_input", file):
                channel = match[1]
                label = read_text(f"{self.folder}/{channel}_label")
                label = label or _UNLABELLED.get(channel, channel)
                self.channels[channel] = _NAMES.get(label, label)

    @property
    def has_fan(self) -> bool:
        return "fan1_input" in self.files

    def has_no_sensor(self) -> bool:
        return not self.channels and not os.path.exists(f"{self.gpu_folder}/gpu_busy_percent")


class SensorFiles:
    """One sample's reads of a GPU's sensors. After a `stop`, each gives None and opens nothing."""

    def __init__(self, hwmon: Hwmon, before_each: Callable[[], None] = lambda: None) -> None:
        self.stop: StopReason | None = None
        self._hwmon = hwmon
        self._before_each = before_each

    def answers(self) -> bool:
        """Whether the firmware is there. A dead one may still give a load of 0."""
        load = self._ratio("gpu_busy_percent", is_vital=True)
        celsius = self._channels("temp", "input", 1000, is_vital=True)
        return not self.stop and (bool(_plausible(celsius)) if celsius else load is not None)

    def table(self) -> bytes:
        return self._read(f"{self._hwmon.gpu_folder}/gpu_metrics", is_vital=True)

    def sensors(self) -> Sensors:
        utilization = self._ratio("gpu_busy_percent", is_vital=True)
        celsius = self._channels("temp", "input", 1000, is_vital=True)
        if celsius and not any(celsius.values()):
            return Sensors()  # after a fatal RAS interrupt every read succeeds, and gives 0
        vital = Sensors(utilization_ratio=utilization, temperature_celsius=_plausible(celsius))
        return self._with_lesser_sensors(vital, with_power=True)

    def completed(self, from_table: Sensors, *, with_power: bool) -> Sensors:
        """Add what a metrics table lacks. Only a file that would add a figure is opened."""
        sensors = from_table
        if sensors.utilization_ratio is None and "utilization_ratio" in self._hwmon.load_files:
            sensors = replace(sensors, utilization_ratio=self._ratio("gpu_busy_percent"))
        if celsius := self._channels("temp", "input", 1000, but=sensors.temperature_celsius):
            celsius = {**sensors.temperature_celsius, **_plausible(celsius)}
            sensors = replace(sensors, temperature_celsius=celsius)
        return self._with_lesser_sensors(sensors, with_power=with_power)

    def _with_lesser_sensors(self, known: Sensors, *, with_power: bool) -> Sensors:
        loads = {
            field: self._ratio(name)
            for field, name in self._hwmon.load_files.items()
            if field != "utilization_ratio" and getattr(known, field) is None
        }
        volts = self._channels("in", "input", 1000, but=known.voltage_volts)
        fan_rpm, fan_ratio = self._fan(known.fan_rpm)
        return replace(
            known,
            **loads,
            power_watts=known.power_watts or (self._watts() if with_power else None),
            clock_hertz=self._clocks(known),
            voltage_volts={**known.voltage_volts, **{r: v for r, v in volts.items() if v}},
            fan_rpm=fan_rpm,
            fan_ratio=fan_ratio,
        )

    def _watts(self) -> float | None:
        """A GPU that answers draws some, so 0 is no reading."""
        microwatts = self._count("power1_input") or self._count("power1_average")
        return microwatts / 1e6 if microwatts else None

    def _clocks(self, known: Sensors) -> dict[str, float]:
        """Only the graphics clock stops, and only while there is no work."""
        hertz = {n: hz for n, hz in known.clock_hertz.items() if hz or not known.utilization_ratio}
        from_files = self._channels("freq", "input", 1, but=hertz)
        return hertz | {name: hz for name, hz in from_files.items() if hz or name == "gfx"}

    def _fan(self, table_rpm: float | None) -> tuple[float | None, float | None]:
        """Its speed and its duty. A table says 0 for no fan, and for one that rests."""
        duty = self._count("pwm1")
        ratio = duty / 255 if duty is not None and duty <= 255 else None
        is_believed = self._hwmon.has_fan and (table_rpm or table_rpm == duty == 0)
        return table_rpm if is_believed else self._count("fan1_input"), ratio

    def board_watts(self) -> tuple[int | None, int | None]:
        """The node's power and the baseboard's. From MI350 on, a hive's first GPU has them."""
        return self._board_watts("node_power"), self._board_watts("baseboard_power")

    def lowest_gfx_hertz(self) -> float | None:
        """The first level that has a number. A line `S:` before it has a sleeping clock."""
        levels = self._read(f"{self._hwmon.gpu_folder}/pp_dpm_sclk", is_vital=False)
        level = re.search(rb"^\d+: (\d{1,5})Mhz", levels, re.MULTILINE)
        return int(level[1]) * 1e6 if level else None

    def limits(self) -> Limits:
        return Limits(
            critical_celsius=_plausible(self._channels("temp", "crit", 1000)),
            emergency_celsius=_plausible(self._channels("temp", "emergency", 1000)),
            power_cap_watts=(self._count("power1_cap") or 0) / 1e6 or None,
            default_power_cap_watts=(self._count("power1_cap_default") or 0) / 1e6 or None,
            node_power_cap_watts=self._board_watts("cur_node_power_limit"),
            baseboard_power_cap_watts=self._board_watts("baseboard_power_limit"),
        )

    def _board_watts(self, name: str) -> int | None:
        """0 means that the firmware does not manage it, and 16 ones that it has no figure."""
        if name not in self._hwmon.board_files:
            return None
        watts = self._number(f"{self._hwmon.gpu_folder}/board/{name}")
        return watts if watts and 0 < watts < 2**16 - 1 else None

    def _ratio(self, name: str, *, is_vital: bool = False) -> float | None:
        percent = self._number(f"{self._hwmon.gpu_folder}/{name}", is_vital=is_vital)
        return percent / 100 if percent is not None and 0 <= percent <= 100 else None

    def _count(self, name: str) -> int | None:
        value = self._number(f"{self._hwmon.folder}/{name}") if name in self._hwmon.files else None
        return None if value is None or value == 2**32 - 1 or not 0 <= value < 10**18 else value

    def _channels(
        self,
        kind: str,
        suffix: str,
        divisor: int,
        *,
        is_vital: bool = False,
        but: Container[str] = (),
    ) -> dict[str, float]:
        values = {}
        for channel, name in self._hwmon.channels.items():
            if channel.startswith(kind) and name not in but:
                value = self._number(f"{self._hwmon.folder}/{channel}_{suffix}", is_vital=is_vital)
                if value is not None:
                    values[name] = value / divisor
        return values

    def _number(self, path: str, *, is_vital: bool = False) -> int | None:
        text = self._read(path, is_vital=is_vital).decode(errors="replace")
        return parse_int(text.strip("\0 \n"))

    def _read(self, path: str, *, is_vital: bool) -> bytes:
        """Only of a vital file does a refusal mean a reset: a card may keep a lesser one shut."""
        if self.stop:
            return b""
        self._before_each()
        try:
            return read_bytes(path)
        except OSError as error:
            if error.errno in _FIRMWARE_HUNG:
                self.stop = StopReason.TIMED_OUT
            elif error.errno in _IN_RESET and is_vital:
                self.stop = StopReason.REFUSED
            return b""


def _plausible(celsius: dict[str, float]) -> dict[str, float]:
    return {name: value for name, value in celsius.items() if 0 < abs(value) < _PLAUSIBLE_CELSIUS}
