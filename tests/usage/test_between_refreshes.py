"""At a short interval, a process's files are read again only on a sign of change."""

import pytest

from rocm_exporter.hardware import progress
from rocm_exporter.hardware.users import REFRESH_SECONDS
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.kernels import LINUX_7_2
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady

INTERVAL = 0.25
CALM_SECONDS = 5.75  # a refresh has just passed, and the next is far off


def calm(lockstep, card=cards.MI300X, kinds=("compute", "memory"), **options):
    bench = lockstep(boards(card, 1), rocm=None, **{"interval": INTERVAL} | options)
    works = [
        bench.node.start(
            Workload(gpu=bench.gpu, demand=steady(0.2), kind=kind, cgroup=tenants.slurm_job(job))
        )
        for job, kind in enumerate(kinds, 1)
    ]
    bench.run(CALM_SECONDS)
    return bench, *works


def gibibytes(snapshot):
    return {process.pid: process.memory_used_bytes / GIB for process in snapshot.processes}


def test_more_memory_shows_at_the_next_sample(lockstep):
    bench, first, second = calm(lockstep)
    second.vram_bytes += GIB
    assert gibibytes(bench.sample()) == {first.pid: 2, second.pid: 3}


def test_a_change_that_a_sample_catches_halfway_shows_at_the_next(lockstep):
    bench, first, second = calm(lockstep)
    own_file = f"vram_{bench.node.kfd_ids[bench.gpu, 0]}"
    second.vram_bytes += GIB
    bench.node.step(0)
    path = bench.node.root / KFD / "proc" / str(second.pid) / own_file
    path.write_text(str(2 * GIB))
    assert gibibytes(bench.sample()) == {first.pid: 2, second.pid: 2}
    path.write_text(str(3 * GIB))
    assert gibibytes(bench.sample()) == {first.pid: 2, second.pid: 3}


def test_what_leaves_the_total_as_it_was_shows_at_the_next_refresh(lockstep):
    bench, first, second = calm(lockstep)
    first.vram_bytes, second.vram_bytes, first.evicted_milliseconds = GIB, 3 * GIB, 1500
    assert gibibytes(bench.sample()) == {first.pid: 2, second.pid: 2}
    snapshot = bench.run(REFRESH_SECONDS - INTERVAL)
    assert gibibytes(snapshot) == {first.pid: 1, second.pid: 3}
    evicted = {each.id: each.usage[0].evicted_seconds for each in snapshot.containers}
    assert evicted == {"job_1": 1.5, "job_2": 0}


def test_the_default_interval_reads_at_every_sample_however_early(lockstep):
    bench, first, second = calm(lockstep, interval=5)
    bench.run(15)
    first.vram_bytes, second.vram_bytes = GIB, 3 * GIB
    assert gibibytes(bench.sample(1)) == {first.pid: 1, second.pid: 3}


def test_a_job_that_takes_the_place_of_its_like_shows_at_the_next_sample(lockstep):
    bench, first, second = calm(lockstep)
    bench.node.stop(first.pid)
    third = bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.2)))
    assert gibibytes(bench.sample()) == {second.pid: 2, third.pid: 2}


def test_a_queue_that_goes_shows_at_the_next_sample(lockstep):
    bench, first, _ = calm(lockstep)
    for queue in (bench.node.root / KFD / "proc" / str(first.pid) / "queues").iterdir():
        bench.node.tree.remove(str(queue.relative_to(bench.node.root)))
    assert [use.method for each in bench.sample().containers for use in each.usage] == [None, None]


@pytest.mark.parametrize(
    ("card", "kinds"),
    [
        (cards.MI300A, ("compute", "memory")),
        (cards.STRIX_HALO, ("compute", "memory")),
        (cards.MI300X, ("compute", "compute")),
        (cards.RX7900XTX, ("gfx", "memory")),
    ],
    ids=["MI300A", "an APU", "occupancy is read", "a graphics client"],
)
def test_where_the_total_is_no_sure_sign_every_sample_reads(lockstep, card, kinds):
    bench, first, second = calm(lockstep, card, kinds)
    first.vram_bytes, second.vram_bytes = GIB, 3 * GIB
    assert gibibytes(bench.sample()) == {first.pid: 1, second.pid: 3}


def test_every_sample_reads_an_apu_whose_clients_are_out_of_sight(lockstep):
    bench, first, second = calm(lockstep, cards.STRIX_HALO, kernel=LINUX_7_2)
    for work in (first, second):
        bench.node.tree.remove(f"proc/{work.pid}/fd")
    bench.sample(60)
    bench.run(1)
    first.vram_bytes, second.vram_bytes = GIB, 3 * GIB
    assert gibibytes(bench.sample()) == {first.pid: 1, second.pid: 3}


def test_every_sample_reads_a_gpu_whose_total_cannot_be_read(lockstep):
    bench, first, second = calm(lockstep)
    bench.node.tree.remove(f"{bench.gpu.folder}/mem_info_vram_total")
    bench.sample(60)
    assert bench.run(1).gpus[0].readings.memory.used_bytes is None
    first.vram_bytes += GIB
    assert gibibytes(bench.sample()) == {first.pid: 3, second.pid: 2}


def test_a_call_that_is_left_out_or_comes_back_shows_at_the_next_sample(lockstep):
    bench, *_ = calm(lockstep, kinds=("compute", "compute"))

    def uses_without(*steps):
        bench.sample(left_out=frozenset((step, "") for step in steps))
        return bench.reading.gpus[0].uses

    for _ in range(3):
        assert all(use.gtt_bytes for use in uses_without(progress.OCCUPANCY))
    assert not any(use.gtt_bytes for use in uses_without(progress.OCCUPANCY, progress.FDINFO))
    for _ in range(3):
        assert all(use.occupancy is None for use in uses_without(progress.OCCUPANCY))
    for _ in range(3):
        assert all(use.occupancy is not None for use in uses_without())
    assert all(use.occupancy is None for use in uses_without(progress.OCCUPANCY))
