"""A real kubelet, containerd and CNI bridge, and a stand-in device plugin. See private_host.sh."""

import json
import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import grpc

from rocm_exporter._helpers.protobuf_messages import message_classes
from tests.deploy.cluster import program, write_yaml
from tests.support.components import require, run
from tests.support.loopback import has_only_loopback
from tests.support.waiting import wait_for

NODE_NAME = "gpu-node-1"
NODE_IP = "192.0.2.1"  # put on loopback, since a kubelet refuses 127.0.0.1
PAUSE_IMAGE = "localhost/pause:test"
_SOCKET = "/run/containerd/containerd.sock"
_PLUGINS = "/var/lib/kubelet/device-plugins"
_CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
restrict_oom_score_adj = true
netns_mounts_under_state_dir = true
[plugins."io.containerd.grpc.v1.cri".cni]
conf_dir = "/run/cni"
bin_dir = "/run/cni/bin"
[plugins."io.containerd.internal.v1.opt"]
path = "/run/containerd/opt"
"""
_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
        }
    ],
}
# k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1/api.proto
_MESSAGES = {
    "Register": {1: "string version", 2: "string endpoint", 3: "string resource_name"},
    "Devices": {1: "repeated Device devices"},
    "Device": {1: "string id", 2: "string health"},
    "Allocated": {1: "repeated Nothing containers"},
    "Nothing": {},
}


def require_private_host():
    private = os.statvfs("/proc/sys").f_flag & os.ST_RDONLY and "KUBELET_CGROUP" in os.environ
    assert private and has_only_loopback(), "run this through `make test-kubelet`"


def start_node(cluster, image_archives):
    require_private_host()
    folder, kubeconfig = cluster.folder, f"--kubeconfig={cluster.kubeconfig}"
    programs = require("containerd") / "usr/bin"
    path = {"PATH": f"{programs}:{require('podman')}/wrapped:{os.environ['PATH']}"}
    run("ip", "address", "add", NODE_IP, "dev", "lo")
    Path("/run/cni").mkdir(exist_ok=True)
    Path("/run/cni/bin").symlink_to(require("podman") / "usr/lib/cni")
    Path("/run/cni/pods.conflist").write_text(json.dumps(_NETWORK))
    (folder / "containerd.toml").write_text(_CONTAINERD)
    cluster.start(programs / "containerd", f"--config={folder}/containerd.toml", env=path)
    wait_for(Path(_SOCKET).exists)
    for archive in image_archives:
        run(programs / "ctr", "--namespace=k8s.io", "images", "import", archive)
    settings = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": f"unix://{_SOCKET}",
        "cgroupRoot": f"/{os.environ['KUBELET_CGROUP']}",
        "protectKernelDefaults": True,
        "oomScoreAdj": 0,
        "failSwapOn": False,
        "makeIPTablesUtilChains": False,
        "enableServer": False,
        "healthzPort": 0,
        "resolvConf": "",
        "volumePluginDir": "/run/volume-plugins",
        "evictionHard": {"memory.available": "1Mi"},
    }
    config = f"--config={write_yaml(folder / 'kubelet.yaml', settings)}"
    identity = [f"--hostname-override={NODE_NAME}", f"--node-ip={NODE_IP}"]
    cluster.start(program("kubelet"), kubeconfig, config, *identity, env=path)
    alone = [kubeconfig, "--leader-elect=false", "--secure-port=0"]
    cluster.start(program("kube-scheduler"), *alone)
    controllers = [
        "--controllers=daemonset,deployment,replicaset,job,root-ca-cert-publisher",
        "--controllers=persistentvolume-binder",
        f"--root-ca-file={folder}/ca.pem",
    ]
    cluster.start(program("kube-controller-manager"), *alone, *controllers)
    wait_for(lambda: cluster.get("nodes")["items"], 120)
    # No controller takes a new node's taint away.
    cluster.kubectl("patch", "node", NODE_NAME, "--type=merge", '--patch={"spec":{"taints":null}}')


def execute(container_id, *command):
    """As `kubectl exec`, which would need the kubelet's server."""
    ctr = [require("containerd") / "usr/bin/ctr", "--namespace=k8s.io"]
    return run(*ctr, "tasks", "exec", f"--exec-id={secrets.token_hex(4)}", container_id, *command)


@contextmanager
def device_plugin(address):
    """Offers one GPU as amd.com/gpu."""
    messages, done = message_classes(_MESSAGES), threading.Event()

    def list_and_watch(*_):
        devices = messages["Devices"](devices=[{"id": address, "health": "Healthy"}])
        yield devices.SerializeToString()
        done.wait()

    allocated = messages["Allocated"](containers=[{}]).SerializeToString()
    methods = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(lambda *_: allocated),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    wait_for(Path(f"{_PLUGINS}/kubelet.sock").exists)
    server.add_insecure_port(f"unix:{_PLUGINS}/amd.sock")
    server.start()
    request = messages["Register"](
        version="v1beta1", endpoint="amd.sock", resource_name="amd.com/gpu"
    )
    authority = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix:{_PLUGINS}/kubelet.sock", authority) as channel:
        channel.unary_unary("/v1beta1.Registration/Register")(request.SerializeToString())
    try:
        yield
    finally:
        done.set()
        server.stop(0)
