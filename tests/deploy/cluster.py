"""A real kube-apiserver on loopback, with kubectl and Helm."""

import json
import os
import secrets
from contextlib import ExitStack, suppress

import trustme
import yaml

from tests.support.components import CHECKOUT, require, run
from tests.support.processes import Running, free_port
from tests.support.waiting import wait_for

CHART = CHECKOUT / "helm/rocm-exporter"


def program(name):
    return require("kubernetes") / "env/bin" / name


def write_yaml(path, document):
    path.write_text(yaml.safe_dump(document))
    return path


class Cluster(ExitStack):
    """Use in a `with` block, which ends all that `start` began."""

    def __init__(self, folder):
        super().__init__()
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"
        self._environment = os.environ | {"KUBECONFIG": str(self.kubeconfig), "HOME": str(folder)}

    def start(self, *command, **options):
        return self.enter_context(Running(command, **options))

    def start_api_server(self, *flags):
        folder, port, token = self.folder, free_port(), secrets.token_hex()
        etcd, authority = f"http://127.0.0.1:{free_port()}", trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        pem = folder / "server.pem"
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://127.0.0.1:{port}", "certificate-authority": "ca.pem"}
        write_yaml(
            self.kubeconfig,
            {
                "clusters": [{"name": "test", "cluster": server}],
                "users": [{"name": "test", "user": {"token": token}}],
                "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
                "current-context": "test",
            },
        ).chmod(0o600)
        self.start(
            program("etcd"),
            f"--data-dir={folder}/etcd",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls=http://127.0.0.1:{free_port()}",
        )
        api_server = self.start(
            program("kube-apiserver"),
            *(f"--etcd-servers={etcd}", f"--secure-port={port}", "--allow-privileged"),
            *("--bind-address=127.0.0.1", "--advertise-address=127.0.0.1"),
            *("--endpoint-reconciler-type=none", "--service-cluster-ip-range=10.0.0.0/24"),
            *(f"--tls-cert-file={pem}", f"--tls-private-key-file={pem}"),
            *(f"--service-account-key-file={pem}", f"--service-account-signing-key-file={pem}"),
            *("--service-account-issuer=test", f"--token-auth-file={folder}/tokens"),
            "--authorization-mode=RBAC",
            "--disable-admission-plugins=ServiceAccount",  # no controller makes the accounts
            *flags,
        )
        self.callback(api_server.process.kill)  # it would wait for its watchers
        self.api_server, self.port, self.admin_token = api_server, port, token

        def ready():
            assert api_server.process.poll() is None, api_server.log
            with suppress(RuntimeError):
                return self.kubectl("get", "--raw=/readyz")

        wait_for(ready, 150)
        return self

    def kubectl(self, *arguments, **options):
        return run(program("kubectl"), *arguments, env=self._environment, **options)

    def helm(self, *arguments):
        return run(program("helm"), *arguments, env=self._environment)

    def apply(self, *documents):
        return self.kubectl("apply", "--server-side", "-f-", input=yaml.safe_dump_all(documents))

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "--output=json"))

    def install(self, namespace, values, chart=CHART):
        file = write_yaml(self.folder / "values.yaml", values)
        place = ["--namespace", namespace, "--create-namespace"]
        return self.helm("upgrade", "--install", "rocm-exporter", chart, *place, "--values", file)

    def add_namespace(self, name, pod_security):
        labels = {"pod-security.kubernetes.io/enforce": pod_security}
        metadata = {"name": name, "labels": labels}
        self.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
