"""Joins the sampler to the store: what it remembers goes in, and what changes comes out."""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from rocm_exporter.health.rules import BY_REASON
from rocm_exporter.history.report import History, HistoryError, NoHistoryError
from rocm_exporter.model import DEGRADED, HEALTHY, UNKNOWN, Gpu, Health, Snapshot
from rocm_exporter.pipeline.pipeline import Pipeline
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.store.damaged_reads import read_after_repair
from rocm_exporter.store.queries import read_history
from rocm_exporter.store.thread import Access, StoreThread
from rocm_exporter.store.usage_queries import read_usage
from rocm_exporter.supervision.events import Round

OPENING_SECONDS = 2  # the first sample waits no longer for the store, and catches up later
CLOSING_SECONDS = 1
HISTORY_SECONDS, USAGE_SECONDS = 4, 60  # the longest that a request waits
SERVED_ENTRIES, PAGE_ROWS = 1000, 10_000

T = TypeVar("T")


class _SerialReader:
    """One read at a time, off the loop, so that a hung disk holds one thread however many ask."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._turn = asyncio.Lock()
        self._reading: asyncio.Future[Any] | None = None

    async def read(self, folder: Path, read: Callable[[], T]) -> T:
        read = functools.partial(read_after_repair, folder, read, self._seconds * 0.9)
        try:
            async with asyncio.timeout(self._seconds), self._turn:
                if self._reading:
                    await asyncio.wait([self._reading])
                self._reading = reading = asyncio.ensure_future(asyncio.to_thread(read))
                reading.add_done_callback(lambda done: done.cancelled() or done.exception())
                return await asyncio.shield(reading)
        except TimeoutError:
            raise HistoryError(f"the store gave no answer in {self._seconds} s") from None


class StoreClient:
    """Owns the store's thread. `on_change` asks for a sample, so that an `ack` shows at once."""

    def __init__(
        self, settings: SamplerSettings, keeps: bool, on_change: Callable[[], None]
    ) -> None:
        loop, self._tried = asyncio.get_running_loop(), asyncio.Event()
        self._history_reader, self._usage_reader = (
            _SerialReader(HISTORY_SECONDS),
            _SerialReader(USAGE_SECONDS),
        )

        def notify() -> None:
            with contextlib.suppress(RuntimeError):  # the loop has ended while the disk hung
                loop.call_soon_threadsafe(self._tried.set)
                loop.call_soon_threadsafe(on_change)

        self._unknown_since: float | None = None
        self.thread = StoreThread(settings, Access.KEEP if keeps else Access.READ, notify)

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.thread.start()
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(OPENING_SECONDS):
                    await self._tried.wait()
            yield
        finally:
            await asyncio.to_thread(self.thread.stop, CLOSING_SECONDS)

    def restore(self, pipeline: Pipeline, now: float, wall: float) -> None:
        if stored := self.thread.stored:
            pipeline.restore(stored, now, wall)

    def update(self, pipeline: Pipeline, outcome: Round, now: float, wall: float) -> Snapshot:
        thread = self.thread
        is_awaited, stored = thread.is_awaited, thread.stored
        if stored:
            pipeline.restore(stored, now, wall)
        snapshot = pipeline.update(outcome, now, wall)
        if stored:
            thread.save(pipeline.to_store(now, wall))
        elif is_awaited or thread.out_of_service:
            gpus = (self._without_history(gpu, is_awaited, snapshot.time) for gpu in snapshot.gpus)
            snapshot = replace(snapshot, gpus=tuple(gpus))
        features = {**snapshot.exporter.features, **thread.features}
        return replace(snapshot, exporter=replace(snapshot.exporter, features=features))

    async def history(self, gpu: str | None) -> History:
        folder = self._folder()
        return await self._history_reader.read(
            folder, lambda: read_history(folder, gpu, SERVED_ENTRIES)
        )

    async def usage(self, query: UsageQuery) -> NodeUsage:
        folder, stored = self._folder(), self.thread.stored
        read = functools.partial(
            read_usage,
            folder,
            query,
            jobs=stored.jobs if stored else (),
            page_rows=PAGE_ROWS,
            give_up_at=time.monotonic() + USAGE_SECONDS,
        )
        usage = await self._usage_reader.read(folder, read)
        unwritten = self.thread.unwritten_in((query.since, query.until))
        if not stored:
            unwritten.append("its exporter has not opened the store, and so records nothing")
        return replace(usage, missing=[*usage.missing, *unwritten])

    def _without_history(self, gpu: Gpu, is_awaited: bool, wall: float) -> Gpu:
        """A board that keeps failing, or is cordoned, looks fit for work without its history."""
        reasons = self.thread.out_of_service.get(gpu.address)
        if gpu.health.state not in (HEALTHY, DEGRADED) or not (is_awaited or reasons):
            return gpu
        words = "the store, which has its past faults, has not been read"
        if reasons:
            words = f"the store, which this exporter cannot keep, has it as {', '.join(reasons)}"
        self._unknown_since = self._unknown_since or wall
        unread = BY_REASON["no_data"].finding(words, self._unknown_since)
        return replace(gpu, health=Health(state=UNKNOWN, findings=(*gpu.health.findings, unread)))

    def _folder(self) -> Path:
        if not self.thread.folder:
            raise NoHistoryError
        return self.thread.folder
