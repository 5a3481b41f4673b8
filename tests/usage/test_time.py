"""What is billed when GPUs fail, clocks are wrong, and records come late or all at once."""

import contextlib
import itertools
import sqlite3
from pathlib import Path

import msgspec
import pytest

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.store.database import FILE_NAME
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.jobs import ENDED_JOBS_PER_SAMPLE
from tests.support.billed import HOUR, held_seconds, rows, usage, work
from tests.support.holders import Hooks
from tests.support.remembered import ack, inflict
from tests.support.scrape import Scrape

DAY = 24 * HOUR


@pytest.fixture
def slow(lockstep, new_root):
    """Two GPUs that are sampled every five minutes, at the start of an hour."""
    state_dir = str(new_root() / "state")
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, interval=300, state_dir=state_dir)
    bench.clock_error = -(bench.wall + 1500) % HOUR
    bench.run(1500)
    return bench


def stored(bench, sql):
    with contextlib.closing(sqlite3.connect(Path(bench.settings.state_dir, FILE_NAME))) as database:
        return database.execute(sql).fetchall()


def held_by_hour(bench):
    sql = "SELECT round(total(held) / 3600, 2) FROM usage GROUP BY hour HAVING total(held) > 20"
    return [hours for (hours,) in stored(bench, sql)]


def give_records(bench, jobs):
    """In place of the hooks, whose files would take most of the test's time."""
    pipeline, restore = bench._pipeline, type(bench._pipeline).restore
    pipeline.restore = lambda state, *now: restore(pipeline, state._replace(jobs=jobs), *now)


def record(bench, number, start_at, seconds, **more):
    job = Job(
        key=f"{number}-{start_at}",
        id=str(number),
        user="ada",
        places=(Device(bench.gpu.address, None),),
        boot=bench.boot_id,
        start=bench.wall - bench.now + start_at,
        start_at=start_at,
        held_until_at=start_at + seconds,
        has_ended=True,
        has_epilog=True,
    )
    return msgspec.structs.replace(job, **more)


@pytest.mark.parametrize("fault", ["lost", "hung"])
def test_time_on_a_failed_gpu_costs_nothing_and_is_not_unknown(slow, fault):
    since, hooks = slow.wall, Hooks(slow)
    hooks.prolog(7, [0])
    slow.run(600)
    if fault == "lost":
        FAULTS["lost"](slow.node, slow.gpu).__enter__()
    else:
        slow.hung[slow.gpu.address] = "it hung"
    assert Scrape.of(slow.run(3000)).value("container_held_seconds_total") == 600
    hooks.epilog(7)
    slow.sample()
    row = rows(slow)["job_7"]
    assert (row.held_gpu_hours, row.unavailable_gpu_hours) == pytest.approx((1 / 6, 5 / 6))
    assert usage(slow, since=since).unknown_gpu_hours == 0


def test_shards_count_by_their_size(slow):
    sizes = {7: 1 / 8, 8: 7 / 8}
    give_records(slow, [record(slow, n, slow.now, HOUR, shard_fraction=sizes[n]) for n in sizes])
    slow.sample(HOUR)
    assert held_seconds(slow) == {"job_7": 0.125 * HOUR, "job_8": 0.875 * HOUR}


@pytest.mark.parametrize("behind", [9 * HOUR, 1_799_999_000], ids=["nine hours", "1970"])
@pytest.mark.parametrize("boots_with_it", [False, True])
def test_a_clock_that_is_behind_at_the_prolog_lengthens_no_job(slow, behind, boots_with_it):
    since = slow.wall - slow.settings.interval
    slow.clock_error -= behind
    if boots_with_it:
        slow.reboot()
        slow.sample(0)
    Hooks(slow).prolog(7, [0, 1])
    slow.sample()
    slow.clock_error += behind
    slow.sample()
    slow.reboot()
    slow.run(600)
    assert held_seconds(slow, since=since) == {"job_7": pytest.approx(HOUR / 3, abs=1)}
    assert len(stored(slow, "SELECT * FROM hours")) <= 3


def test_a_clock_that_is_set_back_books_no_hour_twice(slow):
    Hooks(slow).prolog(7, [0])
    slow.run(HOUR)
    slow.clock_error -= HOUR
    slow.run(HOUR)
    assert held_by_hour(slow) == [1, 1]
    assert held_seconds(slow) == {"job_7": 2 * HOUR}


def test_the_books_wait_for_a_clock_that_was_set_back_while_nothing_is_held(slow):
    slow.clock_error -= HOUR
    slow.run(HOUR + 600)
    since = slow.wall
    Hooks(slow).prolog(7, [0])
    slow.run(600)
    assert held_seconds(slow, since=since - 1, until=slow.wall + 1) == {"job_7": 600}


def test_a_clock_that_is_ahead_until_ntp_starts_misdates_nothing_after(slow):
    slow.clock_error += 9 * HOUR
    slow.reboot()
    slow.sample(0)
    slow.clock_error -= 9 * HOUR
    Hooks(slow).prolog(7, [0])
    slow.run(600)
    assert held_seconds(slow, until=slow.wall + 1) == {"job_7": 600}


def test_back_to_back_jobs_with_no_prolog_are_billed_their_own_time(lockstep, new_root):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, state_dir=str(new_root() / "state"))
    bench.run(10)
    bench.node.step(1)
    ended = []
    give_records(bench, ended)
    for number in range(200):
        ended[:], began = ended[-1:], bench.now
        process = work(bench, tenants.slurm_job(number))
        bench.sample(4)
        bench.sample(5)
        bench.node.step(1)
        bench.node.stop(process.pid)
        ended.append(record(bench, number, began, 10))
    bench.run(10)
    assert held_seconds(bench, "user") == {"ada": 2000}
    assert set(held_seconds(bench).values()) == {10}
    assert rows(bench, "user")["ada"].busy_gpu_hours * HOUR == pytest.approx(2000, rel=0.02)


