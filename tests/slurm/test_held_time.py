"""How long Slurm's jobs hold which GPUs, where Slurm or the node makes that hard to tell."""

import os
from dataclasses import replace
from pathlib import Path

import pytest

from rocm_exporter.simulator import cards, faults, tenants
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.slurm.job_reader import JobReader
from tests.support.billed import HOUR, held_seconds, work
from tests.support.holders import Hooks

STEPD = "sys/fs/cgroup/system.slice/slurmstepd.scope"


@pytest.fixture
def bench(lockstep, new_root):
    gpus = boards(replace(cards.MI300X, table="1.9"), 4)
    bench = lockstep(gpus, rocm=None, state_dir=str(new_root() / "state"))
    bench.run(20)
    return bench


@pytest.fixture
def hooks(bench):
    return Hooks(bench)


@pytest.fixture
def conf(tmp_path):
    """Writes Slurm's files, and returns the path that slurmd gives its hooks."""

    def write(gres="Gres=gpu:4", flags="Alloc"):
        node = os.uname().nodename.partition(".")[0]
        (tmp_path / "slurm.conf").write_text(f"PrologFlags={flags}\nNodeName={node} {gres}\n")
        (tmp_path / "gres.conf").write_text("AutoDetect=rsmi\n")
        return tmp_path / "slurm.conf"

    return write


def records(bench):
    reader = JobReader(Path(bench.settings.state_dir), bench.settings.sysfs, bench.boot_id)
    return reader.jobs(bench.now) or ()


def run_step(bench, seconds, *steps):
    bench.node.tree.write(f"{STEPD}/job_7", {"cgroup.events": "populated 1"})
    for step in steps:
        bench.node.tree.mkdir(f"{STEPD}/job_7/step_{step}")
    process = work(bench, tenants.slurm_job(7))
    bench.run(seconds)
    bench.node.stop(process.pid)
    bench.node.tree.remove(f"{STEPD}/job_7")


@pytest.mark.parametrize("restarts", [False, True])
def test_a_job_holds_its_gpu_between_its_steps(bench, hooks, restarts):
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + HOUR)
    run_step(bench, 15, 0)
    if restarts:
        bench.restart_exporter()
    assert [each.container_id for each in bench.run(100).allocations] == ["job_7"]
    assert held_seconds(bench) == {"job_7": 15 if restarts else 115}
    run_step(bench, 15, 1)
    bench.node.step(2)
    hooks.epilog(7)
    assert not bench.run(10).allocations
    assert held_seconds(bench) == {"job_7": 132}


def test_a_pause_over_a_restart_is_billed_however_often_other_partitions_change_hands(bench, hooks):
    bench.node.repartition(bench.node.gpus[0], 8)
    bench.run(20)
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + HOUR)
    run_step(bench, 15, 0)
    for number in range(10, 30):
        if number in (10, 25):
            bench.restart_exporter()
            bench.sample(0)
        hooks.prolog(number, [1])
        bench.sample(15)
        hooks.epilog(number)
        bench.run(45, 15)
    run_step(bench, 15, 1)
    hooks.epilog(7)
    bench.run(10)
    assert held_seconds(bench)["job_7"] == 1230 / 8


@pytest.mark.parametrize("step", ["batch", "extern", "interactive"])
def test_with_no_epilog_a_job_ends_with_a_step_that_lasts_as_long(bench, hooks, step):
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + HOUR)
    run_step(bench, 15, 0, step)
    assert not bench.run(80).allocations
    assert held_seconds(bench) == {"job_7": 15}


def test_with_no_epilog_a_pause_ends_at_the_time_limit(bench, hooks):
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + 60)
    run_step(bench, 15, 0)
    assert not bench.run(130).allocations
    assert held_seconds(bench) == {"job_7": 60}


def test_a_job_that_outlasts_its_first_limit_is_billed_to_its_epilog(bench, hooks):
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + 20)
    run_step(bench, 15, 0)
    bench.run(100)
    run_step(bench, 15, 1)
    hooks.epilog(7)
    bench.run(10)
    assert held_seconds(bench) == {"job_7": pytest.approx(130, abs=2.5)}


@pytest.mark.parametrize(
    ("gres", "shards", "seconds"),
    [
        ("Gres=gpu:4,shard:32", ("", ""), (30, 10)),
        ("Gres=gpu:4,shard:32", (1, 7), (5, 17.5)),
        ("Gres=gpu:4,shard:32", (4, 8), (10, 20)),  # they do not fit, so an epilog was lost
        ("Gres=gpu:4", ("", ""), (20, 20)),
    ],
)
def test_two_jobs_on_one_gpu_with_cgroups_out_of_sight(bench, hooks, conf, gres, shards, seconds):
    for number, count in zip((7, 8), shards, strict=True):
        hooks.prolog(number, [0], conf=conf(gres), shards_on_node=count)
        bench.run(20)
    assert held_seconds(bench) == dict(zip(("job_7", "job_8"), seconds, strict=True))


def start_slurmd(bench):
    ticks = int(bench.now * os.sysconf("SC_CLK_TCK"))
    bench.node.tree.write("proc/77", {"stat": f"77 (slurmd) S{' 0' * 18} {ticks} 0 0"})


def places(bench):
    addresses = [gpu.address for gpu in bench.node.gpus]
    return {job.id: [addresses.index(gpu) for gpu, _ in job.places] for job in records(bench)}


@pytest.mark.parametrize("gres", ["Gres=gpu:4", ""])
@pytest.mark.parametrize("fault", [faults.lost, faults.unbound])
def test_a_gpu_that_has_gone_keeps_its_number(bench, hooks, conf, fault, gres):
    start_slurmd(bench)
    bench.run(20)
    with fault(bench.node, bench.node.gpus[0]):
        bench.run(20)
        hooks.prolog(7, [1], conf=conf(gres))
        hooks.prolog(8, [3], conf=conf(gres))
        bench.run(30)
        assert places(bench) == {"7": [1], "8": [3]}
        assert held_seconds(bench) == {"job_7": 30, "job_8": 30}


