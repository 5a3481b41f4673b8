"""The log. A thread writes it, so that a reader who stalls holds up nothing else."""

import contextlib
import datetime
import json
import logging
import os
import queue
import sys
import threading
from collections.abc import Iterator

from rocm_exporter._helpers.text import clean

MAX_WAITING_LINES = 1000
LAST_LINES_SECONDS = 1.0  # how long the exit waits for them


@contextlib.contextmanager
def logging_to_stderr(level: str, log_format: str) -> Iterator[None]:
    handler = BackgroundHandler(sys.stderr.fileno())
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("rocm_exporter").setLevel(level.upper())
    try:
        yield
    finally:
        handler.finish()


class TextFormatter(logging.Formatter):
    """One line to a record. A traceback is indented, so that no part of it passes for a record."""

    def format(self, record: logging.LogRecord) -> str:
        lines = [f"{self.formatTime(record)} {record.levelname} {record.getMessage().rstrip()}"]
        if record.exc_info:
            lines += self.formatException(record.exc_info).split("\n")
        return "\n  ".join(clean(lines))


class JsonFormatter(logging.Formatter):
    """One object to a line. A record's `fields` become keys of their own."""

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.datetime.fromtimestamp(record.created, datetime.UTC)
        line = {
            "time": time.isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **getattr(record, "fields", {}),
        }
        line = clean(line)
        if record.exc_info:
            line["exception"] = "\n".join(clean(self.formatException(record.exc_info).split("\n")))
        return json.dumps(line)


class BackgroundHandler(logging.Handler):
    """Unlike logging's QueueListener, it bounds both what waits and how long its end takes."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._lines: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._dropped = 0
        self._writer = threading.Thread(target=self._write, name="log", daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= MAX_WAITING_LINES:
            self._dropped += 1
            return
        self._tell_of_dropped()
        try:
            self._lines.put(self.format(record))
        except Exception:  # a handler must not raise into the code that logs
            self.handleError(record)

    def finish(self) -> None:
        self._tell_of_dropped()
        self._lines.put(None)
        self._writer.join(LAST_LINES_SECONDS)

    def _tell_of_dropped(self) -> None:
        if self._dropped:
            message = f"{self._dropped} lines were dropped, since the log was not being read"
            self._dropped = 0
            notice = logging.makeLogRecord({"msg": message, "levelname": "WARNING"})
            self._lines.put(self.format(notice))

    def _write(self) -> None:
        # Not through sys.stderr, whose lock Python needs in order to exit.
        while (line := self._lines.get()) is not None:
            rest = f"{line}\n".encode(errors="backslashreplace")
            with contextlib.suppress(OSError):  # a full disk, or a reader who has left
                while rest:
                    rest = rest[os.write(self._descriptor, rest) :]
