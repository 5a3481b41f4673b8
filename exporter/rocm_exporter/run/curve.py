"""One figure over a run of any length, in a bounded number of points."""

import itertools
import math
from dataclasses import dataclass

MAX_POINTS = 512


@dataclass(slots=True)
class CurvePoint:
    """The readings of one stretch of time, which is in seconds since the command started."""

    first_at: float
    last_at: float
    low: float
    high: float
    total: float
    count: int
    has_gap: bool  # readings are missing within it, or just before it

    @property
    def mean(self) -> float:
        return self.total / self.count

    @property
    def middle(self) -> float:
        return (self.first_at + self.last_at) / 2

    def extend(self, later: "CurvePoint") -> None:
        self.last_at, self.has_gap = later.last_at, self.has_gap or later.has_gap
        self.low, self.high = min(self.low, later.low), max(self.high, later.high)
        self.total, self.count = self.total + later.total, self.count + later.count


class Curve:
    """As the run grows, its points join in pairs. Each keeps its lowest and highest reading."""

    def __init__(self, longest_step: float) -> None:
        self.points: list[CurvePoint] = []
        self.longest_step = longest_step  # between two readings, that is no gap
        self._width = 2.0**-4  # seconds

    def add(self, at: float, value: float | None) -> None:
        last_at = self.points[-1].last_at if self.points else None
        if value is None or not math.isfinite(value) or (last_at is not None and at <= last_at):
            return
        while at >= MAX_POINTS * self._width:
            self._width *= 2
            earlier, self.points = self.points, []
            for point in earlier:
                self._append(point)
        has_gap = last_at is not None and at - last_at > self.longest_step
        self._append(CurvePoint(at, at, value, value, value, 1, has_gap))

    def stretches(self) -> list[list[CurvePoint]]:
        """The points, parted at each gap, however short that is beside the run."""
        found: list[list[CurvePoint]] = []
        for point in self.points:
            if point.has_gap or not found:
                found.append([])
            found[-1].append(point)
        return found

    def gaps(self, end: float) -> list[tuple[float, float]]:
        """Between the stretches, and after the last if that is well before the `end`."""
        pairs = itertools.pairwise(self.points)
        found = [(earlier.middle, point.middle) for earlier, point in pairs if point.has_gap]
        if self.points and end - self.points[-1].last_at > self.longest_step:
            found.append((self.points[-1].middle, end))
        return found

    def _append(self, point: CurvePoint) -> None:
        if self.points and self.points[-1].first_at // self._width == point.first_at // self._width:
            self.points[-1].extend(point)
        else:
            self.points.append(point)
