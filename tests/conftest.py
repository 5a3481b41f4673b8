import gc
import shutil
import signal
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import PROFILES
from tests.support.lockstep import Lockstep

settings.register_profile("untimed", deadline=None, derandomize=True)
settings.load_profile("untimed")
# A shell ignores SIGINT in a background job, and the commands that we test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all the tests and all that they import


@pytest.fixture
def new_root():
    """Makes folders for simulated nodes: in memory, and short enough for a socket's path."""
    roots = []

    def make():
        roots.append(Path(tempfile.mkdtemp(prefix="node-", dir="/dev/shm")))
        return roots[-1]

    yield make
    for root in roots:
        shutil.rmtree(root)


def _gpus(gpus):
    return PROFILES[gpus]() if isinstance(gpus, str) else gpus


@pytest.fixture
def make_node(new_root):
    """Takes a profile's name, or a list of GPUs."""
    nodes = []

    def make(gpus="mi300x", **options):
        nodes.append(SimulatedNode(new_root(), _gpus(gpus), **options))
        return nodes[-1]

    yield make
    for node in nodes:
        node.tree.release_all()


@pytest.fixture
def lockstep(new_root):
    """Takes a profile's name, or a list of GPUs."""
    made = []

    def make(gpus="mi300x", **options):
        made.append(Lockstep(new_root(), _gpus(gpus), **options))
        return made[-1]

    yield make
    for each in made:
        each.close()
        each.close_store()
