"""Gives out the work that the state calls for, and hands on what has been read."""

import logging

from msgspec.structs import replace

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.messages import Request
from rocm_exporter.model import Feature
from rocm_exporter.supervision.crew import LIBRARY, MAIN, Hand
from rocm_exporter.supervision.events import Log, Round
from rocm_exporter.supervision.states import (
    UNRESPONSIVE,
    GpuRecord,
    GpuState,
    LibraryState,
    Sample,
    State,
)

APART_NOTE = "it is read apart from the other GPUs for now"


def dispatch(state: State) -> None:
    main = state.crew.at(MAIN)
    if not (main and main.request):
        _advance_sample(state)
    for address, gpu in state.gpus.items():
        if gpu.state is not GpuState.SHARED and gpu.is_owed_a_read:
            _ask_own_worker(state, address, gpu)
    if _is_news_due(state):
        state.orders.append(_round(state))


def _advance_sample(state: State) -> None:
    if state.sample and state.sample.is_late and state.news.node:
        _scatter(state, state.sample, state.news.node.bound)
        state.sample = None
    if not state.sample and state.is_sample_due:
        _begin_sample(state)
    if (sample := state.sample) and (main := _main_worker(state, sample)):
        state.crew.ask(main, replace(_request(state, main), skip=state.apart, done=sample.done))


def _begin_sample(state: State) -> None:
    state.sample, state.is_sample_due = Sample(state.watch.seconds), False
    state.news.sample_began_at = state.watch.seconds
    state.calls.begin_sample(state.now, state.crew.has_room_to_retry)
    for address, gpu in state.gpus.items():
        own = state.crew.at(address)
        if gpu.may_return(state.now) and not (own and own.request):
            state.crew.dismiss(address)
            gpu.move_to(GpuState.SHARED, state.now)
            state.orders.append(Log(logging.INFO, f"{address} is read with the other GPUs again"))


def _scatter(state: State, sample: Sample, bound: tuple[str, ...]) -> None:
    """Each GPU that is still unread might cost another turn, so they are read side by side."""
    unread = [address for address in bound if address not in sample.done | state.apart]
    # The library opens every GPU as it starts: that takes time, and after a setback it may hang.
    has_time = state.watch.seconds - sample.began_at < state.patience.for_one_sample
    has_library = state.library.state is LibraryState.IN_USE and has_time and not sample.had_setback
    for address in unread:
        gpu = state.gpus[address]
        gpu.move_to(GpuState.APART, state.now)
        if state.crew.has_room(address):
            state.crew.hire(address, has_library=has_library)
            _ask_own_worker(state, address, gpu)
    if unread:
        words = f"the sample is late, so these get a worker each: {', '.join(unread)}"
        state.orders.append(Log(logging.WARNING, words))


def _main_worker(state: State, sample: Sample) -> Hand | None:
    """None while there is none to be had, or the library is worth waiting for."""
    crew, library = state.crew, state.library
    _start_library_if_due(state)
    if library.state is LibraryState.READY and (ready := crew.at(LIBRARY)):
        crew.dismiss(MAIN)
        ready.job, library.state = MAIN, LibraryState.IN_USE
    if main := crew.at(MAIN):
        return main
    grace = state.patience.deadline if state.news.is_first else state.patience.for_library
    if library.state is LibraryState.STARTING and state.watch.seconds - sample.began_at < grace:
        return None  # a short wait spares a change of source
    return crew.hire(MAIN, has_library=False) if _may_start(state, MAIN) else None


def _start_library_if_due(state: State) -> None:
    library = state.library
    if library.state is not LibraryState.ABSENT or not library.restart.is_due(state.now):
        return
    if state.crew.has_room_at(progress.LIBRARY_START) and _may_start(state, LIBRARY):
        library.state = LibraryState.STARTING
        hand = state.crew.hire(LIBRARY, has_library=True)
        state.crew.ask(hand, replace(state.request, read_gpus=False))


def _may_start(state: State, job: str) -> bool:
    is_due = state.restart.is_due(state.now) and state.deadly_discovery.is_due(state.now)
    return is_due and state.crew.has_room(job)


def _ask_own_worker(state: State, address: str, gpu: GpuRecord) -> None:
    crew = state.crew
    hand = crew.at(address)
    if hand and hand.request and not hand.given_up:
        return
    if not hand or hand.request:
        has_room = crew.has_room_to_retry if gpu.state in UNRESPONSIVE else crew.has_room
        if not (gpu.retry.is_due(state.now) and has_room(address)):
            return
        hand = crew.hire(address, has_library=False)
    gpu.is_owed_a_read = False
    crew.ask(hand, replace(_request(state, hand), only=address))


def _request(state: State, hand: Hand) -> Request:
    why_not = state.library.why_not_used if hand.job == MAIN else APART_NOTE
    refusing = {address for address, gpu in state.gpus.items() if gpu.refuses}
    return replace(
        state.request,
        library_off=None if hand.has_library else why_not,
        left_out=state.calls.left_out,
        refresh_ecc=frozenset(state.ecc_wanted),
        resetting=state.request.resetting | refusing,
    )


def _is_news_due(state: State) -> bool:
    is_reading = any(hand.job != LIBRARY for hand in state.crew.awaited())
    waits_for_library = state.sample and state.library.state is LibraryState.STARTING
    if is_reading or waits_for_library:
        return state.watch.seconds >= state.news.due_at
    return state.news.is_pending


def _round(state: State) -> Round:
    is_sequel = state.news.is_sequel
    reading, library = state.news.take(), state.library
    if reading and library.problem and library.state is not LibraryState.IN_USE:
        features = {**reading.features, "amdsmi": Feature(False, library.problem)}
        reading = replace(reading, features=features)
    return Round(
        reading=reading,
        hung={a: gpu.evidence for a, gpu in state.gpus.items() if gpu.state in UNRESPONSIVE},
        failure=state.news.failure,
        errors=dict(state.news.errors),
        abandoned_workers=state.crew.abandoned(),
        seconds=state.watch.seconds - state.news.sample_began_at,
        is_sequel=is_sequel,
    )
