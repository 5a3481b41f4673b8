"""Ways to divide a GPU by CU occupancy, each replayed on the same simulated readings.

A narrow kernel uses some of the CUs all of the time, and a wide one all of them some of the time.
Each cell is the range of the median error over steady loads, 30 s bursts and 100 ms bursts.

    Kernels          By occupancy   By its square root   By any waves   Evenly
    narrow, alike     1 to  3 %     12 to 20 %           25 to 39 %     35 to 40 %
    wide, alike       4 to  7 %      4 to  7 %            4 to  7 %     35 to 40 %
    narrow, unlike   40 to 65 %     29 to 42 %           24 to 40 %     35 to 40 %
    wide, unlike     26 to 43 %     14 to 23 %            5 to  9 %     35 to 40 %
    mean of all      24 %           22 %                 28 %           52 %

No way is good in all four cases. The exporter divides by occupancy, because only that is right
whenever the tenants are alike, as replicas of one model are.
"""

import itertools
import math
import operator
import random
import statistics
import tempfile
from collections import defaultdict, deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, bursts, occupancy, steady
from rocm_exporter.usage.shares import SMOOTHING

LOADS = (0.2, 0.45, 0.8)  # of the GPU, that each container wants while it is on
BURSTS = {"steady": None, "30 s": 30, "100 ms": 0.1}
UNLIKE = list(itertools.permutations((32, 16, 4)))  # waves on a CU; the seeds take these in turn
KERNELS = list(itertools.product(("narrow", "wide"), ("alike", "unlike")))
SEEDS = range(3 * len(UNLIKE))
SAMPLES, INTERVAL = 720, 5

# What one look adds to a container's weight.
Estimator = Callable[[int], float]
ESTIMATORS: dict[str, Estimator] = {
    "occupancy": float,
    "its root": math.sqrt,
    "any waves": bool,
    "even": lambda _: 1.0,
}


class Recording(NamedTuple):
    joules: list[float]  # the board's, in each interval
    true_joules: list[float]  # each container's, in all
    looks: dict[tuple[str, str], list[list[int]]]  # by the kind of kernels


def record(root: Path, burst_seconds: float | None, seed: int) -> Recording:
    """An hour of three containers on one MI300X. Kernels change the looks, but not the truth."""
    node, chance = SimulatedNode(root, boards(cards.MI300X, 1)), random.Random(seed)
    gpu, works = node.gpus[0], []
    for job, load in enumerate(LOADS):
        own_seed = seed * len(LOADS) + job
        demand = bursts(load, burst_seconds, own_seed) if burst_seconds else steady(load)
        works.append(node.start(Workload(gpu=gpu, demand=demand)))
    waves = {"alike": (32, 32, 32), "unlike": UNLIKE[seed % len(UNLIKE)]}
    joules, looks = [], {kernels: [] for kernels in KERNELS}
    for _ in range(SAMPLES):
        before = gpu.joules
        node.step(INTERVAL, slices=100 if (burst_seconds or INTERVAL) < INTERVAL else 10)
        joules.append(gpu.joules - before)
        for (width, likeness), rows in looks.items():
            variants = [
                replace(work, fills_gpu=width == "wide", waves_per_cu=count)
                for work, count in zip(works, waves[likeness], strict=True)
            ]
            rows.append([occupancy(work, chance) for work in variants])
    return Recording(joules, [work.true_joules for work in works], looks)


def errors(recording: Recording, kernels: tuple[str, str], estimator: Estimator) -> list[float]:
    """Of each container's energy. As in the exporter, with no weights the split is even."""
    billed, latest = [0.0] * len(LOADS), [deque(maxlen=len(SMOOTHING)) for _ in LOADS]
    for joules, looks in zip(recording.joules, recording.looks[kernels], strict=True):
        for own, look in zip(latest, looks, strict=True):
            own.appendleft(estimator(look))
        weights = [sum(map(operator.mul, SMOOTHING, own)) for own in latest]
        weights = weights if any(weights) else [1.0] * len(LOADS)
        for index, weight in enumerate(weights):
            billed[index] += joules * weight / sum(weights)
    return [abs(own / true - 1) for own, true in zip(billed, recording.true_joules, strict=True)]


def main() -> None:
    overall = defaultdict(list)
    print("median and worst error in a container's energy:", ", ".join(ESTIMATORS))
    for burst, seconds in BURSTS.items():
        recordings = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
                recordings.append(record(Path(folder), seconds, seed))
        for kernels in KERNELS:
            cells = []
            for name, estimator in ESTIMATORS.items():
                found = [error for each in recordings for error in errors(each, kernels, estimator)]
                overall[name] += found
                cells.append(f"{statistics.median(found):4.0%} {max(found):4.0%}")
            print(f"{burst:>6}, {', '.join(kernels):>14}: {' | '.join(cells)}", flush=True)
    cells = [f"{statistics.median(found):4.0%} {max(found):4.0%}" for found in overall.values()]
    print(f"{'all':>22}: {' | '.join(cells)}")
    print(f"{'mean of all':>22}:", *(f"{statistics.mean(each):.1%}" for each in overall.values()))


if __name__ == "__main__":
    main()
