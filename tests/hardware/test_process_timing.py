"""Each fact about a process is as fresh as `process_timing` says, on a node that was calm."""

import os

import pytest

from rocm_exporter.hardware import progress
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, add_process, steady

OLD_PID = 77


def calm(lockstep, kinds=("compute", "memory"), seconds=70, **options):
    bench = lockstep(boards(cards.MI300X, 2), rocm=None, **options)
    add_process(bench.node.tree, OLD_PID, "ffmpeg", tenants.slurm_job(9))
    works = [
        bench.node.start(
            Workload(gpu=bench.gpu, demand=steady(0.2), kind=kind, cgroup=tenants.slurm_job(job))
        )
        for job, kind in enumerate(kinds, 1)
    ]
    bench.run(seconds, step=5)
    return bench, *works


def gibibytes(snapshot):
    return {process.pid: process.memory_used_bytes / GIB for process in snapshot.processes}


def with_queues(bench):
    return [[use.pid for use in gpu.uses if use.has_queue] for gpu in bench.reading.gpus]


@pytest.mark.parametrize("interval", [0.25, 5])
def test_memory_and_evictions_show_at_the_next_sample_whatever_the_total(lockstep, interval):
    bench, first, second = calm(lockstep, interval=interval)
    first.vram_bytes, second.vram_bytes, first.evicted_milliseconds = GIB, 3 * GIB, 1500
    snapshot = bench.sample()
    assert gibibytes(snapshot) == {first.pid: 1, second.pid: 3}
    evicted = {each.id: each.usage[0].evicted_seconds for each in snapshot.containers}
    assert evicted == {"job_1": 1.5, "job_2": 0}


def test_a_job_that_takes_the_place_and_pid_of_its_like_shows_at_the_next_sample(lockstep):
    bench, first, _ = calm(lockstep)
    bench.node.stop(first.pid)
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.2), pid=first.pid, name="later"))
    assert [each.name for each in bench.sample().processes if each.pid == first.pid] == ["later"]


def test_a_queue_that_goes_shows_at_the_next_sample(lockstep):
    bench, first, _ = calm(lockstep)
    for queue in (bench.node.root / KFD / "proc" / str(first.pid) / "queues").iterdir():
        bench.node.tree.remove(str(queue.relative_to(bench.node.root)))
    assert [use.method for each in bench.sample().containers for use in each.usage] == [None, None]


def test_a_queue_that_takes_anothers_place_shows_in_10_s(lockstep):
    bench, first, _ = calm(lockstep)
    tree, queues = bench.node.tree, f"{KFD}/proc/{first.pid}/queues"
    before = (tree.root / queues).stat()
    name = min(path.name for path in (tree.root / queues).iterdir())
    tree.write(queues, {"new/gpuid": bench.node.kfd_ids[bench.node.gpus[1], 0]})
    tree.remove(f"{queues}/{name}")
    (tree.root / queues / "new").rename(tree.root / queues / name)
    os.utime(tree.root / queues, ns=(before.st_atime_ns, before.st_mtime_ns))  # as on sysfs
    bench.run(10)
    assert with_queues(bench) == [[first.pid], [first.pid]]


@pytest.mark.parametrize("seconds", [70, 75])
def test_a_move_to_another_cgroup_shows_in_10_s_though_samples_come_early(lockstep, seconds):
    bench, first, _ = calm(lockstep, seconds=seconds)
    bench.node.tree.write(f"proc/{first.pid}", {"cgroup": f"0::{tenants.slurm_job(3)}"})
    bench.sample(4.99)
    bench.sample(4.99)
    assert (tenants.slurm_job(3),) in [use.cgroups for use in bench.reading.gpus[0].uses]


@pytest.mark.parametrize("seconds", [70, 75, 80, 85])
def test_an_old_process_that_opens_a_gpu_shows_in_10_s(lockstep, seconds):
    bench, *_ = calm(lockstep, seconds=seconds)
    start_in_old_process(bench)
    assert OLD_PID in gibibytes(bench.run(10))


def test_and_so_does_one_that_takes_just_what_another_client_frees(lockstep):
    bench, client = calm(lockstep, kinds=["dec"], seconds=100)
    bench.node.stop(client.pid)
    start_in_old_process(bench)
    assert gibibytes(bench.run(10)) == {OLD_PID: 2}


def start_in_old_process(bench):
    work = Workload(gpu=bench.gpu, demand=steady(0.1), kind="dec", pid=OLD_PID)
    bench.node.start(work)


def test_a_call_that_is_left_out_or_comes_back_shows_at_the_next_sample(lockstep):
    bench, *_ = calm(lockstep, kinds=("compute", "compute"))

    def uses_without(*steps):
        bench.sample(left_out=frozenset((step, "") for step in steps))
        return bench.reading.gpus[0].uses

    assert all(use.gtt_bytes for use in uses_without(progress.OCCUPANCY))
    assert not any(use.gtt_bytes for use in uses_without(progress.OCCUPANCY, progress.FDINFO))
    assert all(use.occupancy is not None for use in uses_without())
    assert all(use.occupancy is None for use in uses_without(progress.OCCUPANCY))
