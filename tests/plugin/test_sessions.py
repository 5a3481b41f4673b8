"""A session's `rocm_util` is never too low for want of knowledge, and an idle one's is still 0."""

import logging
import random
from dataclasses import replace

import pytest
from msgspec.structs import replace as changed

from rocm_exporter import Snapshot
from rocm_exporter.simulator.cards import GIB, MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.profiles import PROFILES, boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter_backendai.figures import MEMORY, POWER, UTILIZATION, DeviceFigures
from rocm_exporter_backendai.sessions import FORGET_SECONDS, Sessions
from tests.plugin.nodes import ONE, TWO, by_container, slots_of, start, stray_load, survey_of

NO_SNAPSHOT = Snapshot(interval_seconds=5)


class Passes:
    """The agent's passes over containers that hold these ids."""

    def __init__(self, node, ids, **options):
        self.slots, self.ids, self.sessions = slots_of(node, **options), ids, Sessions()

    def table(self, snapshot, now=0):
        return by_container(DeviceFigures(snapshot, self.slots), self.ids, self.sessions, now)

    def percent(self, snapshot, container=ONE):
        """What the idle checker goes by."""
        value, capacity = self.table(snapshot)[UTILIZATION][container]
        return round(100 * value / capacity)


def serials(node):
    return list(dict.fromkeys(gpu.serial for gpu in node.gpus))


def partitioned(count=1):
    return PROFILES["mi300x-cpx"]()[:count]


@pytest.mark.parametrize("fault", ["firmware_unresponsive", "firmware_frozen", "reset", "lost"])
def test_the_last_value_stands_through_a_fault_and_no_longer(lockstep, fault):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    work = start(rig.node, "one", rig.gpu, 0.9)
    before = passes.table(rig.run(10))
    with FAULTS[fault](rig.node, rig.gpu):
        assert [passes.percent(rig.sample()) for _ in range(6)] == [90] * 6
        assert all(ONE in passes.table(rig.snapshot)[key] for key in before)
    rig.node.stop(work.pid)
    assert passes.percent(rig.run(30)) == 0


def test_the_last_value_stands_with_no_snapshot_or_a_stale_one(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    work = start(rig.node, "one", rig.gpu, 0.42)
    busy = passes.table(rig.run(10))
    rig.node.stop(work.pid)
    assert passes.table(changed(rig.run(10), age_seconds=60)) == busy
    assert passes.table(NO_SNAPSHOT) == busy


@pytest.mark.parametrize("profile", ["mi300x", "mi250x"])
def test_a_gpu_that_cannot_be_read_does_not_hide_work_on_the_other(lockstep, profile):
    rig = lockstep(PROFILES[profile]()[:2])
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    start(rig.node, "one", rig.gpu, 0.1)
    assert passes.percent(rig.run(10)) == 5
    start(rig.node, "one", rig.node.gpus[1], 0.9)
    with FAULTS["firmware_unresponsive"](rig.node, rig.gpu):
        assert passes.percent(rig.run(10)) == 50


def test_a_gpu_never_read_counts_as_busy_and_gives_no_other_figure(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node), TWO: []})
    assert passes.table(NO_SNAPSHOT) == {MEMORY: {}, UTILIZATION: {ONE: (100, 100)}, POWER: {}}
    assert passes.percent(rig.sample()) == 0


