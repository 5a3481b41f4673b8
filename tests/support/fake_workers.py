"""The supervision policy on a fake clock, with workers that take a real one's steps.

A day of hangs and kills runs in seconds. tests/supervision/test_survival.py has real workers.
"""

import heapq
import itertools
import math
from collections import defaultdict
from dataclasses import dataclass

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import GpuDescription, RawGpu, RawNode, ReadRequest, ReadStatus
from rocm_exporter.hardware.progress import WorkerStep
from rocm_exporter.model import Feature
from rocm_exporter.supervision.events import (
    Answered,
    Ask,
    Failed,
    FailureKind,
    Kill,
    Log,
    Polled,
    Round,
    SampleDue,
)
from rocm_exporter.supervision.policy import SupervisionPolicy
from rocm_exporter.supervision.timeouts import POLL_SECONDS

HANG = math.inf
FIRMWARE = (progress.LIBRARY_TABLE, progress.SENSORS)  # both ask it, so both meet with its faults
USUAL_SECONDS = {progress.WORKER_START: 0.15, progress.LIBRARY_START: 0.4}


@dataclass(frozen=True)
class Fault:
    """What these steps meet with, on these GPUs or with None on any."""

    steps: tuple
    gpus: tuple | None
    effect: float | FailureKind  # the seconds that the step takes, or how it ends the worker
    begins: float = 0
    ends: float = math.inf
    unkillable: bool = False

    def strikes(self, step, gpu, now):
        is_there = step in self.steps and (self.gpus is None or gpu in self.gpus)
        return is_there and self.begins <= now < self.ends


@dataclass
class _Worker:
    step: WorkerStep
    steps: object = None  # the rest of its request
    has_library: bool | None = None  # None until its first request
    bound: tuple = ()  # the GPUs that it last saw
    has_census: bool = False
    stuck_until: float = 0
    died_idle: bool = False  # which nobody knows until it is asked
    exits_at: float = math.inf


