"""The image under Podman, and the chart and the sidecar example under a real kubelet.

`make test-kubelet` runs these; CI does not. There is no DNS or kube-proxy.
"""

import asyncio
import itertools
import json
import os
import secrets
import tempfile
import time
import urllib.error
import urllib.request
from base64 import b64decode, b64encode
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
import yaml

from rocm_exporter import __version__
from rocm_exporter.simulator import tenants
from rocm_exporter.simulator.cards import GIB
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.workloads import Workload, steady
from tests.deploy import kubelet
from tests.deploy.cluster import Cluster, program
from tests.deploy.denied import deny_topology
from tests.deploy.node_account import CONDITION
from tests.support.components import CHECKOUT, require, run
from tests.support.otlp import Receiver
from tests.support.podman import Podman
from tests.support.processes import animated, get
from tests.support.scrape import Scrape
from tests.support.secured import Authority, hashed
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(1200)
IMAGE = f"localhost/rocm-exporter:{__version__}"
NAMESPACE = "rocm-exporter"
SLOW = 180  # seconds
SIMULATED_PIDS = itertools.count(7_770_001)  # above any real one


@pytest.fixture(scope="module")
def podman():
    """A Podman that has built the image."""
    kubelet.require_private_host()
    sources = require("image_sources")
    with tempfile.TemporaryDirectory() as folder, Podman(Path(folder)) as podman:
        policy = ["--signature-policy", podman.policy]
        podman("import", *policy, sources / "base.tar", "localhost/base")
        podman(
            *("build", *policy, "--layers=false", "--network=none", "--pull-never"),
            *("--build-arg=BASE=localhost/base", f"--volume={sources}/mirror:/mirror:ro"),
            *(f"--cgroup-parent={podman.cgroup_parent}", f"--tag={IMAGE}", CHECKOUT),
        )
        print(f"\nimage: {int(podman('inspect', '--format={{.Size}}', IMAGE)) >> 20} MiB")
        yield podman


@pytest.fixture(scope="module")
def cluster(podman, tmp_path_factory):
    podman.import_busybox("localhost/busybox")
    (podman.folder / "pause").mkdir()
    (podman.folder / "pause/Containerfile").write_text(
        'FROM localhost/busybox\nENTRYPOINT ["/bin/busybox", "sleep", "1d"]\n'
    )
    policy = ["--signature-policy", podman.policy]
    podman("build", *policy, "--pull-never", "-t", kubelet.PAUSE_IMAGE, podman.folder / "pause")
    archives = {IMAGE: podman.folder / "image.tar", kubelet.PAUSE_IMAGE: podman.folder / "p.tar"}
    for image, archive in archives.items():
        podman("save", *policy, "--output", archive, image)
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        kubelet.start_node(cluster.start_api_server(), archives.values())
        yield cluster


def scrape_when(condition, address="127.0.0.1:9477", **headers):
    def scraped():
        scrape = Scrape(get(f"http://{address}/metrics", **headers).decode())
        return condition(scrape) and scrape

    return wait_for(scraped, SLOW)


def container(cluster, namespace, name):
    """The status of the one container of that name, once it is ready."""

    def ready():
        for pod in cluster.get("pods", "--namespace", namespace)["items"]:
            for kind in ("containerStatuses", "initContainerStatuses"):
                for status in pod["status"].get(kind, ()):
                    if status["name"] == name and status["ready"]:
                        return status
        return None

    try:
        return wait_for(ready, SLOW)
    except AssertionError:
        print(cluster.kubectl("describe", "pods", "--namespace", namespace))
        for log in Path("/var/log/containers").iterdir():
            print(log.name, log.read_text()[-2000:])
        raise


def own_id(status):
    return status["containerID"].removeprefix("containerd://")


