import json
import os
from dataclasses import replace
from pathlib import Path

import pytest

from rocm_exporter import __version__
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.tenants import serve_docker_api
from tests.plugin.in_agent.agent import NO_ROOM, SLOT, agent_on, eventually
from tests.support.processes import children
from tests.support.waiting import until

SERIALS = [gpu.serial for gpu in boards(MI300X, 8)]
CPU_ONLY = 'SCRATCH_SIZE=0m\nMOUNTS=\nSLOTS={"cpu":"1"}\nCPU_SHARES=0:1\n'


def as_the_old_plugin_left_it(ids, render_minors):
    """A session's resource.txt and HostConfig."""
    text = (
        "SCRATCH_SIZE=0m\nMOUNTS=/vfroot/data:/mnt/data:rw\n"
        f'SLOTS={{"cpu":"4","mem":"8589934592","rocm.device":"{len(ids)}"}}\n'
        f"ROCM.DEVICE_SHARES={','.join(f'{key}:1' for key in ids)}\n"
        "CPU_SHARES=0:1,1:1,2:1,3:1\nMEM_SHARES=root:8589934592\n"
        f"ROCm_GLOBAL_DEVICE_IDS={','.join(f'{n}:{key}' for n, key in enumerate(ids))}\n"
    )
    paths = [*(f"/dev/dri/renderD{minor}" for minor in render_minors), "/dev/kfd"]
    return text, {"Devices": [{"PathOnHost": path} for path in paths]}


async def test_an_allow_list_for_the_old_plugin_loads_ours_with_its_names(make_node):
    lists = {"allowlist": {"ai.backend.accelerator.rocm"}}
    async with agent_on(make_node(boards(MI300X, 8)), lists=lists) as agent:
        plugin = agent.plugin
        assert (plugin.key, [*plugin.slot_types]) == ("rocm", [("rocm.device", "count")])
        assert type(agent.alloc_map).__name__ == "DiscretePropertyAllocMap"
        assert (await agent.slots(), [*agent.devices]) == (8, SERIALS)
        assert plugin.get_version() == __version__
        assert plugin.get_metadata() == {
            "slot_name": "rocm.device",
            "description": "ROCm",
            "human_readable_name": "ROCm Device",
            "display_unit": "GPU",
            "number_format": {"binary": False, "round_length": 0},
            "display_icon": "rocm",
        }
        assert await plugin.get_hooks("ubuntu24.04", "x86_64") == []
        assert await plugin.generate_mounts(Path(), {}) == []
        assert await plugin.get_docker_networks({}) == []


async def test_devices_have_their_true_size_and_no_rocm_library_enters_the_agent(make_node):
    async with agent_on(make_node(boards(MI300X, 2))) as agent:
        device = agent.devices[SERIALS[1]]
        assert (device.hw_location, device.numa_node) == ("0000:7d:00.0", 1)
        assert (device.memory_size, device.processing_units) == (MI300X.memory_bytes, 304)
        session = await agent.create_session(1)
        assert session.attached == [
            {
                "device_id": session.device_ids[0],
                "model_name": MI300X.name,
                "data": {"smp": 304, "proc": 304, "mem": MI300X.memory_bytes},
            }
        ]
        assert await agent.plugin.extra_info() == {"rocm_support": True, "driver_version": "6.16.6"}
        await until(lambda: [gpu.source for gpu in agent.snapshot.gpus] == ["amdsmi"] * 2)
        loaded = Path("/proc/self/maps").read_text()
        assert [name for name in ("amdhip", "amd_smi", "rocm_smi") if name in loaded] == []


