import msgspec
import pytest
from msgspec.structs import replace

from rocm_exporter.model import Allocation, Event, Feature, Finding, Health
from rocm_exporter.pipeline.freshness import aged
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.settings_parser import validate
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.sources.tenant import TenantFilter
from tests.support.processes import COMMAND, Exporter, animated, get
from tests.support.scrape import Scrape
from tests.support.waiting import wait_for

TRAINER = tenants.container_id("research/train-0/main")
RIVAL = tenants.container_id("rival/train-0/main")


def start(node, gpu, cgroup, name, **more):
    work = Workload(gpu=node.gpus[gpu], cgroup=cgroup, name=name, demand=steady(0.4), **more)
    return node.start(work)


def populate(node):
    """Two namespaces have a pod of the same name, and share the second GPU."""
    ours = tenants.pod(node, "research", "train-0", "main")
    theirs = tenants.pod(node, "rival", "train-0", "main")
    start(node, 0, ours, "torchrun")
    start(node, 1, ours, "torchrun")
    start(node, 1, theirs, "rival-job")
    start(node, 2, theirs, "rival-job")
    start(node, 3, tenants.pod(node, "research", "eval-0", "judge"), "judge")
    start(node, 4, tenants.slurm_job(77), "lmp")


@pytest.fixture
def run(lockstep):
    run = lockstep(rocm=None, expect_gpus=9)
    populate(run.node)
    run.look_up()
    run.run(15)
    return run


def trainer():
    return TenantFilter("research", "train-0", None)


def indexes(snapshot):
    return [gpu.info.index for gpu in snapshot.gpus]


@pytest.mark.parametrize(
    ("namespace", "pod", "container", "gpus"),
    [
        ("research", "train-0", None, [0, 1]),
        ("rival", "train-0", "main", [1, 2]),
        ("research", None, None, [0, 1, 3]),
        ("research", None, "judge", [3]),
        (None, None, TRAINER, [0, 1]),
        (None, None, TRAINER[:12], [0, 1]),
        (None, None, "job_77", [4]),
        (None, None, "job_7", []),
        (None, None, TRAINER[:4], []),
        (None, None, "main", []),  # a pod's container has no name outside its namespace
        ("research", None, RIVAL, []),
        ("research", "train", None, []),
    ],
)
def test_selects(run, namespace, pod, container, gpus):
    assert indexes(TenantFilter(namespace, pod, container).view(run.snapshot)) == gpus


def test_a_docker_name_selects_but_cannot_pose_as_an_id(run):
    snapshot = run.snapshot
    renamed = [
        replace(c, pod="", namespace="", name="notebook" if c.id == TRAINER else TRAINER[:12])
        for c in snapshot.containers
    ]
    snapshot = replace(snapshot, containers=tuple(renamed))
    assert indexes(TenantFilter(None, None, "notebook").view(snapshot)) == [0, 1]
    assert indexes(TenantFilter(None, None, TRAINER[:12]).view(snapshot)) == [0, 1]


def test_figures_are_the_nodes_own_and_its_faults_are_not_the_tenants(run):
    whole, part = Scrape.of(run.snapshot), Scrape.of(trainer().view(run.snapshot))
    assert len(part.all("container_energy_joules_total")) == 2
    assert [s.name for s in part.samples if s not in whole.samples] == ["amdgpu_exporter_gpus"]
    for name in ("node_health_finding", "exporter_expected_gpus"):
        assert whole.all(name)
        assert not part.all(name)


def test_a_held_gpu_shows_before_it_is_used(run):
    held = Allocation(gpu=run.node.gpus[7].address, container="c", pod="idle", namespace="research")
    snapshot = replace(run.snapshot, allocations=(held, replace(held, namespace="rival")))
    view = TenantFilter("research", "idle", None).view(snapshot)
    assert (indexes(view), view.allocations, view.processes) == ([7], (held,), ())


