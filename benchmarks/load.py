"""A busy simulated node, and what a process tree costs."""

import asyncio
import contextlib
import os
import re
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.nics import NicCard
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.workloads import Workload, add_process, wave
from tests.support.processes import children

PROCESSES_PER_CONTAINER = 8


@contextlib.contextmanager
def empty_node(
    gpus: list[SimulatedGpu], nic_card: NicCard | None = None
) -> Iterator[SimulatedNode]:
    """With a Docker API, on `docker.sock` in its root."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root:
        node, loop = SimulatedNode(Path(root), gpus, nic_card=nic_card), asyncio.new_event_loop()
        engine = loop.run_until_complete(tenants.serve_docker_api(node))
        thread = threading.Thread(target=loop.run_forever)
        thread.start()
        try:
            yield node
        finally:
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.run_until_complete(engine.cleanup())
            loop.close()


def fill(node: SimulatedNode, bystanders: int = 0, *, spread: bool = False) -> None:
    """A container for each GPU or partition. With `spread`, its processes are on eight of them."""
    units = [(gpu, partition) for gpu in node.gpus for partition in range(gpu.partitions)]
    for index in range(len(units)):
        own = [
            units[(index + step * spread) % len(units)] for step in range(PROCESSES_PER_CONTAINER)
        ]
        cgroup = tenants.docker(node, f"tenant-{index}", holds=list(dict.fromkeys(own)))
        for gpu, partition in own:
            demand = wave(0.08, 0.04, 30, index / 7)
            node.start(Workload(gpu=gpu, partition=partition, cgroup=cgroup, demand=demand))
    for pid in range(100_000, 100_000 + bystanders):
        add_process(node.tree, pid, "bash", "/user.slice")


def family(pid: int) -> list[int]:
    return [pid, *children(pid)]


def own_cpu_seconds(pid: int) -> float:
    """From the process's CPU clock (clock_getcpuclockid)."""
    return time.clock_gettime(~pid << 3 | 2)


def cpu_seconds(pid: int) -> float:
    """Of the process and its live children."""
    return sum(map(own_cpu_seconds, family(pid)))


def memory_mib(pid: int, kind: str = "Pss") -> float:
    rollups = "".join(Path(f"/proc/{member}/smaps_rollup").read_text() for member in family(pid))
    return sum(map(int, re.findall(rf"^{kind}: +(\d+)", rollups, re.MULTILINE))) / 1024


def descriptors(pid: int) -> int:
    """Less one for each live file of the node that is kept open, since those follow the load."""
    count = 0
    for member in family(pid):
        targets = [os.path.realpath(link) for link in Path(f"/proc/{member}/fd").iterdir()]
        kept = {each for each in targets if re.search(r"/sys/|./proc/", each)}
        count += len(targets) - sum(not each.endswith(" (deleted)") for each in kept)
    return count
