"""Each case of the policy on a fake clock, with the right value of each of its timers."""

import itertools

import pytest
from pytest import approx

from rocm_exporter.hardware import progress
from rocm_exporter.supervision.backoff import Backoff
from rocm_exporter.supervision.events import FailureKind
from tests.support.fake_workers import FIRMWARE, HANG, Fault, World

ALL = tuple(f"gpu{index}" for index in range(8))
POLL = 0.25  # a timer runs out at the next poll of the workers


def gaps(times):
    return [later - time for time, later in itertools.pairwise(times)]


def strikes(world):
    return [time for time, *_ in world.struck]


def logged_at(world, words):
    return [time for time, line in world.logs if words in line]


def first_round(world, condition):
    return next(time for time, outcome in world.rounds if condition(outcome))


def changes_of_source(world, gpu):
    sources = [raw.source for _, raw in world.readings()[gpu]]
    return [source for source, _ in itertools.groupby(sources)]


def counted(world):
    return {kind: count for kind, count in world.last.errors.items() if count}


def test_the_back_off_doubles_to_half_an_hour_and_forgets_after_another():
    backoff, now, waits = Backoff(100, free=1), 0, []
    for _ in range(8):
        waits.append(backoff.fail(now))
        assert not waits[-1] or not backoff.is_due(now + waits[-1] - 1)
        now += waits[-1]
    assert waits == [0, 100, 200, 400, 800, 1600, 1800, 1800]
    assert backoff.fail(now - 1) == 0  # during the wait
    assert backoff.fail(now + 1799) == 1800
    assert backoff.fail(now + 1799 + 1800 + 1800) == 0


def test_a_healthy_node_has_one_worker_one_round_a_sample_and_no_log():
    world = World().run(103)
    assert [len(outcome.reading.gpus) for _, outcome in world.rounds] == [8] * 21
    assert (world.most_workers, world.logs, counted(world)) == (1, [], {})
    assert world.is_all_well()


@pytest.mark.parametrize("slow", [ALL[:4], ALL[4:], ALL[::2]])
def test_four_slow_gpus_are_named_and_nothing_is_withheld(slow):
    world = World([Fault(FIRMWARE, slow, 2, 20)]).run(600)
    assert max(world.oldest_served().values()) <= 11
    assert all(logged_at(world, gpu) for gpu in slow)
    assert max(time for time, _ in world.logs) < 60  # it settles
    assert (world.ever_hung(), counted(world)) == (set(), {})
    assert len(world.living()) == 5


@pytest.mark.parametrize(("step", "limit"), [(progress.PROCESSES, 15), (progress.FDINFO, 7.5)])
def test_a_longer_deadline_waits_for_slow_processes_too(step, limit):
    for seconds, is_read in ((limit - 0.5, True), (limit + 0.5, False)):
        world = World([Fault((step,), ("", "gpu0"), seconds)], deadline=30).run(100)
        assert {raw.uses_complete for _, raw in world.readings()["gpu0"]} == {is_read}


def test_of_a_samples_rounds_all_but_the_first_are_sequels():
    world = World([Fault(FIRMWARE, ALL[:4], 2, 20)]).run(104.9)
    firsts = [outcome for _, outcome in world.rounds if not outcome.is_sequel]
    assert len(world.rounds) > len(firsts) == 21


@pytest.mark.parametrize("interval", [2, 5, 30])
@pytest.mark.parametrize("hung", [ALL[:1], ALL[:7], ALL[1:]])
def test_hung_gpus_are_blamed_and_the_rest_are_never_withheld(interval, hung):
    world = World([Fault(FIRMWARE, hung, HANG, 59.9, 300)], interval=interval).run(299)
    assert world.last.hung == dict.fromkeys(hung, "a read of its sensors hangs")
    assert world.ever_hung() == set(hung)
    assert counted(world) == {"worker_hang": len(hung)}
    ages = world.oldest_served()
    assert max(ages[gpu] for gpu in ALL if gpu not in hung) <= 3 * interval
    assert world.run(300 + interval + 1).last.hung == {}  # the waiting worker tells at once
    assert world.run(301 + 5 * interval).is_all_well()


