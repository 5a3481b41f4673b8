"""`helm install` on a real kube-apiserver. Neither `helm lint` nor a dry run checks the fields."""

import itertools
import json
import os
import re
import signal
from base64 import b64decode

import pytest
import yaml

from rocm_exporter import __version__
from rocm_exporter.outputs.device_plugin import USUAL_PATH
from rocm_exporter.settings import ServeSettings
from rocm_exporter.settings_parser import declared, validate
from rocm_exporter.simulator.faults import FAULTS
from tests.deploy.cluster import CHART, Cluster, program, write_yaml
from tests.deploy.node_account import CONDITION, KUBELETS, NodeAccount
from tests.deploy.operator_crds import CRDS
from tests.deploy.release import Release
from tests.deploy.rules import DASHBOARDS, promtool, shipped_groups
from tests.support.components import CHECKOUT, run
from tests.support.processes import COMMAND, Exporter, Prometheus, animated
from tests.support.secured import hashed
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(400)
HASH = hashed("secret")
PEERS = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
DEVICE_PLUGINS = os.path.dirname(USUAL_PATH)
_numbers = itertools.count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_api_server()
        cluster.without_operator = Release(cluster, {})
        if folder := os.environ.get("OPERATOR_CRDS"):
            cluster.kubectl("create", "-f", folder)
        else:
            cluster.apply(*CRDS)
        cluster.kubectl("wait", "--for=condition=established", "--timeout=2m", "crd", "--all")
        wait_for(lambda: cluster.kubectl("api-resources").count("monitoring.coreos.com") >= 3)
        yield cluster


@pytest.fixture(scope="module")
def install(cluster):
    return lambda **values: Release(cluster, values, ",podmonitor,servicemonitor,prometheusrule")


@pytest.fixture(scope="module")
def default(install):
    return install()


def admit(cluster, pod_spec, level):
    """Raises unless Pod Security admits the pod at that level."""
    cluster.add_namespace(level, level)
    metadata = {"name": f"pod-{next(_numbers)}", "namespace": level}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod_spec})


def test_installs_without_the_operator_and_says_what_is_lacking(cluster):
    assert "No PodMonitor" in cluster.without_operator.notes
    assert "No PrometheusRule" in cluster.without_operator.notes


