"""The fleet service as the chart, the systemd unit and the Compose example deploy it."""

import json
import shlex
from base64 import b64decode

import pytest
import yaml

from rocm_exporter.cli.fleet import fleet
from rocm_exporter.settings import ServeSettings
from rocm_exporter.settings_parser import declared, validate
from tests.deploy.cluster import Cluster, program
from tests.deploy.operator_crds import CRDS
from tests.deploy.release import Release
from tests.support.components import CHECKOUT, run
from tests.support.waiting import wait_for

pytestmark = pytest.mark.timeout(400)
ON = {"enabled": True}
KINDS = "deployment,service,secret,configmap,persistentvolumeclaim,networkpolicy,podmonitor"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.start_api_server()
        cluster.apply(*CRDS)
        cluster.kubectl("wait", "--for=condition=established", "--timeout=2m", "crd", "--all")
        wait_for(lambda: cluster.kubectl("api-resources").count("monitoring.coreos.com") >= 3)
        cluster.add_namespace("restricted", "restricted")
        yield cluster


def of_service(cluster, release):
    """Its objects, by their kind and the end of their name."""
    own = "--selector=app.kubernetes.io/name=rocm-exporter-fleet"
    return {
        each["kind"] + each["metadata"]["name"].removeprefix("rocm-exporter-fleet"): each
        for each in cluster.get(KINDS, "--namespace", release.namespace, own)["items"]
    }


def options_of(arguments, env=()):
    """As the real command reads them."""
    assert arguments[0] == "fleet"
    with pytest.MonkeyPatch.context() as patch:
        for name, value in dict(env).items():
            patch.setenv(name, value)
        return fleet.make_context("fleet", arguments[1:]).params


def volume_at(pod, path):
    [container] = pod["containers"]
    [name] = [m["name"] for m in container["volumeMounts"] if path.startswith(m["mountPath"] + "/")]
    return next(each for each in pod["volumes"] if each["name"] == name)


def secret_at(pod, path):
    return volume_at(pod, path)["secret"]["secretName"]


def test_the_file_has_one_pod_and_what_it_holds_outlasts_every_change(cluster):
    peers = [{"namespaceSelector": {"matchLabels": {"team": "monitoring"}}}]
    release = Release(cluster, {"fleet": ON, "networkPolicy": ON | {"from": peers}})
    objects = of_service(cluster, release)
    spec = objects["Deployment"]["spec"]
    pod, labels = spec["template"]["spec"], spec["template"]["metadata"]["labels"]
    options = options_of(pod["containers"][0]["args"])
    assert (spec["replicas"], spec["strategy"]) == (1, {"type": "Recreate"})
    claim = volume_at(pod, options["database"])["persistentVolumeClaim"]["claimName"]
    assert claim == objects["PersistentVolumeClaim"]["metadata"]["name"]
    metadata = {"name": "fleet", "namespace": "restricted"}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})

    nodes, readers = release.settings, secret_at(pod, options["token_file"])
    assert nodes.fleet_url == f"http://rocm-exporter-fleet.{release.namespace}.svc:9479"
    shared = secret_at(release.pod, nodes.fleet_token_file)
    assert shared == secret_at(pod, options["node_token_file"])
    assert readers not in json.dumps(release["DaemonSet"])
    assert objects["Service"]["spec"]["selector"].items() <= labels.items()
    assert not release["Service"]["spec"]["selector"].items() <= labels.items()
    assert release["NetworkPolicy"]["spec"]["policyTypes"] == ["Ingress"]
    admitted = objects["NetworkPolicy"]["spec"]["ingress"][0]["from"]
    assert admitted == [*peers, {"podSelector": release["DaemonSet"]["spec"]["selector"]}]
    [endpoint] = objects["PodMonitor"]["spec"]["podMetricsEndpoints"]
    assert endpoint["authorization"]["credentials"]["name"] == readers

    def tokens(found):
        return [b64decode(found[f"Secret{e}"]["data"]["token"]) for e in ("-token", "-node-token")]

    assert len(set(tokens(objects))) == 2

    def check_kept():
        found = of_service(cluster, release)
        assert tokens(found) == tokens(objects)  # nodes in other clusters have a copy
        now, before = (each["PersistentVolumeClaim"]["metadata"] for each in (found, objects))
        assert (now["uid"], now.get("deletionTimestamp")) == (before["uid"], None)

    for values in (ON | {"postgresSecretName": "db"}, {"enabled": False}):
        cluster.install(release.namespace, {"fleet": values})
        check_kept()
    for command in (["rollback", "rocm-exporter", "1"], ["uninstall", "rocm-exporter"]):
        cluster.helm(*command, "--namespace", release.namespace)
        check_kept()
    assert "Deployment" not in of_service(cluster, release)
    cluster.install(release.namespace, {"fleet": ON})
    check_kept()


