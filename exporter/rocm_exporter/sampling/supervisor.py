"""Gets a reading of the node whatever hangs or crashes, at the cost of only what is at fault.

One worker reads every GPU. A GPU that stalls it is set aside, and gets a worker of its own until
it answers promptly again. libamd_smi starts in the background, so that it cannot stall a sample.
"""

import asyncio
import logging
import math
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import RawGpu, RawNode, Request
from rocm_exporter.hardware.progress import Step
from rocm_exporter.model import Feature
from rocm_exporter.sampling.workers import CRASH, ERROR, HANG, KILLED, Worker, WorkerError, Workers
from rocm_exporter.settings import SamplerSettings

log = logging.getLogger(__name__)

START_SECONDS = 30  # for Python to start on a busy node
LIBRARY_START_DEADLINES = 4  # it opens every GPU and partition
MAX_BACKOFF_SECONDS = 60
MAX_LIBRARY_BACKOFF_SECONDS = 1800
STRIKES, STRIKE_SECONDS = 3, 1800  # a library call that fails so often is left out for a while
BLIND_SECONDS = 60  # with no look at processes, after that has stalled
PROMPT_READS_TO_RETURN = 2


@dataclass(frozen=True, kw_only=True)
class Round:
    """The outcome of one attempt to read the node."""

    reading: RawNode | None
    hung: Mapping[str, str] = field(default_factory=dict)  # by GPU, what happened
    failure: str | None = None
    errors: Mapping[str, int] = field(default_factory=dict)
    abandoned_workers: int = 0
    retry_in: float | None = None  # seconds; None after a success


