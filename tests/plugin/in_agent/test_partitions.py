import pytest

from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.profiles import PROFILES
from tests.plugin.in_agent.agent import NO_ROOM, AffinityPolicy, agent_on, pair, utilization


def cpx(count):
    return PROFILES["mi300x-cpx"]()[:count]


def by_partition(node):
    return agent_on(node, slot_unit="partition")


async def fill(agent):
    """Create sessions as the manager would, until its count says that the node is full."""
    free = await agent.slots() - sum(len(session.device_ids) for session in agent.sessions)
    if free:
        await agent.create_session(free)
    with pytest.raises(Exception, match=NO_ROOM):
        await agent.create_session(1)
    minors = [minor for session in agent.sessions for minor in session.render_minors]
    assert len(minors) == len(set(minors))
    return free


async def test_eight_boards_serve_64_sessions(make_node):
    async with agent_on(make_node(cpx(8)), slot_unit="partition", interval=5) as agent:
        assert await agent.slots() == 64
        given = [agent.allocate(1).allocations["rocm"] for _ in range(64)]
        assert sorted(key for own in given for ids in own.values() for key in ids) == agent.taken
        assert agent.taken == sorted(agent.devices)
        with pytest.raises(Exception, match=NO_ROOM):
            agent.allocate(1)


async def test_two_sessions_on_one_board_have_their_own_nodes_and_figures(make_node):
    node = make_node(cpx(2))
    async with by_partition(node) as agent:
        busy, idle = await agent.create_session(1), await agent.create_session(1)
        serial, eighth = node.gpus[0].serial, MI300X.memory_bytes // 8
        assert (busy.device_ids, idle.device_ids) == ([f"{serial}-p0"], [f"{serial}-p1"])
        assert idle.device_files == ["/dev/dri/renderD129", "/dev/kfd"]
        assert [device["data"] for device in idle.attached] == [
            {"smp": 38, "proc": 38, "mem": eighth}
        ]
        busy.run(0.8, vram_bytes=3 * GIB)
        stored = await utilization(agent, busy, 80)
        assert (pair(stored["rocm_util"])[1], pair(stored["rocm_mem"])) == (100, (3 * GIB, eighth))
        assert (await agent.container_stats(idle))["rocm_util"]["pct"] == "0"
        devices = (await agent.node_stats())["devices"]["rocm_util"]
        assert (len(devices), pair(devices[f"{serial}-p0"])) == (16, (80, 100))


@pytest.mark.parametrize("policy", list(AffinityPolicy))
async def test_a_sessions_partitions_stay_on_one_board(make_node, policy):
    async with by_partition(make_node(PROFILES["mi300x-cpx"]()[2:5])) as agent:
        sessions = [await agent.create_session(count, policy) for count in (3, 6, 8, 5, 2)]
        assert [len(session.gpus) for session in sessions] == [1] * 5


async def test_a_session_with_a_whole_board_is_restored_with_all_its_partitions(make_node):
    node = make_node(cpx(2))
    async with agent_on(node) as agent:
        whole = await agent.create_session(1)
        whole.run(0.8, partition=5)
    async with by_partition(node) as agent:
        await agent.adopt(whole)
        assert agent.taken == [f"{whole.device_ids[0]}-p{n}" for n in range(8)]
        assert pair((await utilization(agent, whole, 10))["rocm_util"])[1] == 100
        again = await agent.plugin.generate_docker_args(None, whole.spec.allocations["rocm"])
        assert again["HostConfig"]["Devices"] == whole.host_config["Devices"]
        assert await fill(agent) == 8
        agent.alloc_map.free(whole.spec.allocations["rocm"])
        assert (await agent.slots(), len(agent.taken)) == (16, 8)


async def test_sessions_on_partitions_keep_their_board_from_others_when_slots_are_boards(make_node):
    node = make_node(cpx(2))
    async with by_partition(node) as agent:
        first, second = await agent.create_session(1), await agent.create_session(2)
    async with agent_on(node) as agent:
        await agent.adopt(first)
        await agent.adopt(second)
        assert await fill(agent) == 1
        await agent.end(first)
        assert await fill(agent) == 0
        await agent.end(second)
        assert await fill(agent) == 1


@pytest.mark.parametrize(("partitions", "free_after_restart"), [(1, 8), (4, 9)])
async def test_a_new_partition_mode_gives_no_device_twice(
    make_node, partitions, free_after_restart
):
    node = make_node(cpx(2))
    async with by_partition(node) as agent:
        sessions = [await agent.create_session(count) for count in (1, 2)]
        with agent.lock:
            node.repartition(node.gpus[0], partitions)
        await agent.offers(3 + 8)
        assert await fill(agent) == 8
        assert "restart the agent" in (await agent.hwinfo())["status_info"]
        await agent.end(agent.sessions[-1])
        with agent.lock:
            node.repartition(node.gpus[0], 8)
        await agent.offers(16)
    node.repartition(node.gpus[0], partitions)
    async with by_partition(node) as agent:
        for session in sessions:
            await agent.adopt(session)
        assert await fill(agent) == free_after_restart


async def test_a_lost_board_takes_all_its_free_partitions_along(make_node):
    node = make_node(cpx(2))
    async with by_partition(node) as agent:
        await agent.create_session(3)
        with agent.fault("lost", node.gpus[0]):
            await agent.offers(3 + 8)
            assert await fill(agent) == 8