@pytest.mark.parametrize("gres", ["Gres=gpu:3", ""])
def test_a_slurmd_that_starts_after_the_loss_numbers_anew(bench, hooks, conf, gres):
    with faults.lost(bench.node, bench.node.gpus[0]):
        bench.run(20)
        start_slurmd(bench)
        hooks.prolog(7, [0, 2], conf=conf(gres))
    assert places(bench) == {"7": [1, 3]}


def test_with_no_exporter_a_hook_knows_the_gpus_that_an_earlier_one_saw(bench, hooks, conf):
    bench.close_store()
    bench.node.reboot()
    with faults.lost(bench.node, bench.node.gpus[0]):
        hooks.prolog(6, [1], conf=conf())
    assert not records(bench) and "may stand for any" in hooks.said[-1]
    hooks.prolog(7, [2], conf=conf())
    with faults.lost(bench.node, bench.node.gpus[0]):
        hooks.prolog(8, [1], conf=conf())
    assert places(bench) == {"7": [2], "8": [1]}


def test_a_partition_stays_an_eighth_after_a_reboot_as_a_whole_gpu(bench, hooks):
    bench.close_store()
    bench.node.repartition(bench.node.gpus[0], 8)
    for number in range(8):
        hooks.prolog(number, [number], cluster_name="north")
    bench.node.step(HOUR)
    for number in range(8):
        hooks.epilog(number)
    assert {(job.cluster, job.gpu_fractions) for job in records(bench)} == {("north", (0.125,))}
    bench.node.repartition(bench.node.gpus[0], 1)
    bench.reboot()
    bench.run(20)
    assert list(held_seconds(bench).values()) == [HOUR / 8] * 8


@pytest.mark.parametrize("is_exporter_first", [False, True])
@pytest.mark.parametrize(
    ("off_seconds", "noticed_after", "billed_beyond"),
    [(8 * HOUR, 0, 0), (8 * HOUR, 300, 300), (120, 150, 120)],
)
def test_an_epilog_after_a_power_failure(
    bench, hooks, off_seconds, noticed_after, billed_beyond, is_exporter_first
):
    """Nothing on the node knows when it failed, but it was before Slurm's end and the boot."""
    bench.close_store()
    hooks.prolog(7, [0])
    bench.node.step(5 * HOUR)
    end = bench.wall + noticed_after
    bench.reboot(off_seconds)
    if is_exporter_first:
        bench.run(20)
    for _ in range(2):
        hooks.epilog(7, seconds_late=bench.wall - end)
        bench.run(20)
    assert held_seconds(bench) == {"job_7": 5 * HOUR + billed_beyond}


@pytest.mark.parametrize("is_exporter_first", [False, True])
def test_an_exporter_that_saw_the_job_knows_when_the_power_failed(bench, hooks, is_exporter_first):
    hooks.prolog(7, [0])
    bench.run(30)
    bench.reboot(8 * HOUR)
    if is_exporter_first:
        bench.run(20)
    hooks.epilog(7)
    bench.run(20)
    assert held_seconds(bench) == {"job_7": 30}


@pytest.mark.parametrize("error", [-9 * HOUR, 9 * HOUR, -1_800_000_000 + 200_000])
@pytest.mark.parametrize("ending", ["epilog", "limit", "power"])
def test_a_clock_that_is_wrong_at_the_prolog_adds_nothing(bench, hooks, error, ending):
    start = int(bench.wall)
    bench.clock_error = error
    hooks.prolog(7, [0, 1], job_start_time=start, job_end_time=start + 60)
    bench.clock_error = 0
    assert records(bench)[0].slurm_start == start
    bench.run(60)
    if ending == "epilog":
        hooks.epilog(7)
    elif ending == "power":
        bench.reboot()
    bench.run(80)
    assert held_seconds(bench) == {"job_7": 120}


def test_a_prolog_that_waits_for_the_first_step_is_late_and_no_clock_is_wrong(bench, hooks, conf):
    start = int(bench.wall)
    bench.sample(HOUR)
    hooks.prolog(7, [0], job_start_time=start, conf=conf(flags="Serial"))
    bench.run(10)
    assert held_seconds(bench) == {"job_7": HOUR + 10}


def bring_back_an_ended_job(bench, hooks):
    """Its epilog is lost, as when a snapshot of the disk is restored."""
    hooks.prolog(7, [0], job_end_time=int(bench.wall) + HOUR)
    run_step(bench, 15, "batch")
    bench.restart_exporter()


def test_a_reboot_adds_nothing_to_a_job_that_had_gone(bench, hooks):
    bring_back_an_ended_job(bench, hooks)
    bench.run(100)
    bench.reboot()
    bench.run(10)
    assert held_seconds(bench) == {"job_7": 15}


def test_a_job_that_had_gone_ends_when_one_with_no_record_has_its_gpu(bench, hooks):
    bring_back_an_ended_job(bench, hooks)
    bench.run(10)
    process = work(bench, tenants.slurm_job(8))
    bench.run(30)
    bench.node.stop(process.pid)
    assert not bench.run(10).allocations
    assert held_seconds(bench) == {"job_7": 15, "job_8": pytest.approx(30, abs=5)}


def test_what_an_earlier_job_has_left_on_the_gpu_ends_no_pause(bench, hooks):
    work(bench, tenants.slurm_job(6))
    bench.run(10)
    bring_back_an_ended_job(bench, hooks)
    assert [each.container_id for each in bench.run(30).allocations] == ["job_7"]
