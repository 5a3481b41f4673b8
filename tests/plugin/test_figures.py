"""Figures and health for each kind of node and fault, through the real library on a fake clock."""

from dataclasses import replace

import pytest

from rocm_exporter.sampling.freshness import aged
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.amdgpu import device_folder
from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter_backendai.boards import survey
from rocm_exporter_backendai.figures import MEMORY, POWER, TEMPERATURE, UTILIZATION, Figures
from rocm_exporter_backendai.health import judge
from rocm_exporter_backendai.slots import Slots

ONE, TWO = tenants.container_id("one"), tenants.container_id("two")
NOTHING = {MEMORY: {}, UTILIZATION: {}, POWER: {}}


def slots_of(node, mask=""):
    return Slots(survey(node.settings["sysfs"], node.settings["procfs"]).boards, mask)


def start(node, name, gpu, load, **details):
    cgroup = tenants.docker(node, name)
    return node.start(Workload(gpu=gpu, demand=steady(load), cgroup=cgroup, **details))


@pytest.mark.parametrize(
    ("profile", "count", "percent", "capacity"),
    [
        ("mi300x", 8, 80, 100),
        ("mi300x-cpx", 8, 10, 100),  # one partition of eight
        ("mi300a", 4, 80, 100),
        ("mi250x", 4, 80, 200),
        ("radeon", 2, 80, 100),
    ],
)
def test_a_lone_session_has_its_boards_figures(lockstep, profile, count, percent, capacity):
    rig = lockstep(profile)
    slots = slots_of(rig.node)
    first = next(iter(slots.known))
    work = start(rig.node, "one", rig.gpu, 0.8, vram_bytes=3 * GIB)
    figures = Figures(rig.run(15), slots.known)
    board, own = figures.by_board(slots.offered), figures.by_container({ONE: [first]})
    assert len(slots.offered) == len(board[UTILIZATION]) == len(board[TEMPERATURE]) == count
    assert own[UTILIZATION][ONE] == pytest.approx((percent, capacity), abs=0.5)
    assert own[UTILIZATION][ONE] == pytest.approx(board[UTILIZATION][first], abs=0.5)
    assert own[MEMORY][ONE] == (3 * GIB, rig.gpu.card.memory_bytes * capacity // 100)
    assert own[POWER][ONE] == pytest.approx((rig.gpu.watts, rig.gpu.card.cap_watts), abs=1)
    assert figures.by_process({work.pid}) == {key: {work.pid: own[key][ONE]} for key in own}


def test_sessions_that_share_a_gpu_add_up_to_it(lockstep):
    rig = lockstep(boards(MI300X, 1))
    start(rig.node, "one", rig.gpu, 0.4, vram_bytes=GIB)
    start(rig.node, "two", rig.gpu, 0.4, vram_bytes=5 * GIB)
    figures = Figures(rig.run(15), slots_of(rig.node).known)
    own = figures.by_container({ONE: [rig.gpu.serial], TWO: []})
    assert [own[MEMORY][key].value for key in (ONE, TWO)] == [GIB, 5 * GIB]
    assert sum(figure.value for figure in own[UTILIZATION].values()) == pytest.approx(80, abs=0.5)


@pytest.mark.parametrize("fault", ["firmware_unresponsive", "firmware_frozen", "reset", "lost"])
def test_a_failing_gpu_never_makes_a_busy_session_look_idle(lockstep, fault):
    rig = lockstep(boards(MI300X, 2))
    slots = slots_of(rig.node)
    start(rig.node, "one", rig.gpu, 0.9)
    rig.run(10)
    with FAULTS[fault](rig.node, rig.gpu):
        figures = Figures(rig.run(30), slots.known)
        assert figures.by_container({ONE: slots.known})[UTILIZATION] == {}
        assert rig.gpu.serial not in figures.by_board(slots.known)[UTILIZATION]


def test_no_process_in_sight_is_not_idleness(lockstep):
    rig = lockstep(boards(MI300X, 1))
    known, held = slots_of(rig.node).known, {ONE: [rig.gpu.serial]}
    assert Figures(rig.sample(), known).by_container(held)[UTILIZATION] == {ONE: (0, 100)}
    assert Figures(aged(rig.sample(), 60), known).by_container(held) == NOTHING
    assert Figures(rig.sample(read_processes=False), known).by_container(held) == NOTHING


def test_a_session_past_the_container_limit_is_not_idle(lockstep):
    rig = lockstep(boards(MI300X, 2), max_containers=1)
    start(rig.node, "one", rig.gpu, 0.5)
    start(rig.node, "two", rig.node.gpus[1], 0.5)
    figures = Figures(rig.run(10), slots_of(rig.node).known)
    assert figures.by_container({TWO: [rig.node.gpus[1].serial]}) == NOTHING


def test_a_sleeping_card_is_idle_and_has_no_power_figure(lockstep):
    rig = lockstep("radeon")
    rig.gpu.suspended = True
    card = "pci-0000-03-00-0"
    table = Figures(rig.run(10), slots_of(rig.node).known).by_board([card])
    assert (table[UTILIZATION], table[POWER]) == ({card: (0, 100)}, {})


def test_another_nodes_exporter_gives_no_figures(lockstep, make_node):
    ours = slots_of(make_node([replace(boards(MI300X, 1)[0], serial="1")]))
    theirs = lockstep(boards(MI300X, 1)).sample()
    assert Figures(theirs, ours.known).by_container({ONE: ["1"]}) == NOTHING
    status, summary, _ = judge(theirs, ours)
    assert status == "unavailable" and "the readings are of another board" in summary


def test_health_follows_the_gpus_that_are_not_masked(lockstep):
    rig = lockstep(PROFILES["mi300x"]()[:2])
    (first, second), slots = rig.node.gpus, slots_of(rig.node)
    assert judge(rig.sample(), slots)[:2] == ("healthy", None)
    assert judge(aged(rig.sample(), 60), slots).status == "unavailable"
    with FAULTS["ecc_uncorrectable"](rig.node, first):
        status, summary, details = judge(rig.run(10), slots)
        assert status == "degraded"
        assert summary == "0000:05:00.0 is unhealthy (ecc_uncorrectable, hardware_error)"
        assert details["0000:05:00.0.device_id"] == first.serial
        assert details["0000:05:00.0.ecc_uncorrectable"].endswith("(action: reboot)")
        assert judge(rig.snapshot, slots_of(rig.node, first.serial)).status == "healthy"
        assert judge(rig.snapshot, slots_of(rig.node, second.serial)).status == "offline"


def test_a_gpu_that_was_missing_at_the_start_degrades_the_node(lockstep):
    rig = lockstep(boards(MI300X, 1), expect_gpus=2)
    status, summary, _ = judge(rig.run(10), slots_of(rig.node))
    assert status == "degraded" and "(gpus_missing)" in summary


def test_a_session_whose_load_shows_under_another_id_is_not_idle(lockstep):
    rig = lockstep(boards(MI300X, 1))
    nested = f"/system.slice/docker-{TWO}.scope/docker/{ONE}"
    rig.node.start(Workload(gpu=rig.gpu, demand=steady(0.9), cgroup=nested))
    figures = Figures(rig.run(10), slots_of(rig.node).known)
    assert figures.by_container({ONE: [rig.gpu.serial]}) == NOTHING


def test_another_nodes_card_with_no_serial_is_not_ours(lockstep, make_node):
    ours = make_node("radeon")
    ours.tree.write(device_folder(ours.gpus[0].address), {"unique_id": "00000000000000aa"})
    slots = slots_of(ours)
    figures = Figures(lockstep("radeon").sample(), slots.known)
    assert list(figures.by_board(slots.known)[UTILIZATION]) == ["pci-0000-c5-00-0"]
