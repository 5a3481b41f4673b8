"""Real processes of other users, seen without the rights to read their files."""

import os
import re
import subprocess

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.components import CHECKOUT, unavailable
from tests.support.processes import COMMAND, Exporter, animated, variables


@pytest.fixture
def node(make_node):
    """A node on which a real process of another user holds VRAM."""
    if os.geteuid():
        unavailable("needs root, to start a process as another user")
    node = make_node(boards(cards.MI300X, 1))
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, user=65534) as holder:
        node.start(Workload(gpu=node.gpus[0], kind="memory", demand=steady(0), pid=holder.pid))
        with animated(node):
            yield node


def scrape_with(node, *wrapper):
    settings = variables(**node.settings | {"procfs": "/proc", "interval": 0.3})
    with Exporter([*wrapper, COMMAND], settings) as exporter:
        exporter.wait(lambda snapshot: snapshot.sequence > 3)
        seen = exporter.scrape(), exporter.log
        exporter.process.kill()  # unshare would ignore SIGTERM
        return seen


def test_without_the_rights_memory_is_known_and_idleness_is_not(node):
    scrape, log = scrape_with(node, "setpriv", "--bounding-set=-all", "--inh-caps=-all")
    assert scrape.value("container_memory_used_bytes") == 2 * GIB
    assert scrape.value("container_utilization_ratio") is None  # it might be decoding video
    assert scrape.value("exporter_feature_up", feature="drm_clients") == 0
    assert log.count("CAP_SYS_PTRACE") == 1


def test_the_systemd_units_capabilities_are_enough(node):
    unit = (CHECKOUT / "systemd/rocm-exporter.service").read_text()
    names = re.search(r"^CapabilityBoundingSet=(.*)", unit, re.MULTILINE)[1].lower().split()
    allowed = ",".join(name.replace("cap_", "+") for name in names)
    # Root's own processes here may have more capabilities, which CAP_SYS_PTRACE overrides.
    scrape, _ = scrape_with(node, "setpriv", f"--bounding-set=-all,{allowed}", "--inh-caps=-all")
    assert scrape.value("container_utilization_ratio") == 0
    assert scrape.value("exporter_feature_up", feature="drm_clients") == 1


def test_in_a_pid_namespace_of_its_own(node):
    scrape, log = scrape_with(node, "unshare", "--pid", "--mount-proc", "--kill-child")
    assert not scrape.all("container_memory_used_bytes")
    assert scrape.value("exporter_feature_up", feature="processes") == 0
    assert log.count("PID namespace") == 1
