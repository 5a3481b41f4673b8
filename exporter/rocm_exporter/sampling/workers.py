"""Worker processes: starting them, asking them under a deadline, and ending them."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

import msgspec

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import LENGTH, RawNode, Request
from rocm_exporter.hardware.progress import Progress, Step
from rocm_exporter.memory_file import memory_file

MAX_WORKERS = 20  # those that could not be killed included
MAX_WORKERS_TO_RETRY = 16  # so that retries never take the last places
EXIT_SECONDS = 1.0  # a killed worker that is still there after this is stuck in the kernel
HANG, CRASH, KILLED, ERROR = "worker_hang", "worker_crash", "worker_killed", "worker_error"

_decode_reply = msgspec.msgpack.Decoder(RawNode | str).decode


class WorkerError(Exception):
    def __init__(self, kind: str, step: Step, what: str) -> None:
        place = f"{step.name} of {step.gpu}" if step.gpu else step.name
        super().__init__(f"the worker {what} (step: {place})")
        self.kind, self.step = kind, step


class Worker:
    def __init__(self) -> None:
        self.stuck_on = ""  # the GPU that it was reading when it was killed, or else the step
        self.killed_at: float | None = None
        self._channel, theirs = socket.socketpair()
        self._channel.setblocking(False)
        with theirs, open(memory_file("progress"), "r+b", buffering=0) as note:
            note.truncate(progress.SIZE)
            self._progress = Progress(note.fileno())
            self._progress.mark(progress.WORKER_START, "")
            descriptors = (theirs.fileno(), note.fileno())
            # Not asyncio's subprocess: closing that waits for a child that may never die.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "rocm_exporter.hardware.worker"]
                + [str(number) for number in (os.getpid(), *descriptors)],
                env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C is for the parent, which then ends us in order
            )

    @property
    def has_exited(self) -> bool:
        return self._process.poll() is not None

    async def ask(self, request: Request, patience: Callable[[Step], float]) -> RawNode:
        """`patience` gives the seconds that a step may take."""
        if self._progress.current().name != progress.WORKER_START:
            self._progress.mark("request", "")
        body = msgspec.msgpack.encode(request)
        try:
            await asyncio.get_running_loop().sock_sendall(
                self._channel, LENGTH.pack(len(body)) + body
            )
            reply = await self._receive(patience)
        except (EOFError, ConnectionError):
            raise await self._why_it_ended() from None
        if isinstance(reply, str):
            raise WorkerError(ERROR, self._progress.current(), f"failed: {reply.strip()}")
        return reply

    def kill(self) -> None:
        step = self._progress.current()
        self.stuck_on, self.killed_at = step.gpu or step.name, time.monotonic()
        self._process.kill()
        self._channel.close()
        self._progress.close()

    async def _receive(self, patience: Callable[[Step], float]) -> RawNode | str:
        received = bytearray()
        while len(received) < LENGTH.size or len(received) < _frame_size(received):
            step = self._progress.current()
            seconds_left = step.started_at + patience(step) - time.monotonic()
            # Look again soon: a later step may have less time than this one.
            if await self._readable(min(max(seconds_left, 0.01), 0.25)):
                if not (chunk := self._channel.recv(1 << 17)):
                    raise EOFError
                received += chunk
            elif seconds_left < 0 and self._progress.current() == step:
                raise WorkerError(HANG, step, f"did not answer in {patience(step):g} s")
        reply: RawNode | str = _decode_reply(memoryview(received)[LENGTH.size :])
        return reply

    async def _readable(self, seconds: float) -> bool:
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[bool] = loop.create_future()

        def settle(readable: bool) -> None:
            if not outcome.done():
                outcome.set_result(readable)

        timer = loop.call_later(seconds, settle, False)
        loop.add_reader(self._channel.fileno(), settle, True)
        try:
            return await outcome
        finally:
            timer.cancel()
            loop.remove_reader(self._channel.fileno())

    async def _why_it_ended(self) -> WorkerError:
        await _wait_until(lambda: self.has_exited)
        code, step = self._process.returncode or 0, self._progress.current()
        if code >= 0:
            return WorkerError(CRASH, step, f"exited with status {code}")
        kind = KILLED if -code in (signal.SIGKILL, signal.SIGTERM) else CRASH
        return WorkerError(kind, step, f"ended on signal {-code}, {signal.strsignal(-code)}")


class Workers:
    """Every worker that has not yet exited."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    def start(self) -> Worker:
        try:
            if len(self._remaining()) >= MAX_WORKERS:
                raise OSError(f"{MAX_WORKERS} earlier ones are stuck in the kernel")
            self._workers.append(Worker())
        except OSError as error:
            step = Step(progress.WORKER_START, "", time.monotonic())
            raise WorkerError(ERROR, step, f"could not be started: {error}") from error
        return self._workers[-1]

    def may_retry(self, gpu_or_step: str) -> bool:
        """A stuck worker exits when its read ends, so there is no use in many at one place."""
        workers = self._remaining()
        stuck = sum(worker.stuck_on == gpu_or_step for worker in workers)
        return stuck < 2 and len(workers) < MAX_WORKERS_TO_RETRY

    def abandoned(self) -> int:
        limit = time.monotonic() - EXIT_SECONDS
        return sum(w.killed_at is not None and w.killed_at < limit for w in self._remaining())

    async def close(self) -> None:
        for worker in self._workers:
            if worker.killed_at is None:
                worker.kill()
        await _wait_until(lambda: not self._remaining())

    def _remaining(self) -> list[Worker]:
        self._workers = [w for w in self._workers if w.killed_at is None or not w.has_exited]
        return self._workers


def _frame_size(received: bytearray) -> int:
    return LENGTH.size + int(LENGTH.unpack_from(received)[0])


async def _wait_until(condition: Callable[[], bool]) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(EXIT_SECONDS):
            while not condition():  # noqa: ASYNC110 - nothing signals the exit of a Popen
                await asyncio.sleep(0.005)
