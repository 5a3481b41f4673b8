"""Bills by workload and label. The pods' directory is filled here as the watch would fill it."""

import datetime
import subprocess
import uuid

import pytest

from rocm_exporter.model import Container, Feature
from rocm_exporter.reports.causes import WORKLOAD
from rocm_exporter.reports.explanation import explain
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.tenants.lookup import LookupResult
from rocm_exporter.tenants.pods import PodMetadata
from tests.support.billed import HOUR, held_seconds, pod_at_work, rows, usage, work
from tests.support.holders import Kubelet
from tests.support.processes import COMMAND


@pytest.fixture
def bench(lockstep, new_root):
    settings = {"pod_metadata": True, "pod_labels": ["team"], "container_labels": ["team"]}
    state = str(new_root() / "state")
    bench = lockstep(boards(cards.MI300X, 4), rocm=None, state_dir=state, **settings)
    tell(bench)
    bench.run(20)
    return bench


def pod(name, workload="train", **labels):
    uid = str(uuid.UUID(tenants.container_id(f"lab/{name}")[:32]))
    return PodMetadata(uid, "lab", name, "Job" if workload else "", workload, labels)


def tell(bench, *pods):
    bench.lookups.pods.feature = Feature(True)
    bench.lookups.pods.update(pods, bench.now)


def teams(bench, **query):
    return held_seconds(bench, "label:team", **query)


def about(**seconds):
    return pytest.approx(seconds, abs=6)


def test_each_second_keeps_the_label_that_it_had_even_over_a_restart(bench):
    pod_at_work(bench, "p")
    for team, seconds in (("a", 100), ("b", 200), ("a", 50), ("c", 50)):
        tell(bench, pod("p", team=team))
        bench.run(seconds)
    bench.restart_exporter()  # and the API server does not answer
    bench.run(100)
    assert teams(bench) == about(a=150, b=200, c=150)
    assert sum(teams(bench).values()) == pytest.approx(held_seconds(bench, "pod")["lab/p"])
    assert rows(bench, "label:team")["b"].busy_gpu_hours * HOUR == pytest.approx(200, abs=6)
    assert teams(bench, where={"label:team": ["b"]}) == about(b=200)


def test_what_only_came_late_covers_the_time_before_but_a_new_label_does_not(bench):
    pod_at_work(bench, "late", 0)
    pod_at_work(bench, "unlabelled", 1)
    tell(bench, pod("unlabelled", "other"))
    bench.run(100)
    tell(bench, pod("late", "", team="a"), pod("unlabelled", "other", team="b"))
    bench.run(50)
    tell(bench, pod("late", team="a"))
    bench.run(50)
    assert teams(bench) == about(**{"a": 200, "b": 100, "(none)": 100})
    assert held_seconds(bench, "workload") == about(**{"lab/train": 200, "lab/other": 200})


def test_a_pod_that_only_holds_is_billed_to_its_team_and_an_administrator_is_not(bench):
    kubelet, (first, second, *_) = Kubelet(bench), bench.node.gpus
    kubelet.give("idle", first)
    kubelet.give("monitor", second)
    monitor = pod("monitor", team="ops")._replace(admin_devices=frozenset({second.address}))
    tell(bench, pod("idle", team="a"), monitor)
    for _ in range(20):
        kubelet.answer()
        bench.sample()
    assert teams(bench) == about(a=100)


def test_a_pod_whose_log_link_has_gone_is_still_billed_to_its_workload(bench):
    cgroup = tenants.pod(bench.node, "lab", "brief", "main")
    tell(bench, pod("brief", team="a"))
    tell(bench)
    process = work(bench, cgroup)  # no lookup has seen the link
    bench.run(5)
    bench.node.stop(process.pid)
    bench.run(60)
    assert held_seconds(bench, "workload,label:team").keys() == {"lab/train,a"}


def test_dockers_labels_are_billable_and_stay_text(bench):
    team = 'it\'s "ours",\n'
    cgroup = tenants.docker(bench.node, "box")
    names = {"id": tenants.container_id("box"), "name": "box", "labels": {"team": team}}
    bench.lookups.docker.found = LookupResult({names["id"]: Container(**names)})
    work(bench, cgroup)
    bench.run(100)
    assert teams(bench) == about(**{'it\'s "ours",<U+000A>': 100})


@pytest.mark.parametrize("key", ["label:", "label:a'b", "label:a b", "labels:team"])
def test_a_key_that_is_no_label_is_refused(key):
    with pytest.raises(ValueError, match="label:NAME"):
        UsageQuery(by=key)


def usage_command(bench, *options):
    period = [f"--since={iso(bench.wall - HOUR)}", f"--until={iso(bench.wall + 1)}"]
    command = [COMMAND, "usage", f"--state-dir={bench.settings.state_dir}", *period, *options]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def iso(time):
    return datetime.datetime.fromtimestamp(time, datetime.UTC).isoformat()


def test_a_workloads_report_has_all_its_pods_and_only_the_faults_that_they_met(bench):
    gpus = bench.node.gpus
    tell(bench, pod("first"), pod("second"), pod("third"), pod("stranger", "other"))
    first = pod_at_work(bench, "first", 0)
    pod_at_work(bench, "stranger", 3)
    bench.run(100)
    bench.node.stop(first.pid)
    bench.run(100)
    pod_at_work(bench, "second", 1)
    pod_at_work(bench, "third", 2, load=0.0)
    with (
        FAULTS["pages_retired"](bench.node, gpus[0]),
        FAULTS["pages_retired"](bench.node, gpus[1]),
    ):
        bench.run(100)
    said = usage_command(bench, "--workload=lab/train").stdout
    assert said.count("Workload lab/train on ") == 1
    assert [gpu.address in said for gpu in gpus] == [True, True, True, False]
    assert f"{gpus[2].address} was held and never used" in said
    assert (said.count("Fault on"), f"Fault on {gpus[1].address}" in said) == (1, True)
    assert "The workload never used 1 of the 3 GPUs" in said


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (["--workload=train"], 2, "expected NAMESPACE/NAME"),
        (["--workload=lab/train", "--job=7"], 2, "cannot go with --job"),
        (["--workload=lab/nobody"], 1, "nothing is recorded of a workload 'lab/nobody'"),
    ],
)
def test_a_workload_that_cannot_be_reported_on_is_named(bench, options, status, words):
    done = usage_command(bench, *options)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_a_workload_is_told_its_own_causes_and_a_sidecar_only_its_pods(bench):
    gpu = bench.node.gpus[1]
    tell(bench, pod("first"), pod("second"), pod("third"))
    pod_at_work(bench, "first", 0)
    bench.run(20)
    with FAULTS["ecc_uncorrectable"](bench.node, gpu):  # before any of its pods came there
        bench.run(40)
        for name in ("second", "third"):
            pod_at_work(bench, name, 1)
        gpu.throttled = {"socket_thm": 0.5}
        bench.run(20)
        with FAULTS["page_fault"](bench.node, gpu):  # of the pod "second"
            bench.run(20)

    def causes(**tenant):
        answer = usage(bench, by="gpu", workload="lab/train", **tenant)
        return [cause.kind for cause in explain(answer.job, answer.rows, WORKLOAD).causes]

    assert causes() == ["application_fault", "heat"]
    assert causes(namespace="lab", pod="third") == ["heat"]
