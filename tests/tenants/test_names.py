"""Names and allocations, from a Docker API and a kubelet on unix sockets."""

import asyncio
import contextlib
import os
import time

import grpc
import pytest
from aiohttp import web

from rocm_exporter.simulator import cards, tenants
from rocm_exporter.simulator.profiles import boards
from rocm_exporter.simulator.scene import BACKEND_AI_LABELS
from rocm_exporter.simulator.workloads import Workload, steady
from rocm_exporter.tenants import kubelet_logs, lookup
from rocm_exporter.tenants.docker import Docker
from rocm_exporter.tenants.kubelet_logs import KubeletLogs
from tests.support.lockstep import Lockstep
from tests.support.scrape import Scrape
from tests.support.waiting import until

ID, OTHER_ID = "3f" * 32, "a9" * 32


@pytest.fixture
def bench(new_root):
    root = new_root()
    gpus = [boards(cards.MI300X, 2)[0], boards(cards.MI300X, 2, partitions=8)[1]]
    sockets = {"docker_socket": f"{root}/docker.sock", "kubelet_socket": f"{root}/kubelet.sock"}
    return Lockstep(root, gpus, rocm=None, container_labels=["team"], **sockets)


def start(bench, cgroup):
    bench.node.start(Workload(gpu=bench.gpu, demand=steady(1), cgroup=cgroup))


async def poll_docker(bench):
    engine = await tenants.serve_docker_api(bench.node)
    await bench.lookups.docker.poll_once()
    await engine.cleanup()


def allocations(scrape, *names):
    samples = scrape.all("container_allocated")
    return sorted(tuple(sample.labels.get(name, "") for name in names) for sample in samples)


async def test_series_wait_for_their_names_and_lose_no_energy(bench):
    labels = BACKEND_AI_LABELS | {"team": "vision", "secret": "x"}
    start(bench, tenants.docker(bench.node, "train", labels=labels))
    assert "container_id" not in Scrape.of(bench.run(10)).text
    await poll_docker(bench)
    scrape = bench.scrape()
    assert scrape.by("container", "container_energy_joules_total") == {"train": 7500}
    assert scrape.all("container_info")[0].labels == {
        "container_id": tenants.container_id("train"),
        "container": "train",
        "runtime": "docker",
        "image": "rocm/pytorch:latest",
        "backendai_kernel_id": labels["ai.backend.kernel-id"],
        "backendai_session_id": labels["ai.backend.session-id"],
        "backendai_user_id": labels["ai.backend.owner-user-id"],
        "backendai_project_id": labels["ai.backend.owner-project-id"],
        "label_team": "vision",
    }


async def test_names_that_come_too_late_change_no_label_set(bench):
    start(bench, tenants.docker(bench.node, "train", holds=[(bench.gpu, 0)]))
    bench.run(15)
    before = bench.scrape()
    assert before.by("container", "container_power_watts") == {None: 750}
    assert before.value("exporter_feature_up", feature="docker") == 0
    await poll_docker(bench)
    after = bench.scrape()
    assert after.all("container_power_watts") == before.all("container_power_watts")
    assert (
        after.all("container_allocated")[0].labels == after.all("container_power_watts")[0].labels
    )


def test_no_socket_and_no_configuration(lockstep):
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, kubelet_logs="off")
    start(bench, f"/docker/{ID}")
    assert bench.scrape().by("container_id", "container_utilization_ratio") == {ID: 1}


def test_a_pod_with_no_kubelet_in_sight_is_explained(lockstep, monkeypatch, tmp_path):
    monkeypatch.setattr(KubeletLogs, "USUAL_PATHS", [str(tmp_path / "absent")])
    bench = lockstep(boards(cards.MI300X, 1), rocm=None, kubelet_logs="auto")
    assert "kubelet_logs" not in bench.sample().exporter.features
    start(bench, tenants.pod(bench.node, "team", "train-0", "train"))
    assert bench.scrape().value("exporter_feature_up", feature="kubelet_logs") == 0
    assert str(tmp_path) in bench.snapshot.exporter.features["kubelet_logs"].detail