async def test_sessions_get_their_own_render_nodes_on_one_numa_node(make_node):
    async with agent_on(make_node(boards(MI300X, 8))) as agent:
        sessions = [await agent.create_session(4), await agent.create_session(4)]
        assert sorted(session.device_ids for session in sessions) == [SERIALS[:4], SERIALS[4:]]
        for session in sessions:
            nodes = [f"/dev/dri/renderD{128 + gpu.minor}" for gpu in session.gpus]  # 8 apart
            assert session.host_config["Devices"] == [
                {"PathOnHost": path, "PathInContainer": path, "CgroupPermissions": "mrw"}
                for path in (*nodes, "/dev/kfd")
            ]
        with pytest.raises(Exception, match=NO_ROOM):
            await agent.create_session(1)
        assert "Devices" not in (await agent.create_session(0)).host_config


async def test_a_slot_has_every_partition_that_its_board_has_now(make_node):
    node = make_node(boards(replace(MI300X, table="1.9"), 1, partitions=8))
    async with agent_on(node) as agent:
        assert await agent.slots() == 1
        session = await agent.create_session(1)
        assert session.device_files[:-1] == [f"/dev/dri/renderD{128 + n}" for n in range(8)]
        with agent.lock:
            node.repartition(node.gpus[0], 2)
        agent.alloc_map.clear()
        assert (await agent.create_session(1)).device_files[:-1] == session.device_files[:2]
        with agent.lock, FAULTS["lost"](node, node.gpus[0]):
            agent.alloc_map.clear()
            with pytest.raises(LookupError, match=f"ROCm device {SERIALS[0]}: no AMD GPU"):
                await agent.create_session(1)


async def test_sessions_join_the_groups_that_own_the_device_files(make_node):
    node = make_node(boards(MI300X, 2))
    try:
        os.chown("/dev/kfd", -1, 993)
        os.chown("/dev/dri/renderD128", -1, 486)  # the other one stays root's
    except OSError:
        pytest.skip("only root can give files away")
    async with agent_on(node) as agent:
        session = await agent.create_session(2)
        assert set(session.environ["ADDITIONAL_GIDS"].split(",")) == {"486", "993"}
        assert session.host_config["GroupAdd"] == ["486", "993"]


@pytest.mark.parametrize(
    ("settings", "added"), [({}, []), ({"seccomp": "unconfined"}, ["seccomp=unconfined"])]
)
async def test_seccomp_stays_on_unless_turned_off(make_node, settings, added):
    async with agent_on(make_node(boards(MI300X, 1)), **settings) as agent:
        profile, *others = (await agent.create_session(1)).host_config["SecurityOpt"]
        rule = json.loads(profile.removeprefix("seccomp="))["syscalls"][-1]
        assert (rule["names"], others) == (["get_mempolicy", "mbind", "set_mempolicy"], added)


async def test_ids_of_every_kind_survive_resource_txt_and_a_restart(make_node):
    gpus = boards(MI300X, 6)
    for gpu, serial in zip(gpus, ["100", "PCB052715-0065", "99", "", "", "a:b"], strict=True):
        gpu.serial = serial
    node = make_node(gpus)
    async with agent_on(node) as agent:
        session = await agent.create_session(6)
    assert session.resource_txt.splitlines()[-1] == (
        "ROCm_GLOBAL_DEVICE_IDS=0:99,1:100,2:PCB052715-0065,"
        "3:pci-0000-7d-00-0,4:pci-0000-a5-00-0,5:pci-0000-cd-00-0"
    )
    async with agent_on(node) as agent:
        await agent.restore(session.resource_txt, {})
        assert agent.taken == session.device_ids == sorted(agent.devices)


async def test_the_old_plugins_sessions_keep_their_gpus(make_node):
    async with agent_on(make_node(boards(MI300X, 4))) as agent:
        await agent.restore(*as_the_old_plugin_left_it(SERIALS[1:3], [129, 130]))
        await agent.restore(CPU_ONLY, {})
        assert agent.taken == SERIALS[1:3]
        assert (await agent.create_session(2)).device_ids == [SERIALS[0], SERIALS[3]]


