"""Hangs, kills and crashes, on the real libamd_smi with real processes."""

import contextlib
import os
import resource
import signal
import time
from pathlib import Path
from urllib.error import HTTPError

import pytest

from rocm_exporter.simulator import cards, kfd
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tree import ReadFailure
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.processes import Exporter, animated, children, get
from tests.support.real_library import with_troubled_reads
from tests.support.waiting import wait_for


@pytest.fixture
def node(make_node):
    node = make_node(boards(cards.MI300X, 4))
    for gpu in node.gpus:
        node.start(Workload(gpu=gpu, demand=steady(0.5)))
    with animated(node) as node.lock:
        yield node


def serving(node, **options):
    return Exporter.on(node, **{"interval": 0.5, "deadline": 2} | options)


def sources(snapshot):
    return [gpu.up and gpu.source for gpu in snapshot.gpus]


def all_well(snapshot):
    healthy = {gpu.health.state for gpu in snapshot.gpus} == {"healthy"}
    return healthy and sources(snapshot) == ["amdsmi"] * 4


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


def is_running(pid):
    try:
        return state(pid) != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def kill_between_reads(exporter, worker, number):
    """A death within a read is blamed on that read, which is then left out for a minute."""
    exporter.process.send_signal(signal.SIGSTOP)
    try:
        wait_for(lambda: state(exporter.process.pid) == "T" and state(worker) == "S")
        os.kill(worker, number)
    finally:
        exporter.process.send_signal(signal.SIGCONT)


@contextlib.contextmanager
def injected(node, name, gpu):
    fault = contextlib.ExitStack()
    with node.lock:
        fault.enter_context(FAULTS[name](node, gpu))
    try:
        yield
    finally:
        with node.lock:
            fault.close()


@pytest.mark.parametrize("fault", ["unresponsive", "ecc_hang"])
def test_a_hang_sets_only_that_gpu_aside(node, fault):
    with serving(node) as exporter:
        before = exporter.wait(all_well)
        with injected(node, fault, node.gpus[1]):
            hung = exporter.wait(
                lambda s: (
                    sources(s) == ["amdsmi", False, "amdsmi", "amdsmi"]
                    and s.gpus[1].health.findings
                )
            )
            # It is tried again meanwhile, and that stalls the others no more.
            later = exporter.wait(lambda s: s.sequence > hung.sequence + 10)
            scrape = exporter.scrape()
        after = exporter.wait(all_well)
        log = exporter.log
    assert [f.reason for f in later.gpus[1].health.findings] == ["unresponsive"]
    assert [gpu.health.state for gpu in later.gpus] == [
        "healthy",
        "unhealthy",
        "healthy",
        "healthy",
    ]
    assert after.exporter.errors["worker_hang"] == 1
    for family in ("power_watts", "memory_used_bytes", "container_utilization_ratio"):
        assert scrape.by("gpu", family).keys() == {node.gpus[i].address for i in (0, 2, 3)}
    energy = [snapshot.gpus[1].readings.counters.energy_joules for snapshot in (before, after)]
    assert energy[1] > energy[0]
    assert log.count("(unresponsive)") == log.count("unresponsive has cleared") == 1


@pytest.mark.parametrize("file", ["cu_occupancy", "fdinfo"])
def test_a_stalled_read_of_a_process_costs_only_the_shares(node, file):
    gpu = node.gpus[1]
    with node.lock:
        work = node.start(Workload(gpu=gpu, kind="gfx", demand=steady(0.1)))
    with serving(node, interval=1) as exporter, contextlib.ExitStack() as stall:
        exporter.wait(all_well)
        if file == "fdinfo":
            with node.lock:
                for path in (node.root / f"proc/{work.pid}/fdinfo").iterdir():
                    node.tree.hang(str(path.relative_to(node.root)))
        else:
            stall.enter_context(injected(node, "occupancy_hang", gpu))
        stalled = exporter.wait(lambda s: s.exporter.errors["worker_hang"])
        later = exporter.wait(lambda s: s.sequence > stalled.sequence + 3 and all_well(s))
        assert "unresponsive" not in exporter.log
    assert later.gpus[1].readings.sensors.utilization_ratio > 0.4
    shares = {use.gpu: use.utilization_ratio for c in later.containers for use in c.usage}
    assert shares[node.gpus[0].address] == 0.5


