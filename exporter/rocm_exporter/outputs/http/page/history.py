"""The last minutes of each GPU's headline figures, for the page's plots."""

import asyncio
import time
from collections import deque

from rocm_exporter._helpers.error_counts import OUTPUT
from rocm_exporter.model import Frozen, Snapshot
from rocm_exporter.sources.source import Source, status_of
from rocm_exporter.views.figures import Headline, levels

WINDOW_SECONDS = 600
SHORTEST_STEP_SECONDS = 2.0


class Plots(Frozen, frozen=True):
    ages: list[float]  # of the points, in seconds, oldest first
    values: dict[str, list[Headline | None]]  # by GPU, one for each point


class History:
    def __init__(self, interval: float) -> None:
        self._step = max(interval, SHORTEST_STEP_SECONDS)
        points = max(2, int(WINDOW_SECONDS / self._step))
        self._points: deque[tuple[float, dict[str, Headline]]] = deque(maxlen=points)

    async def follow(self, source: Source) -> None:
        """On a timer of its own, so that a sampler that has stopped leaves a gap."""
        while True:
            with status_of(source).errors.containing(OUTPUT, "the page's plots"):
                self.add(source.snapshot, time.monotonic())
            await asyncio.sleep(self._step)

    def add(self, snapshot: Snapshot, now: float) -> None:
        self._points.append((now, _figures(snapshot)))

    def plots(self, latest: Snapshot, now: float) -> Plots:
        points = [*self._points, (now, _figures(latest))]
        return Plots(
            ages=[round(now - at, 1) for at, _ in points],
            values={g.address: [each.get(g.address) for _, each in points] for g in latest.gpus},
        )


def _figures(snapshot: Snapshot) -> dict[str, Headline]:
    return {gpu.address: levels(gpu) for gpu in snapshot.gpus}
