"""The library class, and the failures that the real libamd_smi cannot be made to show."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import time

import pytest

from rocm_exporter import Sampler
from rocm_exporter.simulator import cards
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.processes import animated, children
from tests.support.stand_in import add_to_wrapper, stand_in_rocm
from tests.support.waiting import until


@pytest.fixture
def node(make_node):
    node = make_node(boards(cards.MI300X, 3))
    with animated(node) as node.lock:
        yield node


def sampler_of(node, **settings):
    return Sampler(**node.settings | {"interval": 0.3, "rocm_path": stand_in_rocm(node)} | settings)


def sabotage(node, statement):
    """Have the stand-in library run a statement whenever it reads a table."""
    add_to_wrapper(
        node,
        "import os, time\n"
        "def _sabotaged(address, pointer):\n"
        f"    {statement}\n"
        "    return _fill_table(address, pointer)\n"
        "amdsmi_wrapper.amdsmi_get_gpu_metrics_info = _sabotaged\n",
    )


def sources(sampler):
    return [gpu.up and gpu.source for gpu in sampler.snapshot.gpus]


@pytest.mark.parametrize("turns", range(4))
async def test_it_stops_even_at_the_moment_when_the_store_opens(node, tmp_path, turns):
    others = children(os.getpid())
    async with asyncio.timeout(30), sampler_of(node, state_dir=str(tmp_path)):
        await asyncio.sleep(0)
        time.sleep(0.5)  # noqa: ASYNC251 - the store's thread answers while the loop stands still
        for _ in range(turns):
            await asyncio.sleep(0)
    assert children(os.getpid()) == others


def test_the_worker_imports_no_server():
    code = "import sys, rocm_exporter.hardware.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "msgspec" in modules
    assert not {"asyncio", "aiohttp", "click"} & set(modules)


async def test_snapshots_come_to_every_reader_and_end_with_the_block(node):
    async def sequences():
        return [snapshot.sequence async for snapshot in sampler]

    others = children(os.getpid())
    async with sampler_of(node) as sampler:
        assert (sampler.snapshot.sequence, sampler.snapshot.gpus) == (0, ())
        readers = asyncio.gather(sequences(), sequences())
        await until(lambda: sampler.snapshot.sequence > 3)
        assert sampler.snapshot.gpus[0].address == "0000:05:00.0"
    first, second = await readers
    assert first[:3] == second[:3] == [1, 2, 3]
    assert children(os.getpid()) == others


@pytest.mark.parametrize("settings", [{"interval": 0}, {"intervall": 1}, {"health": {"x": 1}}])
def test_a_wrong_keyword_is_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        Sampler(**settings)


async def test_a_steady_state_logs_nothing(node, caplog):
    caplog.set_level(logging.INFO)
    node.gpus[0].bad_pages = "P"
    await asyncio.sleep(0.3)
    async with sampler_of(node, kmsg="/nonexistent") as sampler:
        await until(lambda: sources(sampler) == ["amdsmi"] * 3 and "pages_pending" in caplog.text)
        lines, sequence = len(caplog.records), sampler.snapshot.sequence
        await until(lambda: sampler.snapshot.sequence > sequence + 4)
    assert len(caplog.records) == lines
    assert caplog.text.count("kernel_log does not work") == 1


async def test_with_no_gpu_it_says_why_and_looks_again(make_node):
    gpus = boards(cards.MI300X, 1)
    gpus[0].on_bus = False
    node = make_node(gpus)
    async with sampler_of(node) as sampler:
        await until(lambda: sampler.snapshot.sequence)
        assert sampler.snapshot.gpus == ()
        assert "no AMD GPU" in sampler.snapshot.exporter.features["driver"].detail
        gpus[0].on_bus = True
        node.replug(gpus[0])
        await until(lambda: sources(sampler) == ["amdsmi"])


@pytest.mark.parametrize("statement", ["os.abort()", "1 / 0", "time.sleep(600)"])
async def test_a_call_that_keeps_failing_is_dropped_for_that_gpu(node, statement):
    sabotage(node, f"address == {node.gpus[1].address!r} and {statement}")
    async with sampler_of(node, deadline=2) as sampler:
        await until(lambda: "stalled" in str([gpu.source_note for gpu in sampler.snapshot.gpus]))
        await until(lambda: sources(sampler) == ["amdsmi", "sysfs", "amdsmi"])
        assert sampler.snapshot.gpus[1].info.uuid  # the library's other calls go on


async def test_a_call_that_crashes_on_every_gpu(node):
    sabotage(node, "os.abort()")
    async with sampler_of(node) as sampler:
        await until(lambda: sampler.snapshot.exporter.errors.get("worker_crash") == 3)
        await until(lambda: sources(sampler) == ["sysfs"] * 3)


async def test_a_worker_that_cannot_be_started_is_named(monkeypatch):
    monkeypatch.setattr(sys, "executable", "/nonexistent")
    async with Sampler(kmsg="off", interval=0.1, deadline=0.5) as sampler:
        await until(lambda: sampler.snapshot.sequence)
        assert "could not be started" in sampler.snapshot.exporter.features["worker"].detail
        assert not sampler.snapshot.node_read


@pytest.fixture
def unkillable(monkeypatch):
    """The workers that were sent SIGKILL, which they ignore, as in uninterruptible sleep."""
    processes = []

    def kill(process):
        processes.append(process)

    monkeypatch.setattr(subprocess.Popen, "kill", kill)
    yield processes
    for process in processes:
        process.send_signal(signal.SIGKILL)
        process.wait()


async def test_unkillable_workers_are_capped_and_do_not_block_shutdown(node, unkillable):
    with node.lock:
        node.tree.hang(f"{node.gpus[0].folder}/gpu_metrics")
    async with sampler_of(node, deadline=1) as sampler:
        await until(lambda: sampler.snapshot.exporter.abandoned_workers == 2)
        sequence = sampler.snapshot.sequence
        await until(lambda: sampler.snapshot.sequence > sequence + 12)
        assert sampler.snapshot.exporter.abandoned_workers == 2
        await until(lambda: sources(sampler) == [False, "amdsmi", "amdsmi"])
    assert sum(process.poll() is None for process in unkillable) >= 2


async def test_a_stall_in_proc_blames_no_gpu(node):
    with node.lock:
        work = node.start(Workload(gpu=node.gpus[0], demand=steady(0.5)))
        node.tree.hang(f"proc/{work.pid}/cgroup")
    async with sampler_of(node, deadline=1) as sampler:
        await until(lambda: sources(sampler) == ["amdsmi"] * 3)
        snapshot = sampler.snapshot
    assert {gpu.health.state for gpu in snapshot.gpus} == {"healthy"}
    assert not snapshot.exporter.features["processes"].up
    assert not snapshot.gpus[0].processes_known


async def test_a_library_start_that_keeps_hanging_does_not_use_up_the_workers(node, unkillable):
    add_to_wrapper(node, "import time\ntime.sleep(600)\n")
    async with sampler_of(node, deadline=0.25, interval=0.1) as sampler:
        await until(lambda: sampler.snapshot.exporter.abandoned_workers >= 2)
        sequence = sampler.snapshot.sequence
        await until(lambda: sampler.snapshot.sequence > sequence + 40)
        assert sum(process.poll() is None for process in unkillable) == 2
