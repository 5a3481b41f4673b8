"""Pods' metadata, device taints and the clean-up, with the chart's own rights.

The API server, the scheduler and the controllers are real. There is no kubelet, so no pod runs.
"""

import csv
import json
import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from rocm_exporter.outputs.device_taints.rules import rule_for
from rocm_exporter.simulator.faults import FAULTS
from rocm_exporter.simulator.profiles import PROFILES
from rocm_exporter.simulator.tenants import container_id
from rocm_exporter.simulator.workloads import Workload, steady
from tests.deploy import dra
from tests.deploy.cluster import Cluster, program
from tests.deploy.node_account import CONDITION, NodeAccount, in_pod, pod_variables
from tests.deploy.release import Release
from tests.support.components import run
from tests.support.processes import COMMAND, animated
from tests.support.real_library import UNSHARE
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(400)
ON = {"enabled": True}
RULES = "apis/resource.k8s.io/v1alpha3/devicetaintrules"
QUICKLY = {"health_recovery_seconds": 1}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_api_server(*dra.API_FLAGS)
        alone = [f"--kubeconfig={cluster.kubeconfig}", "--leader-elect=false", "--secure-port=0"]
        cluster.start(program("kube-scheduler"), *alone, dra.API_FLAGS[0])
        controllers = "--controllers=deployment,replicaset,statefulset,job,garbagecollector"
        cluster.start(program("kube-controller-manager"), *alone, controllers)
        cluster.apply(dra.DEVICE_CLASS)
        yield cluster


@pytest.fixture(scope="module")
def release(cluster):
    labels = {"podLabels": ["team"], "namespaceLabels": ["team", "cost-centre"]}
    return Release(cluster, {"podMetadata": ON | labels, "deviceTaints": ON, "nodeCondition": ON})


@pytest.fixture(scope="module")
def account(cluster, release):
    """Of a pod on the Node `own`, once the server enforces the chart's rights and policy."""
    account = NodeAccount(cluster, release, "own")
    foreign = rule_for("other", "", "gpu-0-128", "resource.k8s.io/v1alpha3")
    wait_for(lambda: "runs on" in str(account.request("POST", f"{RULES}?dryRun=All", foreign)))
    return account


def as_admin(cluster, account, path):
    return account.request("GET", path, token=cluster.admin_token)[1]


def tainted(cluster, account):
    selectors = [
        rule["spec"]["deviceSelector"] for rule in as_admin(cluster, account, RULES)["items"]
    ]
    return {each["device"] for each in selectors if each["pool"] == account.name}


def namespace(name, **labels):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}


def workloads(node):
    """One of each kind that Kubernetes has a controller for, in the namespace `lab`."""

    def template(name, **spec):
        spec |= {"nodeName": node, "containers": [{"name": "main", "image": "none"}]}
        return {"metadata": {"labels": {"app": name, "team": name}}, "spec": spec}

    def own(api, kind, name, spec):
        metadata = {"name": name, "namespace": "lab"}
        return {"apiVersion": api, "kind": kind, "metadata": metadata, "spec": spec}

    for kind, name in (("Deployment", "chat"), ("StatefulSet", "shards")):
        spec = {"selector": {"matchLabels": {"app": name}}, "template": template(name)}
        yield own("apps/v1", kind, name, spec)
    job = {"template": template("batch", restartPolicy="Never")}
    yield own("batch/v1", "Job", "tune-29000000", job)  # named as a CronJob would name it
    yield own(
        "batch/v1", "CronJob", "nightly", {"schedule": "@daily", "jobTemplate": {"spec": job}}
    )


def start_on(node, gpu, pod):
    """As the kubelet and the runtime would."""
    own = pod["metadata"]
    names, own_id = f"{own['namespace']}_{own['name']}_{own['uid']}", container_id(own["uid"])
    link = f"var/log/containers/{own['name']}_{own['namespace']}_main-{own_id}.log"
    node.tree.link(link, f"/var/log/pods/{names}/main/0.log")
    cgroup = f"/kubepods/pod{own['uid']}/{own_id}"
    return node.start(Workload(gpu=gpu, cgroup=cgroup, demand=steady(0.5), vram_bytes=1 << 30))