def report_cost(label, status, address="127.0.0.1:9477"):
    """Print what the container's cgroup uses, scraped every 5 s. The chart's limits rest on it."""
    groups = f"{os.environ['KUBELET_CGROUP']}/**/{own_id(status)}"

    def read(v1, v2):
        tree = Path("/sys/fs/cgroup")
        return next(iter([*tree.glob(f"*/{groups}/{v1}"), *tree.glob(f"{groups}/{v2}")]))

    def cpu_seconds():
        words = read("cpuacct.usage", "cpu.stat").read_text().split()
        return int(words[0]) / 1e9 if len(words) == 1 else int(words[1]) / 1e6

    before = cpu_seconds()
    for _ in range(6):
        scrape_when(bool, address)
        time.sleep(5)
    peak = int(read("memory.max_usage_in_bytes", "memory.peak").read_text())
    print(f"\n{label}: {(cpu_seconds() - before) / 30 * 1000:.0f}m CPU, peak {peak >> 20} MiB")


def uninstall(cluster):
    cluster.helm("uninstall", "rocm-exporter", "--namespace", NAMESPACE)
    # No controller collects garbage.
    cluster.kubectl("delete", "replicasets,pods", "--all", "--namespace", NAMESPACE)


@contextmanager
def installed(cluster, **values):
    cluster.install(NAMESPACE, {"hostNetwork": True} | values)
    try:
        status = container(cluster, NAMESPACE, "exporter")
        yield status
        assert container(cluster, NAMESPACE, "exporter")["restartCount"] == 0
    finally:
        uninstall(cluster)


def on_simulated(node, **config):
    """Values that put the node at the pod's /sys. Its PIDs and its log are simulated as well."""
    (node.root / "sys/fs/cgroup").mkdir(parents=True)
    node.root.chmod(0o755)
    node.tree.link("proc/1/net", "/proc/1/net")
    return {
        "hostPaths": {"sysfs": str(node.root / "sys")},
        "config": {"procfs": "/node/proc"} | config,
        "extraVolumes": [{"name": "node", "hostPath": {"path": str(node.root)}}],
        "extraVolumeMounts": [{"name": "node", "mountPath": "/node", "readOnly": True}],
    }


def test_the_image_serves_the_demo(podman):
    flags = ["--network=host", "--read-only", "--tmpfs=/tmp", "--cap-drop=all"]
    demo = podman.start(*flags, IMAGE, "demo", "--listen=127.0.0.1:9479")
    try:
        scrape = scrape_when(
            lambda s: s.all("container_power_watts", pod="llm-train-0"), "127.0.0.1:9479"
        )
        assert list(scrape.by("gpu", "up").values()) == [1] * 8
    finally:
        podman("stop", demo)
    assert json.loads(podman("inspect", demo))[0]["State"]["ExitCode"] == 0


async def test_the_charts_demo_is_scraped_and_pushes(cluster):
    receiver, demo = Receiver(), {"enabled": True, "faults": ["ecc_uncorrectable"]}
    often = [{"name": "OTEL_METRIC_EXPORT_INTERVAL", "value": "5000"}]

    def check(url):
        with installed(cluster, demo=demo, otlp={"endpoint": url}, extraEnv=often) as status:
            scrape_when(lambda s: s.all("health_finding", reason="ecc_uncorrectable"))
            scrape_when(lambda s: s.value("exporter_otlp_successes_total"))
            report_cost("demo with OTLP", status)

    async with receiver.over_http() as url:
        await asyncio.to_thread(check, url)
    assert receiver.pushes[-1].resource["k8s.node.name"] == kubelet.NODE_NAME


