"""Runs the real command on the real libamd_smi, fast, through churn, restarts and random faults."""

import asyncio
import contextlib
import os
import random
import re
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field

import aiohttp

from benchmarks.load import descriptors, empty_node, family, fill, memory_mib
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS, NotOnThisGpuError
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.processes import Exporter, animated, children, get, variables
from tests.support.real_library import on_real_library

FLAT_MIB = 5
WARM_UP = 0.2  # of the run
CHECKPOINTS = 10
LIVE_CONTAINERS = 8
SAMPLES_PER_FAULT = 250
CONTAINER_IN_USE = re.compile(r'^amdgpu_container_memory_used_bytes{.*container_id="(\w+)"', re.M)
# Samples come 500 times as often as by default, so the long waits are shortened to match. Else a
# few unlucky kills would leave the library, or the processes, unread for the rest of the run.
FAST_EXPORTER = """
from rocm_exporter.usage import totals
from rocm_exporter.supervision import backoff, calls
totals.RETENTION_SECONDS = 3
backoff.LONGEST_SECONDS = backoff.GOOD_SECONDS = 3.6
calls.FIRST_HOLD_SECONDS = 0.12
from rocm_exporter.cli.main import main
main()
"""


@dataclass
class Outcome:
    done: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)
    checkpoints: list[tuple[float, int, int]] = field(default_factory=list)  # MiB, files, processes


class Soak:
    """Owns the containers and the fault of the moment, and what has been seen so far."""

    def __init__(self, node: SimulatedNode, exporter: Exporter, seed: int) -> None:
        self.outcome = Outcome()
        self._node, self._exporter = node, exporter
        self._chance = random.Random(seed)
        self._live: list[tuple[str, int]] = []
        self._fault = contextlib.ExitStack()
        self._counters: dict[str, float] = {}
        self._killed = 0
        self._stepped_at = time.monotonic()
        self._is_worker_up = False
        self._seen: set[str] = set()  # containers that have had a series of their use

    def run(self, samples: int, containers: int, restarts: int) -> None:
        done = self.outcome.done
        goals = {"samples": samples, "containers": containers, "restarts": restarts}
        while (progress := min(done[name] / goal for name, goal in goals.items())) < 1:
            self._pass_time()
            self._check_scrape()
            due = min(1, done["samples"] / samples)
            while done["containers"] < due * containers:
                self._replace_a_container()
            # Killing each worker before it has answered would only lengthen the back-off.
            if done["restarts"] < due * restarts and self._is_worker_up:
                self._kill_the_worker()
            if done["faults"] < done["samples"] // SAMPLES_PER_FAULT:
                self._change_the_fault()
            if progress >= WARM_UP + len(self.outcome.checkpoints) * (1 - WARM_UP) / CHECKPOINTS:
                self._checkpoint()
        self._checkpoint()
        self._judge()

    def _pass_time(self) -> None:
        time.sleep(0.05)
        now = time.monotonic()
        self._node.step(now - self._stepped_at)
        self._stepped_at = now

    def _check_scrape(self) -> None:
        text = get(f"{self._exporter.url}/metrics").decode()
        pairs = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
        values = {series: float(value) for series, value in pairs}
        if len(values) < len(pairs):
            self.outcome.problems.append("a series came twice")
        counters = {s: v for s, v in values.items() if s.partition("{")[0].endswith("_total")}
        for series, value in counters.items():
            if value < self._counters.get(series, 0):
                self.outcome.problems.append(f"{series} fell to {value}")
        # A board's counters must carry on after any absence, and a container's only while it stays.
        self._counters = {s: v for s, v in self._counters.items() if "container_id" not in s}
        self._counters |= counters
        self._seen.update(CONTAINER_IN_USE.findall(text))
        self.outcome.done["containers seen"] = len(self._seen)
        self.outcome.done["scrapes"] += 1
        self.outcome.done["scrapes from the library"] += 'source="amdsmi"' in text
        self.outcome.done["samples"] = int(values.get("amdgpu_exporter_samples_total", 0))
        killed = values.get('amdgpu_exporter_errors_total{kind="worker_killed"}', 0)
        self.outcome.done["restarts"] = int(killed)
        self._is_worker_up = bool(values.get('amdgpu_exporter_feature_up{feature="worker"}'))

    def _replace_a_container(self) -> None:
        node, done = self._node, self.outcome.done
        done["containers"] += 1
        gpu = self._chance.choice([gpu for gpu in node.gpus if gpu.is_usable])
        name = f"tenant-{done['containers']}"
        cgroup = tenants.docker(node, name, holds=[(gpu, 0)])
        work = Workload(
            gpu=gpu,
            kind=self._chance.choice(["compute", "compute", "memory", "dec"]),
            cgroup=cgroup,
            demand=steady(self._chance.random()),
        )
        self._live.append((name, node.start(work).pid))
        if len(self._live) > LIVE_CONTAINERS:
            name, pid = self._live.pop(0)
            node.stop(pid)
            del node.containers[tenants.container_id(name)]

    def _kill_the_worker(self) -> None:
        for worker in children(self._exporter.process.pid)[:1]:
            if worker != self._killed:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker, signal.SIGKILL)
                self._killed = worker

    def _change_the_fault(self) -> None:
        self._fault.close()
        self.outcome.done["faults"] += 1
        fault, gpu = self._chance.choice(list(FAULTS)), self._chance.choice(self._node.gpus)
        with contextlib.suppress(NotOnThisGpuError):
            self._fault.enter_context(FAULTS[fault](self._node, gpu))

    def _checkpoint(self) -> None:
        """Measure at rest: no fault, and one worker, which has the library and has answered."""
        self._fault.close()
        pid, give_up_at, calm = self._exporter.process.pid, time.monotonic() + 60, []
        while len(calm) < 9 and time.monotonic() < give_up_at:
            members, seen_at = family(pid), time.time()
            self._pass_time()
            state = self._exporter.snapshot().exporter
            self._pass_time()  # The exporter closes that request's connection meanwhile.
            has_answered = (state.last_success_time or 0) > seen_at and family(pid) == members
            if state.library_version and has_answered and len(members) == 2:
                calm.append((memory_mib(pid, "Pss_Anon"), descriptors(pid)))
        if len(calm) < 9:
            self.outcome.problems.append(f"did not come to rest: {len(family(pid))} processes")
            return
        memory = statistics.median(mib for mib, _ in calm)
        self.outcome.checkpoints.append((memory, min(n for _, n in calm), len(family(pid))))

    def _judge(self) -> None:
        memory, files, _ = zip(*self.outcome.checkpoints, strict=True)
        if max(memory) - memory[0] > FLAT_MIB:
            self.outcome.problems.append(f"memory grew: {memory}")
        # A connection that is open by chance goes again, and a leaked descriptor stays.
        if min(files[-3:]) > files[0]:
            self.outcome.problems.append(f"descriptors grew: {files}")
        done = self.outcome.done
        if done["containers seen"] < done["containers"] / 2:
            self.outcome.problems.append(f"only {done['containers seen']} containers were seen")
        if "Traceback" in self._exporter.log:
            self.outcome.problems.append(self._exporter.log.partition("Traceback")[2][:2000])


