"""A source whose snapshots are made from another's."""

from collections.abc import Callable

from rocm_exporter.model import Snapshot
from rocm_exporter.sources.source import Source, status_of


class DerivedSource(Source):
    """It runs `origin`. What it publishes expires as the originals do."""

    def __init__(self, origin: Source, derive: Callable[[Snapshot], Snapshot]) -> None:
        super().__init__(origin.snapshot.interval_seconds)
        self._origin, self._derive = origin, derive
        self._status = status_of(origin)

    async def _run(self) -> None:
        async with self._origin:
            async for snapshot in self._origin:
                self._publish(self._derive(snapshot))
