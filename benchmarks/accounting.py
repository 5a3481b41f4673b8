"""How far `usage` is from the simulator's truth, over days that cross a month's end.

Slurm jobs, pods that the kubelet gives a GPU, and containers that just take one come and go at
any moment. The exporter restarts about every 40 minutes, and the node reboots now and then.
"""

import datetime
import heapq
import itertools
import random
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from rocm_exporter import Snapshot
from rocm_exporter.reports.query import UsageQuery, UsageRow
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.store.usage_queries import read_usage
from tests.support.holders import Hooks, Kubelet
from tests.support.lockstep import Lockstep

HOUR, INTERVAL = 3600, 5
MONTHS_END = datetime.datetime(2027, 2, 1, tzinfo=datetime.UTC).timestamp()
RESTART_SECONDS, REBOOT_SECONDS = 4, 180
LONG_JOB_SECONDS = 600
KINDS = ("Slurm job", "pod", "container")


@dataclass
class Tenant:
    kind: str
    name: str  # its key in `usage --by container`
    gpu: SimulatedGpu
    start: float
    end: float | None = None
    work: Workload | None = None  # None for one that never opens its GPU
    was_cut_off: bool = False  # by a reboot


@dataclass
class Errors:
    """The worst of each, with how many tenants were judged."""

    held_seconds: dict[str, list[float]] = field(default_factory=lambda: defaultdict(list))
    busy_ratios: list[float] = field(default_factory=list)
    energy_ratios: list[float] = field(default_factory=list)
    boards_busy_ratio: float = 0.0  # these three are of all rows against the boards
    boards_energy_ratio: float = 0.0
    unknown_seconds: tuple[float, float] = (0.0, 0.0)  # as reported, and the time rebooting
    months_held_seconds: float = 0.0  # the worst tenant's, within the first month


class Life:
    """Owns the node, the tenants and what happens next."""

    def __init__(self, root: Path, hours: float, seed: int, reboot_hours: float) -> None:
        gpus = boards(cards.MI300X, 2)
        self.state = root / "state"
        self.bench = Lockstep(root / "node", gpus, rocm=None, state_dir=str(self.state))
        self.bench.clock_error = MONTHS_END - hours * HOUR / 2 - self.bench.wall
        self.tenants: list[Tenant] = []
        self.true_joules = self.true_busy = self.seconds_off = 0.0
        self._hooks, self._kubelet = Hooks(self.bench), Kubelet(self.bench)
        self._chance, self._order = random.Random(seed), itertools.count()
        self._due: list[tuple[float, int, Callable[[], None]]] = []
        self._sample_at = self.began = self.bench.wall + INTERVAL
        self._reboot_seconds = reboot_hours * HOUR
        self._end = self.began + hours * HOUR

    def run(self, on_sample: Callable[[Snapshot], None] = lambda _: None) -> None:
        self.bench.sample()
        for gpu in self.bench.node.gpus:
            self._after(self._chance.uniform(10, 60), lambda gpu=gpu: self._arrive(gpu))
        self._after(self._chance.uniform(0, INTERVAL), self._poll)
        self._after(self._chance.expovariate(1 / 2400), self._restart)
        self._after(self._reboot_seconds, self._reboot)
        self._sample_at += INTERVAL
        while self.bench.wall < self._end + 30:
            if self._due and self._due[0][0] < self._sample_at:
                time, _, happen = heapq.heappop(self._due)
                self._pass_until(time)
                happen()
            else:
                self._pass_until(self._sample_at)
                on_sample(self.bench.sample(0))
                self._sample_at += INTERVAL

    def _after(self, seconds: float, happen: Callable[[], None]) -> None:
        heapq.heappush(self._due, (self.bench.wall + seconds, next(self._order), happen))

    def _pass_until(self, time: float) -> None:
        gpus, seconds = self.bench.node.gpus, max(0.0, time - self.bench.wall)
        before = sum(gpu.joules for gpu in gpus)
        self.bench.node.step(seconds)
        self.true_joules += sum(gpu.joules for gpu in gpus) - before
        self.true_busy += sum(gpu.load for gpu in gpus) * seconds

    def _poll(self) -> None:
        self._kubelet.answer()
        self._after(INTERVAL, self._poll)

    def _arrive(self, gpu: SimulatedGpu) -> None:
        chance, node, number = self._chance, self.bench.node, len(self.tenants) + 1
        seconds = chance.choice([30, 120, 600, 600, 900, 3000]) * chance.uniform(1, 1.2)
        if self.bench.wall + seconds > self._end:
            return
        kind = chance.choice(KINDS)
        if kind == "Slurm job":
            name, cgroup = f"job_{number}", tenants.slurm_job(number)
            self._hooks.prolog(number, [gpu])
        else:
            name, cgroup = f"lab/p{number}/main", tenants.pod(node, "lab", f"p{number}", "main")
            self.bench.look_up()
            if kind == "pod":
                self._kubelet.give(f"p{number}", gpu)
        self.tenants.append(tenant := Tenant(kind, name, gpu, self.bench.wall))
        if kind == "container" or chance.random() < 0.8:
            demand = steady(chance.uniform(0.05, 1))
            tenant.work = node.start(Workload(gpu=gpu, cgroup=cgroup, demand=demand))
        self._after(seconds, lambda: self._leave(tenant))

    def _leave(self, tenant: Tenant) -> None:
        if tenant.end is not None:
            return
        tenant.end = self.bench.wall
        if tenant.work:
            self.bench.node.stop(tenant.work.pid)
        if tenant.kind == "Slurm job" and not tenant.was_cut_off:
            self._hooks.epilog(int(tenant.name.removeprefix("job_")))
        self._kubelet.take_back(tenant.gpu)
        self.bench.node.tree.remove("var/log/containers")  # as the kubelet tidies up
        for other in self.tenants:
            if other.end is None and other.kind != "Slurm job":
                tenants.pod(self.bench.node, *other.name.split("/"))
        pause = self._chance.choice([0.1, 2, 90]) + REBOOT_SECONDS * tenant.was_cut_off
        self._after(pause + 30 * tenant.was_cut_off, lambda: self._arrive(tenant.gpu))

    def _restart(self) -> None:
        def come_up() -> None:
            self.bench.restart_exporter()
            self._kubelet.answer()

        self._sample_at = self.bench.wall + RESTART_SECONDS + 0.001
        self._after(RESTART_SECONDS, come_up)
        self._after(10 + self._chance.expovariate(1 / 2400), self._restart)

    def _reboot(self) -> None:
        for tenant in [tenant for tenant in self.tenants if tenant.end is None]:
            tenant.was_cut_off = True
            self._leave(tenant)
        self.bench.reboot(REBOOT_SECONDS - 30)
        self.seconds_off += REBOOT_SECONDS
        self._kubelet.answer()
        self._sample_at = self.bench.wall
        self._after(self._reboot_seconds * self._chance.uniform(1, 1.1), self._reboot)


