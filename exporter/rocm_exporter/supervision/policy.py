"""Decides what follows each event. It does no I/O and reads no clock.

One main worker reads every GPU that behaves. Any other GPU has a worker of its own, so that it
keeps nobody waiting. An event changes the state, here or in `failures`. Then `dispatch` gives out
the work that the state calls for. The table in docs/architecture.md lists the cases.
"""

import logging

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import RawNode, Request, Status
from rocm_exporter.supervision.crew import LIBRARY, MAIN, Hand
from rocm_exporter.supervision.dispatch import dispatch
from rocm_exporter.supervision.events import (
    Answered,
    Command,
    Event,
    Failed,
    Log,
    Looked,
    Mishap,
    SampleDue,
)
from rocm_exporter.supervision.failures import lose_main_worker, on_failure
from rocm_exporter.supervision.patience import QUICK_CALLS
from rocm_exporter.supervision.states import GpuState, LibraryState, State


class Policy:
    """Owns supervision's state. `handle` takes each event, and returns what is to be done."""

    def __init__(self, request: Request, deadline: float) -> None:
        self.state = State(request, deadline)

    @property
    def is_waiting(self) -> bool:
        """While so, it wants a `Looked` every `LOOK_SECONDS`."""
        return bool(self.state.crew.awaited()) or self.state.news.is_pending

    def handle(self, event: Event, now: float) -> list[Command]:
        state = self.state
        state.now = now
        state.watch.look(now)
        match event:
            case SampleDue():
                _on_sample_due(state, event)
            case Looked(steps):
                state.crew.note(steps, now)
                for hand in state.crew.awaited():
                    _check_progress(state, hand)
            case Answered(worker, node) if answering := state.crew.numbered(worker):
                _on_answer(state, answering, node)
            case Failed(worker, mishap, step, words) if failing := state.crew.numbered(worker):
                failing.step = step
                on_failure(state, failing, mishap, words)
        dispatch(state)
        orders = state.orders.copy()
        state.orders.clear()
        return orders


def _on_sample_due(state: State, event: SampleDue) -> None:
    just_reset = state.request.resetting - event.resetting
    state.request = replace(state.request, resetting=event.resetting)
    state.ecc_wanted |= event.refresh_ecc
    state.is_sample_due, state.news.is_sequel = True, False
    for address, gpu in state.gpus.items():
        gpu.is_owed_a_read = True
        if address in just_reset:  # which is what we advise for a hung or deadly one
            gpu.retry.end_wait(state.now)
    if not state.crew.at(MAIN) and not state.crew.at(LIBRARY):
        state.sample = None  # no worker could be had for it
    state.expect_news(state.patience.for_first_answer)


def _check_progress(state: State, hand: Hand) -> None:
    step, patience, watch = hand.step, state.patience, state.watch.seconds
    limit = patience.for_step(step.name)
    if hand.job == LIBRARY and step.name != progress.WORKER_START:
        limit = patience.library_in_background
    if hand.job == MAIN and step.gpu and step.name not in QUICK_CALLS:
        if watch - hand.gpu_since > patience.turn:
            _leave_main_worker_to(state, hand, step.gpu)
    elif hand.job not in (MAIN, LIBRARY) and step.gpu not in ("", hand.job):
        state.crew.dismiss(hand.job)  # once the main worker, it has gone on with the others
        state.gpus[hand.job].is_owed_a_read = True
    elif watch - hand.step_since > limit:
        on_failure(state, hand, Mishap.HANG, f"did not answer in {limit:g} s")


def _leave_main_worker_to(state: State, main: Hand, address: str) -> None:
    """The GPU may be merely slow, so its read goes on, and it keeps the library."""
    words = f"{address} takes over {state.patience.turn:g} s to read, and gets a worker of its own"
    state.orders.append(Log(logging.WARNING, words))
    main.job = address
    state.gpus[address].move_to(GpuState.APART, state.now)
    state.gpus[address].is_owed_a_read = False
    lose_main_worker(state, is_setback=True)


def _on_answer(state: State, hand: Hand, node: RawNode) -> None:
    request, hand.request = hand.request, None
    if hand.job == LIBRARY:
        state.library.state, state.library.problem = LibraryState.READY, ""
        state.news.node = state.news.node or node
        return
    if hand.job == MAIN:
        _on_main_answer(state, node)
    elif hand.given_up:  # the figures of a read that hung are of no one moment
        return
    else:
        node = replace(node, gpus=tuple(raw for raw in node.gpus if raw.device.address == hand.job))
        _on_own_answer(state, hand.job, node)
    for raw in node.gpus:
        gpu = state.gpus[raw.device.address]
        gpu.refuses, gpu.was_misread = raw.status is Status.RESETTING, False
        if request and raw.device.address in request.refresh_ecc:
            state.ecc_wanted.discard(raw.device.address)
    for address, problem in node.misread.items():
        if not state.gpus[address].was_misread:
            state.orders.append(Log(logging.ERROR, f"reading {address} failed: {problem}"))
        state.gpus[address].was_misread = True
    state.news.add(node)
    state.expect_news(state.patience.for_other_answers)


def _on_main_answer(state: State, node: RawNode) -> None:
    state.news.node, state.news.failure = node, None
    state.restart.reset()
    for address in state.gpus.keys() - node.bound:  # if it comes back, it starts afresh
        state.crew.dismiss(address)
        del state.gpus[address]
    if (sample := state.sample) and node.unread:
        sample.done = frozenset(node.bound).difference(node.unread)
        age = state.watch.seconds - sample.began_at
        sample.is_late = age >= state.patience.for_shared_reads and not state.news.is_first
    else:
        state.sample = None


def _on_own_answer(state: State, address: str, node: RawNode) -> None:
    gpu = state.gpus[address]
    gpu.retry.end_wait(state.now)
    if gpu.state is not GpuState.APART:
        gpu.move_to(GpuState.APART, state.now)
    is_prompt = any(raw.read_seconds <= state.patience.prompt_read for raw in node.gpus)
    gpu.prompt_reads = gpu.prompt_reads + 1 if is_prompt else 0