async def test_the_kubelets_links_are_listed_again_only_on_a_change(bench, monkeypatch):
    folder, links = bench.settings.kubelet_logs, bench.lookups.kubelet_logs
    listed, listing = [], kubelet_logs.list_links
    monkeypatch.setattr(
        kubelet_logs, "list_links", lambda path: listed.append(path) or listing(path)
    )

    async def pods():
        await links.poll_once()
        return sorted(names.pod for names in links.found.names.values()), len(listed)

    tenants.pod(bench.node, "team", "first", "train")
    assert [await pods(), await pods()] == [(["first"], 1), (["first"], 2)]  # it has not settled
    os.utime(folder, (0, time.time() - 60))
    assert [await pods(), await pods()] == [(["first"], 3)] * 2
    tenants.pod(bench.node, "team", "second", "train")
    assert await pods() == (["first", "second"], 4)
    tenants.pod(bench.node, "team", "third", "train")
    os.utime(folder, (0, time.time() - 30))
    with monkeypatch.context() as failing:
        failing.setattr(kubelet_logs, "list_links", lambda path: os.listdir(f"{path}/absent"))
        assert await pods() == (["first", "second"], 4)
    assert await pods() == (["first", "second", "third"], 5)


async def test_docker_allocations_used_or_not(bench):
    whole, partitioned = bench.node.gpus
    tenants.docker(bench.node, "idle", holds=[(whole, 0), (partitioned, 3)])
    tenants.docker(bench.node, "cpu-only")
    bench.node.containers[tenants.container_id("cpu-only")]["HostConfig"]["Devices"] = None
    await poll_docker(bench)
    assert allocations(bench.scrape(), "container", "gpu", "partition") == [
        ("idle", whole.address, ""),
        ("idle", partitioned.address, "3"),
    ]
    for _ in range(lookup.FAILURES_TO_FORGET):
        await bench.lookups.docker.poll_once()
    assert not bench.scrape().all("container_allocated")


@contextlib.asynccontextmanager
async def engine(path, answer):
    """A Docker API that lists two containers, and answers for the first as it is told."""

    async def handle(request):
        if request.path == "/containers/json":
            return web.json_response([{"Id": ID}, {"Id": OTHER_ID}, {"Id": "../../info"}])
        return await answer() if ID in request.path else web.json_response({"Name": "/other"})

    runner = web.ServerRunner(web.Server(handle), shutdown_timeout=0.1)
    await runner.setup()
    await web.UnixSite(runner, str(path)).start()
    yield runner.server
    await runner.cleanup()


def answering(status=200, body=b'{"Name": "/first"}', seconds=0):
    async def answer():
        await asyncio.sleep(seconds)
        return web.Response(status=status, body=body)

    return answer


@pytest.mark.parametrize(
    "answer",
    [
        answering(404),
        answering(500),
        answering(body=b'{"Name": '),
        answering(body=b'{"Name": 7}'),
        answering(seconds=600),
    ],
    ids=["404", "500", "bad JSON", "wrong type", "hang"],
)
async def test_one_containers_bad_answer_costs_only_its_own_names(new_root, answer):
    path = new_root() / "docker.sock"
    docker = Docker(str(path), ())
    async with engine(path, answer):
        await docker.poll_once()
    assert list(docker.found.names) == [OTHER_ID]


async def test_a_time_out_and_a_restart(new_root, monkeypatch):
    path = new_root() / "docker.sock"
    docker = Docker(str(path), ())
    with monkeypatch.context() as patch:
        patch.setattr(lookup, "TIMEOUT_SECONDS", 0.2)
        async with engine(path, answering(seconds=600)):
            await docker.poll_once()
    assert "no answer" in docker.feature.detail
    await docker.poll_once()
    assert not docker.feature.up
    async with engine(path, answering()):
        await docker.poll_once()
    assert (docker.feature.up, docker.found.names[ID].name) == (True, "first")