def bill(folder, *options):
    command = [COMMAND, "usage", f"--state-dir={folder}", "--format=csv", *options]
    return list(csv.DictReader(run(*command).splitlines()))


def test_owners_and_labels_reach_a_bill(cluster, account, make_node, tmp_path):
    node = make_node("mi300x")
    (node.root / "var/log/containers").mkdir(parents=True, exist_ok=True)

    def pods():
        return as_admin(cluster, account, "namespaces/lab/pods")["items"]

    def described(snapshot):
        return {(c.workload_kind, c.workload, c.labels.get("team")) for c in snapshot.containers}

    cluster.apply(namespace("lab", **{"team": "lab", "cost-centre": "42"}), *workloads("own"))
    with animated(node) as lock, account.exporter(node, state_dir=tmp_path) as exporter:
        exporter.wait(lambda s: s.node_read and "pod_metadata" in s.exporter.features)
        cluster.kubectl("create", "job", "by-hand", "--from=cronjob/nightly", "--namespace=lab")
        wait_for(lambda: len(pods()) == 4)
        with lock:
            for gpu, pod in zip(node.gpus, pods(), strict=False):
                start_on(node, gpu, pod)
        expected = {
            ("Deployment", "chat", "chat"),
            ("StatefulSet", "shards", "shards"),
            ("Job", "tune-29000000", "batch"),
            ("CronJob", "nightly", "batch"),
        }
        exporter.wait(lambda s: described(s) == expected and all(c.named for c in s.containers))
        labels = {"workload_kind": "CronJob", "workload": "nightly", "label_cost_centre": "42"}
        assert exporter.scrape().value("container_info", **labels, label_team="batch") == 1

        # This one has left the API server before the exporter sees its process.
        spec = {"nodeName": "own", "containers": [{"name": "main", "image": "none"}]}
        _, brief = account.request(
            "POST",
            "namespaces/lab/pods",
            {"metadata": {"name": "brief"}, "spec": spec},
            cluster.admin_token,
        )
        path = "namespaces/lab/pods/brief?gracePeriodSeconds=0"
        assert account.request("DELETE", path, token=cluster.admin_token)[0] == 200
        with lock:
            work = start_on(node, node.gpus[4], brief)
        seen = exporter.wait(lambda s: ("Pod", "brief", "lab") in described(s)).sequence
        exporter.wait(lambda s: s.sequence > seen + 2)
        with lock:
            node.stop(work.pid)

        cluster.kubectl("label", "pod", "shards-0", "team=moved", "--overwrite", "--namespace=lab")
        seen = exporter.wait(lambda s: ("StatefulSet", "shards", "moved") in described(s)).sequence
        assert exporter.wait(lambda s: s.sequence > seen + 2).exporter.features["pod_metadata"].up

    rows = bill(tmp_path, "--by=workload,label:team", "--where=label:cost-centre=42")
    assert {(row["workload"], row["label:team"]) for row in rows} == {
        ("lab/chat", "chat"),
        ("lab/shards", "shards"),
        ("lab/shards", "moved"),
        ("lab/tune-29000000", "batch"),
        ("lab/nightly", "batch"),
        ("lab/brief", "lab"),
    }


def test_a_claim_with_admin_access_holds_nothing(cluster, release, make_node):
    node, account = make_node("mi300x"), NodeAccount(cluster, release, "watched")
    devices = {dra.device_name(gpu): gpu.address for gpu in node.gpus[:2]}
    cluster.apply(
        dra.resource_slice("watched", devices),
        namespace("ops", **{"resource.kubernetes.io/admin-access": "true"}),
        dra.claim("ops", "monitor", adminAccess=True, allocationMode="All"),
        dra.claim("ops", "tenant"),
        *(dra.claiming_pod("ops", name, "watched") for name in ("monitor", "tenant")),
    )
    given = {
        ("ops", name): allocated(cluster, account, "ops", name) for name in ("monitor", "tenant")
    }
    assert len(given["ops", "monitor"]) == 2
    socket = node.root / "kubelet.sock"
    with (
        animated(node),
        dra.pod_resources(socket, given),
        account.exporter(node, kubelet_socket=socket) as exporter,
    ):
        snapshot = exporter.wait(lambda s: s.holds)
    assert [(hold.holder.pod, hold.holder.workload) for hold in snapshot.holds] == [("tenant",) * 2]
    assert [each.pod for each in snapshot.allocations] == ["tenant"]