def soak(samples: int, containers: int, restarts: int, seed: int = 0) -> Outcome:
    with empty_node(boards(cards.MI300X, 2)) as node, tempfile.TemporaryDirectory() as state_dir:
        settings = node.settings | {"sysfs": "/sys", "docker_socket": node.root / "docker.sock"}
        settings["state_dir"] = state_dir
        command = on_real_library(node.root, sys.executable, "-c", FAST_EXPORTER)
        with Exporter(command, variables(**settings, interval=0.01, deadline=1)) as exporter:
            run = Soak(node, exporter, seed)
            run.run(samples, containers, restarts)
    return run.outcome


def crowd(scrapers: int, seconds: float) -> Counter[str]:
    """Scrape without pause from many connections, and count what was answered and sampled."""

    async def scrape_all(url: str) -> Counter[str]:
        results, end = Counter[str](), time.monotonic() + seconds

        async def scraper() -> None:
            async with aiohttp.ClientSession() as session:
                while time.monotonic() < end:
                    try:
                        async with session.get(url, raise_for_status=True) as response:
                            whole = b"amdgpu_exporter_samples_total" in await response.read()
                    except (aiohttp.ClientError, TimeoutError):
                        whole = False
                    results["answered" if whole else "failed"] += 1

        await asyncio.gather(*(scraper() for _ in range(scrapers)))
        return results

    with empty_node(boards(cards.MI300X, 8)) as node:
        fill(node)
        docker = node.root / "docker.sock"
        with animated(node, 0.5), Exporter.on(node, interval=1, docker_socket=docker) as exporter:
            first = exporter.wait(lambda snapshot: snapshot.sequence > 1)
            results = asyncio.run(scrape_all(f"{exporter.url}/metrics"))
            last = exporter.snapshot()
    results["samples"] = last.sequence - first.sequence
    results["missed samples"] = round(last.time - first.time) - results["samples"]
    return results


if __name__ == "__main__":
    crowded = crowd(scrapers=200, seconds=30)
    print(f"200 scrapers for 30 s: {dict(crowded)}", flush=True)
    outcome = soak(samples=100_000, containers=10_000, restarts=1000)
    print(dict(outcome.done))
    for mib, files, processes in outcome.checkpoints:
        print(f"  {mib:.1f} MiB of private memory, {files} descriptors, {processes} processes")
    print(*outcome.problems[:20] or ["no counter fell, and no series came twice"], sep="\n")
    sys.exit(bool(outcome.problems or crowded["failed"] or crowded["missed samples"] > 0))
