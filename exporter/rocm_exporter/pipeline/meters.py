"""Energy and busy time: from the hardware's counter where that proves right, else from samples."""

from typing import Protocol

import msgspec

from rocm_exporter.model import Frozen

ENERGY_AGREEMENT = 1.25  # its counter is trusted once it is within this factor of integrated power
STEPS_FOR_A_VERDICT = 2
STEPS_IN_AN_ENERGY_TRIAL = 60
# Samples of a bursty load can be far off, but not as far as a counter in another unit: 100 times.
BUSY_AGREEMENT = 30
# Busy time, in longest steps. A sample that lands on a burst, or a few that miss, prove little.
BUSY_SAMPLED_FOR_A_VERDICT = 1
BUSY_COUNTED_FOR_A_VERDICT = 4
BUSY_MEMORY = 8  # older evidence counts for less
CEILING = 2.0  # no step averages more than this times the cap, or the highest power seen


class Gain(Frozen, frozen=True):
    """What a counter has gained since it was last read."""

    amount: float | None  # None if that cannot be told, as after a restart
    is_possible: bool = True


class Increase(Frozen, frozen=True):
    amount: float = 0.0
    unseen_since: float | None = None  # set if it covers a gap in sampling, which began then


class TimedValue(Frozen, frozen=True):
    value: float
    time: float


class MeterState(msgspec.Struct, kw_only=True):
    """It is part of the checkpoint. The time that the exporter was down is one step, or a gap."""

    is_trusted: bool  # its counter is
    total: float = 0.0
    rate: TimedValue | None = None
    stepped_at: float | None = None
    # Since the counter was last read:
    estimated: float = 0.0
    gap_began_at: float | None = None


class EnergyState(MeterState, kw_only=True):
    is_trusted: bool = False
    count: TimedValue | None = None
    peak_watts: float = 0.0


class Trial(Protocol):
    def weigh(self, counted: float, estimated: float, *, is_trusted: bool) -> bool:
        """Whether the counter is trusted after this step."""


class EnergyTrial:
    """Some cards count in another unit, so a counter must first agree with their power."""

    def __init__(self) -> None:
        self._steps, self.counted, self._estimated = 0, 0.0, 0.0

    def weigh(self, counted: float, estimated: float, *, is_trusted: bool) -> bool:
        if is_trusted or not estimated:
            return is_trusted
        if self._steps == STEPS_IN_AN_ENERGY_TRIAL:
            self._steps, self.counted, self._estimated = 0, 0.0, 0.0
        self._steps += 1
        self.counted += counted
        self._estimated += estimated
        agrees = _agree(self.counted, self._estimated, ENERGY_AGREEMENT)
        return agrees and self._steps >= STEPS_FOR_A_VERDICT


class BusyTrial:
    """AMD's documents differ on the unit. Ours is the kernel's, so it stands until disproved."""

    def __init__(self, longest_step: float) -> None:
        self._longest_step = longest_step
        self.counted, self._sampled = 0.0, 0.0

    def weigh(self, counted: float, estimated: float, *, is_trusted: bool) -> bool:
        if max(self.counted, self._sampled) > BUSY_MEMORY:
            self.counted /= 2
            self._sampled /= 2
        self.counted += counted / self._longest_step
        self._sampled += estimated / self._longest_step
        counted, sampled = self.counted, self._sampled
        if sampled >= BUSY_SAMPLED_FOR_A_VERDICT or counted >= BUSY_COUNTED_FOR_A_VERDICT:
            return _agree(counted, sampled, BUSY_AGREEMENT)
        return is_trusted


class Meter:
    """Keeps one total. Samples of its rate stand in for its counter, but cannot span a gap."""

    def __init__(self, state: MeterState, trial: Trial, longest_step: float) -> None:
        self.method = "integrated"
        self._state, self._trial, self._longest_step = state, trial, longest_step

    @property
    def total(self) -> float:
        return self._state.total

    def step(self, now: float, rate: float | None, gain: Gain | None) -> Increase:
        """`gain` is None if the counter was not read."""
        state, estimate = self._state, self._estimate(now, rate)
        if estimate is None and state.gap_began_at is None:
            state.gap_began_at = state.stepped_at
        counted = self._believed(gain, estimate) if gain else None
        if counted is not None:
            self.method = "counter"
            increase = Increase(max(0.0, counted - state.estimated), state.gap_began_at)
        else:
            self.method = self.method if estimate is None else "integrated"
            increase = Increase(estimate or 0.0)
        if gain:
            state.estimated, state.gap_began_at = 0.0, None
        else:
            state.estimated += increase.amount
        state.rate, state.stepped_at = None if rate is None else TimedValue(rate, now), now
        state.total += increase.amount
        return increase

    def _estimate(self, now: float, rate: float | None) -> float | None:
        last = self._state.rate
        if rate is None or not last or now - last.time > self._longest_step:
            return None
        return (rate + last.value) / 2 * (now - last.time)

    def _believed(self, gain: Gain, estimate: float | None) -> float | None:
        state = self._state
        if gain.amount is None:
            return None
        if state.gap_began_at is None:
            if state.estimated:  # samples have covered it all, and those were billed
                return None
            if estimate is not None:
                state.is_trusted = self._trial.weigh(
                    gain.amount, estimate, is_trusted=state.is_trusted
                )
        return gain.amount if state.is_trusted and gain.is_possible else None


class EnergyMeter(Meter):
    _state: EnergyState

    def __init__(self, state: EnergyState, longest_step: float) -> None:
        super().__init__(state, EnergyTrial(), longest_step)

    def read(
        self, now: float, watts: float | None, count: float | None, cap: float | None
    ) -> Increase:
        state, before = self._state, self._state.count
        state.peak_watts = max(state.peak_watts, watts or 0, cap or 0)
        if count is None or (before and count == before.value):  # missing, or stalled
            return self.step(now, watts, None)
        state.count, joules = TimedValue(count, now), None
        if before and count > before.value:
            # The second spares a table that was a little stale at the last step.
            most = CEILING * state.peak_watts * (now - before.time + 1)
            joules = count - before.value if count - before.value <= most else None
        return self.step(now, watts, Gain(joules))


def _agree(counted: float, estimated: float, factor: float) -> bool:
    return estimated / factor <= counted <= estimated * factor
