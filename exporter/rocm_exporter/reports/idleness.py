"""The causes that lie in how a job uses its GPUs: it leaves some unused, or lets them wait."""

from collections.abc import Iterator, Sequence

from rocm_exporter.reports.causes import (
    ARRAY,
    COMMAND,
    JOB,
    SHORT_SECONDS,
    USER,
    Cause,
    JobRun,
    first_few,
    part_of_time,
    some_gpus,
)
from rocm_exporter.reports.fault_causes import APPLICATION_FAULT, GPU_FAILED, NETWORK, SLOW_LINK
from rocm_exporter.reports.job_figures import MOSTLY, GpuFigures

UNUSED_GPUS, WAITING, STALLED = "unused_gpus", "waiting", "stalled"

IDLE_RATIO, LOW_RATIO, GOOD_RATIO = 0.005, 0.3, 0.7  # of load
LEAST_EXPLAINING_WEIGHT = 0.1  # a GPU that lost less of its speed kept no other waiting for long
# A program that only opens a GPU leaves it no more than these.
OPENING_BYTES, OPENING_SECONDS = 2 << 30, 5


def is_unused(run: JobRun, gpu: GpuFigures) -> bool:
    return (
        run.seconds >= SHORT_SECONDS * MOSTLY
        and gpu.load_ratio is not None
        and gpu.load_ratio < IDLE_RATIO
        and gpu.busy_gpu_seconds <= OPENING_SECONDS
        and gpu.peak_memory_bytes <= OPENING_BYTES
        and (gpu.evicted_ratio or 0) < IDLE_RATIO
    )


def idleness(run: JobRun, others: Sequence[Cause]) -> Iterator[Cause]:
    """`others` are the causes that were found first. What they explain is not the user's."""
    kinds = {cause.kind for cause in others}
    if kinds & {GPU_FAILED, APPLICATION_FAULT}:
        return
    if unused := [gpu for gpu in run.gpus if is_unused(run, gpu)]:
        yield _unused_gpus(run, unused)
    judged = [
        gpu
        for gpu in run.lasting_gpus
        # On a shared GPU, it may have waited for the others.
        if gpu.load_ratio is not None and not gpu.is_shared and not is_unused(run, gpu)
    ]
    held_back = {gpu for c in others if c.weight >= LEAST_EXPLAINING_WEIGHT for gpu in c.gpus}
    had_slow_one = any(_demand([gpu]) >= GOOD_RATIO for gpu in run.gpus if gpu.gpu in held_back)
    if had_slow_one or NETWORK in kinds or not judged or run.seconds < SHORT_SECONDS:
        return
    if stalled := [gpu for gpu in judged if gpu.stalled_ratio]:
        yield _stalled(sorted(stalled, key=lambda gpu: -gpu.stalled_ratio))
    if SLOW_LINK in kinds:
        return
    # One that is starved of data hides in the mean, while the others spin and wait for it.
    if _demand(judged) < GOOD_RATIO or any(_demand([gpu]) < MOSTLY for gpu in judged):
        yield _waiting(judged)


def _unused_gpus(run: JobRun, unused: Sequence[GpuFigures]) -> Cause:
    count, used = len(run.gpus), len(run.gpus) - len(unused)
    summary = f"The {run.noun} never used {len(unused)} of the {count} GPUs that it held."
    advice = "Ask for fewer."
    if not used:
        summary = f"The {run.noun} used no GPU."
        advice = "Check that it can find them" + (
            "." if run.noun == COMMAND else ", or ask for none."
        )
    elif run.noun == ARRAY:  # each task asks for its own
        advice = "Find the tasks that used none with `--by job`, and check that they can find them."
    elif run.noun == JOB and all(_was_held_whole(run, gpu) for gpu in run.gpus):
        summary, advice = f"The job used {used} of its {count} GPUs.", f"Ask for {used}."
    return Cause(
        kind=UNUSED_GPUS,
        owner=USER,
        summary=summary,
        evidence=first_few(f"{gpu.gpu} was held and never used." for gpu in unused),
        advice=advice,
        gpus=tuple(gpu.gpu for gpu in unused),
        weight=len(unused) / count,
    )


def _stalled(gpus: Sequence[GpuFigures]) -> Cause:
    return Cause(
        kind=STALLED,
        owner=USER,
        summary=f"The work seems to have hung on {some_gpus(len(gpus))}, as in a collective call.",
        evidence=first_few(
            f"{gpu.gpu} was busy, on little power, for {part_of_time(gpu.stalled_ratio, gpu)}."
            for gpu in gpus
        ),
        advice="Look in its logs for a rank that died or fell behind.",
        gpus=tuple(gpu.gpu for gpu in gpus),
        weight=gpus[0].stalled_ratio,
    )


def _waiting(gpus: Sequence[GpuFigures]) -> Cause:
    demand = _demand(gpus)
    idle = sorted((gpu for gpu in gpus if _demand([gpu]) < GOOD_RATIO), key=lambda g: _demand([g]))
    subject = "The GPU" if len(gpus) == 1 else "The GPUs"
    if len(idle) < len(gpus):
        subject = f"{len(idle)} of the GPUs"
    advice = "A profile may show what for."
    if demand < LOW_RATIO:
        advice = "Look at data loading and batch size, or ask for less."
    return Cause(
        kind=WAITING,
        owner=USER,
        summary=f"{subject} {'mostly' if _demand(idle) < LOW_RATIO else 'often'} waited for work.",
        evidence=first_few(map(_how_busy, idle)),
        advice=advice,
        gpus=tuple(gpu.gpu for gpu in idle),
        weight=1 - demand,
    )


def _how_busy(gpu: GpuFigures) -> str:
    load = gpu.load_ratio or 0.0
    if load >= IDLE_RATIO:
        return f"{gpu.gpu} was busy for {part_of_time(load, gpu)}."
    memory = f"{gpu.peak_memory_bytes / 2**30:.1f} GiB"
    return f"{gpu.gpu} kept up to {memory} in its memory, and was busy for {load:.1%} of the time."


def _demand(gpus: Sequence[GpuFigures]) -> float:
    """The part of the time in which they had work, whether it ran or was evicted."""
    seconds = sum(gpu.watched_gpu_seconds for gpu in gpus)
    ratios = ((gpu, (gpu.load_ratio or 0.0) + (gpu.evicted_ratio or 0.0)) for gpu in gpus)
    return sum(min(1.0, own) * gpu.watched_gpu_seconds for gpu, own in ratios) / (seconds or 1.0)


def _was_held_whole(run: JobRun, gpu: GpuFigures) -> bool:
    """Of partitions or shards, the rows do not tell how many the job asked for."""
    return gpu.watched_gpu_seconds >= 0.9 * run.seconds
