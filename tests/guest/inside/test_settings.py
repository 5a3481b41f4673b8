"""What the docs offer that reaches out of the process, each under the unit's sandbox."""

import asyncio
import base64
import shutil
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest

from rocm_exporter.simulator.tenants import container_id
from tests.guest.unit import PATIENCE_SECONDS
from tests.support.components import run
from tests.support.otlp import Receiver
from tests.support.secured import Authority, hashed, write_web_config

DEVICE_PLUGIN = Path("/var/lib/amd-metrics-exporter/amdgpu_device_metrics_exporter_grpc.socket")


@pytest.fixture
def etc():
    folder = Path("/etc/rocm-exporter")
    folder.mkdir()
    yield folder
    shutil.rmtree(folder)


def test_the_device_plugins_socket(node, unit):
    shutil.rmtree(DEVICE_PLUGIN.parent, ignore_errors=True)  # as on a node without AMD's exporter
    unit.start(node, device_plugin_socket=DEVICE_PLUGIN)
    unit.wait()
    with grpc.insecure_channel(f"unix:{DEVICE_PLUGIN}") as channel:
        answer = channel.unary_unary("/metricssvc.MetricsService/List")(b"")
    assert all(gpu.address.encode() in answer for gpu in node.gpus)
    unit.stop()
    assert not DEVICE_PLUGIN.exists()


def test_that_socket_elsewhere_needs_the_drop_in_that_the_docs_give(node, unit, etc):
    socket = etc / "health.socket"
    unit.start(node, device_plugin_socket=socket)
    unit.wait_to_log(f"device_plugin_socket: {socket}: Read-only file system")
    unit.stop()
    unit.start(node, drop_in=f"ReadWritePaths={etc}", device_plugin_socket=socket)
    unit.wait()
    assert socket.is_socket()


def test_a_config_file_with_tls_and_a_password_on_a_low_port(node, unit, etc):
    authority = Authority(etc)
    server, client = authority.mutual_tls(), authority.issue("client")
    shutil.chown(server["key_file"], "tenant")  # as a certificate tool's own user has it
    Path(server["key_file"]).chmod(0o600)
    web = write_web_config(etc, tls_server_config=server, basic_auth_users={"me": hashed("pw")})
    (etc / "config.yaml").write_text(f"listen: 127.0.0.1:443\nweb_config_file: {web}\n")
    unit.url = "https://127.0.0.1"
    https = urllib.request.HTTPSHandler(context=authority.trusted(**client))
    unit.opener = urllib.request.build_opener(https)
    unit.opener.addheaders = [("Authorization", f"Basic {base64.b64encode(b'me:pw').decode()}")]
    unit.start(node, config=etc / "config.yaml")
    assert len(unit.wait().gpus) == 2


@pytest.mark.parametrize("protocol", ["http/protobuf", "grpc"])
def test_otlp_to_a_host_name(node, unit, protocol):
    receiver = Receiver()

    async def receive():
        async with receiver.over_grpc() if protocol == "grpc" else receiver.over_http() as url:
            env = {"OTEL_EXPORTER_OTLP_PROTOCOL": protocol, "OTEL_METRIC_EXPORT_INTERVAL": 5000}
            unit.start(node, env, otlp_endpoint=url.replace("127.0.0.1", "localhost"))
            await asyncio.to_thread(
                unit.wait, lambda s: s.exporter.otlp and s.exporter.otlp.successes
            )

    asyncio.run(receive())
    assert receiver.pushes[0].resource["host.name"] == "guest"


def test_the_kubelets_socket_and_logs_at_their_usual_paths(node, unit):
    """A stand-in for the kubelet, which says that one container holds the first GPU."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    devices = field(1, b"amd.com/gpu") + field(2, node.gpus[0].address.encode())
    container = field(1, b"main") + field(2, devices)
    answer = field(1, field(1, b"train-0") + field(2, b"team") + field(3, container))
    handlers = {"List": grpc.unary_unary_rpc_method_handler(lambda *_: answer)}
    service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", handlers)
    kubelet = grpc.server(ThreadPoolExecutor(1), [service])
    run("mkdir", "-p", "--mode=750", "/var/lib/kubelet/pod-resources", "/var/log/containers")
    Path(f"/var/log/containers/train-0_team_main-{container_id('main')}.log").touch()
    kubelet.add_insecure_port("unix:/var/lib/kubelet/pod-resources/kubelet.sock")
    kubelet.start()
    try:
        unit.start(node)
        (held,) = unit.wait(lambda snapshot: snapshot.allocations).allocations
    finally:
        kubelet.stop(None).wait(PATIENCE_SECONDS)
        run("rm", "-r", "/var/lib/kubelet", "/var/log/containers")
    expected = node.gpus[0].address, "train-0", container_id("main")
    assert (held.gpu, held.pod, held.container_id) == expected