async def test_polls_share_a_connection_that_outlasts_neither_end(new_root, monkeypatch):
    monkeypatch.setattr(lookup, "SHORTEST_POLL_SECONDS", 0.01)
    path = new_root() / "docker.sock"
    docker = Docker(str(path), ())
    polling = asyncio.create_task(docker.poll(0.01))

    async def connections_of_three_polls(server):
        seen = []
        while len(seen) < 3:
            last_answer = docker.found_at
            await until(lambda: docker.found_at != last_answer)  # noqa: B023
            seen.append(tuple(server.connections))
        return {connection for connections in seen for connection in connections}

    async with engine(path, answering()) as server:
        assert len(await connections_of_three_polls(server)) == 1
    await until(lambda: docker.found_at is None)
    async with engine(path, answering()) as server:
        assert len(await connections_of_three_polls(server)) == 1
        polling.cancel()
        await until(lambda: not server.connections)


async def test_any_bytes_stay_text(bench):
    body = b'{"Name": "/a\xff\\ud800\\"\\n\\\\", "Config": {"Labels": {"team": "%s"}}}' % (
        b"x" * 9999
    )
    async with engine(bench.settings.docker_socket, answering(body=body)):
        await bench.lookups.docker.poll_once()
    start(bench, f"/docker/{ID}")
    bench.node.tree.write("proc/4100", {"stat": b"4100 (\xff\n) S " + b"1 " * 22})
    labels = bench.scrape().all("container_info")[0].labels
    assert (labels["container"], labels["label_team"]) == ('a\\udcff\\ud800"\n\\', "x" * 512)
    assert bench.snapshot.processes[0].name == "\ufffd\n"


def field(number, *parts):
    """One field in protobuf's wire format, so that the product's definitions are tested too."""
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    length = [len(body)] if len(body) < 128 else [len(body) & 127 | 128, len(body) >> 7]
    return bytes([number << 3 | 2, *length]) + body


def pod(name, *container_fields):
    container = field(3, field(1, "main"), *container_fields)
    return field(1, field(1, name), field(2, "team"), container)


def devices(resource, *ids):
    return field(2, field(1, resource), *(field(2, device_id) for device_id in ids))


def claim(driver, device, slot=None):
    name = f"k8s.{driver}/gpu=UID-{device}{'' if slot is None else f'-slot{slot}'}"
    resource = field(1, field(1, name)), field(2, driver), field(3, "pool"), field(4, device)
    return field(5, field(2, "claim"), field(4, *resource))


async def poll_kubelet(bench, response):
    async def answer(request, _):
        assert request == b""
        return response

    server = grpc.aio.server()
    methods = {"List": grpc.unary_unary_rpc_method_handler(answer)}
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)]
    )
    server.add_insecure_port(f"unix:{bench.settings.kubelet_socket}")
    await server.start()
    await bench.lookups.pod_resources.poll_once()
    await bench.lookups.kubelet_logs.poll_once()
    await server.stop(None)


async def test_pod_resources(bench):
    whole, partitioned = (gpu.address for gpu in bench.node.gpus)
    start(bench, tenants.pod(bench.node, "team", "unasked", "main"))
    tenants.pod(bench.node, "team", "whole", "main")
    await poll_kubelet(
        bench,
        pod("whole", devices("amd.com/gpu", whole), devices("amd.com/nic", "eth9"))
        + pod("parts", devices("amd.com/cpx_nps1", partitioned, "amdgpu_xcp_8", "amdgpu_xcp.9"))
        + pod("dra-a", claim("gpu.amd.com", "gpu-15-143"), claim("gpu.nvidia.com", "gpu-0-128"))
        + pod("dra-b", claim("gpu.amd.com", "gpu-15-143")),
    )
    scrape = bench.scrape()
    assert allocations(scrape, "pod", "gpu", "partition", "container_id") == [
        ("dra-a", partitioned, "7", ""),
        ("dra-b", partitioned, "7", ""),
        ("parts", partitioned, "0", ""),
        ("parts", partitioned, "2", ""),
        ("parts", partitioned, "3", ""),
        ("whole", whole, "", tenants.container_id("team/whole/main")),
    ]
    assert scrape.by("pod", "container_utilization_ratio") == {"unasked": 1}
    assert scrape.value("exporter_feature_up", feature="kubelet_socket") == 1


