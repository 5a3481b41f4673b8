"""The causes that held a job's GPUs back: heat, a lowered power cap, eviction and a slow clock.

Load cannot find a slow GPU, since the others spin at 100 % while they wait for it in a collective
call. Its clock can.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from statistics import median_high
from typing import NamedTuple

from rocm_exporter.reports.causes import (
    ARRAY,
    OPERATOR,
    SHORT_SECONDS,
    USER,
    Cause,
    JobRun,
    first_few,
    part_of_time,
    some_gpus,
)
from rocm_exporter.reports.job_figures import MOSTLY, GpuFigures

HEAT, POWER_CAP, EVICTION = "heat", "power_cap", "eviction"
SLOW_GPU, UNEVEN_WORK = "slow_gpu", "uneven_work"

NOTABLE_RATIO = 0.05  # of the time, on any one GPU
LOW_CAP_RATIO = 0.95  # of the default. At the default itself, a fully loaded GPU is as it should be
SLOW_CLOCK_RATIO = 0.85  # of its like; at one power cap, sound chips differ by several percent
# A clock is read at instants. If it swings by 15 % from one to the next, 5 s later, then this
# over the root of the seconds is four standard errors of its mean.
CLOCK_NOISE = 1.3
LOADED_RATIO = 0.4  # below it, a GPU may lower its clock for lack of work
CAPPED_RATIO = 0.3  # of the time; a cap may halve the clock, which then gives `SLOW_CLOCK_RATIO`
FULL_MEMORY_RATIO = 0.9
HEAT_COST = 0.3  # a guess at the part of its speed that a GPU loses while it is throttled
_HEAT_WORDS = {
    "thermal": "the heat of its chip",
    "memory_thermal": "the heat of its memory",
    "vr_thermal": "the heat of its voltage regulators",
    "prochot": "the platform's heat signal (PROCHOT)",
}


class _Lag(NamedTuple):
    """A GPU's clock, against the job's GPUs of its model."""

    gpu: GpuFigures
    hertz: float
    usual_hertz: float
    has_more_work: bool

    @property
    def evidence(self) -> str:
        mean = self.gpu.clock_hertz or 0
        part = "" if self.hertz > SLOW_CLOCK_RATIO**0.5 * mean else " on its slowest XCC"
        return (
            f"{self.gpu.gpu} ran at {self.hertz / 1e6:.0f} MHz{part}, and others of its model at "
            f"{self.usual_hertz / 1e6:.0f} MHz."
        )


def slowdowns(run: JobRun) -> list[Cause]:
    throttled = [*_heat(run), *_power_cap(run)]
    explained = {gpu for cause in throttled for gpu in cause.gpus}
    lags = sorted(_lags(run, explained), key=lambda lag: lag.hertz / lag.usual_hertz)
    return [*throttled, *_eviction(run), *_slow_gpu(run, lags), *_uneven_work(run, lags)]


def _heat(run: JobRun) -> Iterator[Cause]:
    hot = sorted(
        (g for g in run.gpus if g.heat_ratio >= NOTABLE_RATIO), key=lambda g: -g.heat_ratio
    )
    evidence = {}
    for gpu in hot:
        _, cause = max((gpu.throttled_ratio.get(cause, 0.0), cause) for cause in _HEAT_WORDS)
        time = part_of_time(gpu.heat_ratio, gpu)
        evidence[gpu.gpu] = f"{gpu.gpu} was throttled by {_HEAT_WORDS[cause]} for {time}."
    # With an older driver, the kernel's log is the only sign.
    unmeasured = {gpu.gpu for gpu in run.gpus if gpu.busy_gpu_seconds and not gpu.throttled_ratio}
    for fault in run.facts.faults:
        if fault.name == "thermal_throttling" and fault.state and fault.gpu in unmeasured:
            evidence[fault.gpu] = f"{fault.gpu} was throttled for heat, for a time that is unknown."
    if evidence:
        yield Cause(
            kind=HEAT,
            owner=OPERATOR,
            summary=f"Heat slowed {some_gpus(len(evidence))}.",
            evidence=first_few(evidence.values()),
            advice="Check the cooling: fans, airflow or coolant, and the inlet's temperature.",
            gpus=tuple(evidence),
            weight=HEAT_COST * (hot[0].heat_ratio if hot else MOSTLY),
        )


def _power_cap(run: JobRun) -> Iterator[Cause]:
    found = []
    for gpu in run.gpus:
        ratio, cap, default = gpu.lowered_cap_ratio, gpu.lowered_cap_watts, gpu.default_cap_watts
        if ratio and cap and default and ratio >= NOTABLE_RATIO and cap <= LOW_CAP_RATIO * default:
            words = f"{gpu.gpu} was held at {cap:.0f} W for {part_of_time(ratio, gpu)}."
            found.append(
                (ratio * (1 - cap / default), gpu.gpu, f"{words} Its default is {default} W.")
            )
    if found := sorted(found, key=lambda each: -each[0]):
        yield Cause(
            kind=POWER_CAP,
            owner=OPERATOR,
            summary=f"A lowered power cap slowed {some_gpus(len(found))}.",
            evidence=first_few(words for _, _, words in found),
            advice="Raise the cap, unless the site has lowered it on purpose.",
            gpus=tuple(gpu for _, gpu, _ in found),
            weight=found[0][0],
        )


def _eviction(run: JobRun) -> Iterator[Cause]:
    """KFD evicts when a GPU's memory runs short, and when the kernel moves the host's pages."""
    ratios = [(g.evicted_ratio, g) for g in run.gpus if g.evicted_ratio]
    found = sorted((each for each in ratios if each[0] >= NOTABLE_RATIO), key=lambda e: -e[0])
    if not found:
        return
    evidence = first_few(f"On {g.gpu} it was evicted for {part_of_time(r, g)}." for r, g in found)
    memory, fullest = max((gpu.memory_ratio or 0.0, gpu.gpu) for _, gpu in found)
    owner, advice = OPERATOR, "Look for NUMA balancing, or a lack of memory on the GPU or the host."
    if memory >= FULL_MEMORY_RATIO:
        evidence += (f"It took {memory:.0%} of the memory of {fullest}.",)
        owner, advice = USER, "Use less GPU memory, as with a smaller batch."
    yield Cause(
        kind=EVICTION,
        owner=owner,
        summary=f"The driver kept the {run.noun} off {some_gpus(len(found))}, by eviction.",
        evidence=evidence,
        advice=advice,
        gpus=tuple(gpu.gpu for _, gpu in found),
        weight=found[0][0],
    )


def _slow_gpu(run: JobRun, lags: Sequence[_Lag]) -> Iterator[Cause]:
    lags = [lag for lag in lags if not lag.has_more_work]
    stuck = [fault.gpu for fault in run.facts.faults if fault.name == "clock_stuck"]
    evidence = {lag.gpu.gpu: lag.evidence for lag in lags}
    evidence |= {gpu: f"{gpu} had a stuck clock." for gpu in stuck if gpu not in evidence}
    if evidence:
        yield Cause(
            kind=SLOW_GPU,
            owner=OPERATOR,
            summary=f"The clock was too low on {some_gpus(len(evidence))}.",
            evidence=first_few(evidence.values()),
            advice="Look for a clock that is locked or stuck, and test the GPU by itself.",
            gpus=tuple(evidence),
            weight=1 - lags[0].hertz / lags[0].usual_hertz if lags else MOSTLY,
        )


def _uneven_work(run: JobRun, lags: Sequence[_Lag]) -> Iterator[Cause]:
    lags = [lag for lag in lags if lag.has_more_work and not lag.gpu.shares_power]
    if lags and run.noun != ARRAY:
        yield Cause(
            kind=UNEVEN_WORK,
            owner=USER,
            summary=f"The work was heavier on {some_gpus(len(lags))} than on the rest.",
            evidence=first_few(f"{lag.evidence} It needed more power than they." for lag in lags),
            advice="If they work in step, the rest wait. Divide the work more evenly.",
            gpus=tuple(lag.gpu.gpu for lag in lags),
            weight=1 - lags[0].hertz / lags[0].usual_hertz,
        )


def _lags(run: JobRun, explained: Collection[str]) -> Iterator[_Lag]:
    """A kernel ends when its slowest XCC does, so that is the clock to compare."""
    if run.seconds < SHORT_SECONDS:
        return
    by_model = defaultdict(list)
    limit = min(SLOW_CLOCK_RATIO, 1 - CLOCK_NOISE / math.sqrt(run.seconds))
    for gpu in run.lasting_gpus:
        if gpu.model and gpu.slowest_xcc_hertz and gpu.gpu not in explained:
            by_model[gpu.model].append(gpu)
    for alike in by_model.values():
        loaded = [g for g in alike if g.busy_gpu_seconds >= LOADED_RATIO * g.watched_gpu_seconds]
        peers = loaded if len(loaded) > 1 else alike  # they may all have waited for that one
        hertz = median_high(gpu.slowest_xcc_hertz or 0.0 for gpu in peers)
        usual = next(gpu for gpu in peers if gpu.slowest_xcc_hertz == hertz)
        for gpu in loaded:
            if (own := gpu.slowest_xcc_hertz or 0.0) < limit * hertz:
                yield _Lag(gpu, own, hertz, _has_more_work(run, gpu, usual))


def _has_more_work(run: JobRun, gpu: GpuFigures, usual: GpuFigures) -> bool:
    """At the power cap, the heavier the work, the lower the clock."""
    own, others = gpu.throttled_ratio.get("power"), usual.throttled_ratio.get("power")
    if own is None or others is None:
        return (gpu.mean_watts or 0) * SLOW_CLOCK_RATIO > (usual.mean_watts or 0)
    # An array's tasks may each do other work, as may those who share the GPU or its board.
    return own >= CAPPED_RATIO and (others < own * MOSTLY or run.noun == ARRAY or gpu.shares_power)