def test_tls_and_a_password_keep_out_all_but_the_probes(cluster, tmp_path):
    authority = Authority(tmp_path)
    files, trust = authority.issue("server"), authority.trusted()
    cluster.add_namespace(NAMESPACE, "privileged")
    cluster.kubectl(
        *("create", "secret", "tls", "tls", "--namespace", NAMESPACE),
        *("--cert", files["cert_file"], "--key", files["key_file"]),
    )
    auth = {"users": {"prometheus": hashed("secret")}}
    with installed(cluster, demo={"enabled": True}, tls={"secretName": "tls"}, auth=auth):
        request = urllib.request.Request("https://127.0.0.1:9477/metrics")
        with pytest.raises(urllib.error.HTTPError, match="401"):
            urllib.request.urlopen(request, context=trust)
        request.add_header("Authorization", f"Basic {b64encode(b'prometheus:secret').decode()}")
        with urllib.request.urlopen(request, context=trust) as answer:
            assert len(Scrape(answer.read().decode()).all("up")) == 8


def pod_in(cluster, namespace):
    [pod] = cluster.get("pods", "--namespace", namespace)["items"]
    return pod


@contextmanager
def sidecar_example(cluster, namespace, exporter_ip, *, has_gpu=True):
    """The example, changed only where this cluster has no registry, DNS or kube-proxy.

    Yields the status of its two containers, and the sidecar's address.
    """
    pod = yaml.safe_load((CHECKOUT / "examples/sidecar.yaml").read_text())
    pod["metadata"]["namespace"] = namespace
    pod["spec"]["containers"][0] |= {"image": IMAGE} | ({} if has_gpu else {"resources": {}})
    pod["spec"] |= {
        "hostAliases": [{"ip": exporter_ip, "hostnames": [f"rocm-exporter.{NAMESPACE}.svc"]}],
        "terminationGracePeriodSeconds": 1,
    }
    cluster.add_namespace(namespace, "restricted")
    cluster.apply(pod)
    try:
        statuses = [container(cluster, namespace, name) for name in ("trainer", "gpu-metrics")]
        yield *statuses, f"{pod_in(cluster, namespace)['status']['podIP']}:9478"
    finally:
        cluster.kubectl("delete", "pod", "trainer", "--namespace", namespace)


def start_work(cluster, node, namespace, trainer, **work):
    """Simulates a ROCm process in that container, and shows the pod's real ones beside it."""
    uid = pod_in(cluster, namespace)["metadata"]["uid"]
    cgroup = f"/kubepods/burstable/pod{uid}/{own_id(trainer)}"
    node.start(Workload(cgroup=cgroup, pid=next(SIMULATED_PIDS), **work))
    for folder in Path("/proc").glob("[0-9]*"):
        with suppress(FileNotFoundError, ProcessLookupError):
            if uid in (folder / "cgroup").read_text():
                node.tree.link(f"proc/{folder.name}", str(folder))


@pytest.mark.parametrize("privileged", [True, False])
def test_a_pods_use_reaches_its_sidecar(cluster, make_node, privileged):
    node = make_node("mi300x")
    ours, other = node.gpus[2], node.gpus[3]
    node.start(Workload(gpu=other, demand=steady(0.9), pid=next(SIMULATED_PIDS)))
    if privileged:
        values = on_simulated(node, kmsg="/node/dev/kmsg") | {"devicePlugin": {"enabled": True}}
    else:
        values = on_simulated(node) | {"privileged": False}
        deny_topology(node)
    names = {"namespace": "lab", "pod": "trainer", "container": "trainer", "gpu": ours.address}
    with (
        animated(node) as lock,
        kubelet.device_plugin(ours.address),
        sidecar_example(cluster, "lab", kubelet.NODE_IP) as (trainer, sidecar, address),
    ):
        with lock:
            start_work(
                cluster, node, "lab", trainer, gpu=ours, demand=steady(0.5), vram_bytes=3 * GIB
            )
        with installed(cluster, **values) as exporter:
            scrape = scrape_when(lambda s: s.all("container_allocated", **names))
            assert set(scrape.by("source", "source_info")) == {"amdsmi" if privileged else "sysfs"}
            down = {
                name for name, up in scrape.by("feature", "exporter_feature_up").items() if not up
            }
            down.discard("store_disk")  # this host's /var/lib is in memory
            assert scrape.all("xgmi_link_up")
            assert scrape.all("throttled_seconds_total")
            if privileged:
                assert down == {"device_plugin"}  # AMD's plugin is not here to ask for health
            else:
                assert down <= {"amdsmi", "drm_clients"}  # it may not read the pod's real processes
            assert list(Path("/var/lib").glob("amd-metrics-exporter/*.socket"))

            scrape = scrape_when(lambda s: s.all("container_utilization_ratio", **names), address)
            assert scrape.value("container_memory_used_bytes", **names) == 3 * GIB
            assert scrape.by("gpu", "utilization_ratio") == {ours.address: 0.5}
            report_cost(f"privileged={privileged}", exporter)
            report_cost("sidecar", sidecar, address)

            with lock:
                fault = FAULTS["ecc_uncorrectable"](node, ours)
                fault.__enter__()
            scrape_when(lambda s: s.all("health_finding", reason="ecc_uncorrectable"), address)

        scrape = scrape_when(lambda s: not s.all("utilization_ratio"), address)
        assert scrape.value("exporter_feature_up", feature="remote") == 0


