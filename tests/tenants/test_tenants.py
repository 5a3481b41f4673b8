"""Tenants other than plain containers, and the names that they get."""

import pytest
from msgspec.structs import replace

from rocm_exporter import Sampler
from rocm_exporter.settings import SamplerSettings, SettingsError
from rocm_exporter.settings_parser import validate
from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.node import SimulatedNode
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.tenants.cgroups import Tenant, tenant_of
from rocm_exporter.views.tenants import tenants_by_gpu
from tests.support.lockstep import Lockstep
from tests.tenants.test_names import poll_docker


@pytest.fixture
def bench(lockstep):
    return lockstep(boards(cards.MI300X, 1), rocm=None)


def start(bench, cgroup):
    return bench.node.start(Workload(gpu=bench.gpu, demand=steady(0.2), cgroup=cgroup))


def infos(bench):
    samples = bench.scrape().all("container_info")
    return {sample.labels["container_id"]: sample.labels for sample in samples}


@pytest.mark.parametrize("container", ["slurmd", None], ids=["within", "beside"])
def test_each_job_in_a_pod_is_a_tenant_whose_labels_last(bench, container):
    def job(number, pod):
        cgroup = tenants.pod(bench.node, "hpc", pod, "slurmd")
        place = cgroup if container else cgroup.rpartition("/")[0]
        return start(bench, tenants.slurm_job(number, inside=place))

    first, _, _ = job(101, "a"), job(102, "a"), job(101, "b")
    assert not infos(bench)  # their names are yet to be listed
    bench.look_up()
    before = infos(bench)
    bench.node.stop(first.pid)
    job(103, "a")
    after = infos(bench)
    assert before.items() < after.items()
    names = "slurm_job_id", "namespace", "pod", "container"
    assert sorted(tuple(map(labels.get, names)) for labels in after.values()) == [
        (number, "hpc", pod, container)
        for number, pod in [("101", "a"), ("101", "b"), ("102", "a"), ("103", "a")]
    ]
    assert all(own.startswith(f"job_{labels['slurm_job_id']}_") for own, labels in after.items())
    shown = {tenant.share.name for tenant in tenants_by_gpu(bench.snapshot)[bench.gpu.address]}
    assert len(shown) == 3


def test_a_job_keeps_its_pods_names_under_another_id(bench):
    owner = tenant_of((tenants.slurm_job(7, tenants.pod(bench.node, "hpc", "a", "slurmd")),))
    bench.look_up()
    names = bench.lookups.names_of(replace(owner, id="job_8", slurm_job_id="8"), waited=0)
    assert (names.id, names.slurm_job_id, names.pod, names.name) == ("job_8", "8", "a", "slurmd")


async def test_a_job_in_docker_has_the_containers_names_and_uses_its_gpu(bench_on_docker):
    bench = bench_on_docker
    start(bench, tenants.slurm_job(7, tenants.docker(bench.node, "c1", holds=[(bench.gpu, 0)])))
    await poll_docker(bench)
    labels = infos(bench)[f"job_7_{tenants.container_id('c1')[:12]}"]
    assert (labels["container"], labels["image"]) == ("c1", "rocm/pytorch:latest")
    shown = [tenant.share.name for tenant in tenants_by_gpu(bench.snapshot)[bench.gpu.address]]
    assert shown == ["Slurm job 7 in c1"]


@pytest.fixture
def bench_on_docker(new_root):
    root = new_root()
    return Lockstep(root, boards(cards.MI300X, 1), rocm=None, docker_socket=f"{root}/docker.sock")


def test_a_name_from_the_path_is_not_waited_for(bench):
    start(bench, '/lxc.payload.a"b\\c/init.scope')
    labels = {"container_id": 'lxc_a"b\\c', "container": 'a"b\\c', "runtime": "lxc"}
    assert list(infos(bench).values()) == [labels]


