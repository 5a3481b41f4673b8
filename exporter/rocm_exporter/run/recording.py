"""Starts the recorder, and gets its report. However that fails, it costs only the report."""

import contextlib
import socket
import subprocess
from collections.abc import Mapping

import msgspec

from rocm_exporter._helpers.child import start_child
from rocm_exporter.model import Frozen

RECORDER = "rocm_exporter.run.recorder"
ANSWER_SECONDS = 10  # it waits for no GPU, so this is for a node that is far overloaded
EXIT_SECONDS = 0.1


class RunOrder(Frozen, frozen=True, kw_only=True):
    """What the recorder is told as the command starts. Its texts are fit to be shown."""

    command_line: str
    rank: tuple[int, int] | None = None
    ancestor: int  # the PID that the command's processes descend from
    started_at: float  # on the monotonic clock
    settings: Mapping[str, object]
    wants_page: bool = False


class RunEnd(Frozen, frozen=True):
    ended_at: float
    status: int  # below 0 for a signal


class RunReport(Frozen, frozen=True):
    text: str
    page: str = ""
    has_gpus: bool = False  # the command was seen on some


class RecorderError(Exception):
    """The message says what became of it."""


class Recording:
    """Owns the recorder's process. Each message is one line of JSON."""

    def __init__(self, order: RunOrder) -> None:
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(ANSWER_SECONDS)
        with theirs:
            self._process = start_child(
                RECORDER, [str(theirs.fileno())], descriptors=[theirs.fileno()]
            )
        self._send(order)

    def finish(self, end: RunEnd) -> RunReport:
        """Raises RecorderError."""
        self._send(end)
        try:
            with self._channel.makefile("rb") as answers:
                answer = msgspec.json.decode(answers.readline(), type=RunReport | str)
        except TimeoutError:
            raise RecorderError(f"the sampler gave no answer in {ANSWER_SECONDS} s") from None
        except (OSError, msgspec.DecodeError):
            raise RecorderError("the sampler's process ended early") from None
        finally:
            self.abandon()
        if isinstance(answer, str):
            raise RecorderError(answer)
        return answer

    def abandon(self) -> None:
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(EXIT_SECONDS)

    def _send(self, message: RunOrder | RunEnd) -> None:
        with contextlib.suppress(OSError):  # its answer, or the lack of one, says why
            self._channel.sendall(msgspec.json.encode(message) + b"\n")