ASK = """
import json, sys, urllib.error, urllib.request
answers = {}
for route in sys.argv[2:]:
    try:
        answer = urllib.request.urlopen(f"http://{sys.argv[1]}{route}")
    except urllib.error.HTTPError as refusal:
        answer = refusal
    answers[route] = answer.status, answer.read().decode()
print(json.dumps(answers))
"""


def test_two_namespaces_on_one_gpu_cannot_read_each_other(cluster, make_node):
    node = make_node("mi300x")
    gpu, values = node.gpus[2], on_simulated(node, kmsg="off", interval=1)
    values |= {"hostNetwork": False, "store": {"hostPath": "/var/lib/two-namespaces"}}
    own_routes = ["/api/v1/snapshot", "/api/v1/usage", "/api/v1/history"]
    with (
        animated(node) as lock,
        kubelet.device_plugin(gpu.address),
        installed(cluster, **values) as exporter,
        ExitStack() as stack,
    ):
        ip = pod_in(cluster, NAMESPACE)["status"]["podIP"]
        address, pods = f"{ip}:9477", {}
        for name in ("alpha", "beta"):
            example = sidecar_example(cluster, name, ip, has_gpu=name == "alpha")
            trainer, *_ = pods[name] = stack.enter_context(example)
            with lock:
                work = {"gpu": gpu, "name": f"{name}-proc", "demand": steady(0.4)}
                start_work(cluster, node, name, trainer, **work)

        with pytest.raises(urllib.error.HTTPError, match="401"):
            get(f"http://{address}/metrics")
        secret = cluster.get("secret", "rocm-exporter-token", "--namespace", NAMESPACE)
        token = {"Authorization": f"Bearer {b64decode(secret['data']['token']).decode()}"}
        scrape_when(lambda s: len(s.all("container_power_watts")) == 2, address, **token)
        usage = f"http://{address}/api/v1/usage"
        wait_for(
            lambda: all(f"{name}/trainer" in get(usage, **token).decode() for name in pods), SLOW
        )
        with lock:
            fault = FAULTS["ecc_uncorrectable"](node, gpu)
            fault.__enter__()
        history = f"http://{address}/api/v1/history"
        wait_for(lambda: b"beta-proc" in get(history, **token), SLOW)

        for name, other in (("alpha", "beta"), ("beta", "alpha")):
            trainer, _, sidecar = pods[name]
            scrape = scrape_when(lambda s: s.all("container_power_watts"), sidecar)
            assert list(scrape.by("namespace", "container_power_watts")) == [name]
            refused = ["/metrics", "/page/state", f"/api/v1/usage?namespace={other}"]
            ask = "python3", "-c", ASK, address, *own_routes, *refused
            answers = json.loads(kubelet.execute(own_id(trainer), *ask))
            assert [answers[route][0] for route in refused] == [401, 401, 403]
            assert all(f"{name}-proc" in answers[route][1] for route in own_routes[::2])
            assert f"{name}/trainer/trainer" in answers["/api/v1/usage"][1]
            assert not [text for _, text in answers.values() if other in text]

        shown = kubelet.execute(
            own_id(exporter), "rocm-exporter", "status", "--json", "--url=localhost:9477"
        )
        assert "alpha-proc" in shown and "beta-proc" in shown