def allocated(cluster, account, namespace, name):
    """The devices of that pod's claim, once the scheduler has bound the pod."""
    wait_for(
        lambda: (
            "nodeName" in as_admin(cluster, account, f"namespaces/{namespace}/pods/{name}")["spec"]
        )
    )
    path = f"apis/resource.k8s.io/v1/namespaces/{namespace}/resourceclaims/{name}"
    results = as_admin(cluster, account, path)["status"]["allocation"]["devices"]["results"]
    return [each["device"] for each in results]


def test_taints_come_and_go_and_the_scheduler_heeds_them(cluster, release, make_node):
    node, account = make_node("mi300x"), NodeAccount(cluster, release, "sick")
    sick, well = node.gpus[:2]
    devices = {dra.device_name(gpu): gpu.address for gpu in (sick, well)}
    cluster.apply(dra.resource_slice("sick", devices))

    def rules():
        return as_admin(cluster, account, f"{RULES}?labelSelector=rocm-exporter/node=sick")["items"]

    with ExitStack() as faults, animated(node) as lock:
        with account.exporter(node, **QUICKLY) as exporter:
            exporter.wait(lambda s: {"device_taints", "pod_metadata"} <= s.exporter.features.keys())
            assert not rules()
            cluster.api_server.process.send_signal(signal.SIGSTOP)
            try:
                with lock:
                    faults.enter_context(FAULTS["ecc_uncorrectable"](node, sick))
                seen = exporter.wait(lambda s: s.gpus[0].health.state == "unhealthy").sequence
                later = exporter.wait(lambda snapshot: snapshot.sequence > seen + 4)
                # Had a sample waited for a request, that would have timed out first.
                assert later.exporter.features["device_taints"].up
            finally:
                cluster.api_server.process.send_signal(signal.SIGCONT)
            [first] = wait_for(rules)
            path = f"{RULES}/{first['metadata']['name']}"
            account.request("DELETE", path, token=cluster.admin_token)
            [rule] = wait_for(lambda: [each for each in rules() if each != first])

        with account.exporter(node, **QUICKLY) as exporter:  # a restart changes nothing
            seen = exporter.wait(lambda s: s.node_read and "device_taints" in s.exporter.features)
            for name in ("first", "second"):
                cluster.apply(dra.claim("default", name), dra.claiming_pod("default", name, "sick"))
            assert allocated(cluster, account, "default", "first") == [dra.device_name(well)]
            second = "namespaces/default/pods/second"
            wait_for(lambda: "cannot allocate all" in str(as_admin(cluster, account, second)))
            exporter.wait(lambda snapshot: snapshot.sequence > seen.sequence + 6)
            assert rules() == [rule]

    # After a reboot, the sick GPU has changed numbers with a third.
    gpus = PROFILES["mi300x"]()
    gpus[0].minor, gpus[2].minor = gpus[2].minor, gpus[0].minor
    node, fault = make_node(gpus), ExitStack()
    fault.enter_context(FAULTS["ecc_uncorrectable"](node, gpus[0]))
    with animated(node) as lock, account.exporter(node, **QUICKLY):
        wait_for(lambda: dra.device_name(gpus[0]) in tainted(cluster, account))
        devices = {dra.device_name(gpu): gpu.address for gpu in gpus[:3]}
        cluster.apply(dra.resource_slice("sick", devices, generation=2))
        wait_for(lambda: tainted(cluster, account) == {dra.device_name(gpus[0])})
        assert allocated(cluster, account, "default", "second") == [dra.device_name(gpus[2])]
        with lock:
            fault.close()
        wait_for(lambda: not rules())


def _rule(node="own", **changes):
    rule = rule_for(node, "", "gpu-0-128", "resource.k8s.io/v1alpha3")
    return rule | {"spec": rule["spec"] | changes}


