"""What Slurm's jobs are billed, given the hooks' records."""

from dataclasses import replace

import pytest

from rocm_exporter.metrics.compat.amd import amd_metrics
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.profiles import boards
from tests.support.billed import HOUR, held_seconds, rows, work
from tests.support.holders import Hooks
from tests.support.scrape import Scrape, rendered

STEPD = "sys/fs/cgroup/system.slice/slurmstepd.scope"
SLUID = "s5K1KKYAYG5D00"


def test_a_job_holds_the_gpus_that_it_never_opens(bench, hooks):
    hooks.prolog(7, [0, 1, 2], array_job_id=5, array_task_id=2)
    work(bench, tenants.slurm_job(7), load=0.8)
    hooks.prolog(8, [3], job_user="bo")
    scrape = Scrape.of(bench.run(30))
    assert len(scrape.all("container_allocated")) == 4
    assert set(scrape.by("gpu", "container_held_seconds_total").values()) == {30}
    assert scrape.by("slurm_user", "container_info") == {"ada": 1, "bo": 1}
    names = {"slurm_account": "physics", "slurm_partition": "gpu", "slurm_array_task_id": "2"}
    assert scrape.value("container_info", slurm_job_id="7", slurm_array_job_id="5", **names) == 1
    row = rows(bench, "user")["ada"]
    assert (row.held_gpu_hours * HOUR, row.busy_gpu_hours * HOUR) == pytest.approx((90, 24))
    assert row.idle_gpu_hours * HOUR == pytest.approx(66)

    for_amd = Scrape(rendered(amd_metrics(""), bench.snapshot))
    assert list(for_amd.by("gpu_id", "gpu_health", job_user="ada")) == ["0", "1", "2"]
    assert list(for_amd.by("gpu_id", "gpu_health", job_id="8", job_partition="gpu")) == ["3"]


@pytest.mark.parametrize("seconds", [2, 32])
def test_a_short_job_is_held_for_its_own_time(bench, hooks, seconds):
    bench.node.step(1)
    hooks.prolog(7, [0])
    bench.run(seconds - 2)
    bench.node.step(2)
    hooks.epilog(7)
    scrape = Scrape.of(bench.run(20))
    assert scrape.value("container_held_seconds_total") == seconds
    assert not scrape.all("container_allocated")
    assert held_seconds(bench) == {"job_7": seconds}
    assert not Scrape.of(bench.run(310)).all("container_held_seconds_total")


def test_jobs_that_ran_while_the_exporter_was_down_are_billed_once(bench, hooks):
    for number in (7, 8):
        hooks.prolog(number, [0, 1])
        process = work(bench, tenants.slurm_job(number))
        bench.node.step(100)
        bench.node.stop(process.pid)
        hooks.epilog(number)
    for _ in range(2):
        bench.restart_exporter()
        bench.run(10)
        hooks.epilog(8, seconds_late=10)  # as Slurm may repeat it
    assert held_seconds(bench) == {"job_7": 200, "job_8": 200}
    idle = [row.idle_gpu_hours * HOUR for row in rows(bench, "gpu", job="7").values()]
    assert idle == pytest.approx([0, 100])  # only the second GPU's counters show that it rested


def test_the_bill_ends_where_slurm_says_and_the_counter_never_falls(bench, hooks):
    hooks.prolog(7, [0])
    bench.run(60)
    hooks.epilog(7, seconds_late=20)  # it was slow to die
    assert bench.scrape().value("container_held_seconds_total") == 60
    assert held_seconds(bench) == {"job_7": 40}


def test_a_requeued_job_is_billed_for_each_run(bench, hooks):
    for restarts in range(2):
        hooks.prolog(7, [0], job_restart_count=restarts)
        bench.run(20)
        hooks.epilog(7)
        bench.run(100)
    assert held_seconds(bench) == {"job_7": 40}


@pytest.mark.parametrize("restarts", [False, True])
def test_a_lost_epilog_ends_with_the_cgroup(bench, hooks, restarts):
    hooks.prolog(7, [0])
    bench.node.tree.write(f"{STEPD}/job_7", {"cgroup.events": "populated 1"})
    bench.run(30)
    bench.node.tree.remove(f"{STEPD}/job_7")
    if restarts:
        bench.restart_exporter()
    assert not bench.run(120).allocations
    assert held_seconds(bench) == {"job_7": 30}


def test_a_lost_epilog_ends_with_the_boot(bench, hooks):
    hooks.prolog(7, [0])
    bench.run(30)
    bench.reboot()
    assert not bench.run(20).allocations
    assert held_seconds(bench) == {"job_7": 30}


def test_a_job_from_before_the_hooks_is_not_billed_twice(bench, hooks, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hooks, "_run", lambda *_: None)
        hooks.prolog(7, [0, 1])
    work(bench, tenants.slurm_job(7))
    bench.run(30)
    bench.restart_exporter()
    bench.node.stop(bench.node.workloads[0].pid)
    hooks.epilog(7)
    bench.run(10)
    assert held_seconds(bench) == {"job_7": pytest.approx(60, abs=2.5)}


def test_jobs_that_share_a_gpu_divide_it(bench, hooks):
    for number in (7, 8):
        bench.node.tree.write(f"{STEPD}/job_{number}", {"cgroup.events": "populated 1"})
    hooks.prolog(7, [0])
    bench.run(20)
    hooks.prolog(8, [0])
    bench.run(20)
    assert held_seconds(bench) == {"job_7": 30, "job_8": 10}


def test_a_cgroup_named_by_sluid_has_the_jobs_number(bench, hooks):
    hooks.prolog(7, [0], job_sluid=SLUID)
    work(bench, f"/system.slice/slurmstepd.scope/{SLUID}/step_0")
    [container] = bench.run(10).containers
    assert (container.id, container.slurm_job_id, container.slurm_user) == ("job_7", "7", "ada")


def test_a_partition_is_its_part_of_the_board(lockstep, new_root):
    gpus = boards(replace(cards.MI300X, table="1.9"), 2, partitions=8)
    bench = lockstep(gpus, rocm=None, state_dir=str(new_root() / "state"))
    bench.run(10)
    Hooks(bench).prolog(7, [9, 10])
    held = [(each.gpu, each.partition) for each in bench.run(40).allocations]
    assert held == [(gpus[1].address, 1), (gpus[1].address, 2)]
    assert held_seconds(bench) == {"job_7": 10}


def test_a_period_cuts_a_long_job(bench, hooks):
    hooks.prolog(7, [0])
    next_hour = (bench.wall // HOUR + 1) * HOUR
    before = next_hour - bench.wall
    bench.sample(before + 600)
    assert held_seconds(bench, until=next_hour) == {"job_7": before}
    assert held_seconds(bench, since=next_hour) == {"job_7": 600}
    assert held_seconds(bench, since=next_hour + 450) == {"job_7": 150}
