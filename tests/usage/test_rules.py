"""One test for each rule of billing that a plain job does not exercise."""

from dataclasses import replace

import pytest

from rocm_exporter.hardware import progress
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.profiles import boards
from tests.support.billed import HOUR, held_seconds, pod_at_work, rows, work
from tests.support.holders import Kubelet
from tests.support.scrape import Scrape


def busy_seconds(bench, key):
    return rows(bench)[key].busy_gpu_hours * HOUR


def test_those_who_share_a_gpu_are_billed_a_part_each(bench):
    for name in ("one", "two", "three"):
        pod_at_work(bench, name)
    bench.run(60)
    assert held_seconds(bench) == {f"lab/{name}/main": 20 for name in ("one", "two", "three")}


def test_one_who_joins_a_holder_shares_from_then_on(bench):
    pod_at_work(bench, "first")
    bench.run(60)
    bench.node.step(3)
    pod_at_work(bench, "second")
    bench.sample(2)
    assert held_seconds(bench) == {"lab/first/main": 64, "lab/second/main": 1}


def test_a_busy_partition_is_its_part_of_a_busy_gpu(lockstep, new_root):
    gpus = boards(replace(cards.MI300X, table="1.9"), 1, partitions=8)
    bench = lockstep(gpus, rocm=None, state_dir=str(new_root() / "state"))
    bench.run(20)
    work(bench, tenants.slurm_job(7), partition=3)
    bench.run(80)
    assert busy_seconds(bench, "job_7") == pytest.approx(10)
    row = rows(bench)["job_7"]
    assert (row.estimated_busy_gpu_hours, row.estimated_energy_kwh) == (0, row.energy_kwh)


def test_only_shared_use_is_called_estimated(bench):
    for name, gpu in (("one", 0), ("two", 0), ("alone", 1)):
        pod_at_work(bench, name, gpu, load=0.4)
    bench.run(60)
    shared, alone = rows(bench)["lab/one/main"], rows(bench)["lab/alone/main"]
    assert 0 < shared.estimated_busy_gpu_hours == pytest.approx(shared.busy_gpu_hours)
    assert 0 < shared.estimated_energy_kwh == pytest.approx(shared.energy_kwh)
    assert (alone.estimated_busy_gpu_hours, alone.estimated_energy_kwh) == (0, 0)


def test_a_silent_kubelets_answer_counts_for_a_minute(bench):
    kubelet = Kubelet(bench)
    kubelet.give("gone", bench.gpu)
    kubelet.answer()
    bench.sample()
    kubelet.fall_silent()
    pod_at_work(bench, "next")
    bench.run(50)
    assert "lab/next/main" not in held_seconds(bench)
    bench.run(100)
    assert held_seconds(bench)["lab/next/main"] == 150


def test_a_job_number_that_comes_again_is_billed_to_each_user(bench, hooks):
    for user, seconds in (("ada", 20), ("bo", 40)):
        hooks.prolog(7, [0], job_user=user)
        bench.run(seconds)
        hooks.epilog(7)
        bench.run(20)
    assert held_seconds(bench, "user") == {"ada": 20, "bo": 40}


def test_peak_memory_is_the_most_and_not_the_last(bench):
    process = pod_at_work(bench, "train")
    for gibibytes in (3, 9, 4):
        process.vram_bytes = gibibytes * GIB
        bench.run(10)
    assert rows(bench)["lab/train/main"].peak_memory_bytes == 9 * GIB


def test_use_waits_for_a_slow_disk(bench):
    pod_at_work(bench, "train")
    bench.store.is_slow = True
    bench.run(60)
    assert not held_seconds(bench)
    bench.store.is_slow = False
    bench.sample()
    assert held_seconds(bench) == {"lab/train/main": 65}
    assert busy_seconds(bench, "lab/train/main") == pytest.approx(65)