def measure(root: Path, hours: float, seed: int = 0, reboot_hours: float = 6) -> Errors:
    life, errors = Life(root, hours, seed, reboot_hours), Errors()
    life.run()
    now = life.bench.wall

    def usage(until: float) -> tuple[dict[str, UsageRow], float]:
        found = read_usage(life.state, UsageQuery(since=life.began, until=until), now=now)
        return {row.key: row for row in found.rows}, (found.unknown_gpu_hours or 0) * HOUR

    (rows, unknown), (first_month, _) = usage(now + 1), usage(MONTHS_END)
    for tenant in life.tenants:
        assert tenant.end is not None
        row, held = rows[tenant.name], tenant.end - tenant.start
        kind = tenant.kind + (", ended by a reboot" if tenant.was_cut_off else "")
        errors.held_seconds[kind].append(abs(row.held_gpu_hours * HOUR - held))
        if tenant.start < MONTHS_END < tenant.end:
            error = first_month[tenant.name].held_gpu_hours * HOUR - (MONTHS_END - tenant.start)
            errors.months_held_seconds = max(errors.months_held_seconds, abs(error))
        if tenant.work and held >= LONG_JOB_SECONDS:
            busy, joules = tenant.work.true_busy_seconds, tenant.work.true_joules
            errors.busy_ratios.append(abs(row.busy_gpu_hours * HOUR / busy - 1))
            errors.energy_ratios.append(abs(row.energy_kwh * 3.6e6 / joules - 1))
    busy = sum(row.busy_gpu_hours for row in rows.values()) * HOUR
    errors.boards_busy_ratio = abs(busy / life.true_busy - 1)
    joules = sum(row.energy_kwh for row in rows.values()) * 3.6e6
    errors.boards_energy_ratio = abs(joules / life.true_joules - 1)
    errors.unknown_seconds = unknown, life.seconds_off * len(life.bench.node.gpus)
    life.bench.close_store()
    return errors


def main(hours: float) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        errors = measure(Path(folder), hours)
    print(f"{hours:g} simulated hours on 2 GPUs, sampled every {INTERVAL} s")
    for kind, found in sorted(errors.held_seconds.items()):
        over = sum(error > INTERVAL for error in found)
        print(f"  held, {kind}: worst {max(found):.2f} s of {len(found)}; {over} over an interval")
    for name, found in (("busy time", errors.busy_ratios), ("energy", errors.energy_ratios)):
        over = sum(error > 0.01 for error in found)
        print(f"  {name} of long jobs: worst {max(found):.2%} of {len(found)}; {over} over 1 %")
    print(f"  held before the month's end: worst {errors.months_held_seconds:.2f} s")
    busy, energy = errors.boards_busy_ratio, errors.boards_energy_ratio
    print(f"  all rows against the boards: busy {busy:.3%}, energy {energy:.3%}")
    reported, true = errors.unknown_seconds
    print(f"  unknown: {reported:.0f} GPU-seconds, with {true:.0f} spent rebooting")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 72)
