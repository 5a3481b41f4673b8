"""What every consumer reads from: a task that publishes snapshots, local or remote."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from typing import Self

from rocm_exporter.history.report import History, NoHistoryError
from rocm_exporter.model import Snapshot
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.sources.status import StatusBoard

log = logging.getLogger(__name__)


class Source(ABC):
    """Owns the latest snapshot, the task that makes the next, and the process's status board."""

    def __init__(self, interval: float) -> None:
        self._status = StatusBoard()
        self._latest = Snapshot(interval_seconds=interval)
        self._published_at = time.monotonic()
        self._next = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @property
    def snapshot(self) -> Snapshot:
        """The latest snapshot, less the readings that have grown too old. Never waits."""
        return self._status.added_to(aged(self._latest, time.monotonic() - self._published_at))

    async def __aiter__(self) -> AsyncIterator[Snapshot]:
        """The latest snapshot, once there is one, then each new one. A slow reader skips some."""
        if not self._task:
            raise RuntimeError(f"use `async with` on the {type(self).__name__} first")
        seen = None
        while not self._task.done():
            if self._latest.sequence and self._latest is not seen:
                seen = self._latest
                yield self.snapshot
            else:
                await self._next.wait()
        if not self._task.cancelled():
            self._task.result()

    async def __aenter__(self) -> Self:
        if self._task:
            raise RuntimeError(f"a {type(self).__name__} runs only once")
        self._task = asyncio.create_task(self._run())
        self._task.add_done_callback(self._ended)
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    @abstractmethod
    async def _run(self) -> None:
        """Publish snapshots until cancelled, and clean up then."""

    async def _history(self, gpu: str | None) -> History:
        raise NoHistoryError

    async def _usage(self, query: UsageQuery) -> NodeUsage:
        raise NoHistoryError

    def _ended(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled():  # a reader that only takes `snapshot` would never hear of it
            log.error("sampling has stopped", exc_info=task.exception())
        self._next.set()

    def _publish(self, snapshot: Snapshot) -> None:
        self._latest, self._published_at = snapshot, time.monotonic()
        waiting, self._next = self._next, asyncio.Event()
        waiting.set()


async def history_of(source: Source, gpu: str | None) -> History:
    """Of one GPU, or of the node. Raises HistoryError."""
    return await source._history(gpu)


async def usage_of(source: Source, query: UsageQuery) -> NodeUsage:
    """One page of it. Raises HistoryError."""
    return await source._usage(query)


def status_of(source: Source) -> StatusBoard:
    """It is no attribute, since a `Sampler`'s attributes are promised to users."""
    return source._status