def test_postgresql_has_several_pods_and_nodes_get_only_the_ca_of_their_certificate(cluster):
    release = Release(cluster, {"fleet": ON | {"postgresSecretName": "db", "tlsSecretName": "tls"}})
    objects = of_service(cluster, release)
    spec = objects["Deployment"]["spec"]
    [container] = (pod := spec["template"]["spec"])["containers"]
    [variable] = container["env"]
    options = options_of(container["args"], {variable["name"]: "postgresql://db"})
    assert (spec["replicas"], options["database"]) == (2, "postgresql://db")
    assert variable["valueFrom"]["secretKeyRef"] == {"name": "db", "key": "uri"}
    assert "PersistentVolumeClaim" not in objects
    assert "postgresql" not in json.dumps(release.all("ConfigMap"))  # Grafana may lack that source
    assert volume_at(pod, options["web_config_file"])["configMap"]["name"].endswith("-web")
    files = yaml.safe_load(objects["ConfigMap-web"]["data"]["web.yaml"])["tls_server_config"]
    assert {secret_at(pod, path) for path in files.values()} == {"tls"}
    assert release.settings.fleet_url.startswith("https://")
    ca = volume_at(release.pod, release.settings.fleet_ca_file)["secret"]
    assert (ca["secretName"], [item["key"] for item in ca["items"]]) == ("tls", ["ca.crt"])


def test_nodes_can_send_to_a_service_in_another_cluster(cluster):
    values = {"url": "https://fleet.example", "nodeTokenSecretName": "theirs"}
    release = Release(cluster, {"fleet": values, "dashboards": {"postgres": True}})
    assert "rocm-exporter-records.json" in {n for c in release.all("ConfigMap") for n in c["data"]}
    assert of_service(cluster, release) == {}
    assert (release.settings.fleet_url, release.settings.fleet_ca_file) == (values["url"], None)
    assert secret_at(release.pod, release.settings.fleet_token_file) == "theirs"


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ({"fleet": ON | {"replicas": 2}}, "only one can keep the file"),
        ({"fleet": {"url": "https://fleet.example"}}, "fleet.nodeTokenSecretName"),
        ({"fleet": ON | {"tokenSecretName": "a", "nodeTokenSecretName": "a"}}, "every bill"),
        ({"fleet": ON | {"tokenSecretName": "rocm-exporter-token"}}, "every bill"),
        ({"fleet": ON, "demo": ON}, "real bills"),
        ({"config": {"fleet_url": "http://fleet"}}, "set `fleet.url`"),
    ],
)
def test_values_that_would_do_harm_are_refused(cluster, values, words):
    with pytest.raises(Exception, match=words):
        cluster.install("refused", values)


def test_the_unit_gives_the_command_its_database_and_tokens():
    lines = (CHECKOUT / "systemd/rocm-exporter-fleet.service").read_text().splitlines()
    pairs = [line.split("=", 1) for line in lines if "=" in line]
    unit = dict(pairs)
    options = options_of(shlex.split(unit["ExecStart"])[1:], [unit["Environment"].split("=")])
    assert options["database"].startswith(f"%S/{unit['StateDirectory']}/")
    loaded = {f"%d/{value.partition(':')[0]}" for key, value in pairs if key == "LoadCredential"}
    assert {options["token_file"], options["node_token_file"]} == loaded


def test_the_compose_example_gives_the_exporter_only_the_nodes_token():
    files = [f"--file={CHECKOUT}/examples/compose/{n}.yaml" for n in ("compose", "with-fleet")]
    services = yaml.safe_load(run(program("docker-compose"), *files, "config"))["services"]
    exporter, options = services["exporter"], options_of(services["fleet"]["command"])
    keys = {setting.variable: setting.key for setting in declared(ServeSettings)}
    settings = validate({keys[k]: v for k, v in exporter["environment"].items()}, ServeSettings)
    [secret] = exporter["secrets"]
    assert settings.fleet_token_file == options["node_token_file"]
    assert settings.fleet_token_file == f"/run/secrets/{secret['source']}"
    assert services["fleet"]["image"] == exporter["image"]
