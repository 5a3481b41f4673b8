"""One GPU's energy: from its own counter where that proves right, else by integrating power."""

from typing import NamedTuple

AGREEMENT = 1.25  # the counter is trusted once it is within this factor of integrated power
STEPS_TO_TRUST = 2
STEPS_IN_A_TRIAL = 60
CEILING = 2.0  # no step averages more than this times the cap, or the highest power seen


class _Point(NamedTuple):
    value: float
    time: float


class EnergyMeter:
    def __init__(self, longest_step: float) -> None:
        self.joules = 0.0
        self.method = "integrated"
        self._longest_step = longest_step  # power says nothing about a longer gap
        self._watts: _Point | None = None
        self._count: _Point | None = None  # where the counter stood when `joules` was last exact
        self._last_count: float | None = None
        self._peak_watts = 0.0
        self._trusted = False
        self._trial = (0, 0.0, 0.0)  # steps, counted joules, integrated joules

    def step(
        self, now: float, watts: float | None, count: float | None, cap: float | None
    ) -> float:
        """Add the energy since the last step, and return it."""
        self._peak_watts = max(self._peak_watts, watts or 0, cap or 0)
        integrated, counted = self._integrate(now, watts), self._difference(now, count)
        if counted is not None and integrated and not self._trusted:
            self._put_on_trial(counted, integrated)
        joules = 0.0
        if counted is not None and (self._trusted or not self._peak_watts):
            joules, self.method = counted, "counter"
        elif integrated is not None:
            joules, self.method = integrated, "integrated"

        if count is not None and count != self._last_count:
            self._count, self._last_count = _Point(count, now), count
        elif integrated is not None:
            self._count = None  # a stalled counter that catches up would cover this step again
        self._watts = None if watts is None else _Point(watts, now)
        self.joules += joules
        return joules

    def _integrate(self, now: float, watts: float | None) -> float | None:
        if watts is None or not self._watts or now - self._watts.time > self._longest_step:
            return None
        return (watts + self._watts.value) / 2 * (now - self._watts.time)

    def _difference(self, now: float, count: float | None) -> float | None:
        """None if the counter is missing, has stalled, wrapped or been reset, or has leapt."""
        if count is None or not self._count or count <= self._count.value:
            return None
        joules = count - self._count.value
        # The second spares a table that was a little stale at the last step.
        most = CEILING * self._peak_watts * (now - self._count.time + 1)
        return joules if joules <= most or not self._peak_watts else None

    def _put_on_trial(self, counted: float, integrated: float) -> None:
        """Some cards count in another unit."""
        steps, all_counted, all_integrated = self._trial
        steps += 1
        all_counted += counted
        all_integrated += integrated
        agrees = 1 / AGREEMENT <= all_counted / all_integrated <= AGREEMENT
        self._trusted = agrees and steps >= STEPS_TO_TRUST
        self._trial = (
            (steps, all_counted, all_integrated) if steps < STEPS_IN_A_TRIAL else (0, 0, 0)
        )
