"""The policy's book of workers: which has what job, and for how long it has been at its step."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import Request
from rocm_exporter.hardware.progress import Step
from rocm_exporter.supervision.events import Ask, Command, Kill
from rocm_exporter.supervision.patience import LOOK_SECONDS, Watch

MAIN, LIBRARY = "main", "library"  # jobs; any other is the address of the one GPU to read
MAX_WORKERS = 24  # those that could not be killed included
KEPT_PLACES = 2  # for the two jobs above
MAX_WORKERS_TO_RETRY = 16  # so that retries never take the last places
MAX_STUCK_AT_ONE_PLACE = 2  # a stuck worker exits when its read ends, so more tell nothing new
EXIT_SECONDS = 1.0  # a killed worker that is still there after this is stuck in the kernel


@dataclass
class Hand:
    """One worker. Its times are the watch's."""

    number: int
    job: str
    has_library: bool
    request: Request | None = None  # the one that it has yet to answer
    step: Step = Step(progress.WORKER_START, "", 0.0)  # noqa: RUF009 - a tuple
    step_since: float = 0.0
    gpu_since: float = 0.0
    given_up: bool = False  # it is past its deadline, and is left to answer when it can


class _Killed(NamedTuple):
    place: str  # the GPU that it was reading, or else the step
    at: float


class Crew:
    """Owns every worker that has not yet exited, and writes the orders that concern them."""

    def __init__(self, watch: Watch, orders: list[Command]) -> None:
        self._watch, self._orders = watch, orders
        self._numbers = itertools.count(1)
        self._hands: dict[int, Hand] = {}
        self._killed: dict[int, _Killed] = {}

    def numbered(self, number: int) -> Hand | None:
        return self._hands.get(number)

    def at(self, job: str) -> Hand | None:
        return next((hand for hand in self._hands.values() if hand.job == job), None)

    def awaited(self) -> list[Hand]:
        return [hand for hand in self._hands.values() if hand.request and not hand.given_up]

    def hire(self, job: str, *, has_library: bool) -> Hand:
        self.dismiss(job)
        hand = Hand(next(self._numbers), job, has_library)
        self._hands[hand.number] = hand
        return hand

    def ask(self, hand: Hand, request: Request) -> None:
        hand.request, hand.given_up = request, False
        hand.step = Step(progress.IDLE, "", 0.0)
        hand.step_since = hand.gpu_since = self._watch.seconds
        self._orders.append(Ask(hand.number, request))

    def dismiss(self, job: str) -> None:
        if hand := self.at(job):
            del self._hands[hand.number]
            self._killed[hand.number] = _Killed(
                hand.step.gpu or hand.step.name, self._watch.seconds
            )
            self._orders.append(Kill(hand.number))

    def note(self, steps: Mapping[int, Step], now: float) -> None:
        self._killed = {number: was for number, was in self._killed.items() if number in steps}
        for hand in self._hands.values():
            step = steps.get(hand.number, hand.step)
            if step != hand.step:
                hand.step_since = self._watch.seconds - min(now - step.started_at, LOOK_SECONDS)
                if step.gpu != hand.step.gpu:
                    hand.gpu_since = hand.step_since
                hand.step = step

    def has_room(self, job: str) -> bool:
        kept = 0 if job in (MAIN, LIBRARY) else KEPT_PLACES
        return self._count() < MAX_WORKERS - kept

    def has_room_at(self, place: str) -> bool:
        stuck = [killed for killed in self._killed.values() if killed.place == place]
        return len(stuck) < MAX_STUCK_AT_ONE_PLACE

    def has_room_to_retry(self, place: str) -> bool:
        return self.has_room_at(place) and self._count() < MAX_WORKERS_TO_RETRY

    def abandoned(self) -> int:
        limit = self._watch.seconds - EXIT_SECONDS
        return len([killed for killed in self._killed.values() if killed.at < limit])

    def _count(self) -> int:
        return len(self._hands) + len(self._killed)
