"""The check for a GPU that has work, and whose clock does not rise to it."""

from rocm_exporter.hardware.messages import RawGpu, SlowXcc
from rocm_exporter.hardware.slow_xccs import SLOW_HERTZ, xcc_clocks
from rocm_exporter.health.checks import (
    NO_DATA,
    THERMAL_CAUSES,
    THROTTLING_LINE_SECONDS,
    CheckResult,
    Evidence,
)
from rocm_exporter.health.facts import GpuFacts
from rocm_exporter.model import Readings

# An idle MI300X sleeps at 132 MHz, and broken ones reached at most 70 (ROCm issue 4414).
BELOW_SLEEP_HERTZ = 80e6
AT_CAP_RATIO = 0.9
HOT_MARGIN_CELSIUS = 5  # firmware that throttles for heat holds a sensor this near its limit


def clock_stuck(gpu: GpuFacts) -> CheckResult:
    state, bound = gpu.rule_state, gpu.logged.get("driver_bound")
    if not gpu.active or (bound and bound.at > state.stuck_at):
        state.stuck_xccs.clear()
    if not (raw := gpu.raw) or not (readings := gpu.readings):
        return NO_DATA
    clocks = xcc_clocks(raw.telemetry)
    awake = {xcc for xcc, hertz in clocks.items() if hertz >= SLOW_HERTZ}
    state.stuck_xccs -= awake
    stuck = [xcc for xcc in raw.slow_xccs if _is_stuck(xcc, raw)]
    # A cap slows every XCC, so it does not explain one that lags behind the others.
    if not stuck or _is_hot(gpu, readings) or (not awake and _is_capped(gpu, readings)):
        return NO_DATA if state.stuck_xccs else None  # draining a board does not mend it
    state.stuck_xccs.update(xcc.index for xcc in stuck)
    state.stuck_at = gpu.now
    names = ", ".join(str(xcc.index) for xcc in stuck)
    subject = "it" if len(stuck) == len(clocks) else f"XCC {names}"
    return Evidence(f"{subject} is busy, at only {max(xcc.hertz for xcc in stuck) / 1e6:.0f} MHz")


def _is_stuck(xcc: SlowXcc, raw: RawGpu) -> bool:
    """Some firmware shows an idle GPU as busy, so its word alone is not enough."""
    may_have_work = raw.uses is None or any(
        use.has_queue and xcc.partition in (use.partition, None) for use in raw.uses
    )
    return xcc.has_waves or (may_have_work and xcc.hertz < BELOW_SLEEP_HERTZ)


def _is_hot(gpu: GpuFacts, readings: Readings) -> bool:
    throttled = max(readings.throttled_ratio.get(cause, 0) for cause in THERMAL_CAUSES)
    line = gpu.logged.get("thermal_throttling")
    return (
        throttled > gpu.thresholds.throttled_ratio
        or (line is not None and gpu.now - line.at <= THROTTLING_LINE_SECONDS)
        or any(
            readings.sensors.temperature_celsius.get(sensor, 0) >= limit - HOT_MARGIN_CELSIUS
            for sensor, limit in readings.limits.critical_celsius.items()
        )
    )


def _is_capped(gpu: GpuFacts, readings: Readings) -> bool:
    """Firmware that says it throttles for power is not believed at under half of the cap."""
    watts, cap = readings.sensors.power_watts, readings.limits.power_cap_watts
    says_so = readings.throttled_ratio.get("power", 0) > gpu.thresholds.throttled_ratio
    if watts is None or cap is None:
        return says_so
    return watts >= cap * (0.5 if says_so else AT_CAP_RATIO)
