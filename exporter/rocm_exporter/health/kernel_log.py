"""Follows /dev/kmsg, or a FIFO or file of the same records, without ever blocking."""

import asyncio
import contextlib
import enum
import re
import time
from collections import deque
from collections.abc import Callable

from rocm_exporter._helpers.error_counts import RULE, ErrorCounts
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.hotplug import SurpriseRemovals
from rocm_exporter.health.kernel_messages import classify
from rocm_exporter.health.log_file import LogFile, RestartedError
from rocm_exporter.model import Feature
from rocm_exporter.settings import OFF

RETRY_SECONDS = 30
REOPEN_SECONDS = 1  # for a log that was there, and has gone
MAX_RECORD_BYTES = 8192
BACKLOG_SECONDS = 5  # the first sample waits no longer for the end of the log
REMEMBERED_RECORDS = 20_000  # about what a kernel's buffer of 2 MiB holds
# Documentation/ABI/testing/dev-kmsg: priority, sequence, microseconds since boot, flags;text
_RECORD = re.compile(rb"(?:\xef\xbb\xbf)?\d{1,4},\d{1,20},(\d{1,18}),[^;]*;(.*)")
_NOT_RECORDS = (
    "its lines are not /dev/kmsg's records, such as `6,339,5140900,-;text`; the text of syslog, "
    "dmesg or journalctl will not do"
)


class _LogContent(enum.Enum):
    NOTHING_YET = enum.auto()
    RECORDS = enum.auto()
    OTHER_TEXT = enum.auto()


class _Repeats:
    """A file can start again with what it had: each `cat /dev/kmsg` writes the whole buffer."""

    def __init__(self) -> None:
        self._hashes: deque[int] = deque(maxlen=REMEMBERED_RECORDS)
        self._before_restart: set[int] = set()
        self._times: set[bytes] = set()  # the first two

    def note_time(self, microseconds: bytes) -> None:
        if len(self._times) < 2:
            self._times.add(microseconds)

    def restart(self) -> None:
        # Where the clock stands still, as in records written by hand, equal ones are not the same.
        self._before_restart = set(self._hashes) if len(self._times) > 1 else set()

    def is_new(self, record: bytes) -> bool:
        if hash(record) in self._before_restart:
            return False
        self._hashes.append(hash(record))
        return True


class KernelLog:
    """Owns the place reached in the log. It hands each line about a GPU to the history."""

    def __init__(
        self,
        path: str,
        history: EventHistory,
        on_ras: Callable[[str], None],
        errors: ErrorCounts | None = None,
    ) -> None:
        self._errors = errors or ErrorCounts()
        self.caught_up = asyncio.Event()  # with what was logged before we started
        self._path = path
        self._history = history
        self._on_ras = on_ras
        self._partial = b""
        self._content = _LogContent.NOTHING_YET
        self._repeats = _Repeats()
        self._removals = SurpriseRemovals()
        self._has_read = False

    async def follow(self) -> None:
        while self._path != OFF:
            try:
                with contextlib.closing(LogFile(self._path)) as file:
                    await self._read(file)
            except OSError as error:
                hint = "; it needs CAP_SYSLOG" if isinstance(error, PermissionError) else ""
                self._report(f"{error.strerror}{hint}")
                self._restart()
            self.caught_up.set()
            await asyncio.sleep(REOPEN_SECONDS if self._has_read else RETRY_SECONDS)
        self.caught_up.set()

    def feed(self, chunk: bytes, now: float, wall: float, *, backlog: bool) -> None:
        # A writer that keeps its place in a truncated file leaves zeros before it.
        *lines, partial = (self._partial + chunk.replace(b"\0", b"")).split(b"\n")
        self._partial = partial[:MAX_RECORD_BYTES]
        for line in lines:
            if record := _RECORD.fullmatch(line[:MAX_RECORD_BYTES].removesuffix(b"\r")):
                self._content = _LogContent.RECORDS
                with self._errors.containing(RULE, "the reading of a kernel log line"):
                    self._take(record, now, wall, backlog)
            # A line that starts with a space belongs to the record before it.
            elif self._content is _LogContent.NOTHING_YET and line[:1].strip():
                self._content = _LogContent.OTHER_TEXT

    def _take(self, record: re.Match[bytes], now: float, wall: float, backlog: bool) -> None:
        self._repeats.note_time(record[1])
        line, stamp = record[2].decode(errors="replace"), int(record[1])
        message = classify(line, stamp) or self._removals.classify(line, stamp)
        if not message or not self._repeats.is_new(record[0]):
            return
        # The log's clock drifts from ours over months, so it dates only what we did not see.
        age = max(0.0, now - message.stamp / 1e6) if backlog else 0.0
        is_new = self._history.add(message, now - age, wall - age, from_backlog=backlog)
        is_ras = message.kind.startswith(("ras_", "bad_page")) and message.kind != "ras_detail"
        if is_new and is_ras and message.gpu and not backlog:
            self._on_ras(message.gpu)

    async def _read(self, file: LogFile) -> None:
        backlog_until = 0.0 if self._has_read else time.monotonic() + BACKLOG_SECONDS
        while True:
            try:
                chunk = file.read()
            except RestartedError:
                self._restart()
                continue
            self._has_read = True
            now = time.monotonic()
            if not chunk or now > backlog_until:
                backlog_until = 0.0
                self.caught_up.set()
            self.feed(chunk, now, time.time(), backlog=bool(backlog_until))
            self._report(_NOT_RECORDS if self._content is _LogContent.OTHER_TEXT else None)
            await (asyncio.sleep(0) if chunk else file.wait())  # a storm must not starve scrapes

    def _restart(self) -> None:
        self.feed(b"\n", time.monotonic(), time.time(), backlog=False)  # an unended last line
        self._repeats.restart()
        if self._content is _LogContent.RECORDS:
            self._content = _LogContent.NOTHING_YET

    def _report(self, problem: str | None) -> None:
        down = problem and Feature(False, f"cannot read {self._path}: {problem}")
        self._history.log_state = down or Feature(True)
