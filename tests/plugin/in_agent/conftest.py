import importlib
import inspect
import os
import shutil
from pathlib import Path

import pytest
import uvloop

from rocm_exporter.simulator.node import SimulatedNode
from tests.plugin import import_guard


async def _import_agent():
    importlib.import_module("tests.plugin.in_agent.agent")


import_guard.install()
uvloop.run(_import_agent())


def pytest_pyfunc_call(pyfuncitem):
    """Run each test on uvloop, as the agent runs."""
    test = pyfuncitem.obj
    uvloop.run(test(**{n: pyfuncitem.funcargs[n] for n in inspect.signature(test).parameters}))
    return True


@pytest.fixture
def make_node():
    """Takes a list of GPUs. Every node has the one root whose folders are mounted."""
    root, nodes = Path(os.environ["NODE_ROOT"]), []

    def make(gpus, **options):
        nodes.append(SimulatedNode(root, gpus, **options))
        return nodes[-1]

    yield make
    for node in nodes:
        node.tree.release_all()
    # Not all of dev, which has the machine's /dev/shm mounted in it.
    for folder in (*root.glob("sys/*"), root / "dev/dri", root / "proc"):
        shutil.rmtree(folder, ignore_errors=True)
    (root / "dev/kfd").unlink(missing_ok=True)
