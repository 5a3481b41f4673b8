import asyncio
import logging
import os
import sys
from decimal import Decimal
from functools import partial

import pytest

from rocm_exporter.simulator.amdgpu import DRIVER_VRAM_BYTES
from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter_backendai.boards import find_boards
from rocm_exporter_backendai.settings import read_settings
from tests.plugin.in_agent.agent import SPLITS_NODES, agent_on, eventually, near, pair, utilization
from tests.plugin.nodes import stray_load
from tests.support.processes import Exporter, children, free_port, variables
from tests.support.waiting import until

SHARED = {"rocm_mem", "rocm_util", "gpu_power_util"}


def exporter_on(node, port, interval):
    command = [sys.executable, "-c", "from rocm_exporter.cli.main import main; main()"]
    settings = node.settings | {"sysfs": "/sys", "listen": f"127.0.0.1:{port}"}
    return Exporter(command, variables(**settings, interval=interval))


def returns_without_waiting(call):
    with pytest.raises(StopIteration):
        call.send(None)


async def test_node_and_device_figures_have_true_capacities(make_node):
    node = make_node(boards(MI300X, 8))
    for gpu in node.gpus:
        node.start(Workload(gpu=gpu, demand=steady(0.5), vram_bytes=GIB))
        gpu.hotspot_override = 60
    node.gpus[3].hotspot_override = 71
    node.step(1)
    async with agent_on(node) as agent:
        stats = await eventually(agent.node_stats, lambda s: near(s["node"]["rocm_util"], 400))
    total, first = stats["node"], {k: v[node.gpus[0].serial] for k, v in stats["devices"].items()}
    assert (pair(total["rocm_util"])[1], pair(first["rocm_util"])[1]) == (800, 100)
    assert float(total["rocm_util"]["pct"]) == pytest.approx(50, abs=0.2)
    assert pair(first["rocm_mem"]) == (GIB + DRIVER_VRAM_BYTES, MI300X.memory_bytes)
    assert pair(total["rocm_mem"]) == (8 * (GIB + DRIVER_VRAM_BYTES), 8 * MI300X.memory_bytes)
    watts = sum(gpu.watts for gpu in node.gpus)
    assert pair(total["rocm_power"]) == (pytest.approx(watts, rel=0.02), 8 * MI300X.cap_watts)
    assert pair(first["rocm_temperature"]) == (60, MI300X.sensors[2][1])
    assert pair(total["rocm_temperature"]) == (71, MI300X.sensors[2][1])
    assert {key: stored["unit_hint"] for key, stored in total.items()} == {
        "rocm_mem": "bytes",
        "rocm_util": "percent",
        "rocm_power": "W",
        "rocm_temperature": "Celsius",
    }
    assert {key for key in total["rocm_mem"] if "." in key} == {"stats.max"}
    assert {key for key in total["rocm_util"] if "." in key} == {"stats.avg", "stats.max"}


async def test_an_agent_with_half_the_node_reports_the_whole_temperature(make_node):
    node = make_node(boards(MI300X, 2))
    node.gpus[0].hotspot_override = 80
    async with agent_on(node) as agent:
        agent.share = Decimal("0.5")
        stats = await eventually(
            agent.node_stats, lambda s: near(s["node"]["rocm_temperature"], 80)
        )
        assert pair(stats["node"]["rocm_util"]) == (0, 100 if SPLITS_NODES else 200)


async def test_the_dies_of_a_board_add_up(make_node):
    async with agent_on(make_node(PROFILES["mi250x"]()[:2])) as agent:
        session = await agent.create_session(1)
        first, second = session.gpus
        assert (await agent.slots(), len(session.device_files)) == (1, 3)
        session.run(0.2, first, vram_bytes=GIB)
        session.run(0.6, second, vram_bytes=2 * GIB)
        own = await utilization(agent, session, 80)
        assert pair(own["rocm_mem"]) == (3 * GIB, 2 * first.card.memory_bytes)
        stats = await eventually(agent.node_stats, lambda s: near(s["node"]["rocm_util"], 80))
        board = {key: pair(devices[first.serial]) for key, devices in stats["devices"].items()}
        assert board["rocm_mem"] == (3 * GIB + 2 * DRIVER_VRAM_BYTES, 2 * first.card.memory_bytes)
        assert (board["rocm_util"][1], board["rocm_power"][1]) == (200, first.card.cap_watts)


