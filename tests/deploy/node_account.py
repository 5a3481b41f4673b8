"""A Node with the chart's pod on it, and that pod's token, where no kubelet runs."""

import json
import ssl
import tempfile
import urllib.error
import urllib.request
from pathlib import Path

import yaml

from rocm_exporter.kubernetes.account import FOLDER
from tests.deploy.cluster import write_yaml
from tests.support.processes import COMMAND, Exporter, variables
from tests.support.real_library import on_real_library

CONDITION = "AMDGPUUnhealthy"
LONG_AGO = "2020-01-01T00:00:00Z"
KUBELETS = [
    {"type": kind, "status": status, "lastHeartbeatTime": LONG_AGO, "lastTransitionTime": LONG_AGO}
    for kind, status in (("MemoryPressure", "False"), ("Ready", "True"))
]
# Puts a folder where a pod has it. /var/run is a link to /run.
_MOUNT = 'mount -t tmpfs tmpfs /run && mkdir -p "$2" && cp "$1"/* "$2" && shift 2 && exec "$@"'


class NodeAccount:
    def __init__(self, cluster, release, name):
        self.name, self._cluster, self._release = name, cluster, release
        metadata = {"name": "exporter-" + name, "namespace": release.namespace}
        pod = {"kind": "Pod", "metadata": metadata, "spec": release.pod | {"nodeName": name}}
        status = {"conditions": KUBELETS, "capacity": {"amd.com/gpu": "8", "pods": "110"}}
        node = {
            "kind": "Node",
            "metadata": {"name": name, "labels": {"name": name}},
            "status": status,
        }
        items = [each | {"apiVersion": "v1"} for each in (node, pod)]
        cluster.kubectl("create", "-f-", input="".join(map(json.dumps, items)))
        assert release.mounts["api-token"]["mountPath"] == str(FOLDER)
        self.token = self.new_token(
            "--bound-object-kind=Pod", "--bound-object-name=exporter-" + name
        )

    def new_token(self, *options):
        account = [self._release.pod["serviceAccountName"], "--namespace", self._release.namespace]
        return self._cluster.kubectl("create", "token", *account, *options).strip()

    def request(self, method, path, body=None, token=None):
        """The HTTP status, and the answer."""
        kind = "strategic-merge-patch+json" if method == "PATCH" else "json"
        path = path if path.startswith("apis/") else f"api/v1/{path}"
        request = urllib.request.Request(
            f"https://127.0.0.1:{self._cluster.port}/{path}",
            None if body is None else json.dumps(body).encode(),
            {
                "Authorization": f"Bearer {token or self.token}",
                "Content-Type": f"application/{kind}",
            },
            method=method,
        )
        trust = ssl.create_default_context(cafile=self._cluster.folder / "ca.pem")
        try:
            with urllib.request.urlopen(request, context=trust) as answer:
                return answer.status, json.load(answer)
        except urllib.error.HTTPError as refusal:
            return refusal.status, json.load(refusal)

    def conditions(self):
        _, node = self.request("GET", f"nodes/{self.name}", token=self._cluster.admin_token)
        return {each["type"]: each for each in node["status"]["conditions"]}

    def condition(self, status):
        """Ours, if it has that status."""
        own = self.conditions().get(CONDITION)
        return own if own and own["status"] == status else None

    def exporter(self, node, **settings):
        """The command with the chart's config file, the pod's token and a simulated node."""
        config = yaml.safe_load(self._release["ConfigMap"]["data"]["config.yaml"])
        del config["token_file"], config["device_plugin_socket"]  # these are the pod's own mounts
        file = write_yaml(self._cluster.folder / f"{self.name}.yaml", config)
        mounted = in_pod(self._cluster, self.token, COMMAND, "serve", f"--config={file}")
        own = {"sysfs": "/sys", "interval": 0.25, "state_dir": "off"}
        pod = pod_variables(self._cluster, self._release.container, self.name)
        return Exporter(
            on_real_library(node.root, *mounted), variables(**node.settings | own | settings) | pod
        )


def account_folder(cluster, token):
    folder = Path(tempfile.mkdtemp(dir=cluster.folder))
    (folder / "token").write_text(token)
    (folder / "ca.crt").write_text((cluster.folder / "ca.pem").read_text())
    return folder


def in_pod(cluster, token, *command):
    """To be run in a mount namespace of its own."""
    return ["sh", "-c", _MOUNT, "sh", account_folder(cluster, token), FOLDER, *command]


def pod_variables(cluster, container, node):
    given = {each["name"]: each.get("value") for each in container["env"]}
    return {
        "NODE_NAME": node,
        "KUBERNETES_SERVICE_HOST": "127.0.0.1",
        "KUBERNETES_SERVICE_PORT": str(cluster.port),
        "KUBERNETES_FIELD_MANAGER": given["KUBERNETES_FIELD_MANAGER"],
    }
