"""An agent whose private parts have other names costs an extra and one log line."""

import importlib
import sys

import pytest

from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tenants import serve_docker_api
from tests.plugin.in_agent.agent import NO_ROOM, agent_on, eventually, utilization

PLUGIN = "ai.backend.accelerator.rocm.exporter"


class Without:
    """An object that lacks one attribute, for the plugin alone: the agent knows its new name."""

    def __init__(self, target, path):
        self._target, self._path = target, path

    def __getattr__(self, name):
        first, _, rest = self._path.partition(".")
        if name != first:
            return getattr(self._target, name)
        if rest:
            return Without(getattr(self._target, name), rest)
        raise AttributeError(name)


@pytest.fixture(autouse=True)
def import_the_plugin_anew(monkeypatch):
    for name in [name for name in sys.modules if name.startswith(PLUGIN)]:
        monkeypatch.delitem(sys.modules, name)


async def serves_all_the_same(agent, caplog):
    busy, idle = await agent.create_session(1), await agent.create_session(1)
    await agent.end(await agent.create_session(0))
    assert agent.taken == sorted(busy.device_ids + idle.device_ids)
    newcomer = await agent.create_session(1)
    busy.run(0.5)
    await utilization(agent, busy, 50)
    await utilization(agent, newcomer, 0)
    await eventually(agent.node_stats, lambda stats: len(stats["devices"]["rocm_util"]) == 4)
    (spare,) = [gpu for gpu in agent.node.gpus if gpu.serial not in agent.taken]
    with agent.fault("lost", spare):
        await agent.offers(3)
        with pytest.raises(Exception, match=NO_ROOM):
            await agent.create_session(1)
        for _ in range(2):
            await eventually(
                agent.node_stats, lambda stats: stats["node"]["rocm_util"]["capacity"] == "300"
            )
    assert caplog.text.count("the ROCm plugin does not fit this agent") == 1


@pytest.mark.parametrize(
    "name",
    [
        "ai.backend.agent.metrics.metric.UtilizationMetricObserver",
        "ai.backend.agent.docker.resources.get_resource_spec_from_container",
    ],
)
async def test_a_renamed_import(make_node, monkeypatch, caplog, name):
    monkeypatch.delattr(name)
    async with agent_on(make_node(boards(MI300X, 4))) as agent:
        await serves_all_the_same(agent, caplog)


@pytest.mark.parametrize("path", ["device_metrics", "agent.kernel_registry"])
async def test_a_renamed_attribute(make_node, monkeypatch, caplog, path):
    node = make_node(boards(MI300X, 4))
    docker = await serve_docker_api(node)
    async with agent_on(node, docker_socket=node.root / "docker.sock") as agent:
        for name in ("gather_node_measures", "gather_container_measures"):
            method = getattr(agent.plugin, name)
            monkeypatch.setattr(
                agent.plugin, name, lambda ctx, *rest, m=method: m(Without(ctx, path), *rest)
            )
        await serves_all_the_same(agent, caplog)
    await docker.cleanup()


async def test_a_map_whose_methods_cannot_be_replaced(make_node, monkeypatch, caplog):
    module = importlib.import_module(f"{PLUGIN}.allocation")
    monkeypatch.setattr(module, "vars", lambda _: vars(object()), raising=False)  # as with slots
    async with agent_on(make_node(boards(MI300X, 4))) as agent:
        await serves_all_the_same(agent, caplog)
