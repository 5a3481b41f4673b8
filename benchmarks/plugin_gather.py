"""Times the Backend.AI plugin's gather calls for 50 containers. Run it with `make bench-plugin`."""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import AsyncMock

import uvloop

from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from tests.plugin import import_guard
from tests.support.processes import animated

CONTAINERS, PROCESSES, CALLS = 50, 64, 300


async def measure(node, lock):
    from ai.backend.accelerator.rocm.exporter.plugin import RocmPlugin

    from tests.plugin.in_agent.agent import Agent, computer_of, eventually

    plugin = RocmPlugin(node.settings | {"source": "sysfs"}, {})
    await plugin.init()
    try:
        agent = Agent(node, lock, {"rocm": await computer_of(plugin)}, valkey=AsyncMock())
        ctx, gpus = agent.stat_ctx, len(node.gpus)
        sessions = [await agent.create_session(int(n < gpus)) for n in range(CONTAINERS)]
        owners = [sessions[n % gpus] for n in range(PROCESSES)]
        pids = {session.run(0.1).pid: session.id for session in owners}
        calls = {
            "node": partial(plugin.gather_node_measures, ctx),
            "container": partial(plugin.gather_container_measures, ctx, list(node.containers)),
            "process": partial(plugin.gather_process_measures, ctx, pids),
        }
        await eventually(calls["process"], lambda own: own and len(own[0].per_process) == PROCESSES)
        await agent.node_stats()  # fills the agent's tables, which the calls look through
        await agent.container_stats(sessions[0])
        for name, call in calls.items():
            milliseconds = []
            for _ in range(CALLS):
                started = time.thread_time()
                assert await call()
                milliseconds.append((time.thread_time() - started) * 1000)
            cuts = statistics.quantiles(milliseconds, n=100)
            print(f"{gpus:2} GPUs  {name:9}  median {cuts[49]:.2f} ms  p99 {cuts[98]:.2f} ms")
    finally:
        await plugin.cleanup()


if __name__ == "__main__":
    import_guard.install()
    print(f"CPU time of a call, with {CONTAINERS} containers and {PROCESSES} GPU processes")
    for count in (8, CONTAINERS):  # a usual node, and one where every container has a GPU
        with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
            node = SimulatedNode(Path(root), boards(MI300X, count))
            with animated(node, step_seconds=1) as lock:
                uvloop.run(measure(node, lock))