@pytest.mark.parametrize(
    ("rule", "why"),
    [
        (_rule("other"), "its pod runs on"),
        (_rule(taint={"key": "rocm-exporter/out-of-service", "effect": "NoExecute"}), "NoSchedule"),
        (_rule(taint={"key": "another", "effect": "NoSchedule"}), "no taint but"),
        (_rule(deviceSelector={}), "one AMD GPU device"),
        (_rule(deviceSelector={"driver": dra.DRIVER, "pool": "own"}), "one AMD GPU device"),
        (_rule(deviceSelector={"driver": dra.DRIVER, "device": "gpu-0-128"}), "its pod runs on"),
        (_rule(deviceSelector={"pool": "own", "device": "gpu-0-128"}), "one AMD GPU device"),
        (_rule() | {"metadata": _rule("other")["metadata"]}, "must name a rule"),
    ],
)
def test_the_policy_refuses_any_other_taint(account, rule, why):
    status, answer = account.request("POST", RULES, rule)
    assert (status, why in answer["message"]) == (403, True), answer


def test_the_token_can_neither_remove_another_nodes_taint_nor_read_more(cluster, account):
    cluster.apply(_rule("other"))
    status, answer = account.request("DELETE", f"{RULES}/amdgpu.other.gpu-0-128")
    assert (status, "its pod runs on" in answer["message"]) == (403, True)
    for path in ("secrets", "nodes", "apis/batch/v1/jobs", "apis/apps/v1/replicasets"):
        assert account.request("GET", path)[0] == 403


def with_its_hook(cluster, release, account, helm):
    """Runs Helm, and meanwhile does the kubelet's part for the hook's pod."""
    pods = f"namespaces/{release.namespace}/pods?labelSelector=job-name"

    def hook_pod():
        assert not waiting.done(), waiting.result()
        found = as_admin(cluster, account, pods)["items"]
        return next((pod for pod in found if pod["status"]["phase"] == "Pending"), None)

    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(helm)
        pod = wait_for(hook_pod)
        here, [container] = f"--namespace={release.namespace}", pod["spec"]["containers"]
        token = cluster.kubectl("create", "token", pod["spec"]["serviceAccountName"], here).strip()
        variables = [f"{k}={v}" for k, v in pod_variables(cluster, container, "any").items()]
        try:
            run(*UNSHARE, *in_pod(cluster, token, "env", *variables, COMMAND, *container["args"]))
        finally:
            ended = json.dumps({"status": {"phase": "Succeeded"}})
            name = pod["metadata"]["name"]
            cluster.kubectl("patch", "pod", name, here, "--subresource=status", "--patch", ended)
        waiting.result()


def test_turning_off_and_uninstalling_leave_nothing_and_spare_another_release(
    cluster, release, make_node
):
    leaving = Release(cluster, {"deviceTaints": ON, "nodeCondition": ON})
    ours, theirs = NodeAccount(cluster, leaving, "ours"), NodeAccount(cluster, release, "theirs")
    node = make_node("mi300x")
    with (
        FAULTS["ecc_uncorrectable"](node, node.gpus[0]),
        animated(node),
        ours.exporter(node),
        theirs.exporter(node),
    ):
        wait_for(lambda: all(a.condition("True") and tainted(cluster, a) for a in (ours, theirs)))

    fewer = {"nodeCondition": ON}
    with_its_hook(cluster, leaving, ours, lambda: cluster.install(leaving.namespace, fewer))
    assert ours.condition("True") and not tainted(cluster, ours)
    uninstall = ["uninstall", "rocm-exporter", "--namespace", leaving.namespace]
    with_its_hook(cluster, leaving, ours, lambda: cluster.helm(*uninstall))
    assert CONDITION not in ours.conditions() and "Ready" in ours.conditions()
    assert leaving.namespace not in cluster.kubectl("get", "clusterroles,clusterrolebindings")
    assert theirs.condition("True") and tainted(cluster, theirs)

    cluster.kubectl("delete", "node", "theirs")  # as an autoscaler does
    wait_for(lambda: not tainted(cluster, theirs))