class Supervisor:
    def __init__(self, settings: SamplerSettings) -> None:
        self._settings = settings
        self.resetting: frozenset[str | None] = frozenset()
        self._request = Request(
            sysfs=settings.sysfs,
            procfs=settings.procfs,
            interval=settings.interval,
            rocm_path=settings.rocm_path,
            occupancy=settings.occupancy,
        )
        self._slow_seconds = max(1.0, settings.interval / 2)
        self._workers = Workers()
        self._main: Worker | None = None
        self._main_has_library = False
        self._library_start: asyncio.Task[Worker | None] | None = None
        self._library_problem: str | None = None
        self._library_failures = 0
        self._library_retry_at = -math.inf
        self._strikes: dict[tuple[str, str], deque[float]] = defaultdict(
            lambda: deque(maxlen=STRIKES)
        )
        self._probes: dict[str, asyncio.Task[None]] = {}
        self._probed: dict[str, RawGpu] = {}
        self._hung: dict[str, str] = {}
        self._was_slow: set[str] = set()
        self._bound: tuple[str, ...] = ()
        self._blind_until = -math.inf
        self._recovering = False
        self._failed_on = ""  # the GPU at which the last attempt failed
        self._failures_in_a_row = 0
        self._errors = Counter(dict.fromkeys((HANG, CRASH, KILLED, ERROR), 0))

    async def read(self, refresh_ecc: frozenset[str]) -> Round:
        reading = failure = retry_in = None
        try:
            worker = await self._main_worker()
            reading = await worker.ask(self._main_request(refresh_ecc), self._patience)
        except WorkerError as error:
            failure, retry_in = str(error), self._recover(error)
        else:
            self._recovering, self._failures_in_a_row, self._failed_on = False, 0, ""
            self._bound = reading.bound
            reading = self._with_own_knowledge(reading)
        return Round(
            reading=reading,
            hung=dict(self._hung),
            failure=failure,
            errors=dict(self._errors),
            abandoned_workers=self._workers.abandoned(),
            retry_in=retry_in,
        )

    async def close(self) -> None:
        tasks = [task for task in (self._library_start, *self._probes.values()) if task]
        for task in tasks:
            task.cancel()
        try:
            await asyncio.gather(*tasks, return_exceptions=True)
        finally:
            await self._workers.close()

    async def _main_worker(self) -> Worker:
        wants_library = not (self._main and self._main_has_library)
        due = not self._library_start and time.monotonic() >= self._library_retry_at
        if wants_library and due and self._workers.may_retry(progress.LIBRARY_START):
            self._library_start = asyncio.create_task(self._start_library())
            if not self._main:  # worth a short wait, to spare a change of source
                settings = self._settings
                grace = max(1.0, settings.interval) if self._bound else settings.deadline
                await asyncio.wait([self._library_start], timeout=grace)
        if self._library_start and self._library_start.done():
            started, self._library_start = self._library_start.result(), None
            if started:
                if self._main:
                    self._main.kill()
                self._main, self._main_has_library = started, True
        if not self._main:
            self._main, self._main_has_library = self._workers.start(), False
        return self._main

    async def _start_library(self) -> Worker | None:
        seconds = LIBRARY_START_DEADLINES * self._settings.deadline
        worker = None
        try:
            worker = self._workers.start()
            await worker.ask(
                replace(self._request, read_gpus=False),
                lambda step: START_SECONDS if step.name == progress.WORKER_START else seconds,
            )
        except WorkerError as error:
            if worker:
                worker.kill()
            self._errors[error.kind] += 1
            self._drop_library(error)
            return None
        self._library_problem = None
        return worker

    def _drop_library(self, error: WorkerError) -> None:
        self._library_failures += error.kind != KILLED
        self._library_problem = f"libamd_smi is left out for now: {error}"
        backoff = self._settings.interval * 2 ** min(self._library_failures, 20)
        self._library_retry_at = time.monotonic() + min(backoff, MAX_LIBRARY_BACKOFF_SECONDS)

    def _main_request(self, refresh_ecc: frozenset[str]) -> Request:
        return replace(
            self._request,
            library_off=None if self._main_has_library else "libamd_smi has not started",
            read_processes=not self._is_blind(),
            skip=frozenset(self._probes),
            resetting=self.resetting,
            left_out=self._dropped_calls(),
            refresh_ecc=refresh_ecc,
        )

    def _is_blind(self) -> bool:
        if self._blind_until == -math.inf:
            return False
        if time.monotonic() < self._blind_until or not self._workers.may_retry(progress.PROCESSES):
            return True
        self._blind_until = -math.inf
        return False

    def _blinded_by(self, error: WorkerError) -> bool:
        """Leave the processes alone for a while, if it was their listing that failed."""
        step = error.step
        if step.name != progress.PROCESSES or step.gpu or error.kind not in (HANG, ERROR):
            return False
        self._blind_until = time.monotonic() + BLIND_SECONDS
        return True

    def _patience(self, step: Step) -> float:
        # GPUs tend to hang together. After the first, the others are left to their probes sooner.
        if self._recovering and step.gpu:
            return min(self._settings.deadline, 1.0)
        return self._full_patience(step)

    def _full_patience(self, step: Step) -> float:
        return START_SECONDS if step.name == progress.WORKER_START else self._settings.deadline

    def _recover(self, error: WorkerError) -> float:
        """Leave out what is at fault. Returns the seconds to wait before the next attempt."""
        if self._main:
            self._main.kill()
        self._main = None
        self._errors[error.kind] += 1
        step, dropped = error.step, self._dropped_calls()
        in_library = step.name in progress.LIBRARY_CALLS and error.kind != KILLED
        if in_library:
            self._strikes[step.name, step.gpu].append(time.monotonic())
        # An oops in the driver kills the reader, each time at the same GPU.
        again, self._failed_on = step.gpu == self._failed_on, step.gpu
        if step.gpu and (error.kind == HANG or ((error.kind == ERROR or again) and not in_library)):
            if not self._recovering:
                self._hung[step.gpu] = _evidence(error)
            self._set_aside(step.gpu)
            self._recovering = True
            return 0
        if self._blinded_by(error):
            return 0
        if self._main_has_library and not in_library and error.kind != KILLED:
            self._drop_library(error)  # a corrupted heap shows anywhere
        self._failures_in_a_row += 1
        if self._dropped_calls() != dropped:
            self._failures_in_a_row = 0
        if self._failures_in_a_row < STRIKES:
            return 0
        backoff = self._settings.interval * 2.0 ** min(self._failures_in_a_row - STRIKES, 20)
        return min(backoff, MAX_BACKOFF_SECONDS)

    def _dropped_calls(self) -> frozenset[tuple[str, str]]:
        recent = time.monotonic() - STRIKE_SECONDS
        dropped = {
            call
            for call, times in self._strikes.items()
            if len(times) == STRIKES and times[0] > recent
        }
        # A call that fails on two GPUs will fail on the rest.
        steps = Counter(step for step, _ in dropped)
        dropped |= {(step, gpu) for step, gpus in steps.items() if gpus > 1 for gpu in self._bound}
        return frozenset(dropped)

    def _with_own_knowledge(self, reading: RawNode) -> RawNode:
        slow = {gpu.device.address for gpu in reading.gpus if gpu.read_seconds > self._slow_seconds}
        for gpu in reading.gpus:
            address = gpu.device.address
            self._probed.pop(address, None)
            if address in slow & self._was_slow:
                if gpu.source == "amdsmi":
                    self._strikes[progress.LIBRARY_TABLE, address].append(time.monotonic())
                log.warning("%s takes %.1f s to read, and is set aside", address, gpu.read_seconds)
                self._set_aside(address)
        self._was_slow = slow
        self._probed = {a: gpu for a, gpu in self._probed.items() if a in reading.bound}
        features = dict(reading.features)
        if self._library_problem and not self._main_has_library:
            features["amdsmi"] = Feature(False, self._library_problem)
        if self._is_blind():
            features["processes"] = Feature(False, "reading the list of processes failed or hung")
        return replace(reading, gpus=(*reading.gpus, *self._probed.values()), features=features)

    def _set_aside(self, address: str) -> None:
        self._probes[address] = asyncio.create_task(self._probe_until_prompt(address))

    async def _probe_until_prompt(self, address: str) -> None:
        while not (self._workers.may_retry(address) and await self._probe(address)):  # noqa: ASYNC110
            await asyncio.sleep(self._settings.interval)
        del self._probes[address]

    async def _probe(self, address: str) -> bool:
        """Read the GPU alone for as long as it is slow. Returns False if it hangs."""
        request = replace(self._request, only=address, library_off="set aside after a stalled read")
        worker, prompt_reads = None, 0
        try:
            worker = self._workers.start()
            while True:
                request = replace(
                    request, read_processes=not self._is_blind(), resetting=self.resetting
                )
                gpus = (await worker.ask(request, self._full_patience)).gpus
                self._hung.pop(address, None)
                if not gpus:  # it has left
                    return True
                self._probed[address] = gpus[0]
                prompt_reads = (prompt_reads + 1) * (gpus[0].read_seconds <= self._slow_seconds)
                if prompt_reads == PROMPT_READS_TO_RETURN:
                    return True
                await asyncio.sleep(max(0.0, self._settings.interval - gpus[0].read_seconds))
        except WorkerError as error:
            if not self._blinded_by(error) and error.step.gpu:
                self._hung.setdefault(address, _evidence(error))
                self._probed.pop(address, None)
            return False
        finally:
            if worker:
                worker.kill()


def _evidence(error: WorkerError) -> str:
    what = "ECC counts" if error.step.name == progress.ECC else "sensors"
    return f"a read of its {what} {'hangs' if error.kind == HANG else 'kills the reader'}"
