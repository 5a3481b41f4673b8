"""How far each container's billed energy is from the simulator's truth, over a simulated hour."""

import statistics
import tempfile
from pathlib import Path

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, bursts
from tests.support.lockstep import Lockstep

LOADS = (0.2, 0.45, 0.8)  # of the GPU, that each container wants while it is on
ALIKE, UNLIKE = (32, 32, 32), (32, 16, 4)  # waves that each keeps on a CU
SEEDS = range(20)


def errors(
    root: Path, burst_seconds: float, seed: int, waves: tuple[int, ...] = ALIKE
) -> list[float]:
    """Three containers on one MI300X, each on or off at random, sampled every 5 s."""
    bench = Lockstep(root, boards(cards.MI300X, 1), seed=seed)
    works = {
        f"job_{job}": bench.node.start(
            Workload(
                gpu=bench.gpu,
                cgroup=tenants.slurm_job(job),
                demand=bursts(load, burst_seconds, seed * len(LOADS) + job),
                waves_per_cu=waves[job],
            )
        )
        for job, load in enumerate(LOADS)
    }
    bench.sample(0)
    for _ in range(720):
        snapshot = bench.sample(slices=10 if burst_seconds > 5 else 100)
    bench.close()
    return [c.usage[0].energy_joules / works[c.id].true_joules - 1 for c in snapshot.containers]


if __name__ == "__main__":
    for seconds, waves in ((30, ALIKE), (0.1, ALIKE), (30, UNLIKE)):
        found = []
        for seed in SEEDS:
            with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
                found += map(abs, errors(Path(folder), seconds, seed, waves))
        over = sum(error > 0.05 for error in found)
        print(
            f"bursts of {seconds} s, waves {waves}: median error {statistics.median(found):.1%}, "
            f"worst {max(found):.1%}, above 5 % for {over} of {len(found)} containers"
        )