def test_with_processes_out_of_sight_it_has_the_boards_reading(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    assert passes.percent(rig.sample(read_processes=False)) == 0
    start(rig.node, "one", rig.gpu, 0.6, vram_bytes=3 * GIB)
    rig.run(10)
    table = passes.table(rig.sample(read_processes=False))
    board = DeviceFigures(rig.snapshot, passes.slots).of_node()
    assert {key: own[ONE] for key, own in table.items()} == {key: board[key] for key in table}
    assert passes.percent(rig.snapshot) == 60


def test_a_visible_tenant_does_not_get_the_load_of_one_that_may_be_hidden(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    rig.node.start(Workload(gpu=rig.gpu, demand=steady(0.6)))
    snapshot = rig.run(10)
    assert passes.percent(snapshot) == 0
    partly_blind = changed(snapshot, gpus=(changed(snapshot.gpus[0], processes_known=False),))
    assert passes.percent(partly_blind) == 60


@pytest.mark.parametrize("stray", [0.03, 0.08])
def test_load_with_no_process_is_added_to_the_sessions_own(lockstep, stray):
    rig = lockstep(boards(MI300X, 2))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    start(rig.node, "one", rig.gpu, 0.9)
    stray_load(rig.node, rig.node.gpus[1], stray)
    table = passes.table(rig.run(10))
    assert [process.container_id for process in rig.snapshot.processes] == [ONE]
    assert table[UTILIZATION][ONE] == pytest.approx((90 + 100 * stray, 200), abs=0.5)


def test_a_session_past_the_container_limit_has_its_boards_reading(lockstep):
    rig = lockstep(boards(MI300X, 2), max_containers=1)
    start(rig.node, "one", rig.gpu, 0.3)
    rig.sample()
    start(rig.node, "two", rig.node.gpus[1], 0.5)
    passes = Passes(rig.node, {ONE: [rig.gpu.serial], TWO: [rig.node.gpus[1].serial]})
    assert (passes.percent(rig.run(10)), passes.percent(rig.snapshot, TWO)) == (30, 50)


def test_a_session_whose_load_shows_under_another_id_has_its_boards_reading(lockstep):
    rig = lockstep(boards(MI300X, 1))
    nested = f"/system.slice/docker-{TWO}.scope/docker/{ONE}"
    rig.node.start(Workload(gpu=rig.gpu, demand=steady(0.9), cgroup=nested, vram_bytes=GIB))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    assert passes.percent(rig.run(10)) == 90
    assert passes.table(rig.snapshot)[MEMORY][ONE].value >= GIB


def test_an_idle_session_beside_another_that_is_busy_is_idle(lockstep):
    rig = lockstep(boards(MI300X, 1))
    start(rig.node, "two", rig.gpu, 0.9)
    passes = Passes(rig.node, {ONE: serials(rig.node), TWO: []})
    assert (passes.percent(rig.run(10)), passes.percent(rig.snapshot, TWO)) == (0, 90)


@pytest.mark.parametrize("on_a_partition", [False, True])
def test_processes_whose_sum_alone_is_known_give_their_session_its_own_share(
    lockstep, caplog, on_a_partition
):
    rig = lockstep(partitioned() if on_a_partition else boards(MI300X, 1))
    ids = [f"{rig.gpu.serial}-p0" if on_a_partition else rig.gpu.serial]
    passes = Passes(rig.node, {ONE: ids, TWO: ids}, by_partition=on_a_partition)
    for load in (0.56, 0.24):
        start(rig.node, "one", rig.gpu, load, vram_bytes=GIB)
    table = passes.table(rig.run(10))
    assert [process.utilization_ratio for process in rig.snapshot.processes] == [None, None]
    assert table[UTILIZATION] == {ONE: (80, 100), TWO: (0, 100)}
    assert table[MEMORY][ONE].value == 2 * GIB
    assert table[POWER][ONE].value == pytest.approx(rig.gpu.watts, abs=1)
    assert "rocm_util is" not in caplog.text


def test_an_even_split_is_a_guess_and_does_not_thin_out_a_busy_session(lockstep):
    rig = lockstep("radeon")
    start(rig.node, "one", rig.gpu, 0.4)
    for number in range(7):
        start(rig.node, f"waiting {number}", rig.gpu, 0)
    snapshot = rig.run(10)
    assert {usage.method for each in snapshot.containers for usage in each.usage} == {"even"}
    assert Passes(rig.node, {ONE: ["pci-0000-03-00-0"]}).percent(snapshot) == 40


def test_a_container_that_holds_nothing_keeps_its_figure_until_it_is_seen_to_stop(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes, work = Passes(rig.node, {ONE: []}), start(rig.node, "one", rig.gpu, 0.5)
    assert (passes.percent(rig.run(10)), passes.percent(NO_SNAPSHOT)) == (50, 50)
    rig.node.stop(work.pid)
    assert passes.percent(rig.run(10)) == 0


def test_a_board_that_a_session_only_visited_stops_counting_in_its_capacity(lockstep):
    rig = lockstep(boards(MI300X, 2))
    passes = Passes(rig.node, {ONE: [rig.gpu.serial]})
    start(rig.node, "one", rig.gpu, 0.6)
    visit = start(rig.node, "one", rig.node.gpus[1], 0.2)
    assert passes.percent(rig.run(10)) == 40
    rig.node.stop(visit.pid)
    assert passes.percent(rig.run(10)) == 60


@pytest.mark.parametrize("by_partition", [True, False])
def test_sessions_on_partitions_have_only_their_own_whatever_a_slot_is_now(lockstep, by_partition):
    rig = lockstep(partitioned())
    ids = {ONE: [f"{rig.gpu.serial}-p{n}" for n in (2, 3)], TWO: [f"{rig.gpu.serial}-p5"]}
    passes = Passes(rig.node, ids, by_partition=by_partition)
    start(rig.node, "one", rig.gpu, 0.8, partition=3, vram_bytes=3 * GIB)
    table = passes.table(rig.run(10))
    assert table[UTILIZATION] == {ONE: (80, 200), TWO: (0, 100)}
    assert table[MEMORY][ONE] == (3 * GIB, MI300X.memory_bytes / 4)
    assert table[POWER][ONE] == pytest.approx((rig.gpu.watts, MI300X.cap_watts), abs=1)


def test_a_partition_with_no_reading_of_its_own_may_have_all_its_boards_load(lockstep):
    rig = lockstep(boards(replace(MI300X, table="1.3"), 1, partitions=8))
    ids = {ONE: [f"{rig.gpu.serial}-p3"], TWO: [f"{rig.gpu.serial}-p5"]}
    passes = Passes(rig.node, ids, by_partition=True)
    start(rig.node, "one", rig.gpu, 0.8, partition=3)
    snapshot = rig.run(10)
    assert {part.utilization_ratio for part in snapshot.gpus[0].readings.partitions} == {None}
    assert (passes.percent(snapshot), passes.percent(snapshot, TWO)) == (80, 0)
    assert Passes(rig.node, {ONE: serials(rig.node)}).percent(snapshot) == 10
    assert passes.percent(rig.sample(read_processes=False), TWO) == 80


def test_after_a_change_of_mode_a_session_has_what_its_render_node_opens(lockstep):
    rig = lockstep(partitioned())
    ids = {ONE: [f"{rig.gpu.serial}-p0"], TWO: [f"{rig.gpu.serial}-p5"]}
    passes = Passes(rig.node, ids, by_partition=True)
    passes.table(rig.sample())
    rig.node.repartition(rig.gpu, 1)
    start(rig.node, "one", rig.gpu, 0.7)
    assert (passes.percent(rig.run(10)), passes.percent(rig.snapshot, TWO)) == (70, 0)


@pytest.mark.parametrize("partition", [0, 5])
def test_a_partition_that_the_sampler_cannot_see_may_have_all_its_boards_load(lockstep, partition):
    rig = lockstep(partitioned())
    passes = Passes(rig.node, {ONE: [f"{rig.gpu.serial}-p{partition}"]}, by_partition=True)
    rig.node.tree.remove(f"{KFD}/topology/nodes")  # as for an exporter in a container
    rig.gpu.partition_mode_known = False
    assert passes.percent(rig.run(10)) == 0
    start(rig.node, "one", rig.gpu, 0.8, partition=partition)
    snapshot = rig.run(10)
    assert (snapshot.gpus[0].partitions, passes.percent(snapshot)) == ((), 80)


def test_a_board_that_no_survey_has_found_counts_as_busy_until_one_does(lockstep):
    rig = lockstep(boards(MI300X, 2))
    with FAULTS["gpus_missing"](rig.node, rig.gpu):
        passes = Passes(rig.node, {ONE: serials(rig.node)})
        passes.sessions.note(ONE, [], now=0, given=2)
        assert passes.table(rig.run(10))[UTILIZATION] == {ONE: (100, 200)}
    passes.slots.learn(survey_of(rig.node).boards)
    assert passes.table(rig.run(10))[UTILIZATION] == {ONE: (0, 200)}


def test_each_change_of_basis_is_logged_once(lockstep, caplog):
    caplog.set_level(logging.INFO, "ai.backend")  # the agent's default
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    start(rig.node, "one", rig.gpu, 0.5)
    seen, blind = rig.run(10), rig.sample(read_processes=False)
    for snapshot in (NO_SNAPSHOT, seen, blind, NO_SNAPSHOT):
        passes.table(snapshot)
        passes.table(snapshot)
    lines = [line.partition(" is ")[2][:14] for line in caplog.messages if ONE[:12] in line]
    assert lines == ["100% for a GPU", "its own share ", "the reading of", "the last value"]


def test_a_container_is_forgotten_by_time_and_not_by_another_agents_pass(lockstep):
    rig = lockstep(boards(MI300X, 1))
    passes = Passes(rig.node, {ONE: serials(rig.node)})
    passes.table(rig.sample())
    passes.ids = {TWO: []}
    passes.table(rig.snapshot, now=FORGET_SECONDS - 1)
    assert ONE in passes.sessions
    passes.table(rig.snapshot, now=FORGET_SECONDS)
    assert ONE not in passes.sessions


@pytest.mark.parametrize("seed", range(3))
def test_no_run_of_faults_takes_steady_work_below_the_truth(lockstep, seed):
    chance, rig = random.Random(seed), lockstep(partitioned(2), max_containers=4)
    truth, ids = {}, {}
    for number, (gpu, partition) in enumerate((g, p) for g in rig.node.gpus for p in (0, 4, 7)):
        load = chance.choice([0.16, 0.4, 0.96])
        start(rig.node, str(number), gpu, load, partition=partition)
        container = list(rig.node.containers)[-1]
        truth[container], ids[container] = 100 * load, [f"{gpu.serial}-p{partition}"]
    passes = Passes(rig.node, ids, by_partition=True)
    for _ in range(15):
        if chance.random() < 0.2:
            passes.sessions = Sessions()  # the agent restarts
        if chance.random() < 0.2:
            rig.restart_exporter()  # as at a switch between the exporter and our own sampler
        fault = chance.choice(["firmware_unresponsive", "firmware_frozen", "reset", "pcie_width"])
        with FAULTS[fault](rig.node, chance.choice(rig.node.gpus)):
            during = rig.sample(read_processes=chance.random() < 0.7)
        for snapshot in (during, chance.choice([rig.sample(), NO_SNAPSHOT])):
            reported = passes.table(snapshot)[UTILIZATION]
            assert [key for key in truth if reported[key].value < truth[key] - 1] == []
