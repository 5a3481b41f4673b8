"""What the page and `status` are given to show."""

import json
import re

import pytest
from msgspec.structs import replace
from rich.console import Console

from rocm_exporter import Snapshot
from rocm_exporter.cli.status_lines import render
from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.kernel_messages import classify
from rocm_exporter.model import Container, Limits
from rocm_exporter.outputs.http.page.plots import WINDOW_SECONDS, PlotPoints
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.cards import MI300X
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.tenants import pod, slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.views.figures import date
from rocm_exporter.views.names import display_name
from rocm_exporter.views.node import overview
from rocm_exporter.views.troubles import events_of
from tests.support.holders import Hooks, Kubelet
from tests.support.page import served
from tests.support.processes import get


def test_history_is_bounded_and_has_gaps_where_readings_were_withheld(lockstep):
    run = lockstep("mi300x", rocm=None)
    run.node.start(Workload(gpu=run.gpu, demand=steady(0.4)))
    snapshot, history = run.sample(), PlotPoints(interval=5)
    for now in range(0, 10_000, 5):
        history.add(snapshot, now)
    history.add(aged(snapshot, 60), 10_000)
    plots = history.plots(snapshot, 10_005)
    assert plots.ages == list(range(WINDOW_SECONDS, -1, -5))
    assert [point and point[0] for point in plots.values[run.gpu.address][-3:]] == [0.4, None, 0.4]


def test_totals_count_a_package_once_and_are_withheld_when_a_gpu_is(lockstep):
    run = lockstep("mi250x")
    node = overview(run.run(10))
    assert node.totals["power"] == f"{sum(round(gpu.watts) for gpu in run.node.gpus[::2])} W"
    assert node.cards[1].figures[2].detail == "on the other die"
    with FAULTS["lost"](run.node, run.node.gpus[3]):
        node = overview(run.run(10))
    assert node.totals == {}
    assert (node.cards[3].note, node.cards[3].unused) == (
        "no data",
        "Who was last on it is not known",
    )
    assert [count.text for count in node.counts] == ["1 unhealthy", "7 healthy"]


def test_a_card_that_is_left_unread_says_so(lockstep):
    run = lockstep("radeon", interval=1)
    card = overview(run.run(4)).cards[0]
    assert (card.note, card.figures[0].text) == ("resting", "-")
    run.gpu.suspended = True
    assert overview(run.sample()).cards[0].note == "asleep"


def test_only_estimated_shares_are_marked_and_ended_jobs_go(lockstep):
    run = lockstep("mi300x")
    jobs = [
        run.node.start(Workload(gpu=run.gpu, cgroup=slurm_job(number), demand=steady(0.3)))
        for number in (1, 2)
    ]
    assert [t.share.utilization[0] for t in overview(run.run(60)).cards[0].tenants] == ["~", "~"]
    run.node.stop(jobs[0].pid)
    (left,) = overview(run.run(10)).cards[0].tenants
    assert (left.share.name, left.share.utilization) == ("Slurm job 2", "30%")


def test_a_plot_has_one_scale_though_a_limit_was_unknown_for_a_while(lockstep):
    run = lockstep("mi300x", rocm=None)
    snapshot, points = run.sample(), PlotPoints(interval=5)
    gpu = snapshot.gpus[0]
    unlimited = replace(gpu, readings=replace(gpu.readings, limits=Limits()))
    for now, each in enumerate((unlimited, gpu, unlimited)):
        points.add(replace(snapshot, gpus=(each,)), now)
    levels = [point[2] for point in points.plots(aged(snapshot, 60), 3).values[gpu.address][:3]]
    assert levels == [round(gpu.readings.sensors.power_watts / 750, 3)] * 3


def test_a_sidecar_with_one_die_in_view_still_marks_its_power(lockstep):
    run = lockstep("mi250x", rocm=None)
    cgroup = pod(run.node, "lab", "mine", "main")
    run.node.start(Workload(gpu=run.gpu, cgroup=cgroup, demand=steady(0.5)))
    run.look_up()
    [card] = overview(TenantFilter("lab", "mine", None).view(run.run(10))).cards
    assert (card.figures[2].scope, card.tenants[0].share.power[0]) == ("both dies", "~")


@pytest.mark.parametrize(
    ("profile", "scopes"), [("radeon", ["", "the package"]), ("mi300a", ["the package"] * 4)]
)
def test_an_apus_power_is_marked_as_its_packages(lockstep, profile, scopes):
    run = lockstep(profile, rocm=None)
    for gpu in run.node.gpus:
        run.node.start(Workload(gpu=gpu, cgroup=slurm_job(1), demand=steady(0.5)))
    cards = overview(run.run(15)).cards
    assert [card.figures[2].scope for card in cards] == scopes
    assert [card.tenants[0].share.power[0] == "~" for card in cards] == list(map(bool, scopes))


