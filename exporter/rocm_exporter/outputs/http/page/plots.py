"""The last minutes of each GPU's headline figures, for the page's plots."""

import asyncio
import time
from collections import deque

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter.model import Frozen, Snapshot
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.views.figures import Headline, headline, limits

WINDOW_SECONDS = 600
SHORTEST_STEP_SECONDS = 2.0
_USUAL: Headline = 1, None, None, 100  # limits, until a GPU tells its own


class Plots(Frozen, frozen=True):
    ages: list[float]  # of the points, in seconds, oldest first
    values: dict[str, list[Headline | None]]  # by GPU, one for each point


class PlotPoints:
    def __init__(self, interval: float) -> None:
        self._step = max(interval, SHORTEST_STEP_SECONDS)
        points = max(2, int(WINDOW_SECONDS / self._step))
        self._points: deque[tuple[float, dict[str, Headline]]] = deque(maxlen=points)
        # The last known, by GPU. One may be missing after a reset, and a plot has one scale.
        self._limits: dict[str, Headline] = {}

    async def follow(self, source: Source) -> None:
        """On a timer of its own, so that a sampler that has stopped leaves a gap."""
        while True:
            with status_of(source).errors.containing(OUTPUT, "the page's plots"):
                self.add(source.snapshot, time.monotonic())
            await asyncio.sleep(self._step)

    def add(self, snapshot: Snapshot, now: float) -> None:
        self._points.append((now, self._take(snapshot)))

    def plots(self, latest: Snapshot, now: float) -> Plots:
        points = [*self._points, (now, self._take(latest))]
        return Plots(
            ages=[round(now - at, 1) for at, _ in points],
            values={
                gpu.address: [self._levels(each, gpu.address) for _, each in points]
                for gpu in latest.gpus
            },
        )

    def _take(self, snapshot: Snapshot) -> dict[str, Headline]:
        figures = {}
        for gpu in snapshot.gpus:
            if readings := gpu.readings:
                figures[gpu.address] = headline(readings)
                pairs = zip(limits(readings), self._limits.get(gpu.address, _USUAL), strict=True)
                self._limits[gpu.address] = tuple(new or known for new, known in pairs)
        return figures

    def _levels(self, point: dict[str, Headline], address: str) -> Headline | None:
        """Each figure as a part of its limit, or as it is where there is no limit."""
        if address not in point:
            return None
        return tuple(
            None if value is None else round(value / (limit or 1), 3)
            for value, limit in zip(point[address], self._limits[address], strict=True)
        )
