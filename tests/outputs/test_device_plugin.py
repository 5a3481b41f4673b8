"""The health socket, asked by a client that knows only the wire format."""

import asyncio
import socket
import subprocess
from collections import defaultdict
from urllib.error import HTTPError

import grpc
import pytest

from rocm_exporter.model import Gpu, GpuInfo, Health, Snapshot
from rocm_exporter.outputs.device_plugin import HealthSocket
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.kfd import KFD
from rocm_exporter.simulator.tenants import pod
from rocm_exporter.simulator.workloads import Workload, steady
from tests.support.processes import COMMAND, Exporter, animated, get, variables
from tests.support.secured import FixedSource
from tests.support.waiting import until, wait_for

ID, UUID, HEALTH, WORKLOAD, DEVICE = range(1, 6)


def fields(message):
    """Every field of these messages is length-delimited."""
    found, rest = defaultdict(list), iter(message)
    for key in rest:
        assert key & 7 == 2
        length = shift = 0
        for byte in rest:
            length, shift = length | (byte & 127) << shift, shift + 7
            if byte < 128:
                break
        found[key >> 3].append(bytes(next(rest) for _ in range(length)))
    return found


def ask(path, timeout=45):
    with grpc.insecure_channel(f"unix:{path}") as channel:
        call = channel.unary_unary("/metricssvc.MetricsService/List")
        states = map(fields, fields(call(b"", timeout=timeout, wait_for_ready=True))[1])
    return {state[DEVICE][0].decode(): state for state in states}


def healths(path):
    return {device: state[HEALTH][0].decode() for device, state in ask(path).items()}


def test_it_shows_that_the_plugin_has_not_asked(make_node):
    node = make_node("radeon")
    path = node.root / "health.socket"
    with animated(node), Exporter.on(node, rocm=None, device_plugin_socket=path) as exporter:
        exporter.wait()
        assert exporter.scrape().value("exporter_feature_up", feature="device_plugin") == 0
        doctor = [COMMAND, "doctor", "--url", exporter.url]
        said = subprocess.run(doctor, capture_output=True, text=True, check=False).stdout
        assert "no call has come" in said and "-pulse=10" in said
        ask(path)
        assert exporter.scrape().value("exporter_feature_up", feature="device_plugin") == 1


async def test_it_shows_that_the_plugin_has_stopped_asking(new_root, monkeypatch):
    monkeypatch.setattr("rocm_exporter.outputs.device_plugin.QUIET_SECONDS", 0.05)
    path = new_root() / "health.socket"
    async with FixedSource() as source, HealthSocket(str(path)).serving(source):
        await asyncio.to_thread(ask, path)
        await until(
            lambda: "for 0.05 s" in source.snapshot.exporter.features["device_plugin"].detail
        )


@pytest.fixture
def usual_path(new_root, monkeypatch):
    path = new_root() / "health.socket"
    monkeypatch.setattr("rocm_exporter.outputs.device_plugin.USUAL_PATH", str(path))
    monkeypatch.setattr("rocm_exporter.outputs.device_plugin.CHECK_SECONDS", 0.01)
    return path


def amds_exporter(path):
    """It deletes what is there, and then listens."""
    path.unlink(missing_ok=True)
    return socket.create_server(str(path), family=socket.AF_UNIX)


@pytest.mark.parametrize("leaves_its_socket", [True, False])
async def test_it_serves_whenever_amds_exporter_does_not(usual_path, leaves_its_socket):
    def feature():
        return source.snapshot.exporter.features.get("device_plugin")

    def is_ours():
        return usual_path.exists() and usual_path.stat().st_mode & 0o777 == 0o600

    theirs = amds_exporter(usual_path)
    async with FixedSource() as source, HealthSocket("auto").serving(source):
        await asyncio.sleep(0.05)
        assert not is_ours() and not feature()
        theirs.close()
        if not leaves_its_socket:
            usual_path.unlink()
        await until(is_ours)
        assert not feature()  # a cluster may have no device plugin, and that needs no alert
        await asyncio.to_thread(ask, usual_path)
        assert feature().up

        theirs = amds_exporter(usual_path)
        inode = usual_path.stat().st_ino
        await until(lambda: not feature())
    with theirs:
        assert [file.stat().st_ino for file in usual_path.parent.iterdir()] == [inode]


async def test_a_socket_that_was_asked_for_says_that_another_program_has_it(usual_path):
    with amds_exporter(usual_path):
        async with FixedSource() as source, HealthSocket(str(usual_path)).serving(source):
            assert "another program" in source.snapshot.exporter.features["device_plugin"].detail


async def test_the_default_socket_costs_only_itself_until_it_can_be_served(usual_path):
    usual_path.write_text("")
    async with FixedSource() as source, HealthSocket("auto").serving(source):
        assert "not a socket" in source.snapshot.exporter.features["device_plugin"].detail
        usual_path.unlink()
        await until(lambda: "device_plugin" not in source.snapshot.exporter.features)
        await asyncio.to_thread(ask, usual_path)


