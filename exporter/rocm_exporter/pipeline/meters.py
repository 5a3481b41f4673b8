"""Energy and busy time: from the hardware's counter where that proves right, else from samples."""

from typing import NamedTuple, Protocol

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


class Point(NamedTuple):
    value: float
    time: float


class CarriedMeter(Frozen, frozen=True, array_like=True):
    total: float
    is_trusted: bool
    rate: Point | None
    stepped_at: float | None
    estimated: float
    gap_began_at: float | None


class Trial(Protocol):
    is_trusted: bool

    def weigh(self, counted: float, estimated: float) -> None: ...


class EnergyTrial:
    """Some cards count in another unit, so a counter must first agree with their power."""

    def __init__(self) -> None:
        self.is_trusted = False
        self._steps, self.counted, self._estimated = 0, 0.0, 0.0

    def weigh(self, counted: float, estimated: float) -> None:
        if self.is_trusted or not estimated:
            return
        if self._steps == STEPS_IN_AN_ENERGY_TRIAL:
            self._steps, self.counted, self._estimated = 0, 0.0, 0.0
        self._steps += 1
        self.counted += counted
        self._estimated += estimated
        agrees = _agree(self.counted, self._estimated, ENERGY_AGREEMENT)
        self.is_trusted = agrees and self._steps >= STEPS_FOR_A_VERDICT


class BusyTrial:
    """AMD's documents differ on the unit. Ours is the kernel's, so it stands until disproved."""

    def __init__(self, longest_step: float) -> None:
        self.is_trusted = True
        self._longest_step = longest_step
        self.counted, self._sampled = 0.0, 0.0

    def weigh(self, counted: float, estimated: float) -> None:
        if max(self.counted, self._sampled) > BUSY_MEMORY:
            self.counted /= 2
            self._sampled /= 2
        self.counted += counted / self._longest_step
        self._sampled += estimated / self._longest_step
        counted, sampled = self.counted, self._sampled
        if sampled >= BUSY_SAMPLED_FOR_A_VERDICT or counted >= BUSY_COUNTED_FOR_A_VERDICT:
            self.is_trusted = _agree(counted, sampled, BUSY_AGREEMENT)


class Meter:
    """Owns one total. Samples of its rate stand in for its counter, but cannot span a gap."""

    def __init__(self, trial: Trial, longest_step: float) -> None:
        self.total = 0.0
        self.method = "integrated"
        self._trial = trial
        self._longest_step = longest_step
        self._rate: Point | None = None
        self._stepped_at: float | None = None
        # Since the counter was last read:
        self._estimated = 0.0
        self._gap_began_at: float | None = None

    def carried(self) -> CarriedMeter:
        return CarriedMeter(
            self.total,
            self._trial.is_trusted,
            self._rate,
            self._stepped_at,
            self._estimated,
            self._gap_began_at,
        )

    def resume(self, carried: CarriedMeter) -> None:
        """The time since is then one long step, or a gap."""
        self.total, self._trial.is_trusted = carried.total, carried.is_trusted
        self._rate, self._stepped_at = carried.rate, carried.stepped_at
        self._estimated, self._gap_began_at = carried.estimated, carried.gap_began_at

    def step(self, now: float, rate: float | None, gain: Gain | None) -> Increase:
        """`gain` is None if the counter was not read."""
        estimate = self._estimate(now, rate)
        if estimate is None and self._gap_began_at is None:
            self._gap_began_at = self._stepped_at
        counted = self._believed(gain, estimate) if gain else None
        if counted is not None:
            self.method = "counter"
            increase = Increase(max(0.0, counted - self._estimated), self._gap_began_at)
        else:
            self.method = self.method if estimate is None else "integrated"
            increase = Increase(estimate or 0.0)
        if gain:
            self._estimated, self._gap_began_at = 0.0, None
        else:
            self._estimated += increase.amount
        self._rate, self._stepped_at = None if rate is None else Point(rate, now), now
        self.total += increase.amount
        return increase

    def _estimate(self, now: float, rate: float | None) -> float | None:
        if rate is None or not self._rate or now - self._rate.time > self._longest_step:
            return None
        return (rate + self._rate.value) / 2 * (now - self._rate.time)

    def _believed(self, gain: Gain, estimate: float | None) -> float | None:
        if gain.amount is None:
            return None
        if self._gap_began_at is None:
            if self._estimated:  # samples have covered it all, and those were billed
                return None
            if estimate is not None:
                self._trial.weigh(gain.amount, estimate)
        return gain.amount if self._trial.is_trusted and gain.is_possible else None


class EnergyMeter(Meter):
    def __init__(self, longest_step: float) -> None:
        super().__init__(EnergyTrial(), longest_step)
        self.count: Point | None = None
        self.peak_watts = 0.0

    def read(
        self, now: float, watts: float | None, count: float | None, cap: float | None
    ) -> Increase:
        self.peak_watts = max(self.peak_watts, watts or 0, cap or 0)
        if count is None or (self.count and count == self.count.value):  # missing, or stalled
            return self.step(now, watts, None)
        before, self.count = self.count, Point(count, now)
        joules = None
        if before and count > before.value:
            # The second spares a table that was a little stale at the last step.
            most = CEILING * self.peak_watts * (now - before.time + 1)
            joules = count - before.value if count - before.value <= most else None
        return self.step(now, watts, Gain(joules))

    def forget_counter(self) -> None:
        self.count = None


def _agree(counted: float, estimated: float, factor: float) -> bool:
    return estimated / factor <= counted <= estimated * factor
