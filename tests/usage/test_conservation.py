"""Container energy plus unattributed energy is the board's, whatever happens."""

import shutil
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.attribution import errors
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.gpu import Firmware
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.lockstep import Lockstep

NODES = {
    "whole": lambda: boards(cards.MI300X, 1),
    "partitioned": lambda: boards(replace(cards.MI300X, table="1.9"), 1, partitions=2),
    "two dies": lambda: PROFILES["mi250x"]()[:2],
    "radeon": lambda: boards(cards.RX7900XTX, 1),
}
index = st.integers(0, 5)
starts = st.tuples(
    st.just("start"),
    index,
    index,
    st.sampled_from(["compute", "memory", "gfx"]),
    st.sampled_from([0, 0.2, 1]),
)
mishaps = st.sampled_from(["stop", "restart", "reset", "hang", "silence", "sleep", "blind", "wait"])
actions = st.tuples(starts | st.tuples(mishaps, index), st.sampled_from([0.5, 5, 5, 5, 40, 400]))


def act(bench, action, choice, *details):
    node = bench.node
    gpu = node.gpus[choice % len(node.gpus)]
    if action == "start":
        job, kind, load = details
        place = {"gpu": gpu, "partition": choice % gpu.partitions}
        node.start(Workload(**place, cgroup=tenants.slurm_job(job), kind=kind, demand=steady(load)))
    elif action == "stop" and node.workloads:
        node.stop(node.workloads[choice % len(node.workloads)].pid)
    elif action == "restart":
        bench.restart_worker()
    elif action == "reset":
        gpu.restart_accumulators()
    elif action == "hang" and not bench.hung.pop(gpu.address, None):
        bench.hung[gpu.address] = "it hung"
    elif action == "silence":
        gpu.firmware = Firmware.TIMES_OUT if gpu.firmware is Firmware.ANSWERS else Firmware.ANSWERS
    elif action == "sleep":
        gpu.suspended = not gpu.suspended
    elif action == "blind":
        node.tree.write("proc/2", {"comm": "kthreadd" if choice % 2 else "sh"})


@pytest.mark.parametrize("kind", NODES)
@settings(max_examples=20)
@given(script=st.lists(actions, min_size=15, max_size=40))
def test_the_parts_add_up_to_the_board(kind, script):
    root = Path(tempfile.mkdtemp(dir="/dev/shm"))
    bench = Lockstep(root, NODES[kind](), rocm=None, max_containers=3)
    billed = defaultdict(float)  # the last value of every counter there has been
    try:
        for action, seconds in [(("wait", 0), 5)] * 3 + script:
            act(bench, *action)
            snapshot = bench.sample(seconds)
            for container in snapshot.containers:
                for use in container.usage:
                    if use.energy_joules is not None:
                        key = container.id, use.gpu, use.partition, use.start_time
                        assert use.energy_joules >= billed[key]
                        billed[key] = use.energy_joules
            readings = snapshot.gpus[0].readings
            if readings and (board := readings.counters).energy_joules is not None:
                parts = sum(billed.values()) + board.unattributed_energy_joules
                assert parts == pytest.approx(board.energy_joules)
    finally:
        bench.close()
        shutil.rmtree(root)


@pytest.mark.parametrize("seed", range(3))
def test_three_containers_in_bursts_of_30_s_are_billed_within_5_percent(new_root, seed):
    assert max(map(abs, errors(new_root(), burst_seconds=30, seed=seed))) < 0.05
