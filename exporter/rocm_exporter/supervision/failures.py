"""What is at fault when a worker hangs or dies, and how long that is then left alone."""

import enum
import logging

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.progress import WorkerStep
from rocm_exporter.supervision.events import FailureKind, Log
from rocm_exporter.supervision.pool import LIBRARY, MAIN, WorkerState
from rocm_exporter.supervision.states import UNRESPONSIVE, GpuState, LibraryState, PolicyState
from rocm_exporter.supervision.timeouts import DOUBTFUL_CALLS


class FailureCause(enum.Enum):
    NOBODY = enum.auto()
    LIBRARY = enum.auto()
    CALL = enum.auto()  # one that a GPU can be read without
    GPU = enum.auto()
    DISCOVERY = enum.auto()  # listing the GPUs kills the worker
    WORKER = enum.auto()  # it cannot get as far as a GPU, or cannot answer


def on_failure(
    state: PolicyState, worker: WorkerState, kind: FailureKind, what_happened: str
) -> None:
    cause, own = _blame(worker, kind), state.gpus.get(worker.job)
    words = f"while {worker.step.in_words}, the worker {what_happened}"
    is_known_hang = (
        kind is FailureKind.HANG and own and own.state in (GpuState.SUSPECT, GpuState.HUNG)
    )
    if not is_known_hang:
        state.pending.errors[kind.value] += 1

    if cause is FailureCause.GPU and kind is FailureKind.HANG:
        worker.given_up = True  # its answer is the first sign that the GPU is back
    else:
        state.pool.kill(worker.job)
    if own:
        own.is_owed_a_read = True
    elif worker.job == MAIN:
        if cause in (FailureCause.WORKER, FailureCause.DISCOVERY):
            state.pending.failure = words
        lose_main_worker(state, is_setback=bool(worker.step.gpu))
    else:
        state.library.state = LibraryState.ABSENT

    if wait := _leave_alone(state, cause, worker, kind, words):
        words += f"; that is tried again in {wait:g} s"
    if wait or not is_known_hang:
        state.orders.append(Log(logging.WARNING, words))


def lose_main_worker(state: PolicyState, *, is_setback: bool) -> None:
    if state.library.state is LibraryState.IN_USE:
        state.library.state = LibraryState.ABSENT
    if (sample := state.sample) and is_setback:
        sample.had_setback = True
        sample.is_late = state.clock.seconds - sample.began_at >= state.timeouts.for_setbacks


def _blame(worker: WorkerState, kind: FailureKind) -> FailureCause:
    step = worker.step
    if step.name in progress.OPTIONAL_CALLS:
        return FailureCause.CALL
    if step.name == progress.LIBRARY_START and worker.has_library:
        gets_more_time = kind is FailureKind.HANG and worker.job != LIBRARY  # in the background
        return FailureCause.NOBODY if gets_more_time else FailureCause.LIBRARY
    if (
        step.name == progress.DISCOVERY
        and kind is FailureKind.KILLED
        and worker.job in (MAIN, LIBRARY)
    ):
        return FailureCause.DISCOVERY
    is_corrupt = kind is FailureKind.CRASH and worker.has_library  # a bad heap shows anywhere
    if is_corrupt or worker.job == LIBRARY:
        return FailureCause.LIBRARY
    if step.gpu and worker.job in (MAIN, step.gpu):
        return FailureCause.GPU
    was_killed_at_rest = kind is FailureKind.KILLED and step.name == progress.IDLE
    return FailureCause.NOBODY if was_killed_at_rest else FailureCause.WORKER


def _leave_alone(
    state: PolicyState, cause: FailureCause, worker: WorkerState, kind: FailureKind, words: str
) -> float:
    """Returns the seconds until the culprit is tried again."""
    step, now = worker.step, state.now
    match cause:
        case FailureCause.NOBODY:
            return 0
        case FailureCause.LIBRARY:
            state.library.problem = f"libamd_smi is left out for now: {words}"
            return state.library.restart.fail(now)
        case FailureCause.CALL:
            if step.name in DOUBTFUL_CALLS:
                state.gpus[step.gpu].move_to(GpuState.SUSPECT, now)
                state.gpus[step.gpu].is_owed_a_read = True
            return state.calls.hold(step, now)
        case FailureCause.GPU:
            return _leave_gpu_alone(state, step, kind)
        case FailureCause.DISCOVERY:
            return state.deadly_discovery.fail(now)
        case FailureCause.WORKER if worker.job != MAIN:
            return state.gpus[worker.job].retry.fail(now)
    return state.restart.fail(now)


def _leave_gpu_alone(state: PolicyState, step: WorkerStep, kind: FailureKind) -> float:
    gpu, now = state.gpus[step.gpu], state.now
    wait = gpu.retry.fail(now)
    what = "ECC counts" if step.name == progress.ECC else "sensors"
    if kind is FailureKind.HANG:
        gpu.move_to(GpuState.HUNG, now, f"a read of its {what} hangs")
    elif wait or gpu.state not in (GpuState.SHARED, GpuState.APART):
        gpu.move_to(GpuState.DEADLY, now, f"a read of its {what} kills the reader")
    else:  # one kill may be the OOM killer's
        gpu.move_to(GpuState.SUSPECT, now)
    gpu.is_owed_a_read = gpu.state is GpuState.SUSPECT
    if gpu.state in UNRESPONSIVE:
        state.calls.acquit_library(step.gpu)
        state.expect_round(0)
    return wait