async def test_containers_and_processes_get_their_own_shares(make_node):
    node = make_node(boards(MI300X, 4))
    async with agent_on(node) as agent:
        busy, idle, cpu_only = [await agent.create_session(count) for count in (2, 1, 0)]
        vanished = await agent.create_session(1)
        del agent.kernel_registry[vanished.kernel_id]
        node.containers["gone from Docker too"] = {}
        trainer = busy.run(0.8, vram_bytes=10 * GIB)
        loader = busy.run(0, kind="memory", vram_bytes=GIB)
        with agent.lock:  # a process of the host's, on the GPU that the idle session holds
            node.start(Workload(gpu=idle.gpus[0], demand=steady(0.9)))

        await eventually(
            partial(agent.container_stats, busy),
            lambda stats: (
                {key: pair(stored) for key, stored in stats.items()}
                == {
                    "rocm_mem": (11 * GIB, 2 * MI300X.memory_bytes),
                    "rocm_util": (pytest.approx(80, abs=1), 200),
                    "gpu_power_util": (
                        pytest.approx(100 * busy.gpus[0].watts / (2 * MI300X.cap_watts), rel=0.02),
                        100,
                    ),
                }
            ),
        )
        assert agent.series("container", kernel_id=busy.kernel_id)["rocm_mem"] == 11 * GIB
        assert {key: pair(s) for key, s in (await utilization(agent, idle, 0)).items()} == {
            "rocm_mem": (0, MI300X.memory_bytes),
            "rocm_util": (0, 100),
            "gpu_power_util": (0, 100),
        }
        assert await agent.container_stats(cpu_only) == {}
        assert agent.docker_requests == []

        processes = await eventually(
            partial(agent.process_stats, busy), lambda s: near(s[trainer.pid]["rocm_util"], 80)
        )
        assert {pid: pair(own["rocm_mem"]) for pid, own in processes.items()} == {
            trainer.pid: (10 * GIB, MI300X.memory_bytes),
            loader.pid: (GIB, MI300X.memory_bytes),
        }
        assert pair(processes[loader.pid]["rocm_util"]) == (0, 100)

        with agent.lock:
            node.stop(trainer.pid)
        await utilization(agent, busy, 0)


async def test_a_hung_gpu_delays_nothing_and_leaves_its_session_the_last_value(make_node):
    node = make_node(boards(MI300X, 2))
    async with agent_on(node, deadline=2) as agent:
        unlucky, other = await agent.create_session(1), await agent.create_session(1)
        (gpu,), plugin, ctx = unlucky.gpus, agent.plugin, agent.stat_ctx
        other.run(0.5)
        work = unlucky.run(0.7)
        await utilization(agent, unlucky, 70)
        await eventually(agent.node_stats, lambda s: s["devices"]["rocm_util"][gpu.serial])
        await eventually(agent.hwinfo, lambda info: info["status"] == "healthy")
        hang = FAULTS["unresponsive"](node, gpu)
        with agent.lock:
            hang.__enter__()
        info = await eventually(
            agent.hwinfo, lambda info: f"{gpu.address} is unhealthy" in (info["status_info"] or "")
        )
        assert info["status"] == "degraded"
        assert info["metadata"][f"{gpu.address}.unresponsive"].endswith("(action: reset)")
        returns_without_waiting(plugin.gather_node_measures(ctx))
        returns_without_waiting(plugin.gather_container_measures(ctx, [unlucky.id, other.id]))
        returns_without_waiting(plugin.gather_process_measures(ctx, {}))
        returns_without_waiting(plugin.extra_info())

        await utilization(agent, other, 50)
        assert agent.series("container", kernel_id=other.kernel_id).keys() == SHARED
        stored = await agent.container_stats(unlucky)
        assert stored.keys() == SHARED and near(stored["rocm_util"], 70)
        assert agent.series("container", kernel_id=unlucky.kernel_id).keys() == SHARED
        stats = await eventually(agent.node_stats, lambda s: near(s["node"]["rocm_util"], 50))
        assert pair(stats["node"]["rocm_util"])[1] == 100
        assert {serial for own in stats["devices"].values() for serial in own} == {
            *other.device_ids
        }
        assert agent.series("device", device_id=gpu.serial) == {}

        with agent.lock:
            node.stop(work.pid)
            hang.__exit__(None, None, None)
        await utilization(agent, unlucky, 0)


