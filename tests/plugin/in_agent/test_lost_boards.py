"""The manager takes what its sessions use from what a node offers, and schedules on the rest."""

import pytest

from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.profiles import boards
from tests.plugin.in_agent.agent import NO_ROOM, agent_on, eventually, pair


@pytest.mark.parametrize("fault", ["lost", "gpus_missing", "unbound"])
async def test_a_lost_board_is_not_offered_until_it_returns(make_node, caplog, fault):
    node = make_node(boards(MI300X, 4))
    first = node.gpus[0]
    async with agent_on(node) as agent:
        with agent.fault(fault, first):
            await agent.offers(3)
            assert first not in (await agent.create_session(3)).gpus
            with pytest.raises(Exception, match=NO_ROOM):
                await agent.create_session(1)
            assert f"{first.serial} is not offered" in (await agent.hwinfo())["status_info"]
        await agent.offers(4)
        assert (await agent.create_session(1)).gpus == [first]
    assert caplog.text.count(f"{first.serial} is not offered: it is lost") == 1


async def test_a_lost_board_counts_for_as_long_as_a_session_holds_it(make_node):
    async with agent_on(make_node(boards(MI300X, 3))) as agent:
        unlucky = await agent.create_session(1)
        with agent.fault("lost", unlucky.gpus[0]):
            await eventually(agent.hwinfo, lambda i: "not offered" in (i["status_info"] or ""))
            assert await agent.slots() == 3
            others = await agent.create_session(2)
            assert await agent.slots() == 3
            await agent.end(unlucky)
            assert (await agent.slots(), agent.taken) == (2, others.device_ids)
            with pytest.raises(Exception, match=NO_ROOM):
                await agent.create_session(1)


async def test_it_counts_over_a_restart_of_the_agent_too(make_node):
    node = make_node(boards(MI300X, 3))
    async with agent_on(node) as earlier:
        unlucky = await earlier.create_session(1)
    with earlier.fault("lost", unlucky.gpus[0]):
        async with agent_on(node) as agent:
            await agent.adopt(unlucky)
            assert (await agent.slots(), agent.taken) == (3, [])
            assert pair((await agent.container_stats(unlucky))["rocm_util"]) == (100, 100)
            await agent.end(await agent.create_session(2))
            assert await agent.slots() == 3
            await agent.end(unlucky)
            assert await agent.slots() == 2


async def test_a_session_keeps_a_figure_if_the_survey_fails_as_the_agent_starts(
    make_node, monkeypatch, caplog
):
    node = make_node(boards(MI300X, 2))
    async with agent_on(node) as agent:
        busy, cpu_only = await agent.create_session(2), await agent.create_session(0)
    monkeypatch.setattr("rocm_exporter_backendai.boards.SURVEY_SECONDS", 0)
    async with agent_on(node) as agent:
        assert "the ROCm plugin is off: listing the GPUs took" in caplog.text
        await agent.adopt(busy)
        await agent.adopt(cpu_only)
        assert pair((await agent.container_stats(busy))["rocm_util"]) == (200, 200)
        assert (await agent.container_stats(cpu_only), await agent.slots()) == ({}, 2)


@pytest.mark.parametrize(("settings", "offered"), [({}, 1), ({"withhold_unhealthy": "false"}, 2)])
async def test_an_unhealthy_board_is_withheld_unless_told_otherwise(make_node, settings, offered):
    node = make_node(boards(MI300X, 2))
    async with agent_on(node, **settings) as agent:
        with agent.fault("ecc_uncorrectable", node.gpus[0]):
            await eventually(agent.hwinfo, lambda i: "is unhealthy" in (i["status_info"] or ""))
            # Nothing has asked for the slots yet, and the agent does so only twice a minute.
            assert (await agent.create_session(offered)).gpus == node.gpus[-offered:]
            with pytest.raises(Exception, match=NO_ROOM):
                await agent.create_session(1)
            assert await agent.slots() == offered
        await agent.offers(2)
