"""The one back-off: each failure doubles the wait, and good behaviour forgets them all."""

import math

LONGEST_SECONDS = 1800
GOOD_SECONDS = 1800  # with no failure, from the end of the last wait


class Backoff:
    """When something that has failed may be tried again. The `free` failures cost no wait."""

    def __init__(self, first: float, *, free: int = 0, longest: float | None = None) -> None:
        self._first, self._free = first, free
        self._longest = longest or LONGEST_SECONDS  # looked up now, since the soak shortens it
        self.reset()

    def reset(self) -> None:
        self._failures, self._wait, self._due_at = 0, 0.0, -math.inf

    def is_due(self, now: float) -> bool:
        return now >= self._due_at

    def end_wait(self, now: float) -> None:
        self._due_at = min(self._due_at, now)

    def fail(self, now: float) -> float:
        """Returns the seconds to wait. A failure during a wait adds none: it was no retry."""
        if not self.is_due(now):
            return 0
        if now - self._due_at >= GOOD_SECONDS:
            self.reset()
        self._failures += 1
        if self._failures > self._free:
            self._wait = min(2 * self._wait or self._first, self._longest)
        self._due_at = now + self._wait
        return self._wait