def condition_when(cluster, status):
    def published():
        conditions = cluster.get("node", kubelet.NODE_NAME)["status"]["conditions"]
        return next(
            (c for c in conditions if (c["type"], c["status"]) == (CONDITION, status)), None
        )

    return wait_for(published, SLOW)


def test_a_kubelet_folder_that_is_elsewhere_costs_only_allocations(cluster, make_node):
    node = make_node("mi300x")
    cgroup = tenants.pod(node, "lab", "train", "main")
    node.start(Workload(gpu=node.gpus[0], cgroup=cgroup, demand=steady(0.5)))
    values = on_simulated(node, kmsg="off", interval=1) | {"hostNetwork": True}
    values["hostPaths"]["podResources"] = "/var/lib/elsewhere"
    with animated(node), installed(cluster, **values):
        scrape_when(lambda s: s.value("exporter_feature_up", feature="kubelet_socket") == 0)
        scrape_when(lambda s: len(s.all("power_watts")) == 8)


@pytest.mark.parametrize("privileged", [True, False])
def test_the_condition_and_the_store_outlive_an_update(cluster, make_node, privileged):
    node = make_node("mi300x")
    gpu, store = node.gpus[2], Path(f"/var/lib/gpus-{privileged}")
    server = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(cluster.port)}
    values = on_simulated(node, kmsg="off", interval=1, health={"recovery_seconds": 3}) | {
        "hostNetwork": True,
        "privileged": privileged,
        "store": {"hostPath": str(store)},
        "nodeCondition": {"enabled": True},
        # No kube-proxy routes the Service `kubernetes`.
        "extraEnv": [{"name": name, "value": value} for name, value in server.items()],
    }
    with animated(node) as lock, installed(cluster, **values) as old:
        condition_when(cluster, "False")
        with lock:
            fault = FAULTS["ecc_uncorrectable"](node, gpu)
            fault.__enter__()
        risen = condition_when(cluster, "True")

        cluster.install(NAMESPACE, values | {"podLabels": {"updated": "yes"}})
        wait_for(lambda: own_id(container(cluster, NAMESPACE, "exporter")) != own_id(old), SLOW)
        scrape_when(lambda s: s.value("exporter_feature_up", feature="node_condition"))
        new = own_id(container(cluster, NAMESPACE, "exporter"))
        assert condition_when(cluster, "True") == risen

        scrape_when(lambda s: s.value("exporter_feature_up", feature="store"))
        assert "ecc_uncorrectable" in kubelet.execute(new, "rocm-exporter", "history")
        assert {file.stat().st_mode & 0o777 for file in store.iterdir()} == {0o600}

        kubelet.execute(new, "rocm-exporter", "ack", gpu.address, "--in-service")
        condition_when(cluster, "False")
    assert "AMDGPUUnhealthy" not in str(cluster.get("nodes"))  # the uninstall's hook has run


def add_local_volume(cluster, folder):
    """Only root can write it, as with a new disk."""
    folder.mkdir(0o755)
    this_node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [kubelet.NODE_NAME]}
    spec = {
        "capacity": {"storage": "20Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": str(folder)},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [this_node]}]}},
    }
    metadata = {"name": folder.name}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": metadata, "spec": spec}
    )


