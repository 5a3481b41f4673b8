"""A GPU's four headline figures, and how numbers are written for people."""

import time

from rocm_exporter.model import Frozen, Gpu, Readings, Snapshot

ABSENT = "-"

Headline = tuple[float | None, ...]  # utilization, memory, power and temperature


class When(Frozen, frozen=True):
    age: str
    date: str


def limits(readings: Readings) -> Headline:
    critical = readings.limits.critical_celsius.get(main_sensor(readings))
    return 1, readings.memory.size_bytes, readings.limits.power_cap_watts, critical


def headline(readings: Readings) -> Headline:
    sensors = readings.sensors
    celsius = sensors.temperature_celsius.get(main_sensor(readings))
    return sensors.utilization_ratio, readings.memory.used_bytes, sensors.power_watts, celsius


def is_resting(gpu: Gpu) -> bool:
    """An idle card that could suspend is left unread for a while, and keeps only its totals."""
    readings = gpu.readings or Readings()
    unread = (
        readings.sensors.utilization_ratio is None and readings.counters.busy_seconds is not None
    )
    return unread and gpu.up and not gpu.asleep


def percent(ratio: float | None) -> str:
    return ABSENT if ratio is None else f"{ratio:.0%}"


def watts(value: float | None) -> str:
    return ABSENT if value is None else f"{value:.0f} W"


def size(count: float | None) -> str:
    if count is None:
        return ABSENT
    gib = count / 2**30
    return f"{count / 2**20:.0f} MiB" if gib < 1 else f"{gib:.{0 if gib >= 99.95 else 1}f} GiB"


def date(unix_time: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(unix_time))


def duration(seconds: float) -> str:
    for unit, length in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * length:
            return f"{seconds // length:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def ago(seconds: float) -> str:
    return f"{duration(seconds)} ago"


def when(unix_time: float, now: float) -> When:
    return When(ago(now - unix_time), date(unix_time))


def now_of(snapshot: Snapshot) -> float:
    """On the clock of whoever made it."""
    return snapshot.time + snapshot.age_seconds


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def main_sensor(readings: Readings) -> str:
    sensors = readings.sensors.temperature_celsius
    return next((name for name in ("hotspot", "edge", *sensors) if name in sensors), "")
