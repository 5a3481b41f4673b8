import shutil
import tarfile
from pathlib import Path

import pytest

from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import PROFILES
from tests.guest.unit import Unit
from tests.support.processes import animated


@pytest.fixture
def node():
    """Two running MI300X. Hold `node.lock` while changing them."""
    node = SimulatedNode(Path("/run/node"), PROFILES["mi300x"]()[:2])
    with animated(node, step_seconds=1) as node.lock:
        yield node
    shutil.rmtree(node.root)


@pytest.fixture
def unit():
    """Installed, and not started. Ask for it after `node`, so that it stops first."""
    unit = Unit()
    yield unit
    unit.remove()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    try:
        return (yield)
    except BaseException:
        if unit := item.funcargs.get("unit"):
            print(unit.log)
        raise


@pytest.fixture(scope="session")
def busybox():
    """An archive for `docker import` or `podman import`."""
    with tarfile.open("/run/busybox.tar", "w") as archive:
        archive.add("/usr/bin/busybox", "busybox")
    return archive.name
