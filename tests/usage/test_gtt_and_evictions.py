"""Each container's GTT, and its time evicted."""

import pytest

from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.cards import GIB, MIB
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.otlp import Points


def start(bench, job, **options):
    work = Workload(gpu=bench.gpu, demand=steady(0.2), cgroup=tenants.slurm_job(job), **options)
    return bench.node.start(work)


def evicted(bench):
    return bench.scrape().by("container_id", "container_evicted_seconds_total")


@pytest.fixture
def bench(lockstep):
    return lockstep(boards(cards.MI300X, 1), rocm=None)


@pytest.mark.parametrize(
    ("card", "kind", "gtt_bytes"),
    [
        (cards.STRIX_HALO, "compute", 2 * (12 * GIB - 5 * MIB)),
        (cards.MI300A, "compute", 24 * GIB),
        (cards.MI300X, "compute", 4 * MIB),
        (cards.RX7900XTX, "gfx", 4 * MIB),
    ],
)
def test_gtt_is_summed_over_a_containers_processes(lockstep, card, kind, gtt_bytes):
    bench = lockstep(boards(card, 1), rocm=None)
    for _ in range(2):
        start(bench, 1, kind=kind, vram_bytes=12 * GIB)
    for _ in range(2):
        scrape = bench.scrape()
        assert scrape.value("container_gtt_used_bytes") == gtt_bytes
        assert scrape.value("container_memory_used_bytes") == 24 * GIB


def test_gtt_is_absent_without_fdinfo(bench):
    bench.node.tree.remove(f"proc/{start(bench, 1).pid}/fd")
    scrape = bench.scrape()
    assert scrape.all("container_memory_used_bytes")
    assert not scrape.all("container_gtt_used_bytes")


def test_time_evicted_is_each_containers_own_and_outlasts_a_process(bench):
    first, second, _ = start(bench, 1), start(bench, 1), start(bench, 2)
    first.evicted_milliseconds = 1500
    assert evicted(bench) == {"job_1": 1.5, "job_2": 0}
    first.evicted_milliseconds, second.evicted_milliseconds = 2000, 250
    assert evicted(bench) == {"job_1": 2.25, "job_2": 0}
    bench.node.stop(first.pid)
    assert evicted(bench)["job_1"] == 2.25
    start(bench, 1, pid=first.pid, evicted_milliseconds=100)
    assert evicted(bench)["job_1"] == 2.35


def test_a_failed_read_or_a_new_worker_counts_nothing_twice(bench):
    work = start(bench, 1, evicted_milliseconds=4000)
    assert evicted(bench) == {"job_1": 4}
    bench.scrape(read_processes=False)
    bench.restart_worker()
    assert evicted(bench) == {"job_1": 4}
    name = f"{KFD}/proc/{work.pid}/stats_{bench.node.kfd_ids[bench.gpu, 0]}/evicted_ms"
    (bench.node.root / name).write_bytes(b"")
    bench.sample()
    work.evicted_milliseconds = 4001
    assert evicted(bench) == {"job_1": 4.001}


def test_a_graphics_client_has_no_time_evicted(bench):
    start(bench, 1, kind="gfx")
    assert evicted(bench) == {}


def test_a_restarted_exporter_does_not_push_old_evictions_as_new(bench):
    work = start(bench, 1, evicted_milliseconds=4000)
    batcher, pushed = Batcher(began=0, delta=True), []
    for _ in range(2):
        batch = batcher.batch(bench.sample(), bench.snapshot.time)
        batcher.delivered(batch)
        pushed.append(Points(batch.request).one("amdgpu.container.evicted").value)
        work.evicted_milliseconds += 500
    assert pushed == [0, 0.5]
