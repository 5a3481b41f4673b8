"""What the page and `status` are given to show."""

from rocm_exporter.outputs.http.page.history import WINDOW_SECONDS, History
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.tenants import slurm_job
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.views.node import overview


def test_history_is_bounded_and_has_gaps_where_readings_were_withheld(lockstep):
    run = lockstep("mi300x", rocm=None)
    run.node.start(Workload(gpu=run.gpu, demand=steady(0.4)))
    snapshot, history = run.sample(), History(interval=5)
    for now in range(0, 10_000, 5):
        history.add(snapshot, now)
    history.add(aged(snapshot, 60), 10_000)
    plots = history.plots(snapshot, 10_005)
    assert plots.ages == list(range(WINDOW_SECONDS, -1, -5))
    assert [point[0] for point in plots.values[run.gpu.address][-3:]] == [0.4, None, 0.4]


def test_totals_count_a_package_once_and_are_withheld_when_a_gpu_is(lockstep):
    run = lockstep("mi250x")
    node = overview(run.run(10))
    assert node.totals["power"] == f"{sum(round(gpu.watts) for gpu in run.node.gpus[::2])} W"
    assert node.cards[1].figures[2].detail == "on the other die"
    with FAULTS["lost"](run.node, run.node.gpus[3]):
        node = overview(run.run(10))
    assert node.totals == {}
    assert (node.cards[3].note, node.cards[3].unused) == ("no data", "")
    assert list(node.states) == ["unhealthy", "healthy"]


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
