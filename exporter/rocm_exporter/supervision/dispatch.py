"""Gives out the work that the state calls for, and hands on what has been read."""

import logging

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.model import Feature
from rocm_exporter.supervision.events import Log, Round
from rocm_exporter.supervision.pool import LIBRARY, MAIN, WorkerState
from rocm_exporter.supervision.states import (
    UNRESPONSIVE,
    GpuRecord,
    GpuState,
    LibraryState,
    PolicyState,
    SampleProgress,
)

APART_NOTE = "it is read apart from the other GPUs for now"


def dispatch(state: PolicyState) -> None:
    main = state.pool.at(MAIN)
    if not (main and main.request):
        _advance_sample(state)
    for address, gpu in state.gpus.items():
        if gpu.state is not GpuState.SHARED and gpu.is_owed_a_read:
            _ask_own_worker(state, address, gpu)
    if _is_round_due(state):
        state.orders.append(_round(state))


def _advance_sample(state: PolicyState) -> None:
    if state.sample and state.sample.is_late and state.pending.node:
        _scatter(state, state.sample, state.pending.node.bound)
        state.sample = None
    if not state.sample and state.is_sample_due:
        _begin_sample(state)
    if (sample := state.sample) and (main := _main_worker(state, sample)):
        state.pool.ask(main, replace(_request(state, main), skip=state.apart, done=sample.done))


def _begin_sample(state: PolicyState) -> None:
    state.sample, state.is_sample_due = SampleProgress(state.clock.seconds), False
    state.pending.sample_began_at = state.clock.seconds
    state.calls.begin_sample(state.now, state.pool.has_room_to_retry)
    for address, gpu in state.gpus.items():
        own = state.pool.at(address)
        if gpu.may_return(state.now) and not (own and own.request):
            state.pool.kill(address)
            gpu.move_to(GpuState.SHARED, state.now)
            state.orders.append(Log(logging.INFO, f"{address} is read with the others again"))


def _scatter(state: PolicyState, sample: SampleProgress, bound: tuple[str, ...]) -> None:
    """Each GPU that is still unread might cost another turn, so they are read side by side."""
    unread = [address for address in bound if address not in sample.done | state.apart]
    # The library opens every GPU as it starts: that takes time, and after a setback it may hang.
    has_time = state.clock.seconds - sample.began_at < state.timeouts.for_one_sample
    has_library = state.library.state is LibraryState.IN_USE and has_time and not sample.had_setback
    for address in unread:
        gpu = state.gpus[address]
        gpu.move_to(GpuState.APART, state.now)
        if state.pool.has_room(address):
            state.pool.start(address, has_library=has_library)
            _ask_own_worker(state, address, gpu)
    if unread:
        words = f"the sample is late, so these get a worker each: {', '.join(unread)}"
        state.orders.append(Log(logging.WARNING, words))


def _main_worker(state: PolicyState, sample: SampleProgress) -> WorkerState | None:
    """None while there is none to be had, or the library is worth waiting for."""
    pool, library = state.pool, state.library
    _start_library_if_due(state)
    if library.state is LibraryState.READY and (ready := pool.at(LIBRARY)):
        pool.kill(MAIN)
        ready.job, library.state = MAIN, LibraryState.IN_USE
    if main := pool.at(MAIN):
        return main
    grace = state.timeouts.deadline if state.pending.is_first else state.timeouts.for_library
    if library.state is LibraryState.STARTING and state.clock.seconds - sample.began_at < grace:
        return None  # a short wait spares a change of source
    return pool.start(MAIN, has_library=False) if _may_start(state, MAIN) else None


def _start_library_if_due(state: PolicyState) -> None:
    library = state.library
    if library.state is not LibraryState.ABSENT or not library.restart.is_due(state.now):
        return
    if state.pool.has_room_at(progress.LIBRARY_START) and _may_start(state, LIBRARY):
        library.state = LibraryState.STARTING
        worker = state.pool.start(LIBRARY, has_library=True)
        state.pool.ask(worker, replace(state.request, read_gpus=False))


def _may_start(state: PolicyState, job: str) -> bool:
    is_due = state.restart.is_due(state.now) and state.deadly_discovery.is_due(state.now)
    return is_due and state.pool.has_room(job)


def _ask_own_worker(state: PolicyState, address: str, gpu: GpuRecord) -> None:
    pool = state.pool
    worker = pool.at(address)
    if worker and worker.request and not worker.given_up:
        return
    if not worker or worker.request:
        has_room = pool.has_room_to_retry if gpu.state in UNRESPONSIVE else pool.has_room
        if not (gpu.retry.is_due(state.now) and has_room(address)):
            return
        worker = pool.start(address, has_library=False)
    gpu.is_owed_a_read = False
    pool.ask(worker, replace(_request(state, worker), only=address))


def _request(state: PolicyState, worker: WorkerState) -> ReadRequest:
    why_not = state.library.why_not_used if worker.job == MAIN else APART_NOTE
    refusing = {address for address, gpu in state.gpus.items() if gpu.refuses}
    return replace(
        state.request,
        library_off=None if worker.has_library else why_not,
        left_out=state.calls.left_out,
        refresh_ecc=frozenset(state.ecc_wanted),
        resetting=state.request.resetting | refusing,
    )


def _is_round_due(state: PolicyState) -> bool:
    is_reading = any(worker.job != LIBRARY for worker in state.pool.awaited())
    waits_for_library = state.sample and state.library.state is LibraryState.STARTING
    if is_reading or waits_for_library:
        return state.clock.seconds >= state.pending.due_at
    return state.pending.is_pending


def _round(state: PolicyState) -> Round:
    is_sequel = state.pending.is_sequel
    reading, library = state.pending.take(), state.library
    if reading and library.problem and library.state is not LibraryState.IN_USE:
        features = {**reading.features, "amdsmi": Feature(False, library.problem)}
        reading = replace(reading, features=features)
    return Round(
        reading=reading,
        hung={a: gpu.evidence for a, gpu in state.gpus.items() if gpu.state in UNRESPONSIVE},
        failure=state.pending.failure,
        errors=dict(state.pending.errors),
        abandoned_workers=state.pool.abandoned(),
        seconds=state.clock.seconds - state.pending.sample_began_at,
        is_sequel=is_sequel,
    )