@pytest.mark.parametrize(
    ("pattern", "path", "cgroup"),
    [
        ("/sge/*", "/sge/7.1/step", "/sge/7.1"),
        ("/sge/*/", "/../../sge/7.1", "/sge/7.1"),
        ("/sge/*", "/sge", None),
        ("/sge/*", "/user.slice/sge/7.1", None),
        ("sge/*", "/user.slice/sge/7.1", "/user.slice/sge/7.1"),
        ("/*.service", "/system.slice/a.service", None),
        ("a-*.service", "/system.slice/a-1.service/a-2.service", "/system.slice/a-1.service"),
        ("a-*.service", "/system.slice/a-1.services", None),
        (r"a\x2db@*", r"/a\x2db@1", r"/a\x2db@1"),
        ("job", "/x" * 200 + "/" + "y" * 200 + "/job", None),  # too long for a label
        ("*a" * 30 + "*b", ("/" + "a" * 255) * 16, None),  # as a plain regex, this would not end
    ],
    ids=range(11),
)
def test_pattern(pattern, path, cgroup):
    patterns = validate(
        {"cgroup_patterns": f"/other/*, {pattern}"}, SamplerSettings
    ).cgroup_patterns
    owner = Tenant(cgroup, "cgroup", name=cgroup.rpartition("/")[2]) if cgroup else Tenant("host")
    assert tenant_of(("/", path), patterns) == owner


def test_a_pattern_takes_no_process_from_a_known_tenant():
    assert tenant_of((tenants.slurm_job(7),), ("/system.slice/*",)).id == "job_7"


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("^/sge/(.+)$", "the only wildcard is"),
        (r"/sge/\d", "the only wildcard is"),
        ("/sge/{name}", "the only wildcard is"),
        ("/**/sge", "leave out the first /"),
        ("/sys/fs/cgroup/sge/*", "/proc/PID/cgroup"),
        ("0::/sge/*", "/proc/PID/cgroup"),
        ("/sge/* /lsf/*", "use a list, or commas"),
        ("/sge/\0", "control character"),
        *((pattern, "names of folders") for pattern in ("", "/", "/a//b", "/../a")),
    ],
)
def test_a_bad_pattern_is_refused_with_advice(pattern, advice):
    with pytest.raises(SettingsError, match=f"^cgroup_patterns: '.*{advice}"):
        validate({"cgroup_patterns": [pattern]}, SamplerSettings)


async def test_patterns_reach_the_worker_which_then_reads_occupancy(new_root):
    node = SimulatedNode(new_root(), boards(cards.MI300X, 1))
    for job in (1, 2):
        node.start(Workload(gpu=node.gpus[0], demand=steady(0.4), cgroup=f"/sge/{job}"))
    node.step(1)
    async with Sampler(**node.settings, source="sysfs", cgroup_patterns=["/sge/*"]) as sampler:
        snapshot = await anext(aiter(sampler))
    methods = {each.id: each.usage[0].method for each in snapshot.containers}
    assert methods == {"/sge/1": "occupancy", "/sge/2": "occupancy"}


def long_pod(bench, length, *containers):
    """Its links keep 251 - len("POD_team_main-") characters of an id."""
    return [tenants.pod(bench.node, "team", "p" * length, name) for name in containers]


@pytest.mark.parametrize("length", [176, 177, 200, 212])
def test_a_log_name_that_was_cut(bench, length):
    names = ["main", "side"]
    for cgroup in long_pod(bench, length, *names):
        start(bench, cgroup)
    bench.look_up()
    assert {
        own: (labels["namespace"], labels["pod"], labels["container"])
        for own, labels in infos(bench).items()
    } == {
        tenants.container_id(f"team/{'p' * length}/{name}"): ("team", "p" * length, name)
        for name in names
    }


@pytest.mark.parametrize(("others", "name"), [([], "a" * 63), (["b" * 63], None)])
def test_with_no_id_left_a_container_is_named_only_if_it_is_alone(bench, others, name):
    (cgroup,) = long_pod(bench, 200, "a" * 63)
    bench.look_up()
    start(bench, cgroup)
    assert not infos(bench)  # the listing may be older than a second container
    long_pod(bench, 200, *others)
    bench.look_up()
    (labels,) = infos(bench).values()
    assert (labels["pod"], labels.get("container")) == ("p" * 200, name)