def test_a_job_number_that_comes_again_is_another_job(slow):
    hooks, starts = Hooks(slow), []
    for user, account in (("ada", "physics"), ("bo", "biology"), ("bo", "biology")):
        starts.append(slow.wall)
        hooks.prolog(7, [0], job_user=user, job_account=account, cluster_name="north")
        slow.node.step(100)
        hooks.epilog(7)
        slow.node.step(20 * DAY)
    slow.run(600)
    assert stored(
        slow,
        "SELECT user, account, tenants.cluster, job_start, round(total(held)) FROM usage "
        "JOIN tenants ON id = tenant WHERE job = '7' GROUP BY id ORDER BY job_start",
    ) == [
        ("ada", "physics", "north", starts[0], 100),
        ("bo", "biology", "north", starts[1], 100),
        ("bo", "biology", "north", starts[2], 100),
    ]


def test_a_backlog_of_records_is_booked_a_part_with_each_sample(bench):
    began = bench.now
    bench.node.step(99_000)
    waiting = [record(bench, number, began + 10 * number, 10) for number in range(9900)]
    give_records(bench, waiting)
    snapshot = bench.sample()
    assert len(held_seconds(bench)) == ENDED_JOBS_PER_SAMPLE
    while waiting:
        waiting[:] = waiting[ENDED_JOBS_PER_SAMPLE:]
        snapshot = bench.sample()
        assert len(snapshot.holds) < 1500
    assert held_seconds(bench, "user") == {"ada": 99_000}


def test_unknown_follows_the_gpus_of_the_time_and_no_later_ack(slow):
    since = slow.wall
    slow.node.step(2 * HOUR)
    slow.restart_exporter()
    slow.sample(0)
    past = {"since": since, "until": since + 2 * HOUR}
    assert usage(slow, **past).unknown_gpu_hours == pytest.approx(4)
    inflict(slow, "lost", slow.node.gpus[1])
    slow.reboot()
    slow.run(900)
    ack(slow, "1")
    slow.restart_exporter()
    assert len(slow.run(600).gpus) == 1
    assert usage(slow, **past).unknown_gpu_hours == pytest.approx(4)
    slow.run(HOUR)
    down = slow.wall // HOUR * HOUR + HOUR
    slow.node.step(5 * HOUR)
    assert usage(slow, since=down, until=down + 3 * HOUR).unknown_gpu_hours == pytest.approx(3)


def test_unknown_in_hours_that_format_2_wrote(slow):
    """Those have no free time and no count of GPUs."""
    since, hooks = slow.wall, Hooks(slow)
    slow.run(HOUR)
    hooks.prolog(7, [0])
    slow.node.step(2 * HOUR)
    hooks.epilog(7)
    slow.restart_exporter()
    slow.sample(0)
    slow.run(HOUR)
    slow.close_store()
    with contextlib.closing(sqlite3.connect(Path(slow.settings.state_dir, FILE_NAME))) as database:
        database.executescript(
            "DELETE FROM gpu_counts; UPDATE usage SET recorded = free, free = NULL"
        )
    assert usage(slow, since=since).unknown_gpu_hours == pytest.approx(2)


def test_unknown_in_an_outage_of_format_2_counts_the_gpus_that_no_job_had(slow):
    since, hooks = slow.wall, Hooks(slow)
    slow.run(HOUR - 300)
    slow.close_store()
    slow.node.step(300)
    slow.node.reboot()
    hooks.prolog(7, [0])
    slow.node.step(3 * HOUR)
    hooks.epilog(7)
    slow.restart_exporter()
    slow.run(900)
    slow.close_store()
    with contextlib.closing(sqlite3.connect(Path(slow.settings.state_dir, FILE_NAME))) as database:
        database.executescript(
            "DELETE FROM gpu_counts; UPDATE usage SET recorded = free, free = NULL"
        )
    for first, hours in ((1, 3), (2, 1)):
        period = {"since": since + first * HOUR, "until": since + (first + hours) * HOUR}
        assert usage(slow, **period).unknown_gpu_hours == pytest.approx(hours)


@pytest.mark.parametrize("down_seconds", [0, 1200])
def test_a_period_that_cuts_an_hour_has_only_the_time_that_was_unknown(slow, down_seconds):
    since, hooks = slow.wall, Hooks(slow)
    slow.run(600)
    hooks.prolog(7, [0, 1])
    slow.run(1200)
    hooks.epilog(7)
    slow.run(1800 - down_seconds)
    slow.node.step(down_seconds)
    slow.reboot(HOUR)
    for start, end in itertools.combinations(range(0, HOUR + 1, 600), 2):
        unknown = usage(slow, since=since + start, until=since + end).unknown_gpu_hours
        down = max(0, end - max(start, HOUR - down_seconds))
        assert unknown * HOUR == pytest.approx(2 * down), (start, end)


def test_the_energy_of_a_hung_gpu_costs_its_holder_nothing(slow):
    Hooks(slow).prolog(7, [0])
    work(slow, tenants.slurm_job(7))
    slow.run(600)
    before = rows(slow)
    slow.hung[slow.gpu.address] = "it hung"
    slow.run(3000)
    slow.hung.clear()
    slow.run(600)
    job, nobody = (rows(slow)[key] for key in ("job_7", "(unattributed)"))
    assert (job.held_gpu_hours, job.busy_gpu_hours) == pytest.approx((1 / 3, 1 / 3))
    assert job.energy_kwh == pytest.approx(2 * before["job_7"].energy_kwh)
    assert nobody.busy_gpu_hours == pytest.approx(5 / 6)