async def test_every_form_of_a_devices_id(bench):
    whole, partitioned = (gpu.address for gpu in bench.node.gpus)
    given = {
        "hami": (devices("amd.com/gpu", f"{whole}#3", f"{whole}#4"), [(whole, "")]),
        "slice": (devices("amd.com/gpu", "amdgpu_xcp_8-slice-1"), [(partitioned, "2")]),
        "replica": (devices("amd.com/gpu", f"{whole}::0"), [(whole, "")]),
        "spx": (claim("gpu.amd.com", "gpu-0-spx-nps1"), [(whole, "")]),
        "spx-slot": (claim("gpu.amd.com", "gpu-0-spx-nps1", 0), [(whole, "")]),
        "cpx": (claim("gpu.amd.com", "gpu-1-cpx-nps4", 5), [(partitioned, "5")]),
        "no-slot": (claim("gpu.amd.com", "gpu-1-cpx-nps4"), []),
        "not-yet-divided": (claim("gpu.amd.com", "gpu-0-cpx-nps4", 1), []),
        "vf": (devices("amd.com/gpu_vf", "57"), []),
        "pf": (devices("amd.com/gpu_pf", "58"), []),
        "vf-as-gpu": (devices("amd.com/gpu", "59"), []),
        "vfio": (claim("gpu.amd.com", "gpu-vfio-0"), []),
    }
    await poll_kubelet(bench, b"".join(pod(name, ids) for name, (ids, _) in given.items()))
    scrape = bench.scrape()
    expected = [(name, *device) for name, (_, held) in given.items() for device in held]
    assert allocations(scrape, "pod", "gpu", "partition") == sorted(expected)
    assert scrape.value("exporter_feature_up", feature="kubelet_socket") == 1


async def test_under_hami_a_pod_has_the_gpu_that_it_is_seen_on(bench):
    whole, partitioned = (gpu.address for gpu in bench.node.gpus)
    cgroup = tenants.pod(bench.node, "team", "shared", "main")

    async def held():
        await poll_kubelet(bench, pod("shared", devices("amd.com/gpu", f"{partitioned}#3")))
        return allocations(bench.scrape(), "gpu")

    assert await held() == [(partitioned,)]
    start(bench, cgroup)
    assert await held() == [(whole,)]
    bench.node.stop(bench.node.workloads[0].pid)
    assert await held() == [(whole,)]


async def test_the_allocation_of_a_pod_with_a_cut_log_name_joins_its_series(bench):
    name = "p" * 200
    start(bench, tenants.pod(bench.node, "team", name, "main"))
    for _ in range(2):
        await poll_kubelet(bench, pod(name, devices("amd.com/gpu", bench.gpu.address)))
        assert allocations(bench.scrape(), "container_id", "pod") == [
            (tenants.container_id(f"team/{name}/main"), name)
        ]


async def test_a_restarted_container_is_known_by_its_latest_id(bench):
    for made_at, container_id in enumerate([OTHER_ID, ID]):
        path = bench.node.root / f"var/log/containers/whole_team_main-{container_id}.log"
        path.touch()
        os.utime(path, (made_at, made_at))
    await poll_kubelet(bench, pod("whole", devices("amd.com/gpu", bench.gpu.address)))
    assert allocations(bench.scrape(), "container_id") == [(ID,)]


@pytest.mark.parametrize(
    ("response", "detail"),
    [
        (pod("a", devices("amd.com/gpu", "0000:ff:00.0")), "0000:ff:00.0"),
        (b"\xff\xff", "kubelet.sock"),
    ],
    ids=["unknown id", "garbage"],
)
async def test_an_answer_that_makes_no_sense_is_reported(bench, response, detail):
    await poll_kubelet(bench, response)
    feature = bench.sample().exporter.features["kubelet_socket"]
    assert not feature.up
    assert detail in feature.detail
