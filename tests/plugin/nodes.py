"""What the plugin's tests do to a simulated node."""

from contextlib import contextmanager

from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter_backendai.boards import survey
from rocm_exporter_backendai.sessions import Sessions
from rocm_exporter_backendai.slots import Slots

ONE, TWO = tenants.container_id("one"), tenants.container_id("two")


def survey_of(node):
    return survey(node.settings["sysfs"], node.settings["procfs"])


def slots_of(node, mask="", **options):
    return Slots(survey_of(node).boards, mask, **options)


def start(node, name, gpu, load, **details):
    cgroup = tenants.docker(node, name)
    return node.start(Workload(gpu=gpu, demand=steady(load), cgroup=cgroup, **details))


def stray_load(node, gpu, load, **details):
    """Load that no process accounts for."""
    work = node.start(Workload(gpu=gpu, demand=steady(load), vram_bytes=0, **details))
    node.tree.remove(f"proc/{work.pid}")
    return work


def by_container(figures, ids, sessions=None, now=0):
    """`ids` has the device ids of each container."""
    held = {container: figures.slots.held(own, ()) for container, own in ids.items()}
    return (sessions or Sessions()).report(figures, held, now)


@contextmanager
def injected(name, node, gpu, lock):
    """A fault on a node that is running in real time."""
    fault = FAULTS[name](node, gpu)
    with lock:
        fault.__enter__()
    try:
        yield
    finally:
        with lock:
            fault.__exit__(None, None, None)
