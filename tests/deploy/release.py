"""An install of the chart on a real API server."""

import itertools

import yaml

from rocm_exporter.settings import ServeSettings
from rocm_exporter.settings_parser import declared, validate

_numbers = itertools.count()


class Release:
    """What the API server holds after an install, in a namespace of its own."""

    def __init__(self, cluster, values, kinds="", **options):
        self.namespace = f"release-{next(_numbers)}"
        self.notes = cluster.install(self.namespace, values, **options)
        kinds = f"daemonset,service,configmap,secret,networkpolicy,serviceaccount{kinds}"
        own = ["--namespace", self.namespace, "--selector=app.kubernetes.io/name=rocm-exporter"]
        self.objects = cluster.get(kinds, *own)["items"]
        self.pod = self["DaemonSet"]["spec"]["template"]["spec"]
        [self.container] = self.pod["containers"]
        self.env = {each["name"]: each.get("value") for each in self.container["env"]}
        self.mounts = {each["name"]: each for each in self.container["volumeMounts"]}
        self.volumes = {each["name"]: each for each in self.pod["volumes"]}
        self.writable = [m["mountPath"] for m in self.mounts.values() if not m.get("readOnly")]
        self.settings = validate(
            yaml.safe_load(self["ConfigMap"]["data"]["config.yaml"]), ServeSettings
        )
        variables = {setting.variable for setting in declared(ServeSettings)}
        assert {name for name in self.env if name.startswith("ROCM_")} <= variables

    def all(self, kind):
        return [each for each in self.objects if each["kind"] == kind]

    def __getitem__(self, kind):
        [found] = [each for each in self.all(kind) if each["metadata"]["name"] == "rocm-exporter"]
        return found
