import asyncio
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
from tests.plugin.in_agent.agent import SPLITS_NODES, agent_on, eventually
from tests.support.processes import Exporter, children, free_port, variables

SHARED = {"rocm_mem", "rocm_util", "rocm_power"}


def pair(stored):
    return float(stored["current"]), float(stored["capacity"])


def near(stored, value):
    return float(stored["current"]) == pytest.approx(value, abs=1)


def utilization(agent, session, percent):
    stats = partial(agent.container_stats, session)
    return eventually(stats, lambda stored: near(stored["rocm_util"], percent))


def exporter_on(node, port):
    command = [sys.executable, "-c", "from rocm_exporter.cli.main import main; main()"]
    settings = node.settings | {"sysfs": "/sys", "interval": 0.25, "listen": f"127.0.0.1:{port}"}
    return Exporter(command, variables(**settings))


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
                    "rocm_power": (
                        pytest.approx(busy.gpus[0].watts, rel=0.02),
                        2 * MI300X.cap_watts,
                    ),
                }
            ),
        )
        assert agent.series("container", kernel_id=busy.kernel_id)["rocm_mem"] == 11 * GIB
        assert {key: pair(s) for key, s in (await utilization(agent, idle, 0)).items()} == {
            "rocm_mem": (0, MI300X.memory_bytes),
            "rocm_util": (0, 100),
            "rocm_power": (0, MI300X.cap_watts),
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


async def test_a_hung_gpu_delays_nothing_and_costs_only_its_own_figures(make_node):
    node = make_node(boards(MI300X, 2))
    async with agent_on(node, deadline=2) as agent:
        unlucky, other = await agent.create_session(1), await agent.create_session(1)
        (gpu,), plugin, ctx = unlucky.gpus, agent.plugin, agent.stat_ctx
        other.run(0.5)
        await utilization(agent, unlucky, 0)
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
        await eventually(partial(agent.container_stats, unlucky), lambda stored: stored == {})
        stats = await eventually(agent.node_stats, lambda s: near(s["node"]["rocm_util"], 50))
        assert pair(stats["node"]["rocm_util"])[1] == 100
        assert {serial for own in stats["devices"].values() for serial in own} == {
            *other.device_ids
        }
        assert agent.series("device", device_id=gpu.serial) == {}

        with agent.lock:
            hang.__exit__(None, None, None)
        await utilization(agent, unlucky, 0)


async def test_a_gpu_hung_from_the_start_keeps_its_slot_and_leaves_no_process(make_node):
    node = make_node(boards(MI300X, 2))
    with FAULTS["unresponsive"](node, node.gpus[0]):
        async with agent_on(node, deadline=1) as agent:
            session = await agent.create_session(2)
            assert session.device_ids == [gpu.serial for gpu in node.gpus]
            await eventually(agent.node_stats, lambda stats: stats["node"])
            assert await agent.container_stats(session) == {}  # not the idle GPU's 0
            assert children(os.getpid())
        assert children(os.getpid()) == []


async def test_an_idle_zero_does_not_outlive_the_exporter(make_node):
    node, port = make_node(boards(MI300X, 2)), free_port()
    async with agent_on(node, exporter_url=f"http://127.0.0.1:{port}") as agent:
        session = await agent.create_session(1)  # with nothing at that URL yet
        waiting, stats = session.run(0), partial(agent.container_stats, session)
        assert (await agent.slots(), await stats()) == (2, {})
        for _ in range(2):
            with exporter_on(node, port) as exporter:
                await utilization(agent, session, 0)
                await eventually(agent.node_stats, lambda s: s["node"])
                await eventually(partial(agent.process_stats, session), lambda s: s[waiting.pid])
                assert children(os.getpid()) == [exporter.process.pid]  # and no sampler of ours
            await eventually(stats, lambda stored: stored == {})
            await eventually(agent.node_stats, lambda s: s == {"node": {}, "devices": {}})
            await agent.process_stats(session)
            assert agent.stat_ctx.process_metrics[session.id][waiting.pid] == {}
            assert [agent.series(level) for level in ("device", "container", "process")] == [{}] * 3
            info = await eventually(agent.hwinfo, lambda i: f":{port}" in i["status_info"])
            assert info["status"] == "unavailable"


async def test_an_outage_of_our_own_sampler_takes_back_only_our_figures(make_node):
    async with agent_on(make_node(boards(MI300X, 1))) as agent:
        session = await agent.create_session(1)
        await utilization(agent, session, 0)
        tables = agent.stat_ctx.kernel_metrics[session.kernel_id]
        tables["cpu_util"] = tables["rocm_util"]  # as another plugin's would lie there
        (sampling,) = [
            t for t in asyncio.all_tasks() if t.get_coro().__qualname__ == "Sampler._run"
        ]
        sampling.cancel()
        await eventually(partial(agent.container_stats, session), lambda s: [*s] == ["cpu_util"])
        assert agent.series("container") == {}