@pytest.mark.parametrize(("interval", "turn"), [(2, 1), (5, 1.25), (16, 4), (60, 5)])
def test_a_gpu_may_keep_the_others_waiting_for_one_turn(interval, turn):
    for seconds, gets_own_worker in ((turn - 0.1, False), (turn + POLL, True)):
        world = World([Fault(FIRMWARE, ALL[:1], seconds, 1)], interval=interval).run(interval + 9)
        assert bool(logged_at(world, "gpu0 takes over")) is gets_own_worker


@pytest.mark.parametrize(
    ("step", "seconds"),
    [
        (progress.ECC, 5),
        (progress.LIBRARY_TABLE, 3.75),
        (progress.PROCESSES, 2.5),
        (progress.OCCUPANCY, 1.25),
        (progress.FDINFO, 1.25),
        (progress.PROCESS_MEMORY, 1.25),
        (progress.LIBRARY_START, 20),
        (progress.WORKER_START, 30),
    ],
)
def test_how_long_each_step_may_take(step, seconds):
    world = World([Fault((step,), ("", "gpu1"), HANG)]).run(40)
    waited = logged_at(world, "did not answer")[0] - strikes(world)[0]
    assert seconds <= waited <= seconds + POLL


def test_a_gpu_that_is_always_past_the_deadline_has_one_steady_finding():
    world = World([Fault(FIRMWARE, ALL[:1], 7, 20)]).run(600)
    assert [hung for hung, _ in itertools.groupby(bool(r.hung) for _, r in world.rounds)] == [0, 1]
    assert len(world.logs) < 12


def test_a_slow_gpu_returns_after_two_prompt_reads_and_later_each_time():
    episodes = [Fault(FIRMWARE, ALL[:1], 2, at - 1, at + 4) for at in range(100, 700, 100)]
    world = World(episodes).run(800)
    apart = zip(logged_at(world, "takes over"), logged_at(world, "again"), strict=True)
    assert [round(back - left) for left, back in apart] == [14, 14, 24, 44, 84, 164]


@pytest.mark.parametrize(("seconds", "returns"), [(0.55, True), (0.7, False)])
def test_a_read_is_prompt_within_half_a_turn(seconds, returns):
    faults = [Fault(FIRMWARE, ALL[:1], 2, 9, 14), Fault(FIRMWARE, ALL[:1], seconds, 14)]
    assert bool(logged_at(World(faults).run(100), "again")) is returns


def test_gpus_that_are_all_a_little_slow_share_a_worker_while_a_sample_fits():
    assert World([Fault(FIRMWARE, None, 0.58)]).run(100).most_workers == 1
    world = World([Fault(FIRMWARE, None, 1.1, 20)]).run(100)
    assert logged_at(world, "a worker each: gpu4, gpu5, gpu6, gpu7") == [approx(24.5, abs=0.1)]
    assert max(world.oldest_served().values()) < 11.5
    assert all(changes_of_source(world, gpu) == ["amdsmi"] for gpu in ALL)


def test_a_sample_that_is_past_its_interval_waits_for_no_more_libraries():
    faults = [Fault(FIRMWARE, None, 1.1, 20), Fault((progress.PROCESSES,), None, 1.2, 20)]
    assert changes_of_source(World(faults).run(30), "gpu7") == ["amdsmi", "sysfs"]


def test_one_hang_costs_the_others_no_change_of_source_and_a_second_scatters_them():
    one = World([Fault(FIRMWARE, ALL[:1], HANG, 20)]).run(60)
    assert all(changes_of_source(one, gpu) == ["amdsmi"] for gpu in ALL[1:])
    two = World([Fault(FIRMWARE, ALL[:2], HANG, 20)]).run(60)
    assert logged_at(two, "a worker each") == [approx(23.4, abs=0.3)]


def test_the_others_wait_three_turns_for_a_library_that_hangs_with_the_gpu():
    world = World([Fault((*FIRMWARE, progress.LIBRARY_START), ("", "gpu0"), HANG, 20)]).run(60)
    resumed = next(raw.read_at for _, raw in world.readings()["gpu1"] if raw.source == "sysfs")
    assert resumed == approx(20 + 3.75 + 0.25, abs=0.15)