async def test_a_gpu_hung_from_the_start_keeps_its_slot_and_leaves_no_process(make_node):
    node = make_node(boards(MI300X, 2))
    with FAULTS["unresponsive"](node, node.gpus[0]):
        async with agent_on(node, deadline=1, withhold_unhealthy="false") as agent:
            session = await agent.create_session(2)
            assert session.device_ids == [gpu.serial for gpu in node.gpus]
            await eventually(agent.node_stats, lambda stats: stats["node"])
            stored = await agent.container_stats(session)
            assert pair(stored["rocm_util"]) == (100, 200)  # not the idle GPU's 0
            assert children(os.getpid())
        assert children(os.getpid()) == []


async def test_a_survey_that_is_cut_short_leaves_no_process(make_node):
    survey = asyncio.create_task(find_boards(read_settings(make_node([]).settings, {})))
    while not children(os.getpid()):  # noqa: ASYNC110 - it lives for under a second
        await asyncio.sleep(0.02)
    survey.cancel()
    await asyncio.wait([survey])
    assert survey.cancelled() and children(os.getpid()) == []


async def test_it_samples_by_itself_while_the_exporter_is_away(make_node, caplog):
    caplog.set_level(logging.INFO, "ai.backend")  # the agent's default
    node, port = make_node(boards(MI300X, 2)), free_port()

    async def lowest_until(condition):
        """Of the session's utilization, in every pass of the agent's."""
        seen = []

        async def read():
            seen.append(float((await agent.container_stats(session))["rocm_util"]["current"]))

        await eventually(read, lambda _: condition())
        return min(seen)

    async with agent_on(node, exporter_url=f"http://127.0.0.1:{port}") as agent:
        session = await agent.create_session(1)  # with nothing at that URL yet
        work = session.run(0.42)
        await utilization(agent, session, 42)
        for load in (0.6, 0.8):
            with exporter_on(node, port, interval=2) as exporter:
                alone = [exporter.process.pid]  # with no sampler of ours
                assert await lowest_until(lambda a=alone: children(os.getpid()) == a) > 41
                assert f":{port}" not in ((await agent.hwinfo())["status_info"] or "")
            assert await lowest_until(lambda: children(os.getpid()) and agent.snapshot.gpus) > 41
            work.demand = steady(load)
            stored = await utilization(agent, session, 100 * load)
            assert float(stored["rocm_util"]["stats.max"]) <= 100 * load + 1
            info = await eventually(agent.hwinfo, lambda info: info["status"] == "healthy")
            assert f":{port} gives no fresh readings" in info["status_info"]
    assert caplog.text.count("so the ROCm plugin samples by itself") == 3
    assert caplog.text.count("is back, and the ROCm plugin reads it again") == 2


async def test_load_with_no_process_on_one_board_costs_a_session_nothing(make_node, caplog):
    async with agent_on(make_node(boards(MI300X, 2))) as agent:
        session = await agent.create_session(2)
        session.run(0.9, vram_bytes=GIB)
        with agent.lock:
            stray_load(agent.node, session.gpus[1], 0.08)
        stored = await utilization(agent, session, 98)
        assert (stored.keys(), pair(stored["rocm_mem"])[0]) == (SHARED, GIB)
        assert f"container {session.id[:12]}: rocm_util is the reading of a device" in caplog.text


async def test_a_restarted_agent_has_a_busy_sessions_figure_in_its_first_pass(make_node):
    node = make_node(boards(MI300X, 2))
    async with agent_on(node) as agent:
        busy, idle = await agent.create_session(1), await agent.create_session(1)
        busy.run(0.42)
        await utilization(agent, busy, 42)
    async with agent_on(node, interval=5) as agent:
        await agent.adopt(busy)
        await agent.adopt(idle)
        assert near((await agent.container_stats(busy))["rocm_util"], 42)
        assert (await agent.container_stats(idle))["rocm_util"]["pct"] == "0"


async def test_a_process_loses_its_figures_with_its_gpu(make_node):
    async with agent_on(make_node(boards(MI300X, 2)), deadline=1) as agent:
        session = await agent.create_session(1)
        pid = session.run(0.5).pid
        await eventually(partial(agent.process_stats, session), lambda s: s[pid]["rocm_util"])
        with agent.fault("unresponsive", session.gpus[0]):
            await until(lambda: not agent.snapshot.processes)
            await agent.process_stats(session)
            assert agent.stat_ctx.process_metrics[session.id][pid] == {}
            assert agent.series("process") == {}


async def test_a_containers_power_can_be_left_out(make_node):
    async with agent_on(make_node(boards(MI300X, 1)), container_power="false") as agent:
        session = await agent.create_session(1)
        session.run(0.5)
        assert (await utilization(agent, session, 50)).keys() == {"rocm_mem", "rocm_util"}
        assert "rocm_power" in (await agent.node_stats())["node"]