def test_a_newcomer_does_not_pay_for_the_idle_power_before_it(bench):
    bench.node.step(4)
    process = pod_at_work(bench, "late")
    joules = bench.scrape(1).value("container_energy_joules_total")
    assert joules == pytest.approx(process.true_joules, rel=0.01)


def test_a_process_older_than_the_step_pays_for_all_of_it_on_an_unused_gpu(bench):
    """Its load has fallen by the sample, so its last rate would bill too little."""
    cgroup = tenants.pod(bench.node, "lab", "old", "main")
    bench.look_up()
    elsewhere = work(bench, cgroup, gpu=1)
    bench.run(10)
    process = work(bench, cgroup, pid=elsewhere.pid)
    bench.node.step(4)
    process.demand = lambda _: 0.1
    scrape = bench.scrape(1)
    assert scrape.value("container_busy_seconds_total", gpu=bench.gpu.address) == pytest.approx(4.1)


def test_a_process_older_than_the_step_does_not_pay_for_the_last_user(bench):
    cgroup = tenants.pod(bench.node, "lab", "old", "main")
    elsewhere, last = work(bench, cgroup, gpu=1), pod_at_work(bench, "last")
    bench.run(10)
    bench.node.step(4)
    bench.node.stop(last.pid)
    work(bench, cgroup, load=0.1, pid=elsewhere.pid)
    busy = bench.scrape(1).by("pod", "container_busy_seconds_total", gpu=bench.gpu.address)
    assert busy == pytest.approx({"old": 0.5, "last": 13.6})


def test_a_compositor_or_a_daemon_with_little_memory_holds_nothing(bench):
    work(bench, "/system.slice/gdm.service", kind="gfx", load=0.1)
    work(bench, "/system.slice/rdc.service", gpu=1, kind="memory", load=0, vram_bytes=4 << 20)
    assert not Scrape.of(bench.run(60)).all("container_held_seconds_total")
    assert not held_seconds(bench)
    assert busy_seconds(bench, "host") > 0


def test_a_holder_is_not_idle_while_its_share_cannot_be_told(lockstep, new_root):
    bench = lockstep(boards(cards.RX7900XTX, 1), rocm=None, state_dir=str(new_root() / "state"))
    pod_at_work(bench, "train", load=0.9)
    work(bench, "/system.slice/gdm.service", kind="gfx", load=0.1)
    for _ in range(6):
        bench.sample(left_out=frozenset({(progress.FDINFO, bench.gpu.address)}))
    row = rows(bench)["lab/train/main"]
    assert (row.held_gpu_hours > 0, row.idle_gpu_hours) == (True, 0)


def test_the_limit_on_series_changes_no_bill(lockstep, new_root):
    def bill(**limit):
        state_dir = str(new_root() / "state")
        bench = lockstep(boards(cards.MI300X, 4), rocm=None, state_dir=state_dir, **limit)
        bench.run(20)
        kubelet = Kubelet(bench)
        for number, gpu in enumerate(bench.node.gpus):
            pod_at_work(bench, f"pod-{number}", number)
            if number % 2:
                kubelet.give(f"pod-{number}", gpu)
        for _ in range(12):
            kubelet.answer()
            scrape = bench.scrape()
        return rows(bench), scrape

    (limited, scrape), (unlimited, _) = bill(max_containers=2), bill()
    assert limited == unlimited
    assert limited["lab/pod-3/main"].busy_gpu_hours * HOUR == pytest.approx(60)
    for counter in ("container_held_seconds_total", "container_busy_seconds_total"):
        assert len(scrape.all(counter)) == 4
        assert len(scrape.all(counter, container_id="other")) == 2


def test_a_hold_that_has_ended_is_not_running(bench):
    process = pod_at_work(bench, "train")
    [during] = bench.run(10).holds
    bench.node.stop(process.pid)
    [after] = bench.run(10).holds
    assert [(each.has_ended, each.holder.running) for each in (during, after)] == [
        (False, True),
        (True, False),
    ]
