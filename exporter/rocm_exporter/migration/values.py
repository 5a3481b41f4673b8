"""The values that a part of a query can have on one model of GPU, and has on a healthy one."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge, "<": operator.lt,
    "<=": operator.le,
}  # fmt: skip
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv,
    "^": operator.pow,
}  # fmt: skip


class HealthyState(StrEnum):
    IDLE = "when idle"
    BUSY = "at full load"
    ONE_PARTITION = "with one partition busy"


class Bounds(NamedTuple):
    low: float = -math.inf
    high: float = math.inf

    @classmethod
    def around(cls, numbers: Iterable[float]) -> "Bounds":
        known = list(numbers)
        return cls() if any(map(math.isnan, known)) else cls(min(known), max(known))

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.high - self.low)

    def may_be(self, sign: str, other: "Bounds") -> bool:
        """Whether the comparison is true of some pair of values."""
        if sign == "==":
            return self.low <= other.high and other.low <= self.high
        return any(COMPARISONS[sign](ours, theirs) for ours in self for theirs in other)

    def combined(self, sign: str, other: "Bounds") -> "Bounds":
        if sign not in _ARITHMETIC or (sign == "/" and other.low <= 0 <= other.high):
            return Bounds()
        if sign == "^" and self.low <= 0:
            return Bounds()
        try:
            return Bounds.around(_ARITHMETIC[sign](a, b) for a in self for b in other)
        except OverflowError:
            return Bounds()

    def __str__(self) -> str:
        low, high = (f"{round(end, 3):.12g}" for end in self)
        if self.high == math.inf:
            return f"{low} or more"
        return low if low == high else f"{low} to {high}"


class Values(NamedTuple):
    """With no arguments, nothing is known."""

    possible: Bounds = Bounds()  # on a sick GPU too
    healthy: Mapping[HealthyState, Bounds] = {}
    rates: Mapping[HealthyState, Bounds] = {}  # of a counter, by the second
    is_use: bool = False  # it says how much the GPUs are used, and not how well they are
    xids: frozenset[float] | None = None  # what it is after one fault, if it is made of XIDs
    is_blend: bool = False  # it is a sum or a mean, and so may lie between the XIDs

    @classmethod
    def of_number(cls, number: float) -> "Values":
        bounds = Bounds(number, number)
        return cls() if math.isnan(number) else cls(bounds, dict.fromkeys(HealthyState, bounds))

    @property
    def number(self) -> float | None:
        return self.possible.low if self.possible.low == self.possible.high else None

    def combined(self, sign: str, other: "Values") -> "Values":
        healthy = {
            state: bounds
            for state in self.healthy.keys() & other.healthy.keys()
            if (bounds := self.healthy[state].combined(sign, other.healthy[state])) != Bounds()
        }
        xids = None
        if self.xids and other.number is not None and sign in ("+", "-", "*"):
            xids = frozenset(_ARITHMETIC[sign](xid, other.number) for xid in self.xids)
        possible = self.possible.combined(sign, other.possible)
        return Values(possible, healthy, {}, self.is_use or other.is_use, xids, self.is_blend)

    def united(self, other: "Values") -> "Values":
        def united(
            ours: Mapping[HealthyState, Bounds], theirs: Mapping[HealthyState, Bounds]
        ) -> Mapping[HealthyState, Bounds]:
            return {
                state: Bounds.around((*ours.get(state, ()), *theirs.get(state, ())))
                for state in {*ours, *theirs}
            }

        return Values(
            Bounds.around((*self.possible, *other.possible)),
            united(self.healthy, other.healthy),
            united(self.rates, other.rates),
            self.is_use or other.is_use,
            self.xids | other.xids if self.xids and other.xids else None,
            self.is_blend or other.is_blend,
        )

    def summed(self) -> "Values":
        """Over any number of series."""
        if self.possible.low < 0:
            return Values()
        healthy = {s: Bounds(b.low, math.inf if b.high else 0) for s, b in self.healthy.items()}
        possible = Bounds(self.possible.low, math.inf if self.possible.high else 0)
        return Values(possible, healthy, is_use=True, xids=self.xids, is_blend=True)

    def rise(self, seconds: float) -> "Values":
        return Values(healthy=self.rates).combined("*", Values.of_number(seconds))

    def passing(self, sign: str, other: "Values") -> "Values | None":
        """What a comparison leaves, or None if it can never be true."""
        if not self.possible.may_be(sign, other.possible):
            return None
        xids = self.xids
        if xids and other.number is not None and (sign == "==" or not self.is_blend):
            xids = frozenset(xid for xid in xids if COMPARISONS[sign](xid, other.number))
            if not xids:
                return None
        healthy = {
            state: bounds
            for state, bounds in self.healthy.items()
            if state in other.healthy and bounds.may_be(sign, other.healthy[state])
        }
        return self._replace(healthy=healthy, xids=xids)