def fleet_url(cluster):
    """Of the service's pod, once it is ready."""
    container(cluster, NAMESPACE, "fleet")
    own = "--selector=app.kubernetes.io/name=rocm-exporter-fleet"
    [pod] = cluster.get("pods", "--namespace", NAMESPACE, own)["items"]
    return f"http://{pod['status']['podIP']}:9479"


def held_seconds(cluster):
    """By namespace, from `usage` in the service's pod. It fails if the bill is incomplete."""
    token = "ROCM_EXPORTER_REMOTE_TOKEN_FILE=/etc/rocm-fleet/token/token"
    command = "rocm-exporter", "usage", "--url=localhost:9479", "--by=namespace", "--format=json"
    service = own_id(container(cluster, NAMESPACE, "fleet"))
    bill = json.loads(kubelet.execute(service, "env", token, *command))
    return {row["key"]: row["held_gpu_hours"] * 3600 for row in bill["rows"]}


def test_a_nodes_bill_outlives_its_pod_and_the_release(cluster, make_node):
    node = make_node("mi300x")
    cgroup = tenants.pod(node, "lab", "train", "main")
    node.start(Workload(gpu=node.gpus[0], cgroup=cgroup, demand=steady(0.5)))
    add_local_volume(cluster, Path("/var/lib/fleet-volume"))
    values = on_simulated(node, kmsg="off", interval=1) | {"fleet": {"enabled": True}}
    values |= {"hostNetwork": False, "store": {"hostPath": "/var/lib/sends-to-fleet"}}
    values["hostPaths"]["containerLogs"] = str(node.root / "var/log/containers")
    no_node = {"nodeSelector": {"scaled": "away"}}
    with animated(node), ExitStack() as stack:
        cluster.install(NAMESPACE, values | no_node)
        stack.callback(uninstall, cluster)
        url = values["fleet"]["url"] = fleet_url(cluster)  # no DNS has the Service's name
        cluster.install(NAMESPACE, values)
        secret = cluster.get("secret", "rocm-exporter-fleet-token", "--namespace", NAMESPACE)
        token = {"Authorization": f"Bearer {b64decode(secret['data']['token']).decode()}"}
        wait_for(lambda: b"1 node reporting" in get(f"{url}/page/overview", **token), SLOW)
        time.sleep(10)  # less than an interval, so only the last send has this time

        cluster.install(NAMESPACE, values | no_node)  # which deletes the node's pod
        # A node with no goodbye would be counted, as reporting and then as silent.
        wait_for(lambda: not json.loads(get(f"{url}/page/overview", **token))["counts"], SLOW)
        held = held_seconds(cluster)
        assert held["lab"] > 9

        uninstall(cluster)
        cluster.install(NAMESPACE, values | no_node)
        assert held_seconds(cluster) == held


def test_the_compose_examples_service_keeps_its_file_in_a_new_volume(podman, tmp_path):
    files = [f"--file={CHECKOUT}/examples/compose/{n}.yaml" for n in ("compose", "with-fleet")]
    service = yaml.safe_load(run(program("docker-compose"), *files, "config"))["services"]["fleet"]
    [volume] = service["volumes"]
    flags = ["--network=host", "--read-only", "--cap-drop=all", f"--tmpfs={service['tmpfs'][0]}"]
    flags.append(f"--volume={volume['source']}:{volume['target']}")
    for name in (secret["source"] for secret in service["secrets"]):
        (tmp_path / name).write_text(secrets.token_hex())
        flags.append(f"--volume={tmp_path / name}:/run/secrets/{name}:ro")
    token = {"Authorization": f"Bearer {(tmp_path / 'fleet-token').read_text()}"}
    started = podman.start(*flags, service["image"], *service["command"])
    try:
        scrape_when(lambda s: s.value("fleet_database_up"), "127.0.0.1:9479", **token)
        assert b"fleet.js" in get("http://127.0.0.1:9479/", **token)
    finally:
        podman("stop", started)
    assert json.loads(podman("inspect", started))[0]["State"]["ExitCode"] == 0
