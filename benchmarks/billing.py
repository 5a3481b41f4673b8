"""Compares `usage` with the recording rules, on real Prometheus and in real time.

Slurm jobs and pods of 20 s to 10 minutes come and go on four GPUs. The hooks and the exporter are
the installed command, which is restarted every 10 minutes. Give the minutes as an argument.
"""

import contextlib
import itertools
import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.deploy.rules import DASHBOARDS
from tests.support.holders import slurmd_environment
from tests.support.processes import COMMAND, Exporter, Prometheus, free_port, variables

RESTART_SECONDS, DOWN_SECONDS = 600, 4
QUIET_SECONDS = 200  # before the first tenant and after the last, since the rules lag
LEVELS = {"user": "slurm_user", "account": "slurm_account", "namespace": "namespace"}
# A column of `usage`, with the rule's name and how many of its units make one of the column's.
FIGURES = {
    "held_gpu_hours": ("held_gpu_hours", 1),
    "busy_gpu_hours": ("busy_gpu_hours", 1),
    "idle_gpu_hours": ("idle_gpu_hours", 1),
    "energy_kwh": ("energy_joules", 3.6e6),
}


def tenants_of(node: SimulatedNode, index: int, state: Path, end: float) -> Iterator[float]:
    """Runs one after another on a GPU. It yields when it next has something to do."""
    chance = random.Random(index)

    def hook(name: str, environment: dict[str, str]) -> None:
        settings = variables(sysfs=node.settings["sysfs"], procfs=node.settings["procfs"])
        command = [COMMAND, "slurm", name, "--state-dir", str(state)]
        subprocess.run(command, env=environment | settings, check=True, capture_output=True)

    yield time.time() + QUIET_SECONDS
    for number in itertools.count(1000 * (index + 1)):
        start, seconds = time.time(), chance.choice([20, 60, 200, 500]) * chance.uniform(1, 1.2)
        if start + seconds > end:
            return
        who, is_job = chance.choice("ab"), chance.random() < 0.6
        names = {"job_user": f"user-{who}", "job_account": f"account-{chance.choice('xy')}"}
        told = slurmd_environment(number, [index], job_start_time=int(start), **names)
        if is_job:
            hook("prolog", told)
            cgroup = tenants.slurm_job(number)
        else:
            cgroup = tenants.pod(node, f"team-{who}", f"p{number}", "main")
        work = None
        if not is_job or chance.random() < 0.8:
            demand = steady(chance.uniform(0.05, 1))
            work = node.start(Workload(gpu=node.gpus[index], cgroup=cgroup, demand=demand))
        yield start + seconds
        if work:
            node.stop(work.pid)
        if is_job:
            hook("epilog", told | {"SLURM_JOB_END_TIME": str(int(time.time()))})
        yield time.time() + chance.choice([0, 2, 30])


def restarts(node: SimulatedNode, state: Path, address: str, end: float) -> Iterator[float]:
    while time.time() < end:
        with Exporter.on(node, rocm=None, interval=5, state_dir=state, listen=address):
            yield min(end, time.time() + RESTART_SECONDS)
        yield time.time() + DOWN_SECONDS


def play(node: SimulatedNode, actors: list[Iterator[float]]) -> None:
    due, last = dict.fromkeys(actors, 0.0), time.monotonic()
    with contextlib.ExitStack() as stack:
        for actor in actors:
            stack.callback(actor.close)
        while due:
            time.sleep(0.25)
            seconds, last = time.monotonic() - last, time.monotonic()
            node.step(seconds)
            for actor in [actor for actor, at in due.items() if at <= time.time()]:
                if (at := next(actor, None)) is None:
                    del due[actor]
                else:
                    due[actor] = at


def compare(state: Path, prometheus: Prometheus) -> None:
    for key, level in LEVELS.items():
        command = [COMMAND, "usage", "--state-dir", str(state), "--by", key, "--format", "json"]
        rows = json.loads(subprocess.check_output(command))["rows"]
        for row in [row for row in rows if not row["key"].startswith("(")]:
            words = []
            for column, (name, units) in FIGURES.items():
                series = f'{level}:amdgpu_{name}:increase1m{{{level}="{row["key"]}"}}'
                [answer] = prometheus.query(f"sum_over_time({series}[1d])")
                difference = float(answer["value"][1]) / units / row[column] - 1
                words.append(f"{column} {row[column]:.3f} ({difference:+.2%})")
            print(f"{row['key']}: {', '.join(words)}")


def main(minutes: float) -> None:
    with tempfile.TemporaryDirectory(dir="/dev/shm") as name:
        folder, address = Path(name), f"127.0.0.1:{free_port()}"
        node, state = SimulatedNode(folder / "node", boards(cards.MI300X, 4)), folder / "state"
        end = time.time() + QUIET_SECONDS + minutes * 60
        config = {
            "global": {"scrape_interval": "30s"},
            "rule_files": [str(DASHBOARDS / "prometheus/recording.yaml")],
            "scrape_configs": [
                {"job_name": "rocm-exporter", "static_configs": [{"targets": [address]}]}
            ],
        }
        with Prometheus(folder / "prometheus", config) as prometheus:
            actors = [tenants_of(node, index, state, end) for index in range(len(node.gpus))]
            play(node, [restarts(node, state, address, end + QUIET_SECONDS), *actors])
            print(f"`usage` after {minutes:g} minutes, and in brackets how the rules differ")
            [failed] = prometheus.query("count_over_time(up[1d]) - sum_over_time(up[1d])")
            print(f"scrapes that failed: {failed['value'][1]}")
            compare(state, prometheus)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)
