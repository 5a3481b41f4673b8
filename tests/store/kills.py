"""Kills exporters at random moments, and checks what their stores hold: `make test-kills`.

Each victim is a fork that runs the real sampler and store, while findings come and go on its
node. It tells of each finding as it is published. The next victim inherits the folder.
"""

import asyncio
import contextlib
import logging
import multiprocessing
import os
import random
import signal
import sqlite3
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from rocm_exporter import Sampler
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.store.queries import read_history

DURABLE_SECONDS = 1
LONGEST_LIFE_SECONDS = 3


async def live(node, folder, pipe):
    settings = node.settings | {"state_dir": str(folder), "source": "sysfs", "interval": 0.1}
    told, chance = set(), random.Random()
    async with Sampler(**settings) as sampler:
        async for snapshot in sampler:
            for gpu in snapshot.gpus:
                for finding in gpu.health.findings:
                    key = f"{gpu.address} {finding.reason} {finding.since!r}"
                    if finding.state != "unknown" and key not in told:
                        told.add(key)
                        os.write(pipe, f"{time.monotonic()} {key}\n".encode())
            for gpu in node.gpus:
                gpu.hotspot_override = chance.choice([60, 101, 200])
            node.step(chance.uniform(0.1, 0.2))


def kill_one(node, folder, seconds):
    """Returns the findings that it had published, each with its age at the kill."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            os.setpgid(0, 0)
            asyncio.run(live(node, folder, writing))
        finally:
            os._exit(1)
    os.setpgid(pid, pid)
    os.close(writing)
    time.sleep(seconds)
    killed_at = time.monotonic()
    os.killpg(pid, signal.SIGKILL)  # with its worker
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
    with open(reading) as pipe:
        lines = [line.rstrip("\n").split(" ", 1) for line in pipe]
    return [(key, killed_at - float(at)) for at, key in lines]


def kill_many(count, seed):
    """Returns how many findings had to be stored, and the age of the oldest that was not."""
    chance, owed, oldest_lost = random.Random(seed), set(), 0.0
    with tempfile.TemporaryDirectory(dir="/dev/shm") as root, tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(count):
            node = SimulatedNode(Path(root, str(number)), boards(cards.MI300X, 1))
            if chance.random() < 0.7:  # the same boot
                node.tree.write("proc/sys/kernel", {"random/boot_id": "one boot"})
            published = kill_one(node, folder, chance.uniform(0, LONGEST_LIFE_SECONDS))
            stored = {f"{e.gpu} {e.name} {e.start!r}" for e in read_history(folder, None).entries}
            owed |= {key for key, age in published if age > DURABLE_SECONDS}
            assert owed <= stored, f"lost after kill {number}: {owed - stored}"
            oldest_lost = max([oldest_lost, *(age for key, age in published if key not in stored)])
        assert not list(folder.glob("*ruined*"))
        with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection:
            assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return len(owed), oldest_lost


def main(kills, at_once=4):
    logging.disable(logging.WARNING)
    with ProcessPoolExecutor(at_once, multiprocessing.get_context("fork")) as pool:
        results = list(pool.map(kill_many, [kills // at_once] * at_once, range(at_once)))
    owed = sum(count for count, _ in results)
    assert owed, "no victim lived long enough to have a finding"
    print(
        f"{kills // at_once * at_once} kills: the store opened each time, with all {owed} findings "
        f"older than {DURABLE_SECONDS} s; the oldest that was lost was "
        f"{max(age for _, age in results):.3f} s old"
    )


if __name__ == "__main__":
    main(int(sys.argv[1]))