@pytest.mark.parametrize("old_id", ["", "0000000000000000"])
async def test_a_session_with_an_unknown_id_keeps_the_gpu_that_it_can_open(make_node, old_id):
    node = make_node(PROFILES["radeon"]())
    docker = await serve_docker_api(node)
    async with agent_on(node, docker_socket=node.root / "docker.sock") as agent:
        cpu_only = await agent.restore(CPU_ONLY, {"Devices": None})
        old = await agent.restore(*as_the_old_plugin_left_it([old_id], [129]))
        assert agent.taken == ["pci-0000-03-00-0"]
        assert (await agent.create_session(1)).device_ids == ["pci-0000-c5-00-0"]
        await eventually(lambda: agent.container_stats(old), lambda s: s["rocm_util"]["pct"] == "0")
        assert await agent.container_stats(cpu_only) == {}
    await docker.cleanup()


async def test_a_gone_or_masked_id_breaks_no_later_allocation(make_node):
    async with agent_on(make_node(boards(MI300X, 3)), device_mask=SERIALS[2]) as agent:
        old = await agent.restore(*as_the_old_plugin_left_it(["404", SERIALS[2]], [144, 200]))
        assert (await agent.create_session(1)).device_ids[0] in SERIALS[:2]
        agent.alloc_map.free(old.spec.allocations["rocm"])
        await agent.create_session(1)
        assert agent.alloc_map.allocations[SLOT] == dict.fromkeys(SERIALS[:2], 1)
        with pytest.raises(Exception, match=NO_ROOM):
            await agent.create_session(1)


async def test_the_mask_removes_slots_from_etcd_and_from_agent_toml(make_node):
    node, toml = make_node(boards(MI300X, 4)), {"device_mask": SERIALS[0]}
    async with agent_on(node, toml, device_mask=f"1, {node.gpus[2].address}") as agent:
        assert (await agent.slots(), [*agent.devices]) == (1, [SERIALS[3]])
        with pytest.raises(Exception, match=NO_ROOM):
            await agent.create_session(2)
        stats = await eventually(agent.node_stats, lambda stats: stats["devices"]["rocm_util"])
        assert [*stats["devices"]["rocm_util"]] == [SERIALS[3]]


async def test_wrong_settings_cost_no_slot(make_node, caplog):
    settings = {"interval": "soon", "exporter_url": "ftp://x", "device_mask": "9", "intervl": 1}
    async with agent_on(make_node(boards(MI300X, 1)), **settings) as agent:
        assert await agent.slots() == 1
        await eventually(agent.node_stats, lambda stats: stats["node"])
    for words in ("'soon'", "exporter_url is ignored", "'9' matches no GPU", "mean 'interval'"):
        assert words in caplog.text


@pytest.mark.parametrize(
    ("gpus", "has_kfd", "why"),
    [
        ([], True, "no AMD GPU found"),
        ([replace(boards(MI300X, 1)[0], driver=None)], True, "0000:05:00.0 has no driver"),
        (boards(MI300X, 1), False, "/dev/kfd is missing"),
    ],
)
async def test_with_nothing_to_offer_it_is_off_and_silent(make_node, caplog, gpus, has_kfd, why):
    async with agent_on(make_node(gpus, has_kfd=has_kfd)) as agent:
        (line,) = [message for message in caplog.messages if "ROCm" in message]
        assert line.startswith("the ROCm plugin is off: ") and why in line
        assert (await agent.slots(), children(os.getpid())) == (0, [])
        assert await agent.plugin.extra_info() == {"rocm_support": False}
        assert (await agent.hwinfo())["status"] == "unavailable"
        session = await agent.create_session(0)
        assert await agent.node_stats() == {"node": {}, "devices": {}}
        assert await agent.container_stats(session) == await agent.process_stats(session) == {}
        await agent.plugin.cleanup()
        await type(agent.plugin)({}, {}).cleanup()  # as when `init` did not finish