@pytest.mark.parametrize(("interval", "seconds"), [(5, 0.25), (0.5, 0.125)])
def test_readings_wait_a_moment_for_those_of_a_slow_gpu(interval, seconds):
    world = World([Fault(FIRMWARE, ALL[:1], 3, 20)], interval=interval, poll_seconds=0.01).run(39)
    waits = [time - raw.read_at - raw.read_seconds for time, raw in world.readings()["gpu7"][-3:]]
    assert max(waits) == approx(seconds, abs=0.015)


def test_workers_are_polled_five_times_a_second_and_only_while_one_is_awaited():
    world = World([Fault(FIRMWARE, ALL[:1], 1, 19)]).run(4)
    polls = world.polls
    assert world.run(19).polls - polls == 3  # as each sample begins
    assert world.run(24).polls - polls == 3 + 1 + 5


@pytest.mark.parametrize("gap", [0.5, 1])
def test_half_a_second_at_most_counts_between_two_polls(gap):
    world = World([Fault((progress.ECC,), ALL[:1], HANG, 59)], interval=60, poll_seconds=gap)
    polls = world.run(59).polls
    while not logged_at(world, "did not answer"):
        world.run(world.now + gap / 4)
    assert world.polls - polls == approx(5 / 0.5 + 2, abs=1)


def test_with_no_answer_there_is_still_a_round_for_the_kernel_log_to_show_in():
    world = World([Fault((progress.DISCOVERY,), None, HANG, 19)]).run(24)
    assert (world.rounds[-1][0], world.last.reading) == (approx(22.6, abs=0.11), None)


def test_the_first_round_waits_for_a_slow_library_but_not_past_the_deadline():
    slow = World([Fault((progress.LIBRARY_START,), None, 4.5)]).run(30)
    assert changes_of_source(slow, "gpu0") == ["amdsmi"]
    assert len(slow.rounds[0][1].reading.gpus) == 8
    slower = World([Fault((progress.LIBRARY_START,), None, 12)]).run(30)
    assert changes_of_source(slower, "gpu0") == ["sysfs", "amdsmi"]
    assert slower.rounds[0][0] == approx(5.4, abs=POLL)


@pytest.mark.parametrize(("seconds", "is_waited_for"), [(2.4, True), (2.5 + POLL, False)])
def test_a_library_that_restarts_as_a_gpu_leaves_is_waited_for_two_turns(seconds, is_waited_for):
    world = World([Fault((progress.LIBRARY_START,), None, seconds, 19)]).run(19)
    world.bound = ALL[1:]
    assert world.run(60).is_all_well()
    assert bool(logged_at(world, "did not answer in 2.5 s")) is not is_waited_for
    assert max(world.oldest_served()[gpu] for gpu in ALL[1:]) < 10


def test_a_deadly_gpu_is_blamed_counted_and_tried_ever_more_seldom():
    world = World([Fault((progress.ECC,), ("gpu1",), FailureKind.KILLED, 9)], interval=10).run(400)
    assert gaps(strikes(world)) == approx([0, 20, 30, 50, 90, 170], abs=0.3)  # at the next tick
    assert world.last.hung == {"gpu1": "a read of its ECC counts kills the reader"}
    assert counted(world) == {"worker_killed": 7}
    assert len(logged_at(world, "ECC counts of gpu1")) == 7


def test_the_end_of_a_reset_is_a_reason_to_try_a_deadly_gpu_at_once():
    world = World([Fault(FIRMWARE, ("gpu1",), FailureKind.KILLED, 9, 3000)]).run(3000)
    world.resetting = frozenset({"gpu1"})
    assert world.run(3009).last.hung
    world.resetting = frozenset()
    assert not world.run(3014).last.hung


@pytest.mark.parametrize("at", [21.0, 20.05])
def test_one_kill_blames_nobody(at):
    world = World().run(at)
    world.kill()
    assert world.run(200).is_all_well()
    assert (world.ever_hung(), counted(world)) == (set(), {"worker_killed": 1})
    assert max(world.oldest_served().values()) < 6.5


