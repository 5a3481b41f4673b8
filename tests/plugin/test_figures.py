"""Figures and health for each kind of node and fault, through the real library on a fake clock."""

from dataclasses import replace

import pytest

from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.pci import device_folder
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter_backendai.figures import (
    CONTAINER_POWER,
    MEMORY,
    POWER,
    TEMPERATURE,
    UTILIZATION,
    CapacityFigure,
    DeviceFigures,
    in_percent,
)
from rocm_exporter_backendai.health import judge
from tests.plugin.nodes import ONE, TWO, by_container, slots_of, start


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
    figures = DeviceFigures(rig.run(15), slots)
    board, own = figures.by_device(slots.devices.values()), by_container(figures, {ONE: [first]})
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
    figures = DeviceFigures(rig.run(15), slots_of(rig.node))
    own = by_container(figures, {ONE: [rig.gpu.serial], TWO: []})
    assert [own[MEMORY][key].value for key in (ONE, TWO)] == [GIB, 5 * GIB]
    assert sum(figure.value for figure in own[UTILIZATION].values()) == pytest.approx(80, abs=0.5)


@pytest.mark.parametrize(
    ("occupancy", "keys"), [("containers", {MEMORY}), ("processes", {MEMORY, UTILIZATION, POWER})]
)
def test_processes_of_one_session_have_loads_of_their_own_only_if_asked(lockstep, occupancy, keys):
    rig = lockstep(boards(MI300X, 1), occupancy=occupancy)
    pids = {start(rig.node, "one", rig.gpu, load).pid for load in (0.6, 0.2)}
    table = DeviceFigures(rig.run(15), slots_of(rig.node)).by_process(pids)
    assert {key: own.keys() for key, own in table.items() if own} == dict.fromkeys(keys, pids)


def test_a_partition_has_its_own_figures_and_the_node_counts_its_board_once(lockstep):
    rig = lockstep(PROFILES["mi300x-cpx"]()[:2])
    slots, device = slots_of(rig.node, by_partition=True), f"{rig.gpu.serial}-p3"
    work = start(rig.node, "one", rig.gpu, 0.8, partition=3, vram_bytes=3 * GIB)
    figures = DeviceFigures(rig.run(15), slots)
    table, eighth = figures.by_device(slots.devices.values()), MI300X.memory_bytes // 8
    assert {key: f.value for key, f in table[UTILIZATION].items() if f.value} == {device: 80}
    assert (table[MEMORY][device], table[POWER]) == ((3 * GIB, eighth), {})
    assert len(table[UTILIZATION]) == len(table[TEMPERATURE]) == 16
    node = figures.of_node()
    assert node[UTILIZATION] == pytest.approx((10, 200), abs=0.5)
    assert node[POWER] == pytest.approx((sum(g.watts for g in rig.node.gpus), 1500), abs=2)
    assert figures.by_process({work.pid})[UTILIZATION] == {work.pid: (80, 100)}


def test_a_sleeping_card_is_idle_and_has_no_power_figure(lockstep):
    rig = lockstep("radeon")
    rig.gpu.suspended = True
    card = "pci-0000-03-00-0"
    slots = slots_of(rig.node)
    table = DeviceFigures(rig.run(10), slots).by_device([slots.devices[card]])
    assert (table[UTILIZATION], table[POWER]) == ({card: (0, 100)}, {})


def test_another_nodes_exporter_gives_no_figures(lockstep, make_node):
    ours = slots_of(make_node([replace(boards(MI300X, 1)[0], serial="1")]))
    theirs = lockstep(boards(MI300X, 1)).sample()
    assert DeviceFigures(theirs, ours).of_node() == {}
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


def test_another_nodes_card_with_no_serial_is_not_ours(lockstep, make_node):
    ours = make_node("radeon")
    ours.tree.write(device_folder(ours.gpus[0].address), {"unique_id": "00000000000000aa"})
    slots = slots_of(ours)
    figures = DeviceFigures(lockstep("radeon").sample(), slots)
    assert list(figures.by_device(slots.devices.values())[UTILIZATION]) == ["pci-0000-c5-00-0"]


def test_the_web_ui_takes_a_containers_power_for_a_percentage_and_not_for_a_slots():
    assert "util" in CONTAINER_POWER and "net" not in CONTAINER_POWER  # SessionMetricGraph
    assert CONTAINER_POWER.partition("_")[0] not in "rocm.device cpu mem"  # SessionUsageMonitor
    assert in_percent({"c": CapacityFigure(375, 1500)}) == {"c": (25, 100)}