class World:
    def __init__(self, faults=(), *, gpus=8, interval=5, deadline=5, poll_seconds=POLL_SECONDS):
        self.now, self.interval, self.faults = 0.0, interval, list(faults)
        self.bound = tuple(f"gpu{index}" for index in range(gpus))
        self.resetting = frozenset()
        self.policy = SupervisionPolicy(
            ReadRequest(sysfs="", procfs="", interval=interval), deadline
        )
        self.rounds, self.logs, self.asks = [], [], []  # each with its time first
        self.struck = []  # the time, step and GPU of each meeting with a fault
        self.most_workers = 0
        self._workers, self._agenda, self._order = {}, [], itertools.count()
        self.polls, self._poll_seconds, self._will_poll = 0, poll_seconds, False
        self._at(0, self._tick)

    def run(self, until):
        while self._agenda[0][0] <= until:
            time, _, action = heapq.heappop(self._agenda)
            self.now = max(self.now, time)
            action()
        self.now = until
        return self

    def freeze(self, seconds):
        """As `docker pause` does. What was due meanwhile happens at its end, our timers first."""
        self.now += seconds
        self._poll()

    def kill(self, choose=min):
        """As the OOM killer does."""
        if living := self.living():
            number = choose(living)
            self._die(number, FailureKind.KILLED)

    def living(self):
        return [n for n, worker in self._workers.items() if worker.exits_at == math.inf]

    @property
    def last(self):
        return self.rounds[-1][1]

    def readings(self):
        """By GPU, each reading with the time at which it was handed on."""
        readings = defaultdict(list)
        for time, outcome in self.rounds:
            for raw in outcome.reading.gpus if outcome.reading else ():
                readings[raw.device.address].append((time, raw))
        return readings

    def oldest_served(self):
        """By GPU, the greatest age that a reading reached before the next replaced it."""
        ages = dict.fromkeys(self.bound, math.inf)
        for gpu, own in self.readings().items():
            replaced_at = [*(time for time, _ in own[1:]), self.now]
            ages[gpu] = max(at - raw.read_at for at, (_, raw) in zip(replaced_at, own, strict=True))
        return ages

    def sources(self):
        return {gpu: own[-1][1].source for gpu, own in self.readings().items()}

    def is_all_well(self):
        """One worker has just read all of every GPU, through the library."""
        reading = self.last.reading
        kinds = [(raw.source, raw.uses_complete) for raw in (reading.gpus if reading else ())]
        troubles = self.last.hung or self.last.failure or self.last.abandoned_workers
        is_whole = kinds == [("amdsmi", True)] * len(self.bound)
        return is_whole and not troubles and len(self.living()) == 1

    def ever_hung(self):
        return {gpu for _, outcome in self.rounds for gpu in outcome.hung}

    def _at(self, time, action):
        heapq.heappush(self._agenda, (time, next(self._order), action))

    def _tick(self):
        self._poll()
        self._tell(SampleDue(resetting=self.resetting))
        self._at((self.now // self.interval + 1) * self.interval + 1e-6, self._tick)

    def _poll(self):
        self.polls += 1
        self._workers = {n: w for n, w in self._workers.items() if w.exits_at > self.now}
        self._tell(Polled({number: worker.step for number, worker in self._workers.items()}))

    def _planned_poll(self):
        self._will_poll = False
        if self.policy.is_waiting:
            self._poll()

    def _tell(self, event):
        for command in self.policy.handle(event, self.now):
            match command:
                case Ask(number, request):
                    self._ask(number, request)
                case Kill(number) if worker := self._workers.get(number):
                    worker.steps, worker.exits_at = None, max(self.now, worker.stuck_until)
                case Log(_, words):
                    self.logs.append((self.now, words))
                case Round():
                    self.rounds.append((self.now, command))
        if self.policy.is_waiting and not self._will_poll:
            self._will_poll = True
            self._at(self.now + self._poll_seconds, self._planned_poll)

    def _ask(self, number, request):
        self.asks.append((self.now, request))
        worker = self._workers.setdefault(number, _Worker(WorkerStep(progress.WORKER_START, "", 0)))
        assert worker.steps is None, "it has yet to answer"
        alive = [each for each in self._workers.values() if each.exits_at > self.now]
        self.most_workers = max(self.most_workers, len(alive))
        worker.steps = self._read(worker, request)
        self._at(self.now, lambda: self._go_on(number, worker))

    def _go_on(self, number, worker):
        if worker.steps is None:
            return
        if worker.died_idle:
            self._die(number, FailureKind.KILLED)
            return
        try:
            name, gpu = next(worker.steps)
        except StopIteration as end:
            worker.steps, worker.step = None, WorkerStep(progress.IDLE, "", self.now)
            self._tell(Answered(number, end.value))
            return
        worker.step, ends = (
            WorkerStep(name, gpu, self.now),
            self.now + USUAL_SECONDS.get(name, 0.002),
        )
        if fault := next((f for f in self.faults if f.strikes(name, gpu, self.now)), None):
            self.struck.append((self.now, name, gpu))
            if isinstance(fault.effect, FailureKind):
                self._at(ends, lambda: worker.steps and self._die(number, fault.effect))
                return
            ends = min(self.now + fault.effect, fault.ends)
            worker.stuck_until = ends if fault.unkillable else 0
        self._at(ends, lambda: self._go_on(number, worker))

    def _die(self, number, kind):
        worker = self._workers[number]
        if worker.steps is None:
            worker.died_idle = True
        elif worker.stuck_until <= self.now:
            worker.steps, worker.exits_at = None, self.now
            self._tell(Failed(number, kind, worker.step, "died"))

    def _read(self, worker, request):
        """As `NodeReader.read` does."""
        if worker.has_library is None:
            yield progress.WORKER_START, ""
            worker.has_library = request.library_off is None
            if worker.has_library:
                yield progress.LIBRARY_START, ""
        yield progress.DISCOVERY, ""
        if worker.has_library and worker.bound not in ((), self.bound):
            yield progress.LIBRARY_START, ""
        worker.bound = self.bound
        others = request.skip | request.done
        unread = [gpu for gpu in self.bound if gpu not in others and request.only in (None, gpu)]
        gpus = []
        if request.read_gpus and unread:
            if request.allows(progress.PROCESSES) and not (request.done and worker.has_census):
                worker.has_census = True
                yield progress.PROCESSES, ""
            ends_at = self.now + request.budget_seconds
            while unread and self.now < ends_at:
                gpus.append((yield from self._read_gpu(worker, request, unread.pop(0))))
        return RawNode(
            bound=self.bound,
            gpus=tuple(gpus),
            unread=tuple(unread) if request.read_gpus else (),
            features={"amdsmi": Feature(worker.has_library, request.library_off or "")},
        )

    def _read_gpu(self, worker, request, gpu):
        started = self.now
        uses_table = worker.has_library and request.allows(progress.LIBRARY_TABLE, gpu)
        steps = [
            progress.IDENTITY,
            progress.MEMORY,
            progress.LIBRARY_TABLE if uses_table else progress.SENSORS,
            *(progress.OCCUPANCY, progress.ECC, progress.PROCESS_MEMORY, progress.FDINFO),
        ]
        allowed = [step for step in steps if request.allows(step, gpu)]
        for step in allowed:
            yield step, gpu
        return RawGpu(
            device=GpuDescription(address=gpu),
            status=ReadStatus.OK,
            read_at=started,
            read_seconds=self.now - started,
            source="amdsmi" if uses_table else "sysfs",
            uses_complete=allowed == steps and request.allows(progress.PROCESSES),
        )
