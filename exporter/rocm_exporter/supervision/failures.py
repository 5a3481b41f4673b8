"""What is at fault when a worker hangs or dies, and how long that is then left alone."""

import enum
import logging

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.progress import Step
from rocm_exporter.supervision.crew import LIBRARY, MAIN, Hand
from rocm_exporter.supervision.events import Log, Mishap
from rocm_exporter.supervision.patience import DOUBTFUL_CALLS
from rocm_exporter.supervision.states import UNRESPONSIVE, GpuState, LibraryState, State


class Culprit(enum.Enum):
    NOBODY = enum.auto()
    LIBRARY = enum.auto()
    CALL = enum.auto()  # one that a GPU can be read without
    GPU = enum.auto()
    DISCOVERY = enum.auto()  # listing the GPUs kills the worker
    WORKER = enum.auto()  # it cannot get as far as a GPU, or cannot answer


def on_failure(state: State, hand: Hand, mishap: Mishap, what_happened: str) -> None:
    culprit, own = _blame(hand, mishap), state.gpus.get(hand.job)
    words = f"while {hand.step.in_words}, the worker {what_happened}"
    is_known_hang = mishap is Mishap.HANG and own and own.state in (GpuState.SUSPECT, GpuState.HUNG)
    if not is_known_hang:
        state.news.errors[mishap.value] += 1

    if culprit is Culprit.GPU and mishap is Mishap.HANG:
        hand.given_up = True  # its answer is the first sign that the GPU is back
    else:
        state.crew.dismiss(hand.job)
    if own:
        own.is_owed_a_read = True
    elif hand.job == MAIN:
        if culprit in (Culprit.WORKER, Culprit.DISCOVERY):
            state.news.failure = words
        lose_main_worker(state, is_setback=bool(hand.step.gpu))
    else:
        state.library.state = LibraryState.ABSENT

    if wait := _leave_alone(state, culprit, hand, mishap, words):
        words += f"; that is tried again in {wait:g} s"
    if wait or not is_known_hang:
        state.orders.append(Log(logging.WARNING, words))


def lose_main_worker(state: State, *, is_setback: bool) -> None:
    if state.library.state is LibraryState.IN_USE:
        state.library.state = LibraryState.ABSENT
    if (sample := state.sample) and is_setback:
        sample.had_setback = True
        sample.is_late = state.watch.seconds - sample.began_at >= state.patience.for_setbacks


def _blame(hand: Hand, mishap: Mishap) -> Culprit:
    step = hand.step
    if step.name in progress.OPTIONAL_CALLS:
        return Culprit.CALL
    if step.name == progress.LIBRARY_START and hand.has_library:
        gets_more_time = mishap is Mishap.HANG and hand.job != LIBRARY  # in the background
        return Culprit.NOBODY if gets_more_time else Culprit.LIBRARY
    if step.name == progress.DISCOVERY and mishap is Mishap.KILLED and hand.job in (MAIN, LIBRARY):
        return Culprit.DISCOVERY
    is_corrupt = mishap is Mishap.CRASH and hand.has_library  # a bad heap shows anywhere
    if is_corrupt or hand.job == LIBRARY:
        return Culprit.LIBRARY
    if step.gpu and hand.job in (MAIN, step.gpu):
        return Culprit.GPU
    was_killed_at_rest = mishap is Mishap.KILLED and step.name == progress.IDLE
    return Culprit.NOBODY if was_killed_at_rest else Culprit.WORKER


def _leave_alone(state: State, culprit: Culprit, hand: Hand, mishap: Mishap, words: str) -> float:
    """Returns the seconds until the culprit is tried again."""
    step, now = hand.step, state.now
    match culprit:
        case Culprit.NOBODY:
            return 0
        case Culprit.LIBRARY:
            state.library.problem = f"libamd_smi is left out for now: {words}"
            return state.library.restart.fail(now)
        case Culprit.CALL:
            if step.name in DOUBTFUL_CALLS:
                state.gpus[step.gpu].move_to(GpuState.SUSPECT, now)
                state.gpus[step.gpu].is_owed_a_read = True
            return state.calls.hold(step, now)
        case Culprit.GPU:
            return _leave_gpu_alone(state, step, mishap)
        case Culprit.DISCOVERY:
            return state.deadly_discovery.fail(now)
        case Culprit.WORKER if hand.job != MAIN:
            return state.gpus[hand.job].retry.fail(now)
    return state.restart.fail(now)


def _leave_gpu_alone(state: State, step: Step, mishap: Mishap) -> float:
    gpu, now = state.gpus[step.gpu], state.now
    wait = gpu.retry.fail(now)
    what = "ECC counts" if step.name == progress.ECC else "sensors"
    if mishap is Mishap.HANG:
        gpu.move_to(GpuState.HUNG, now, f"a read of its {what} hangs")
    elif wait or gpu.state not in (GpuState.SHARED, GpuState.APART):
        gpu.move_to(GpuState.DEADLY, now, f"a read of its {what} kills the reader")
    else:  # one kill may be the OOM killer's
        gpu.move_to(GpuState.SUSPECT, now)
    gpu.is_owed_a_read = gpu.state is GpuState.SUSPECT
    if gpu.state in UNRESPONSIVE:
        state.calls.acquit_library(step.gpu)
        state.expect_news(0)
    return wait
