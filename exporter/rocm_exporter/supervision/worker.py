"""One worker process: starting it, asking it, and ending it."""

import asyncio
import contextlib
import signal
import socket
from collections.abc import Collection

import msgspec

from rocm_exporter._helpers.child import start_child
from rocm_exporter._helpers.memory_file import memory_file
from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import RawNode, ReadRequest
from rocm_exporter.hardware.progress import Progress, WorkerStep
from rocm_exporter.hardware.wire import LENGTH, decode_reply, frame
from rocm_exporter.supervision.events import FailureKind
from rocm_exporter.supervision.pool import EXIT_SECONDS

MODULE = "rocm_exporter.hardware.worker"


class WorkerError(Exception):
    def __init__(self, kind: FailureKind, what_happened: str) -> None:
        super().__init__(what_happened)
        self.kind = kind


class Worker:
    """Owns the process, the channel to it, and the note of what it is doing."""

    def __init__(self, module: str) -> None:
        self.is_closed = False
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs, open(memory_file("progress"), "r+b", buffering=0) as note:
            note.truncate(progress.SIZE)
            self._progress = Progress(note.fileno())
            self._progress.mark(progress.WORKER_START, "")
            descriptors = (theirs.fileno(), note.fileno())
            arguments = [str(number) for number in descriptors]
            self._process = start_child(module, arguments, descriptors=descriptors)

    @property
    def step(self) -> WorkerStep:
        return self._progress.current()

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    async def ask(self, request: ReadRequest) -> RawNode:
        """Waits for as long as it takes. Raises WorkerError."""
        try:
            await asyncio.get_running_loop().sock_sendall(self._channel, frame(request))
            (size,) = LENGTH.unpack(await self._receive(LENGTH.size))
            reply = decode_reply(await self._receive(size))
        except (EOFError, ConnectionError):
            raise await self._why_it_ended() from None
        except msgspec.DecodeError as error:
            raise WorkerError(FailureKind.ERROR, f"gave a wrong answer: {error}") from error
        if isinstance(reply, str):
            raise WorkerError(FailureKind.ERROR, f"failed: {reply.strip()}")
        return reply

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        self.is_closed = True
        self._channel.close()

    def release(self) -> None:
        """Once it is closed and has exited, nobody asks for its step."""
        self._progress.close()

    async def _receive(self, size: int) -> bytearray:
        loop, received = asyncio.get_running_loop(), bytearray()
        while len(received) < size:
            if not (chunk := await loop.sock_recv(self._channel, size - len(received))):
                raise EOFError
            received += chunk
        return received

    async def _why_it_ended(self) -> WorkerError:
        await wait_for_exit([self])
        code = self._process.returncode or 0
        if code >= 0:
            return WorkerError(FailureKind.CRASH, f"exited with status {code}")
        kind = (
            FailureKind.KILLED if -code in (signal.SIGKILL, signal.SIGTERM) else FailureKind.CRASH
        )
        return WorkerError(kind, f"ended on signal {-code}, {signal.strsignal(-code)}")


async def wait_for_exit(workers: Collection[Worker]) -> None:
    """Not for one that is stuck in the kernel."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(EXIT_SECONDS):
            while not all([worker.has_exited for worker in workers]):  # noqa: ASYNC110, C419
                await asyncio.sleep(0.005)  # nothing signals the exit of a Popen
