"""Lets an idle card fall asleep, and tells one that sleeps from one that is stuck on its way."""

import math

from rocm_exporter.hardware.messages import ReadStatus
from rocm_exporter.hardware.sysfs import SysfsGpu

SUSPEND_MARGIN_SECONDS = 2
SECONDS_BETWEEN_RESTS = 60  # for a card that did not use its last one, as when it drives a screen
LONGEST_CHANGE_SECONDS = 60  # to fall asleep or wake up; it takes a second or two


class SleepTracker:
    """A sensor read restarts the driver's idle timer, so an idle card gets a rest from them."""

    def __init__(self, sysfs: SysfsGpu) -> None:
        self._sysfs = sysfs
        self._rest_until = self._next_rest_at = -math.inf
        self._changing_since = math.inf

    def status(self, now: float) -> ReadStatus | None:
        """None for a card that is awake."""
        state = self._sysfs.power_state()
        is_changing = state in ("suspending", "resuming")
        self._changing_since = min(self._changing_since, now) if is_changing else math.inf
        if not is_changing and state != "suspended":
            return None
        self._rest_until = self._next_rest_at = -math.inf
        is_stuck = now - self._changing_since > LONGEST_CHANGE_SECONDS
        return ReadStatus.RESETTING if is_stuck else ReadStatus.ASLEEP

    def is_resting(self, now: float) -> bool:
        return now < self._rest_until

    def plan_rest(self, now: float, *, is_idle: bool) -> None:
        self._rest_until = -math.inf
        if is_idle and now >= self._next_rest_at:
            self._rest_until = now + self._sysfs.autosuspend_seconds() + SUSPEND_MARGIN_SECONDS
            self._next_rest_at = self._rest_until + SECONDS_BETWEEN_RESTS
