"""Several slow, hung or deadly reads at once, on the real libamd_smi with real processes."""

import pytest

from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tree import OOPS, ReadFailure
from tests.support.processes import Exporter, animated
from tests.support.real_library import with_troubled_reads


@pytest.fixture
def node(make_node):
    node = make_node(boards(cards.MI300X, 8))
    with animated(node, 0.5) as node.lock:
        yield node


def serving(node, **settings):
    return Exporter.on(node, env=with_troubled_reads(), **settings)


def all_well(snapshot):
    return [(gpu.health.state, gpu.source) for gpu in snapshot.gpus] == [("healthy", "amdsmi")] * 8


def trouble(node, gpus, file, what):
    with node.lock:
        for gpu in gpus:
            node.tree.trouble(f"{gpu.folder}/{file}", what)


def clock(exporter, until):
    """Every snapshot that is served until one meets the condition."""
    seen = []
    exporter.wait(lambda snapshot: seen.append(snapshot) or until(snapshot))
    return seen


def ever_down(snapshots):
    return {gpu.info.index for snapshot in snapshots for gpu in snapshot.gpus if not gpu.up}


def test_four_slow_gpus_are_logged_and_none_is_withheld(node):
    with serving(node, interval=5) as exporter:
        began = exporter.wait(all_well).time
        trouble(node, node.gpus[:4], "gpu_metrics", ReadFailure(milliseconds=2000))
        seen = clock(exporter, lambda s: min(g.last_success_time for g in s.gpus) > began + 14)
        warnings = "".join(line for line in exporter.log.splitlines() if "worker" in line)
    assert ever_down(seen) == set()
    assert [gpu.read_seconds >= 2 for gpu in seen[-1].gpus[4:]] == [False] * 4
    assert all(gpu.address in warnings for gpu in node.gpus[:4])


@pytest.mark.parametrize(("interval", "count"), [(5, 7), (2, 1)])
def test_hung_gpus_never_take_the_others_down(node, interval, count):
    with serving(node, interval=interval) as exporter:
        exporter.wait(all_well)
        with node.lock:
            for gpu in node.gpus[:count]:
                node.tree.hang(f"{gpu.folder}/gpu_metrics")
        states = ["unhealthy"] * count + ["healthy"] * (8 - count)
        seen = clock(exporter, lambda s: [gpu.health.state for gpu in s.gpus] == states)
    assert ever_down(seen) == set(range(count))
    assert seen[-1].exporter.errors["worker_hang"] == count


def test_a_deadly_read_is_counted_and_tried_ever_more_seldom(node):
    """As an oops in the driver, which ends the reader with SIGKILL."""
    with serving(node, interval=0.5) as exporter:
        exporter.wait(all_well)
        trouble(node, node.gpus[2:3], "gpu_metrics", ReadFailure(OOPS))
        snapshot = exporter.wait(lambda _: "tried again in 4 s" in exporter.log)
        deaths = [line for line in exporter.log.splitlines() if "signal 9" in line]
        blamed = exporter.wait(lambda s: s.sequence > snapshot.sequence + 1)
        trouble(node, node.gpus[2:3], "gpu_metrics", None)
        exporter.wait(all_well)
    waits = [line.partition("tried again in ")[2] for line in deaths]
    assert waits == ["60 s", "", "0.5 s", "1 s", "2 s", "4 s"]  # the first is the library's call
    assert blamed.exporter.errors["worker_killed"] == 6
    assert [f.evidence for gpu in blamed.gpus for f in gpu.health.findings] == [
        "a read of its sensors kills the reader"
    ]
