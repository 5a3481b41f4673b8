"""What containers are billed as they come and go, and over the exporter's restarts."""

import pytest

from rocm_exporter.outputs.otlp.batches import Batcher
from rocm_exporter.simulator import tenants
from tests.support.billed import HOUR, held_seconds, pod_at_work, rows, usage
from tests.support.holders import Kubelet
from tests.support.otlp import Points
from tests.support.scrape import Scrape

COUNTERS = ("held_seconds", "busy_seconds", "energy_joules")


def counters(snapshot, pod):
    scrape = Scrape.of(snapshot)
    return [scrape.value(f"container_{name}_total", pod=pod) for name in COUNTERS]


def true_use(work):
    return pytest.approx([work.true_busy_seconds, work.true_joules], rel=0.002)


def test_each_of_two_in_turn_pays_for_its_own_part_of_an_interval(bench):
    first = pod_at_work(bench, "first")
    bench.run(20)
    bench.node.step(4.4)
    bench.node.stop(first.pid)
    second = pod_at_work(bench, "second")
    snapshot = bench.sample(0.6)
    assert counters(snapshot, "second") == pytest.approx([0.6, 0.6, second.true_joules], rel=0.03)
    assert counters(snapshot, "first")[1:] == true_use(first)


def test_the_idle_time_after_an_exit_is_nobodys(bench):
    work = pod_at_work(bench, "first", load=0.5)
    bench.run(20)
    bench.node.step(2)
    bench.node.stop(work.pid)
    bench.sample(3)
    assert counters(bench.run(20), "first")[1:] == true_use(work)


def test_an_idle_container_does_not_pay_for_a_job_that_was_never_seen(bench):
    idle = pod_at_work(bench, "idle", load=0)
    bench.run(20)
    bench.node.stop(idle.pid)
    brief = pod_at_work(bench, "brief")
    bench.node.step(3)
    bench.node.stop(brief.pid)
    assert counters(bench.sample(2), "idle")[1] == 0
    assert rows(bench)["(unattributed)"].busy_gpu_hours * HOUR == pytest.approx(3)


def test_what_nobody_holds_is_never_idle(bench):
    """Shares can add up to a hair more than the board, which leaves nobody a hair below 0."""
    for number in range(12):
        work = pod_at_work(bench, f"pod-{number}", load=0.07 * (number + 1), gpu=number % 4)
        bench.run(10)
        if number % 3 == 0:
            bench.node.stop(work.pid)
    assert rows(bench)["(unattributed)"].idle_gpu_hours == 0


@pytest.mark.parametrize("seconds_down", [4, 900])
def test_counters_carry_on_over_a_restart(bench, seconds_down):
    work = pod_at_work(bench, "train", load=0.9)
    bench.run(30)
    bench.node.step(seconds_down)
    bench.restart_exporter()
    held, *use = counters(bench.run(30), "train")
    assert held == pytest.approx(60 + seconds_down, abs=2.5)
    assert use == true_use(work)
    row = rows(bench)["lab/train/main"]
    assert [row.busy_gpu_hours * HOUR, row.energy_kwh * 1000 * HOUR] == true_use(work)


def test_a_long_gap_in_which_the_tenant_changed_is_unattributed(bench):
    first = pod_at_work(bench, "first")
    bench.run(30)
    bench.node.step(300)
    bench.node.stop(first.pid)
    pod_at_work(bench, "second")
    bench.node.step(300)
    bench.restart_exporter()
    bench.run(30)
    busy = {key: round(row.busy_gpu_hours * HOUR) for key, row in rows(bench).items()}
    assert busy == {"lab/first/main": 30, "lab/second/main": 25, "(unattributed)": 605}


def test_otlp_start_times_outlast_a_restart_and_end_with_the_boot(bench):
    def starts():
        snapshot = bench.run(10)
        points = Points(Batcher(snapshot.time, delta=False).batch(snapshot, snapshot.time).request)
        names = "hw.energy", "amdgpu.busy", "amdgpu.container.energy"
        own = {"hw.id": bench.gpu.address}
        return [points.one(name, own).start for name in (*names, "amdgpu.container.held")]

    pod_at_work(bench, "train")
    before = starts()
    bench.restart_exporter()
    assert starts() == before
    bench.reboot()
    pod_at_work(bench, "train")
    assert min(starts()) > max(before)


def test_a_pod_that_never_opens_its_gpu_holds_it_and_has_its_names(bench):
    kubelet = Kubelet(bench)
    kubelet.answer()
    bench.sample()
    tenants.pod(bench.node, "lab", "idle", "main")
    bench.look_up()
    kubelet.give("idle", bench.gpu)
    pod_at_work(bench, "visitor")
    for _ in range(10):
        kubelet.answer()
        scrape = bench.scrape()
    assert scrape.value("container_info", pod="idle", namespace="lab") == 1
    assert held_seconds(bench) == {"lab/idle/main": pytest.approx(50, abs=5)}


def test_a_pod_that_a_crash_ends_is_billed_past_the_kubelets_last_answer(bench):
    kubelet = Kubelet(bench)
    kubelet.answer()
    bench.sample(2.5)
    tenants.pod(bench.node, "lab", "idle", "main")
    bench.look_up()
    kubelet.give("idle", bench.gpu)
    began = bench.wall
    bench.node.step(2.5)
    for _ in range(10):
        kubelet.answer()
        bench.sample(4.9)
        bench.node.step(0.1)
    bench.node.step(2.4)
    held = bench.wall - began
    bench.reboot()
    bench.run(10)
    assert held_seconds(bench) == {"lab/idle/main": pytest.approx(held, abs=0.5)}


def test_what_was_not_recorded_is_unknown(bench):
    since = bench.wall // HOUR * HOUR
    bench.run(20)
    bench.reboot(off_seconds=870)
    bench.run(20)
    assert usage(bench, since=since).unknown_gpu_hours == pytest.approx(4 * 910 / HOUR, rel=0.01)