def test_a_stranger_is_not_told_the_tenant_if_the_metrics_leave_names_out(lockstep):
    run = lockstep(boards(MI300X, 1), rocm=None)
    run.sample()
    with served(run, namespace="lab", exclude_metrics=("amdgpu_container_*",)) as url:
        for headers, name in (({}, "namespace lab"), ({"Forwarded": "for=_x"}, "one tenant")):
            assert json.loads(get(f"{url}/page/state", **headers))["node"]["tenant"] == name


def test_status_names_the_tenant_too(lockstep):
    node = overview(lockstep(boards(MI300X, 1), rocm=None).sample(), Selection(container="web"))
    assert "Only container web" in [line.plain for line in render(Console(), node)]


def test_only_a_containers_long_id_is_shortened():
    assert display_name(Container(id="3f" * 32)) == "3f" * 6
    assert display_name(Container(id="pbs_123456789.server")) == "pbs_123456789.server"


def test_a_pause_is_not_idleness_and_nor_is_a_gpu_that_cannot_be_seen(lockstep):
    run = lockstep("mi300x", rocm=None)
    work = run.node.start(Workload(gpu=run.gpu, cgroup=slurm_job(1), demand=steady(1)))
    run.run(100)
    work.demand = steady(0)
    assert overview(run.run(100)).idle == []
    [idle] = overview(run.run(200)).idle
    assert re.fullmatch(r"held for at least 6 min; busy for ~2[45]% of the last 6 min", idle.detail)
    assert overview(run.sample(read_processes=False)).idle == []
    work.demand = steady(0.5)
    assert overview(run.run(10)).idle == []


def test_a_holder_is_idle_once_its_process_has_exited_however_busy_it_was(lockstep):
    run = lockstep("radeon", rocm=None)
    kubelet, cgroup = Kubelet(run), pod(run.node, "lab", "ollama", "main")
    kubelet.give("ollama", run.gpu)
    work = run.node.start(Workload(gpu=run.gpu, cgroup=cgroup, demand=steady(0.9)))

    def idle_after(samples):
        for _ in range(samples):
            run.look_up()
            kubelet.answer()
            run.sample()
        return [each.detail.partition("; ")[2] for each in overview(run.snapshot).idle]

    assert idle_after(16) == []
    run.node.stop(work.pid)
    assert idle_after(3) == ["no process on it"]


def test_a_pod_that_starts_has_not_ended_and_one_that_ends_is_listed_once(lockstep):
    run = lockstep("mi300x", rocm=None)
    kubelet = Kubelet(run)

    def later():
        for _ in range(4):
            run.look_up()
            kubelet.answer()
            run.sample()
        return overview(run.snapshot)

    kubelet.give("train", run.gpu)
    assert later().idle == []  # it has only just been given the GPU
    pod(run.node, "lab", "train", "main")
    assert later().ended == []
    kubelet.take_back(run.gpu)
    assert [(each.name, each.places) for each in later().ended] == [
        ("lab/train/main", {"GPU 0": run.gpu.address})
    ]


def test_an_ended_holding_has_its_own_length_though_it_was_shared_or_came_again(lockstep):
    run = lockstep(boards(MI300X, 1), rocm=None)

    def start(number):
        return run.node.start(Workload(gpu=run.gpu, cgroup=slurm_job(number), demand=steady(0.1)))

    for number in range(1, 5):
        start(number)
    run.run(20)
    for seconds in (30, 20):
        work = start(9)
        run.run(seconds)
        run.node.stop(work.pid)
        end = date(run.wall + 2.5)  # it is taken to end half a sample later
        [ended] = overview(run.run(20)).ended
        assert ended.detail == f"held for {seconds + 2} s, until {end} (18 s ago)"


def test_a_holding_runs_through_a_loss_and_a_restart_and_ends_when_slurm_says(lockstep, new_root):
    run = lockstep(boards(MI300X, 1), rocm=None, state_dir=str(new_root() / "state"))
    run.sample()
    hooks = Hooks(run)
    hooks.prolog(7, [run.gpu])
    run.run(20)
    with FAULTS["lost"](run.node, run.gpu):
        run.run(20)
    run.restart_exporter()
    run.run(40)
    hooks.epilog(7, seconds_late=20)
    end = date(run.wall - 20)
    [ended] = overview(run.run(10)).ended
    assert ended.detail == f"held for at least 60 s, until {end} (30 s ago)"


def test_an_event_keeps_its_key_when_an_older_one_drops_out_or_it_repeats():
    history, message = EventHistory(), classify("amdgpu 0000:05:00.0: amdgpu: ring gfx timeout, x")

    def keys_after(*times):
        for time in times:
            history.add(message, time, time)
        snapshot = Snapshot(interval_seconds=5, events=history.recent())
        return [event.key for event in events_of(snapshot)]

    before = keys_after(*range(100, 10_100, 100))
    after = keys_after(10_100)
    assert (len(set(after)), after[1:]) == (100, before[:-1])
    assert keys_after(10_120, 10_140) == after
