"""backend.ai-accelerator-rocm is installed in the same folder as we are."""

import pytest

from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.profiles import boards
from tests.plugin.in_agent.agent import ComputePluginContext, agent_on

OLD, OURS = "ai.backend.accelerator.rocm.plugin", "ai.backend.accelerator.rocm.exporter"


def found(**lists):
    plugins = ComputePluginContext.discover_plugins(ComputePluginContext.plugin_group, **lists)
    return [plugin.__module__ for _, plugin in plugins]


async def test_blocking_the_old_one_runs_ours(make_node):
    async with agent_on(make_node(boards(MI300X, 2)), lists={"blocklist": {OLD}}) as agent:
        assert type(agent.plugin).__module__.startswith(OURS)
        assert await agent.slots() == 2


async def test_blocking_ours_rolls_back():
    assert found(blocklist={OURS}) == [OLD]


async def test_with_neither_blocked_the_agent_refuses_to_choose():
    with pytest.raises(RuntimeError, match="duplicate plugin entrypoint name 'rocm'"):
        found()
