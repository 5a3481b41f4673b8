"""Reads a path without blocking, and follows it when it is rotated or truncated."""

import asyncio
import contextlib
import os
import stat
import time

CHUNK_BYTES = 8192  # /dev/kmsg gives one record a read, and refuses a buffer too small for it
POLL_SECONDS = 0.2  # at the end of a file, which cannot be waited on
ABSENCE_SECONDS = 2  # a rotation leaves the path missing for less than this


class RestartedError(Exception):
    """What is read next is the start of a file."""


class LogFile:
    """Owns the descriptor, and notices when the file behind it is rotated or truncated."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._at_end = False  # as against waiting on a device or a FIFO's writer
        self._open()

    def close(self) -> None:
        os.close(self._descriptor)

    def read(self) -> bytes:
        """Empty when there is nothing more for now."""
        if self._was_truncated():
            self._last_chunk, self._offset = b"", os.lseek(self._descriptor, 0, os.SEEK_SET)
            raise RestartedError
        # Look first and read after: a writer that has moved on has finished with the old file.
        was_replaced = self._at_end and self._was_replaced()
        try:
            chunk = self._read_past_overruns()
        except BlockingIOError:
            self._at_end = False
            return b""
        self._at_end = not chunk
        if chunk:
            self._last_chunk, self._offset = chunk, self._offset + len(chunk)
            self._alive_at = time.monotonic()
        elif was_replaced:
            old = self._descriptor
            self._open()
            os.close(old)
            raise RestartedError
        elif time.monotonic() - self._alive_at > ABSENCE_SECONDS:
            os.stat(self._path)  # raises if the path has stayed away
        return chunk

    async def wait(self) -> None:
        """Until there may be more to read."""
        if self._at_end:
            await asyncio.sleep(POLL_SECONDS)
            return
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(self._descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(self._descriptor)

    def _open(self) -> None:
        self._descriptor = os.open(self._path, os.O_RDONLY | os.O_NONBLOCK)
        self._opened = os.fstat(self._descriptor)
        self._last_chunk, self._offset = b"", 0
        self._alive_at = time.monotonic()  # when it last gave data, or its path was there

    def _read_past_overruns(self) -> bytes:
        while True:
            with contextlib.suppress(BrokenPipeError):  # the kernel moves us to its oldest record
                return os.read(self._descriptor, CHUNK_BYTES)

    def _was_truncated(self) -> bool:
        """The size would not show it, if the file has grown again since."""
        if not stat.S_ISREG(self._opened.st_mode):
            return False
        length = len(self._last_chunk)
        return os.pread(self._descriptor, length, self._offset - length) != self._last_chunk

    def _was_replaced(self) -> bool:
        """While the new file is empty, the writer may still have the old one open."""
        try:
            now = os.stat(self._path)
        except FileNotFoundError:
            return False
        self._alive_at = time.monotonic()
        is_in_use = now.st_size > 0 or not stat.S_ISREG(now.st_mode)
        return is_in_use and not os.path.samestat(now, self._opened)