@pytest.mark.parametrize("effect", [HANG, FailureKind.KILLED, FailureKind.CRASH, FailureKind.ERROR])
def test_a_bad_table_call_costs_one_gpu_its_source_once(effect):
    world = World([Fault((progress.LIBRARY_TABLE,), ("gpu1",), effect, 19)]).run(4000)
    assert changes_of_source(world, "gpu1") == ["amdsmi", "sysfs"]
    assert changes_of_source(world, "gpu2") == ["amdsmi"]
    assert not world.ever_hung()
    assert len(world.struck) == 7


def test_the_librarys_failures_are_forgotten_after_half_an_hour():
    crashes = [Fault((progress.LIBRARY_START,), None, FailureKind.CRASH, 0, 100)]
    world = World(crashes).run(3000)
    assert gaps(strikes(world)) == approx([15, 25, 45], abs=0.1)
    world.faults.append(Fault((progress.LIBRARY_START,), None, FailureKind.CRASH, 3000))
    world.kill()
    assert gaps(strikes(world.run(3050))[4:]) == approx([15, 25], abs=0.1)
    assert "starting libamd_smi" in world.last.reading.features["amdsmi"].detail


@pytest.mark.parametrize("step", [progress.OCCUPANCY, progress.FDINFO, progress.PROCESSES])
@pytest.mark.parametrize("gpus", [("", "gpu1"), None])
def test_a_stall_that_an_application_can_cause_costs_only_the_shares(step, gpus):
    world = World([Fault((step,), gpus, HANG, 19, 300)]).run(299)
    assert not world.ever_hung()
    assert max(world.oldest_served().values()) < 9
    assert not world.readings()["gpu1"][-1][1].uses_complete
    assert all(changes_of_source(world, gpu) == ["amdsmi"] for gpu in ALL)
    assert world.run(604).is_all_well()


@pytest.mark.parametrize("at", [20.001, 20.05, 22])
def test_a_freeze_of_the_whole_exporter_blames_no_gpu(at):
    world = World().run(at)
    world.freeze(60)
    assert world.run(at + 70).is_all_well()
    assert (world.ever_hung(), counted(world), world.logs) == (set(), {}, [])


def test_a_worker_that_cannot_start_is_tried_again_within_a_minute():
    world = World([Fault((progress.WORKER_START,), None, FailureKind.ERROR, 0, 400)]).run(399)
    tried = [time for time, request in world.asks if request.read_gpus]
    assert gaps(tried) == approx([0, 0, 10, 15, 25, 45, 65, 65, 65, 65], abs=0.7)
    assert "while starting" in world.last.failure
    assert world.run(470).sources().keys() == set(ALL)


def test_no_more_than_two_workers_are_left_stuck_on_one_gpu():
    world = World([Fault((progress.ECC,), ("gpu1",), HANG, 19, 3000, unkillable=True)]).run(2999)
    assert (len(world.struck), world.last.abandoned_workers) == (3, 2)  # and one still waits
    assert world.run(3029).is_all_well()


def test_a_killed_worker_counts_as_abandoned_after_a_second():
    fault = Fault((progress.OCCUPANCY,), ("gpu0",), HANG, 19, unkillable=True)
    world = World([fault], gpus=1, interval=0.1).run(30)
    killed_at = logged_at(world, "occupancy")[0]
    counted_at = first_round(world, lambda outcome: outcome.abandoned_workers)
    assert counted_at - killed_at == approx(1.05, abs=0.1)


def test_a_deadly_listing_of_the_gpus_backs_off_from_the_second_time():
    world = World([Fault((progress.DISCOVERY,), None, FailureKind.KILLED, 19)]).run(100)
    assert gaps(strikes(world)) == approx([0.5, 10, 15, 25], abs=0.6)


def test_with_every_gpu_stuck_retries_leave_room_for_the_main_worker():
    stuck = [Fault((progress.ECC,), None, HANG, 19, unkillable=True)]
    assert World(stuck).run(1000).most_workers == 16
    many = World(stuck, gpus=40).run(1000)
    assert (many.most_workers, len(many.last.hung)) == (23, 22)
    assert many.last.failure is None