async def test_a_gpu_of_unknown_health_is_neither_withdrawn_nor_put_back(usual_path):
    """Released plugins withdraw a device for any word but `healthy`, and pass one not listed."""

    async def told(*states):
        gpus = tuple(
            Gpu(address=address, info=GpuInfo(index=index), health=Health(state=state))
            for index, (address, state) in enumerate(zip("ab", states, strict=True))
        )
        source._publish(Snapshot(sequence=2, interval_seconds=3600, node_read=True, gpus=gpus))
        return await asyncio.to_thread(healths, usual_path)

    async with FixedSource() as source, HealthSocket("auto").serving(source):
        assert await told("unknown", "unknown") == {}
        assert await told("unhealthy", "healthy") == {"a": "unhealthy", "b": "healthy"}
        assert await told("unknown", "unknown") == {"a": "unhealthy"}
        assert await told("degraded", "unknown") == {"a": "healthy"}
        assert await told("unknown", "unknown") == {}


def test_only_an_unhealthy_gpu_is_withdrawn(make_node):
    node = make_node("mi300x")
    sick, degraded, lost, *well = node.gpus
    cgroup = pod(node, "team", "train-0", "main")
    node.start(Workload(gpu=well[0], cgroup=cgroup, demand=steady(0.5)))
    path = node.root / "new folder/health.socket"
    with (
        FAULTS["ecc_uncorrectable"](node, sick),
        FAULTS["pages_retired"](node, degraded),
        animated(node) as lock,
        Exporter.on(node, device_plugin_socket=path) as exporter,
    ):
        assert healths(path)[sick.address] == "unhealthy"  # already in the very first answer
        exporter.wait(lambda s: s.gpus[1].health.state == "degraded")
        with lock:
            lost.on_bus = False
            node.replug(lost)
        expected = {gpu.address: "healthy" for gpu in (degraded, *well)}
        expected |= {sick.address: "unhealthy", lost.address: "unhealthy"}
        wait_for(lambda: healths(path) == expected)
        state = ask(path)[well[0].address]
        assert (state[ID], state[WORKLOAD]) == ([b"3"], [b"team/train-0"])
        assert state[UUID] == [exporter.snapshot().gpus[3].info.uuid.encode()]
        assert path.stat().st_mode & 0o777 == 0o600
    assert not path.exists()


def test_there_is_no_answer_until_the_node_has_been_read(make_node):
    node = make_node("mi300x")
    path, read_in_discovery = node.root / "health.socket", f"{KFD}/topology/nodes/1/properties"
    node.tree.hang(read_in_discovery)
    with (
        FAULTS["ecc_uncorrectable"](node, node.gpus[0]),
        animated(node) as lock,
        Exporter.on(node, rocm=None, device_plugin_socket=path, deadline=0.5) as exporter,
    ):
        assert not exporter.wait(lambda s: s.exporter.errors.get("worker_hang")).node_read
        with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
            ask(path, timeout=1)
        with pytest.raises(HTTPError, match="503"):
            get(f"{exporter.url}/readyz")
        with lock:
            node.tree.release(read_in_discovery)
        assert healths(path)[node.gpus[0].address] == "unhealthy"


def test_every_partition_of_a_sick_board_is_withdrawn(make_node):
    node = make_node("mi300x-cpx")
    path = node.root / "health.socket"
    with socket.socket(socket.AF_UNIX) as left_by_a_crash:
        left_by_a_crash.bind(str(path))
    with (
        FAULTS["ecc_uncorrectable"](node, node.gpus[1]),
        animated(node),
        Exporter.on(node, device_plugin_socket=path),
    ):
        devices = [gpu.address for gpu in node.gpus] + [f"amdgpu_xcp_{n}" for n in range(56)]
        sick = [node.gpus[1].address, *(f"amdgpu_xcp_{n}" for n in range(7, 14))]
        expected = dict.fromkeys(devices, "healthy") | dict.fromkeys(sick, "unhealthy")
        wait_for(lambda: healths(path) == expected)
        assert [int(state[ID][0]) for state in ask(path).values()] == list(range(64))


@pytest.mark.parametrize(
    ("name", "reason"),
    [("file", "not a socket"), ("x" * 120, "too long")],
)
def test_a_path_that_cannot_be_ours_is_refused_and_left_alone(make_node, name, reason):
    node = make_node("radeon")
    (node.root / "file").write_text("precious")
    settings = variables(**node.settings, device_plugin_socket=node.root / name)
    command = [COMMAND, "--listen", "127.0.0.1:0"]
    done = subprocess.run(command, env=settings, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert reason in done.stderr.splitlines()[-1]
    assert (node.root / "file").read_text() == "precious"
