"""Carries out the policy with real processes and the real clock."""

import asyncio
import logging
import time
from collections.abc import Callable

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.hardware.progress import WorkerStep
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.supervision.events import (
    Answered,
    Ask,
    Failed,
    FailureKind,
    Kill,
    Log,
    PolicyCommand,
    PolicyEvent,
    Polled,
    Round,
    SampleDue,
)
from rocm_exporter.supervision.policy import SupervisionPolicy
from rocm_exporter.supervision.timeouts import POLL_SECONDS
from rocm_exporter.supervision.worker import MODULE, Worker, WorkerError, wait_for_exit

log = logging.getLogger(__name__)


class Supervisor:
    """Owns the worker processes. It tells the policy what they do, and does what it orders."""

    def __init__(
        self,
        settings: SamplerSettings,
        on_round: Callable[[Round], None],
        module: str = MODULE,
        *,
        command_ancestor: int | None = None,
    ) -> None:
        """`module` is what the workers run."""
        request = ReadRequest(
            sysfs=settings.sysfs,
            procfs=settings.procfs,
            interval=settings.interval,
            source=settings.source,
            rocm_path=settings.rocm_path,
            occupancy=settings.occupancy,
            cgroup_patterns=settings.cgroup_patterns,
            command_ancestor=command_ancestor,
        )
        self._policy = SupervisionPolicy(request, settings.deadline)
        self._on_round, self._module = on_round, module
        self._events: asyncio.Queue[PolicyEvent] = asyncio.Queue()
        self._workers: dict[int, Worker] = {}  # until they have been killed and have exited
        self._asking: dict[int, asyncio.Task[None]] = {}
        self._next_poll: asyncio.TimerHandle | None = None

    def sample(self, due: SampleDue) -> None:
        self._poll()
        self._events.put_nowait(due)

    async def run(self) -> None:
        """Until it is cancelled. Then it ends its workers."""
        try:
            while True:
                event = await self._events.get()
                for command in self._policy.handle(event, time.monotonic()):
                    await self._carry_out(command)
                self._plan_poll()
        finally:
            if self._next_poll:
                self._next_poll.cancel()
            for worker in self._workers.values():
                worker.kill()
            for number in list(self._workers):
                await self._kill(number)
            await wait_for_exit(list(self._workers.values()))

    async def _carry_out(self, command: PolicyCommand) -> None:
        match command:
            case Ask(number, request):
                self._asking[number] = asyncio.create_task(self._ask(number, request))
            case Kill(number):
                await self._kill(number)
            case Log(level, words):
                log.log(level, "%s", words)
            case Round():
                self._on_round(command)

    async def _ask(self, number: int, request: ReadRequest) -> None:
        event: PolicyEvent
        try:
            if number not in self._workers:
                self._workers[number] = Worker(self._module)
            event = Answered(number, await self._workers[number].ask(request))
        except WorkerError as error:
            event = Failed(number, error.kind, self._workers[number].step, str(error))
        except OSError as error:
            step = WorkerStep(progress.WORKER_START, "", time.monotonic())
            event = Failed(number, FailureKind.ERROR, step, f"could not be started: {error}")
        self._events.put_nowait(event)

    async def _kill(self, number: int) -> None:
        if asking := self._asking.pop(number, None):
            asking.cancel()
            await asyncio.wait([asking])
        if worker := self._workers.get(number):
            worker.kill()
            worker.close()

    def _plan_poll(self) -> None:
        if self._policy.is_waiting and not self._next_poll:
            self._next_poll = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        elif self._next_poll and not self._policy.is_waiting:
            self._next_poll.cancel()
            self._next_poll = None

    def _poll(self) -> None:
        if self._next_poll:
            self._next_poll.cancel()
        self._next_poll = None
        for number, worker in list(self._workers.items()):
            if worker.is_closed and worker.has_exited:
                self._workers.pop(number).release()
        self._events.put_nowait(Polled({n: worker.step for n, worker in self._workers.items()}))