def test_nothing_of_a_neighbour_shows(run):
    shared, other = (run.node.gpus[index].address for index in (1, 2))
    words = "Process rival-job pid 99 thread rival-job"
    own = Event(event="page_fault", time=1, message="ours", gpu=shared, pid=7, container_id=TRAINER)
    reset = Event(event="reset", time=2, message="GPU reset begin!", gpu=shared)
    neighbours = (
        replace(own, message=words, process="rival-job", container_id=RIVAL),
        replace(own, message="page fault", pid=None, container_id=None),
        replace(reset, message=words),
        replace(reset, gpu=other),
    )
    finding = Finding(
        reason="ring_timeout", state="degraded", action="watch", evidence=words, since=1
    )
    snapshot = replace(
        run.snapshot,
        events=(own, reset, *neighbours),
        gpus=tuple(replace(gpu, health=Health(findings=(finding,))) for gpu in run.snapshot.gpus),
        exporter=replace(run.snapshot.exporter, features={"docker": Feature(False, RIVAL)}),
    )
    view = trainer().view(snapshot)
    assert view.events == (own, reset)
    assert [process.name for process in view.processes] == ["torchrun", "torchrun"]
    assert view.gpus[1].health.findings[0].reason == "ring_timeout"
    everything = msgspec.json.encode(view).decode()
    assert not [word for word in ("rival", RIVAL, "judge", "job_77", other) if word in everything]


def test_only_its_own_partitions_show(lockstep):
    run = lockstep("mi300x-cpx", rocm=None)
    start(run.node, 0, tenants.slurm_job(1), "ours", partition=3)
    start(run.node, 0, tenants.slurm_job(2), "theirs", partition=4)
    scrape = Scrape.of(TenantFilter(None, None, "job_1").view(run.run(15)))
    assert {sample.labels.get("partition") for sample in scrape.samples} == {None, "3"}
    assert scrape.all("partition_utilization_ratio")


def test_a_gpu_that_fails_stays_in_view(run):
    tenant = trainer()
    tenant.view(run.snapshot)
    with FAULTS["lost"](run.node, run.gpu):
        view = tenant.view(run.run(30))
    assert [(gpu.up, gpu.health.state) for gpu in view.gpus[:1]] == [(False, "unhealthy")]
    assert indexes(tenant.view(aged(run.snapshot, 60))) == [0, 1]


def test_a_gpu_that_was_given_up_leaves(run):
    tenant = trainer()
    for process in tenant.view(run.snapshot).processes:
        run.node.stop(process.pid)
    assert indexes(tenant.view(run.run(400, step=10))) == []


def test_a_name_that_would_show_others_is_refused():
    with pytest.raises(SettingsError, match="pod: needs namespace"):
        TenantFilter(None, "train-0", None)
    with pytest.raises(SettingsError, match="container: must not be empty"):
        validate({"container": ""}, ServeSettings)


def test_the_command_serves_one_pod_and_its_readings_expire(make_node):
    node = make_node()
    populate(node)
    with animated(node), Exporter.on(node, interval=1) as exporter:
        command = [COMMAND, "serve", "--url", exporter.url, "--pod", "train-0"]
        with Exporter(command, {"ROCM_EXPORTER_NAMESPACE": "research"}) as sidecar:
            assert indexes(sidecar.wait(lambda s: len(s.processes) == 2)) == [0, 1]
            wait_for(lambda: len(sidecar.scrape().all("container_power_watts", pod="train-0")) == 2)
            for route in ("/metrics", "/api/v1/snapshot"):
                assert b"rival" not in get(sidecar.url + route)
            exporter.process.terminate()
            sidecar.wait(lambda s: s.stale and not s.exporter.features["remote"].up)
            scrape = sidecar.scrape()
    assert list(scrape.by("gpu", "up").values()) == [0, 0]
    assert not scrape.all("power_watts") + scrape.all("container_power_watts")
