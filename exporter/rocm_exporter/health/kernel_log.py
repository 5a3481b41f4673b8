"""Follows /dev/kmsg, or a FIFO or file of the same records, without ever blocking."""

import asyncio
import os
import re
import time
from collections.abc import Callable

from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.kernel_messages import classify
from rocm_exporter.model import Feature
from rocm_exporter.settings import OFF

RETRY_SECONDS = 30
POLL_SECONDS = 0.2  # at the end of a file, which cannot be waited on
MAX_RECORD_BYTES = 8192
BACKLOG_SECONDS = 5  # the first sample waits no longer for the end of the log
# Documentation/ABI/testing/dev-kmsg: priority, sequence, microseconds since boot, flags;text
_RECORD = re.compile(rb"\d{1,4},\d{1,20},(\d{1,18}),[^;]*;(.*)")


class KernelLog:
    def __init__(self, path: str, history: EventHistory, on_ras: Callable[[str], None]) -> None:
        self.caught_up = asyncio.Event()  # with what was logged before we started
        self._path = path
        self._history = history
        self._on_ras = on_ras
        self._partial = b""

    async def follow(self) -> None:
        while self._path != OFF:
            try:
                descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
                try:
                    await self._read(descriptor)
                finally:
                    os.close(descriptor)
            except OSError as error:
                hint = "; it needs CAP_SYSLOG" if isinstance(error, PermissionError) else ""
                detail = f"cannot read {self._path}: {error.strerror}{hint}"
                self._history.features = {"kernel_log": Feature(False, detail)}
            self.caught_up.set()
            await asyncio.sleep(RETRY_SECONDS)
        self.caught_up.set()

    def feed(self, chunk: bytes, now: float, wall: float, *, backlog: bool) -> None:
        *lines, partial = (self._partial + chunk).split(b"\n")
        self._partial = partial[:MAX_RECORD_BYTES]
        for line in lines:
            record = _RECORD.fullmatch(line[:MAX_RECORD_BYTES])
            if not record or not (message := classify(record[2].decode(errors="replace"))):
                continue
            # The log's clock drifts from ours over months, so it dates only what we did not see.
            age = max(0.0, now - int(record[1]) / 1e6) if backlog else 0.0
            is_news = self._history.add(message, now - age, wall - age, from_backlog=backlog)
            is_ras = message.kind.startswith(("ras_", "bad_page")) and message.kind != "ras_detail"
            if is_news and is_ras and message.gpu and not backlog:
                self._on_ras(message.gpu)

    async def _read(self, descriptor: int) -> None:
        backlog_until = time.monotonic() + BACKLOG_SECONDS
        while True:
            chunk = None
            try:
                chunk = os.read(descriptor, MAX_RECORD_BYTES)
            except BrokenPipeError:  # overrun: the kernel moves us on to its oldest record
                continue
            except BlockingIOError:
                pass
            self._history.features = {"kernel_log": Feature(True)}
            now = time.monotonic()
            if not chunk or now > backlog_until:
                backlog_until = 0.0
                self.caught_up.set()
            if chunk:
                self.feed(chunk, now, time.time(), backlog=bool(backlog_until))
                await asyncio.sleep(0)  # a storm must not starve scrapes
            else:
                await (_readable(descriptor) if chunk is None else asyncio.sleep(POLL_SECONDS))


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
