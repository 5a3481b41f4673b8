"""Alertmanager, and Kubernetes with Helm."""

from tests.support.components import component, run, unpack_debs


@component
def alertmanager(folder):
    unpack_debs(folder, "trixie", "prometheus-alertmanager")


@component
def kubernetes(folder):
    packages = [f"kubernetes-{part}=1.34" for part in ("server", "node", "client")]
    packages += ["kubernetes-helm", "etcd", "docker-compose"]
    run("micromamba", "create", "--yes", "--prefix", folder / "env", "-c", "conda-forge", *packages)