def test_the_default_pod(default):
    assert default.pod["hostPID"]
    assert default.pod["automountServiceAccountToken"] is False
    assert default.container["image"] == f"localhost/rocm-exporter:{__version__}"
    assert default.container["securityContext"]["privileged"]
    assert default.container["securityContext"]["readOnlyRootFilesystem"]
    assert not any("projected" in volume for volume in default.volumes.values())
    assert not default.settings.node_condition
    assert default.settings.device_plugin_socket == "auto"
    assert default.container["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert default.settings.kmsg == "/dev/kmsg"
    assert default["Service"]["spec"]["internalTrafficPolicy"] == "Local"


def test_the_store_is_on_the_host_where_commands_look_and_has_one_pod_at_a_time(default):
    assert default.writable == [default.settings.state_dir, DEVICE_PLUGINS]
    assert default.settings.state_dir == "/var/lib/rocm-exporter"
    on_host = {"path": "/var/lib/rocm-exporter", "type": "DirectoryOrCreate"}
    assert default.volumes["history-store"]["hostPath"] == on_host
    assert default["DaemonSet"]["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"] == 0


def test_a_token_is_made_sent_by_the_monitor_and_kept_over_upgrades(cluster, default, install):
    release = install()
    [secret], [other] = release.all("Secret"), default.all("Secret")
    name = secret["metadata"]["name"]
    assert len(b64decode(secret["data"]["token"])) == 48
    assert secret["data"] != other["data"]
    assert release.volumes["bearer-token"]["secret"]["secretName"] == name
    assert release.settings.token_file == release.mounts["bearer-token"]["mountPath"] + "/token"
    assert not release.settings.public_metrics
    [endpoint] = release["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"] == {"credentials": {"name": name, "key": "token"}}
    cluster.install(release.namespace, {"port": 9500})
    assert cluster.get("secret", name, "--namespace", release.namespace)["data"] == secret["data"]


def test_a_token_of_ones_own_and_public_metrics(install):
    release = install(auth={"tokenSecretName": "ours", "publicMetrics": True})
    assert not release.all("Secret")
    assert release.volumes["bearer-token"]["secret"]["secretName"] == "ours"
    [endpoint] = release["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"]["name"] == "ours"
    assert release.settings.public_metrics


def test_the_pod_is_critical_and_off_the_control_plane_unless_told(default, install):
    assert default.pod["priorityClassName"] == "system-node-critical"
    nodes = default.pod["affinity"]["nodeAffinity"]
    [term] = nodes["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]
    absent = {"key": "node-role.kubernetes.io/control-plane", "operator": "DoesNotExist"}
    assert absent in term["matchExpressions"]
    assert "onControlPlane" in default.notes
    anywhere = install(onControlPlane=True, priorityClassName="none")
    assert not anywhere.pod["affinity"]
    assert "priorityClassName" not in anywhere.pod
    assert "onControlPlane" not in anywhere.notes


def test_one_install_brings_the_shipped_rules_and_dashboards(default):
    assert default["PrometheusRule"]["spec"]["groups"] == shipped_groups()
    labelled = [
        c for c in default.all("ConfigMap") if "grafana_dashboard" in c["metadata"]["labels"]
    ]
    assert {name: json.loads(text) for c in labelled for name, text in c["data"].items()} == {
        f"rocm-exporter-{file.name}": json.loads(file.read_text())
        for file in DASHBOARDS.glob("grafana/*.json")
    }


def test_a_packaged_chart_has_the_rules_too(cluster, tmp_path):
    cluster.helm("package", CHART, "--destination", tmp_path)
    release = Release(cluster, {}, ",prometheusrule", chart=next(tmp_path.glob("*.tgz")))
    assert release["PrometheusRule"]["spec"]["groups"] == shipped_groups()


def test_unprivileged(install):
    release = install(privileged=False)
    security = release.container["securityContext"]
    assert "privileged" not in security
    assert security["capabilities"] == {"drop": ["ALL"]}
    assert release.settings.kmsg == "off"


def test_the_demo_and_the_sidecar_example_pass_the_strictest_pod_security(
    cluster, install, default
):
    demo = install(demo={"enabled": True, "profile": "mi250x", "faults": ["lost", "reset"]})
    assert demo.container["args"][:4] == [
        "demo",
        "--profile=mi250x",
        "--fault=lost",
        "--fault=reset",
    ]
    assert (demo.settings.token_file, demo.all("Secret")) == (None, [])
    assert "priorityClassName" not in demo.pod
    assert not demo.pod["affinity"]
    admit(cluster, demo.pod, "restricted")
    sidecar = yaml.safe_load((CHECKOUT / "examples/sidecar.yaml").read_text())["spec"]
    assert sidecar["initContainers"][0]["image"] == default.container["image"]
    admit(cluster, sidecar, "restricted")
    with pytest.raises(RuntimeError, match="violates PodSecurity"):
        admit(cluster, default.pod, "baseline")


def test_placement_and_other_options_of_the_pod(install):
    term = {"matchExpressions": [{"key": "gpu", "operator": "Exists"}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    as_given = {
        "affinity": {"nodeAffinity": required},
        "tolerations": [{"key": "amd.com/gpu", "operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
        "hostNetwork": True,
    }
    release = install(
        **as_given,
        nodeSelector={"amd-gpu": "true"},
        image={"repository": "localhost/other", "tag": "1.0", "pullSecrets": ["login"]},
        port=9500,
        maxUnavailable=2,
        podLabels={"team": "true", "app.kubernetes.io/name": "would break the selector"},
        podAnnotations={"note": "a: b"},
        hostPaths={"podResources": "/var/snap/microk8s/common/var/lib/kubelet/pod-resources"},
        store={"hostPath": "/data/gpus"},
        resources={"limits": {"memory": "1Gi"}},
        config={"expect_gpus": 8, "health": {"retired_pages": 1_000_000}},
        extraEnv=[{"name": "TZ", "value": "UTC"}],
        extraVolumes=[{"name": "more", "emptyDir": {}}],
        extraVolumeMounts=[{"name": "more", "mountPath": "/more"}],
    )
    assert {key: release.pod[key] for key in as_given} == as_given
    assert release.pod["nodeSelector"]["amd-gpu"] == "true"
    assert release.pod["imagePullSecrets"] == [{"name": "login"}]
    assert release.container["image"] == "localhost/other:1.0"
    assert release.container["ports"][0]["containerPort"] == 9500
    assert release.volumes["history-store"]["hostPath"]["path"] == "/data/gpus"
    assert release.writable == ["/var/lib/rocm-exporter", DEVICE_PLUGINS, "/more"]
    settings = release.settings
    assert (settings.listen, settings.expect_gpus, settings.health.retired_pages) == (
        ":9500",
        8,
        10**6,
    )


def test_tls_and_auth_reach_the_pod_and_the_monitor(install):
    auth = {"users": {"prometheus": HASH}, "scrapeSecretName": "login"}
    release = install(tls={"secretName": "cert"}, auth=auth, monitor={"kind": "ServiceMonitor"})
    [endpoint] = release["ServiceMonitor"]["spec"]["endpoints"]
    assert not release.all("PodMonitor")
    assert endpoint["tlsConfig"]["serverName"] == f"rocm-exporter.{release.namespace}.svc"
    assert endpoint["basicAuth"]["password"] == {"name": "login", "key": "password"}
    assert release.container["livenessProbe"]["httpGet"]["scheme"] == "HTTPS"
    web = yaml.safe_load(b64decode(release["Secret"]["data"]["web.yaml"]))
    assert web["basic_auth_users"] == auth["users"]
    assert "ROCM_EXPORTER_WEB_CONFIG_FILE" in release.env
    assert "authorization" not in endpoint  # the operator refuses a monitor that has both


def test_settings_pass_the_schema_as_people_spell_them(install):
    config = {"interval": "2s", "health.retired_pages": "9", "kmsg": False, "remote": None}
    settings = install(config=config | {"container_labels": ["team"]}).settings
    assert (settings.interval, settings.health.retired_pages, settings.kmsg) == (2, 9, "off")


def test_further_routes_are_jobs_of_their_own_with_the_same_relabelings(install):
    cluster_label = {"targetLabel": "cluster", "replacement": "lab"}
    drop = {"action": "labeldrop", "regex": "serial"}
    monitor = {"relabelings": [cluster_label], "metricRelabelings": [drop]}
    release = install(monitor=monitor | {"routes": ["amd", "dcgm"]}, tls={"secretName": "cert"})
    jobs = {}
    for endpoint in release["PodMonitor"]["spec"]["podMetricsEndpoints"]:
        [job] = [step for step in endpoint["relabelings"] if step.get("targetLabel") == "job"]
        jobs[job["replacement"]] = endpoint.get("path")
        assert cluster_label.items() <= endpoint["relabelings"][-1].items()
        assert (endpoint["metricRelabelings"], endpoint["scheme"]) == ([drop], "https")
    assert jobs == {
        "rocm-exporter": None,
        "rocm-exporter-amd": "/metrics/amd",
        "rocm-exporter-dcgm": "/metrics/dcgm",
    }


def test_a_service_account_that_is_made_and_one_that_is_named(cluster, install):
    made = install(serviceAccount={"create": True, "annotations": {"role": "gpus"}})
    assert made.pod["serviceAccountName"] == "rocm-exporter"
    assert made["ServiceAccount"]["metadata"]["annotations"]["role"] == "gpus"
    named = install(serviceAccount={"name": "ours"}, nodeCondition={"enabled": True})
    assert (named.pod["serviceAccountName"], named.all("ServiceAccount")) == ("ours", [])
    name = f"rocm-exporter.{named.namespace}"
    assert cluster.get("clusterrolebinding", name)["subjects"][0]["name"] == "ours"
    assert f"{named.namespace}:ours'" in str(cluster.get("validatingadmissionpolicy", name))


def test_on_openshift_the_pod_may_run_and_the_platforms_prometheus_may_find_it(cluster, install):
    release = install(openshift={"enabled": True}, privileged=False)
    assert release.container["securityContext"]["seLinuxOptions"] == {"type": "spc_t"}
    assert "openshift.io/cluster-monitoring=true" in release.notes
    here = f"--namespace={release.namespace}"
    [subject] = cluster.get("rolebinding", "rocm-exporter-scc", here)["subjects"]
    assert subject["name"] == release.pod["serviceAccountName"] == "rocm-exporter"
    as_prometheus = "--as=system:serviceaccount:openshift-monitoring:prometheus-k8s"
    wait_for(lambda: "pods" in cluster.kubectl("auth", "can-i", "--list", here, as_prometheus))
    cluster.kubectl("get", "pods,services,endpointslices", here, as_prometheus)
    with pytest.raises(RuntimeError, match="forbidden"):
        cluster.kubectl("get", "secrets", here, as_prometheus)


def test_otlp_with_a_network_policy_may_connect_out(install):
    policy = {"enabled": True, "from": PEERS}
    closed = install(networkPolicy=policy)["NetworkPolicy"]["spec"]
    assert (closed["ingress"][0]["from"], closed["policyTypes"]) == (PEERS, ["Ingress", "Egress"])
    by_config = install(networkPolicy=policy, config={"otlp_endpoint": "http://collector:4318"})
    assert by_config["NetworkPolicy"]["spec"]["policyTypes"] == ["Ingress"]
    otlp = {"endpoint": "http://$(NODE_IP):4317", "protocol": "grpc", "headersSecretName": "key"}
    release = install(networkPolicy=policy, otlp=otlp)
    assert release["NetworkPolicy"]["spec"]["policyTypes"] == ["Ingress"]
    assert release.env["ROCM_EXPORTER_OTLP_ENDPOINT"] == otlp["endpoint"]
    assert "OTEL_EXPORTER_OTLP_HEADERS" in release.env


def test_a_node_that_pushes_in_place_of_a_scrape_is_not_scraped_as_well(install):
    otlp = {"endpoint": "http://collector:4318"}
    assert install(otlp=otlp).all("PodMonitor")
    release = install(otlp=otlp | {"names": "prometheus"})
    assert (release.settings.otlp_names, release.all("PodMonitor")) == ("prometheus", [])


def test_without_the_store_the_device_plugins_folder_is_the_only_writable_mount(install):
    release = install(devicePlugin={"enabled": True}, store={"enabled": False})
    assert (release.writable, release.settings.device_plugin_socket) == (
        [DEVICE_PLUGINS],
        USUAL_PATH,
    )
    assert release.settings.state_dir == "off"


def test_options_of_rules_and_dashboards(cluster, install, tmp_path):
    cluster.add_namespace("grafana", "restricted")
    release = install(
        monitor={"kind": "PodMonitor", "labels": {"release": "stack"}, "interval": "15s"},
        dashboards={"namespace": "grafana", "annotations": {"grafana_folder": "GPUs"}},
        prometheusRule={
            "enabled": True,
            "labels": {"release": "stack"},
            "alertLabels": {"team": "gpu"},
            "disabledAlerts": ["AMDGPUHeldButIdle"],
            "runbookBaseUrl": "https://wiki.example/gpus/",
        },
    )
    rules = release["PrometheusRule"]
    alerts = {r["alert"]: r for g in rules["spec"]["groups"] for r in g["rules"] if "alert" in r}
    assert "AMDGPUHeldButIdle" not in alerts
    labels = {"severity": "critical", "action": "reboot", "team": "gpu"}
    assert alerts["AMDGPULost"]["labels"] == labels
    link = alerts["AMDGPULost"]["annotations"]["runbook_url"]
    assert link == "https://wiki.example/gpus/runbook.md#lost"
    promtool("check", "rules", write_yaml(tmp_path / "rules.yaml", rules["spec"]))
    assert rules["metadata"]["labels"]["release"] == "stack"
    assert release["PodMonitor"]["metadata"]["labels"]["release"] == "stack"
    assert len(cluster.get("configmaps", "--namespace=grafana")["items"]) == 4


def test_all_but_the_exporter_can_be_left_out(install):
    off = {"enabled": False}
    release = install(
        monitor={"kind": "none"}, prometheusRule=off, dashboards=off, devicePlugin=off
    )
    assert (release.settings.device_plugin_socket, release.writable[1:]) == (None, [])
    kinds = sorted(each["kind"] for each in release.objects)
    assert kinds == ["ConfigMap", "DaemonSet", "Secret", "Service"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"priviledged": False}, "priviledged"),
        ({"port": 99999}, "port"),
        ({"monitor": {"interval": "5m"}}, "interval"),
        ({"auth": {"users": {"me": "a plain password"}}}, "auth/users"),
        ({"auth": {"users": {"me": HASH}}, "demo": {"enabled": True}}, "auth.scrapeSecretName"),
        ({"auth": {"users": {"me": HASH}, "publicMetrics": True}}, "protects every route"),
        ({"config": {"token_file": "/token"}}, "set `auth.tokenSecretName`"),
        ({"networkPolicy": {"enabled": True}}, "networkPolicy.from"),
        ({"networkPolicy": {"enabled": True, "from": PEERS}, "hostNetwork": True}, "hostNetwork"),
        ({"prometheusRule": {"disabledAlerts": ["AMDGPULots"]}}, "no alert is called AMDGPULots"),
        ({"otlp": {"names": "prometheus"}}, "needs `otlp.endpoint`"),
        ({"config": {"expect_gpu": 8}}, "expect_gpu"),
        ({"config": {"health": {"retired_page": 8}}}, "retired_page"),
        ({"config": {"interval": {"seconds": 5}}}, "interval"),
        ({"monitor": {"routes": ["nvidia"]}}, "routes"),
        ({"serviceAccount": {"create": False}, "openshift": {"enabled": True}}, "name an account"),
        ({"config": {"listen": ":1"}}, "set `port`"),
        ({"demo": {"enabled": True}, "devicePlugin": {"enabled": True}}, "the demo's GPUs"),
        ({"demo": {"enabled": True}, "nodeCondition": {"enabled": True}}, "the demo's faults"),
        ({"config": {"node_condition": True}}, "set `nodeCondition.enabled`"),
        ({"demo": {"enabled": True}, "deviceTaints": {"enabled": True}}, "take real GPUs"),
        ({"config": {"state_dir": "/data"}}, "set `store.hostPath`"),
        ({"tolerations": [{"operater": "Exists"}]}, "operater"),  # the API server's own check
    ],
)
def test_bad_values_are_refused_by_name(install, values, message):
    with pytest.raises(RuntimeError, match=message):
        install(**values)


@pytest.fixture(scope="module")
def publishing(install):
    return install(nodeCondition={"enabled": True}, networkPolicy={"enabled": True, "from": PEERS})


@pytest.fixture(scope="module")
def account(cluster, publishing):
    """Of a pod on the Node `own`, once the server enforces the chart's rights and policy."""
    cluster.apply({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "other"}})
    account = NodeAccount(cluster, publishing, "own")
    wait_for(lambda: "its pod runs on" in str(account.request("PATCH", "nodes/other/status", {})))
    return account


def test_the_condition_rises_survives_a_restart_and_clears(cluster, account, make_node):
    node = make_node("mi300x")
    gpu, quickly = node.gpus[3], {"health_recovery_seconds": 1}
    fault = FAULTS["ecc_uncorrectable"](node, gpu)
    with animated(node) as lock:
        with account.exporter(node, **quickly) as exporter:
            wait_for(lambda: account.condition("False"))
            cluster.api_server.process.send_signal(signal.SIGSTOP)
            try:
                with lock:
                    fault.__enter__()
                seen = exporter.wait(lambda s: s.gpus[3].health.state == "unhealthy").sequence
                exporter.wait(lambda snapshot: snapshot.sequence > seen + 6)
                # Had the samples or the scrape waited for the request, it would have timed out.
                assert exporter.scrape().value("exporter_feature_up", feature="node_condition") == 1
            finally:
                cluster.api_server.process.send_signal(signal.SIGCONT)
            risen = wait_for(lambda: account.condition("True"))
            wait_for(lambda: "AMDGPUUnhealthy" in str(cluster.get("events")))
        assert risen["reason"] == "EccUncorrectable"
        assert f"GPU {gpu.address}: ecc_uncorrectable; action: reboot" in risen["message"]
        assert account.condition("True") == risen

        with account.exporter(node, **quickly) as exporter:
            seen = exporter.wait(lambda s: s.node_read and "node_condition" in s.exporter.features)
            exporter.wait(lambda snapshot: snapshot.sequence > seen.sequence + 6)
            assert account.condition("True") == risen
            with lock:
                fault.__exit__(None, None, None)
            cleared = wait_for(lambda: account.condition("False"))
            wait_for(lambda: "AMDGPUCleared" in cluster.kubectl("describe", "node", "own"))
    assert cleared["lastTransitionTime"] > risen["lastTransitionTime"]
    assert [each for kind, each in account.conditions().items() if kind != CONDITION] == KUBELETS
    [event] = cluster.get("events", "--field-selector=reason=AMDGPUUnhealthy")["items"]
    assert (event["type"], event["message"]) == ("Warning", risen["message"])


def _event(kind, name):
    return {"metadata": {"name": "e"}, "involvedObject": {"kind": kind, "name": name}}


def _conditions(*conditions):
    return {"status": {"conditions": conditions}}


@pytest.mark.parametrize(
    ("method", "path", "body", "why"),
    [
        ("PATCH", "nodes/other/status", _conditions({"type": CONDITION}), "its pod runs on"),
        ("PATCH", "nodes/own/status", _conditions({"type": "Ready", "status": "False"}), "no cond"),
        (
            "PATCH",
            "nodes/own/status",
            _conditions({"type": "Ready", "$patch": "delete"}),
            "no cond",
        ),
        ("PATCH", "nodes/own/status", {"status": {"capacity": {"amd.com/gpu": "0"}}}, "'s status"),
        ("PATCH", "nodes/own/status", {"metadata": {"labels": None}}, "'s metadata"),
        ("PATCH", "nodes/own/status", {"metadata": {"annotations": {"a": "b"}}}, "'s metadata"),
        ("PATCH", "nodes/own", {"spec": {"unschedulable": True}}, "cannot patch"),
        ("GET", "nodes/other/status", None, "cannot get"),
        ("POST", "namespaces/default/events", _event("Node", "other"), "its pod runs on"),
        ("POST", "namespaces/default/events", _event("Pod", "own"), "its pod runs on"),
        ("POST", "namespaces/kube-system/events", _event("Node", "own"), "cannot create"),
    ],
)
def test_the_pods_token_can_do_nothing_else(account, method, path, body, why):
    status, answer = account.request(method, path, body)
    assert status == 403
    assert why in answer["message"]


def test_the_policy_refuses_a_token_of_no_pod_and_leaves_others_alone(cluster, account):
    assert account.request("PATCH", "nodes/own/status", {}, account.new_token())[0] == 403
    ready = _conditions({"type": "Ready", "status": "True"})
    assert account.request("PATCH", "nodes/other/status", ready, cluster.admin_token)[0] == 200


def test_a_network_policy_lets_the_pod_reach_the_api_server(publishing):
    assert publishing["NetworkPolicy"]["spec"]["policyTypes"] == ["Ingress"]


@pytest.mark.parametrize(
    ("version", "wanted", "made"),
    [("1.29.9", "auto", False), ("1.30.2-eks-1", "auto", True), ("1.34.0", "false", False)],
)
def test_the_policy_is_made_where_the_cluster_has_it(cluster, version, wanted, made):
    values = f"--set=nodeCondition.enabled=true,nodeCondition.admissionPolicy={wanted}"
    objects = cluster.helm("template", CHART, f"--kube-version={version}", values)
    assert ("kind: ValidatingAdmissionPolicy" in objects) is made


def test_the_cleanup_hook_stays_off_dead_and_drained_nodes(tmp_path):
    keys = ["", "node.kubernetes.io/unreachable", "dedicated"]
    tolerations = [{"key": key, "operator": "Exists"} for key in keys]
    values = {"nodeCondition": {"enabled": True}, "tolerations": tolerations}
    file = write_yaml(tmp_path / "values.yaml", values)
    objects = yaml.safe_load_all(Cluster(tmp_path).helm("template", CHART, "--values", file))
    [job] = [each for each in objects if each and each["kind"] == "Job"]
    tolerated = {each["key"] for each in job["spec"]["template"]["spec"]["tolerations"]}
    assert tolerated & {*keys, "amd.com/gpu"} == {"dedicated", "amd.com/gpu"}


def test_our_pod_and_namespace_labels_survive_the_scrape(default, tmp_path):
    [endpoint] = default["PodMonitor"]["spec"]["podMetricsEndpoints"]
    relabelings = [
        {re.sub("[A-Z]", lambda c: f"_{c[0].lower()}", key): value for key, value in step.items()}
        for step in endpoint["relabelings"]
    ]
    # What the operator has put on a target by the time that a monitor's own relabelings run.
    labels = {"namespace": "monitoring", "pod": "rocm-exporter-x7", "container": "exporter"}
    labels["__meta_kubernetes_pod_node_name"] = "node-1"
    with Exporter([COMMAND, "demo"]) as demo:
        job = {
            "static_configs": [{"targets": [demo.url.split("/")[2]], "labels": labels}],
            "honor_labels": endpoint["honorLabels"],
            "relabel_configs": relabelings,
        }
        with Prometheus.scraping(tmp_path, demo, **job) as prometheus:

            def labels_of(selector):
                return wait_for(lambda: prometheus.query(selector))[0]["metric"]

            pod = labels_of('amdgpu_container_memory_used_bytes{pod="llm-train-0"}')
            plain = labels_of('amdgpu_container_info{container="forgotten-notebook"}')
            board = labels_of("amdgpu_up")
    assert (pod["namespace"], pod["container"]) == ("research", "trainer")
    assert not {"pod", "namespace"} & plain.keys()
    assert board.keys() == {"__name__", "job", "instance", "node", "gpu"}
    assert (board["job"], board["instance"]) == ("rocm-exporter", "node-1")


def test_the_compose_example_is_valid_and_its_prometheus_loads_the_rules(tmp_path):
    file = CHECKOUT / "examples/compose/compose.yaml"
    command = [program("docker-compose"), "--file", file, "--profile=agent", "config"]
    services = yaml.safe_load(run(*command))["services"]
    assert services["exporter"]["image"].endswith(f":{__version__}")
    command[3:3] = ["--file", file.with_name("with-token.yaml")]
    exporter = yaml.safe_load(run(*command))["services"]["exporter"]
    settings = {s.variable: s.key for s in declared(ServeSettings)}
    given = validate({settings[k]: v for k, v in exporter["environment"].items()}, ServeSettings)
    assert given.token_file == f"/run/secrets/{exporter['secrets'][0]['source']}"
    for name in ("prometheus", "grafana"):  # lay out each one's files as Compose would
        for volume in services[name]["volumes"]:
            if volume["type"] == "bind":
                link = tmp_path / volume["target"].lstrip("/")
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(volume["source"])
                assert link.exists()
    assert (
        promtool("check", "config", tmp_path / "etc/prometheus/prometheus.yml").count("rules found")
        == 2
    )