def test_a_freeze_of_the_whole_exporter_blames_no_gpu(node):
    """As `docker pause` does, here in the middle of a read."""
    slow = f"{node.gpus[0].folder}/gpu_metrics"
    with serving(node, env=with_troubled_reads()) as exporter:
        exporter.wait(all_well)
        with node.lock:
            node.tree.trouble(slow, ReadFailure(milliseconds=400))
        exporter.wait(lambda s: s.gpus[0].read_seconds > 0.39)
        processes = [exporter.process.pid, *children(exporter.process.pid)]
        for number in (signal.SIGSTOP, signal.SIGCONT):
            for pid in processes:
                os.kill(pid, number)
            time.sleep(4 if number == signal.SIGSTOP else 0)  # twice the deadline
        woken = exporter.snapshot()
        after = exporter.wait(lambda s: s.sequence > woken.sequence + 2 and all_well(s))
        assert "unhealthy" not in exporter.log
    assert not any(after.exporter.errors.values())


def test_several_gpus_hung_from_the_start(node):
    with contextlib.ExitStack() as hangs:
        for gpu in node.gpus[:3]:
            hangs.enter_context(injected(node, "unresponsive", gpu))
        with serving(node) as exporter:
            states = ["unhealthy"] * 3 + ["healthy"]
            exporter.wait(lambda s: [gpu.health.state for gpu in s.gpus] == states)
            hangs.close()
            assert exporter.wait(all_well).exporter.abandoned_workers == 0


def test_a_killed_worker_is_replaced_and_no_counter_falls(node):
    with serving(node) as exporter:
        snapshot = exporter.wait(all_well)
        for kills, number in enumerate([signal.SIGKILL, signal.SIGABRT, signal.SIGKILL], 1):
            wait_for(lambda: len(children(exporter.process.pid)) == 1)
            (worker,) = children(exporter.process.pid)
            kill_between_reads(exporter, worker, number)
            failed = exporter.wait(lambda s, kills=kills: sum(s.exporter.errors.values()) == kills)
            last = snapshot
            snapshot = exporter.wait(
                lambda s, failed=failed: s.sequence > failed.sequence + 1 and all_well(s)
            )
            counters = [s.gpus[0].readings.counters for s in (last, snapshot)]
            assert counters[1].energy_joules > counters[0].energy_joules
        assert snapshot.exporter.errors["worker_crash"] == 1


def test_a_library_that_aborts_at_its_start_is_dropped_and_tried_again(node, tmp_path):
    def allow_cores():
        resource.setrlimit(resource.RLIMIT_CORE, (resource.getrlimit(resource.RLIMIT_CORE)[1],) * 2)

    with node.lock:
        node.tree.write("dev/dri", {"renderD128": "crash"})
    with serving(node, popen={"cwd": tmp_path, "preexec_fn": allow_cores}) as exporter:
        snapshot = exporter.wait(lambda s: sources(s) == ["sysfs"] * 4)
        assert "Aborted" in snapshot.exporter.features["amdsmi"].detail
        with node.lock:
            node.tree.write("dev/dri", {"renderD128": cards.MI300X.name})
        exporter.wait(all_well)
    assert list(tmp_path.iterdir()) == []


def test_a_library_start_that_hangs_delays_neither_http_nor_sysfs(node):
    only_the_library_reads = f"{kfd.KFD}/topology/nodes/1/name"
    with node.lock:
        node.tree.hang(only_the_library_reads)
    with serving(node, deadline=4) as exporter:
        assert get(f"{exporter.url}/healthz") == b"ok\n"
        with pytest.raises(HTTPError, match="503"):
            get(f"{exporter.url}/readyz")
        exporter.wait(lambda s: sources(s) == ["sysfs"] * 4)
        assert get(f"{exporter.url}/readyz") == b"ok\n"
        with node.lock:
            node.tree.release(only_the_library_reads)
        exporter.wait(all_well)


def test_a_ras_line_brings_an_ecc_read_at_once(node):
    with serving(node, interval=3600) as exporter:
        exporter.wait(all_well)
        with injected(node, "ecc_uncorrectable", node.gpus[2]):
            gpu = exporter.wait(lambda s: s.sequence > 1).gpus[2]
    assert gpu.health.findings[0].reason == "ecc_uncorrectable"


def test_a_lost_gpu_comes_back_with_no_restart(node):
    with serving(node) as exporter:
        exporter.wait(all_well)
        with injected(node, "lost", node.gpus[0]):
            exporter.wait(lambda s: sources(s) == [False] + ["amdsmi"] * 3)
        exporter.wait(all_well)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_no_worker_outlives_the_exporter_even_in_a_hung_read(node, number):
    with serving(node, deadline=600) as exporter:
        exporter.wait(all_well)
        with injected(node, "unresponsive", node.gpus[0]):
            wait_for(lambda: len(children(exporter.process.pid)) == 2)  # the hung one and the next
            exporter.wait(lambda s: sources(s) == [False] + ["amdsmi"] * 3)
            workers = children(exporter.process.pid)
            assert len(workers) == 2
            exporter.process.send_signal(number)
            assert exporter.process.wait(30) == (-number if number == signal.SIGKILL else 0)
            wait_for(lambda: not any(map(is_running, workers)))
        assert "Traceback" not in exporter.log
