"""The policy's book of workers: which has what job, and for how long it has been at its step."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.hardware.progress import WorkerStep
from rocm_exporter.supervision.events import Ask, Kill, PolicyCommand
from rocm_exporter.supervision.timeouts import POLL_SECONDS, PollClock

MAIN, LIBRARY = "main", "library"  # jobs; any other is the address of the one GPU to read
MAX_WORKERS = 24  # those that could not be killed included
KEPT_PLACES = 2  # for the two jobs above
MAX_WORKERS_TO_RETRY = 16  # so that retries never take the last places
MAX_STUCK_AT_ONE_PLACE = 2  # a stuck worker exits when its read ends, so more tell nothing new
EXIT_SECONDS = 1.0  # a killed worker that is still there after this is stuck in the kernel


@dataclass
class WorkerState:
    """One worker. Its times are the poll clock's."""

    number: int
    job: str
    has_library: bool
    request: ReadRequest | None = None  # the one that it has yet to answer
    step: WorkerStep = WorkerStep(progress.WORKER_START, "", 0.0)  # noqa: RUF009 - a tuple
    step_since: float = 0.0
    gpu_since: float = 0.0
    given_up: bool = False  # it is past its deadline, and is left to answer when it can


class _KilledWorker(NamedTuple):
    place: str  # the GPU that it was reading, or else the step
    at: float


class WorkerPool:
    """Owns every worker that has not yet exited, and writes the orders that concern them."""

    def __init__(self, clock: PollClock, orders: list[PolicyCommand]) -> None:
        self._clock, self._orders = clock, orders
        self._numbers = itertools.count(1)
        self._workers: dict[int, WorkerState] = {}
        self._killed: dict[int, _KilledWorker] = {}

    def numbered(self, number: int) -> WorkerState | None:
        return self._workers.get(number)

    def at(self, job: str) -> WorkerState | None:
        return next((worker for worker in self._workers.values() if worker.job == job), None)

    def awaited(self) -> list[WorkerState]:
        return [
            worker for worker in self._workers.values() if worker.request and not worker.given_up
        ]

    def start(self, job: str, *, has_library: bool) -> WorkerState:
        self.kill(job)
        worker = WorkerState(next(self._numbers), job, has_library)
        self._workers[worker.number] = worker
        return worker

    def ask(self, worker: WorkerState, request: ReadRequest) -> None:
        worker.request, worker.given_up = request, False
        worker.step = WorkerStep(progress.IDLE, "", 0.0)
        worker.step_since = worker.gpu_since = self._clock.seconds
        self._orders.append(Ask(worker.number, request))

    def kill(self, job: str) -> None:
        if worker := self.at(job):
            del self._workers[worker.number]
            self._killed[worker.number] = _KilledWorker(
                worker.step.gpu or worker.step.name, self._clock.seconds
            )
            self._orders.append(Kill(worker.number))

    def note(self, steps: Mapping[int, WorkerStep], now: float) -> None:
        self._killed = {number: was for number, was in self._killed.items() if number in steps}
        for worker in self._workers.values():
            step = steps.get(worker.number, worker.step)
            if step != worker.step:
                worker.step_since = self._clock.seconds - min(now - step.started_at, POLL_SECONDS)
                if step.gpu != worker.step.gpu:
                    worker.gpu_since = worker.step_since
                worker.step = step

    def has_room(self, job: str) -> bool:
        kept = 0 if job in (MAIN, LIBRARY) else KEPT_PLACES
        return self._count() < MAX_WORKERS - kept

    def has_room_at(self, place: str) -> bool:
        stuck = [killed for killed in self._killed.values() if killed.place == place]
        return len(stuck) < MAX_STUCK_AT_ONE_PLACE

    def has_room_to_retry(self, place: str) -> bool:
        return self.has_room_at(place) and self._count() < MAX_WORKERS_TO_RETRY

    def abandoned(self) -> int:
        limit = self._clock.seconds - EXIT_SECONDS
        return len([killed for killed in self._killed.values() if killed.at < limit])

    def _count(self) -> int:
        return len(self._workers) + len(self._killed)
