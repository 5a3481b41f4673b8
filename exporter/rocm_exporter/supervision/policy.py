"""Decides what follows each event. It does no I/O and reads no clock.

One main worker reads every GPU that behaves. Any other GPU has a worker of its own, so that it
keeps nobody waiting. An event changes the state, here or in `failures`. Then `dispatch` gives out
the work that the state calls for. The table in docs/architecture.md has the main cases.

The NICs have a policy object of their own, to which each NIC is what a GPU is here.
"""

import logging

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import RawNode, ReadRequest, ReadStatus
from rocm_exporter.supervision.dispatch import dispatch
from rocm_exporter.supervision.events import (
    Answered,
    Failed,
    FailureKind,
    Log,
    PolicyCommand,
    PolicyEvent,
    Polled,
    SampleDue,
)
from rocm_exporter.supervision.failures import lose_main_worker, on_failure
from rocm_exporter.supervision.pool import LIBRARY, MAIN, WorkerState
from rocm_exporter.supervision.states import GpuState, LibraryState, PolicyState
from rocm_exporter.supervision.timeouts import QUICK_CALLS


class SupervisionPolicy:
    """Owns supervision's state. `handle` takes each event, and returns what is to be done."""

    def __init__(self, request: ReadRequest, deadline: float) -> None:
        self.state = PolicyState(request, deadline)

    @property
    def is_waiting(self) -> bool:
        """While so, it wants a `Polled` every `POLL_SECONDS`."""
        return bool(self.state.pool.awaited()) or self.state.pending.is_pending

    def handle(self, event: PolicyEvent, now: float) -> list[PolicyCommand]:
        state = self.state
        state.now = now
        state.clock.poll(now)
        match event:
            case SampleDue():
                _on_sample_due(state, event)
            case Polled(steps):
                state.pool.note(steps, now)
                for awaited in state.pool.awaited():
                    _check_progress(state, awaited)
            case Answered(worker, node) if answering := state.pool.numbered(worker):
                _on_answer(state, answering, node)
            case Failed(worker, kind, step, words) if failing := state.pool.numbered(worker):
                failing.step = step
                on_failure(state, failing, kind, words)
        dispatch(state)
        orders = state.orders.copy()
        state.orders.clear()
        return orders


def _on_sample_due(state: PolicyState, event: SampleDue) -> None:
    just_reset = state.request.resetting - event.resetting
    state.request = replace(state.request, resetting=event.resetting)
    state.ecc_wanted |= event.refresh_ecc
    state.is_sample_due, state.pending.is_sequel = True, False
    for address, gpu in state.gpus.items():
        gpu.is_owed_a_read = True
        if address in just_reset:  # which is what we advise for a hung or deadly one
            gpu.retry.end_wait(state.now)
    if not state.pool.at(MAIN) and not state.pool.at(LIBRARY):
        state.sample = None  # no worker could be had for it
    state.expect_round(state.timeouts.for_first_answer)


def _check_progress(state: PolicyState, worker: WorkerState) -> None:
    step, timeouts, clock = worker.step, state.timeouts, state.clock.seconds
    limit = timeouts.for_step(step.name)
    if worker.job == LIBRARY and step.name != progress.WORKER_START:
        limit = timeouts.library_in_background
    if worker.job == MAIN and step.gpu and step.name not in QUICK_CALLS:
        if clock - worker.gpu_since > timeouts.turn:
            _leave_main_worker_to(state, worker, step.gpu)
    elif worker.job not in (MAIN, LIBRARY) and step.gpu not in ("", worker.job):
        state.pool.kill(worker.job)  # once the main worker, it has gone on with the others
        state.gpus[worker.job].is_owed_a_read = True
    elif clock - worker.step_since > limit:
        on_failure(state, worker, FailureKind.HANG, f"did not answer in {limit:g} s")


def _leave_main_worker_to(state: PolicyState, main: WorkerState, address: str) -> None:
    """The GPU may be merely slow, so its read goes on, and it keeps the library."""
    words = f"{address} takes over {state.timeouts.turn:g} s to read, and gets a worker of its own"
    state.orders.append(Log(logging.WARNING, words))
    main.job = address
    state.gpus[address].move_to(GpuState.APART, state.now)
    state.gpus[address].is_owed_a_read = False
    lose_main_worker(state, is_setback=True)


def _on_answer(state: PolicyState, worker: WorkerState, node: RawNode) -> None:
    request, worker.request = worker.request, None
    if worker.job == LIBRARY:
        state.library.state, state.library.problem = LibraryState.READY, ""
        state.pending.node = state.pending.node or node
        return
    if worker.job == MAIN:
        _on_main_answer(state, node)
    elif worker.given_up:  # the figures of a read that hung are of no one moment
        return
    else:
        node = replace(
            node,
            gpus=tuple(raw for raw in node.gpus if raw.device.address == worker.job),
            nics=tuple(raw for raw in node.nics if raw.device.path == worker.job),
        )
        _on_own_answer(state, worker.job, node)
    for address in node.read_seconds:
        state.gpus[address].was_misread = False
    for raw in node.gpus:
        state.gpus[raw.device.address].refuses = raw.status is ReadStatus.RESETTING
        if request and raw.device.address in request.refresh_ecc:
            state.ecc_wanted.discard(raw.device.address)
    for address, problem in node.misread.items():
        if not state.gpus[address].was_misread:
            state.orders.append(Log(logging.ERROR, f"reading {address} failed: {problem}"))
        state.gpus[address].was_misread = True
    state.pending.add(node)
    state.expect_round(state.timeouts.for_other_answers)


def _on_main_answer(state: PolicyState, node: RawNode) -> None:
    state.pending.node, state.pending.failure = node, None
    state.restart.reset()
    for address in state.gpus.keys() - node.bound:  # if it comes back, it starts afresh
        state.pool.kill(address)
        del state.gpus[address]
    if (sample := state.sample) and node.unread:
        sample.done = frozenset(node.bound).difference(node.unread)
        age = state.clock.seconds - sample.began_at
        sample.is_late = age >= state.timeouts.for_shared_reads and not state.pending.is_first
    else:
        state.sample = None


def _on_own_answer(state: PolicyState, address: str, node: RawNode) -> None:
    gpu = state.gpus[address]
    gpu.retry.end_wait(state.now)
    if gpu.state is not GpuState.APART:
        gpu.move_to(GpuState.APART, state.now)
    is_prompt = any(seconds <= state.timeouts.prompt_read for seconds in node.read_seconds.values())
    gpu.prompt_reads = gpu.prompt_reads + 1 if is_prompt else 0
