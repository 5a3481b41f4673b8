"""Gives a container its names, from what the lookups have found so far. It never waits."""

from collections.abc import Collection, Coroutine, Iterable
from dataclasses import dataclass

from msgspec.structs import replace

from rocm_exporter.model import Container, Feature
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.docker import Docker
from rocm_exporter.tenants.kubelet_logs import KubeletLogs
from rocm_exporter.tenants.lookup import Lookup
from rocm_exporter.tenants.pod_resources import PodResources
from rocm_exporter.tenants.pods import PodDirectory
from rocm_exporter.tenants.user_names import UserNames

NAMING_SECONDS = 15  # then a container's series go out with no names


class Lookups:
    """Owns the node's lookups, and knows which of them its containers have needed."""

    def __init__(self, settings: SamplerSettings) -> None:
        self.docker = Docker(settings.docker_socket, settings.container_labels, settings.sysfs)
        self.kubelet_logs = KubeletLogs(settings.kubelet_logs)
        self.pod_resources = PodResources(settings.kubelet_socket)
        self.users = UserNames(settings.procfs, NAMING_SECONDS)
        self.pods = PodDirectory(is_watched=settings.pod_metadata)
        self._interval = settings.interval
        self._all = self.docker, self.kubelet_logs, self.pod_resources
        self._needed: set[Lookup] = set()

    def jobs(self) -> list[Coroutine[None, None, None]]:
        return [lookup.poll(self._interval) for lookup in self._all if lookup.enabled]

    def features(self) -> dict[str, Feature]:
        missing = {each for each in self._needed if each.enabled and not each.may_answer}
        of_pods = {self.pods.FEATURE: self.pods.feature} if self.pods.feature else {}
        return of_pods | {
            lookup.FEATURE: lookup.feature or lookup.missing()
            for lookup in self._all
            if lookup.feature or lookup in missing
        }

    def names_of(self, tenant: Tenant, waited: float) -> Container | None:
        """None while they may still come. A Slurm job has those of the container that it is in."""
        if tenant.pod_uid:
            self._needed |= {self.kubelet_logs, self.pod_resources}
        elif tenant.runtime in ("docker", "podman"):
            self._needed.add(self.docker)
        container_id = tenant.id if tenant.is_container else tenant.inside
        docker = self.docker.found.names.get(container_id)
        pod = self.kubelet_logs.names_of(container_id, tenant.pod_uid, waited)
        # Docker's name for a pod's container is not the one that people know it by.
        found = pod or (docker and not (tenant.pod_uid and self.kubelet_logs.may_answer))
        if (container_id or tenant.pod_uid) and not found and waited < NAMING_SECONDS:
            asked = [lookup for lookup in (self.docker, self.kubelet_logs) if lookup.may_answer]
            for lookup in asked:
                lookup.ask_soon()
            if asked:
                return None
        names = replace(
            docker or Container(id=tenant.id, name=tenant.name),
            id=tenant.id,
            runtime=tenant.runtime,
            pod_uid=tenant.pod_uid,
            slurm_job_id=tenant.slurm_job_id,
        )
        if pod:
            names = replace(names, name=pod.name, pod=pod.pod, namespace=pod.namespace)
        return names


@dataclass
class _Naming:
    tenant: Tenant
    first_seen_at: float
    seen_at: float
    names: Container | None = None  # fixed for life once known


class TenantNames:
    """Remembers the names of the tenants that have processes, or lately had."""

    def __init__(self, lookups: Lookups, memory_seconds: float) -> None:
        self._lookups, self._memory_seconds = lookups, memory_seconds
        self._known: dict[str, _Naming] = {}

    def update(
        self, tenants: Iterable[Tenant], keep: Collection[str], now: float
    ) -> dict[str, Container]:
        """By id, of these tenants and the recent ones. Those in `keep` are not forgotten."""
        for tenant in tenants:
            self._known.setdefault(tenant.id, _Naming(tenant, now, now)).seen_at = now
        found = {}
        for key, known in list(self._known.items()):
            if now - known.seen_at <= self._memory_seconds:
                waited = now - known.first_seen_at
                known.names = known.names or self._lookups.names_of(known.tenant, waited)
                job_id = known.tenant.slurm_job_id  # so that its record names it meanwhile
                names = known.names or Container(
                    id=key, pod_uid=known.tenant.pod_uid, slurm_job_id=job_id, named=False
                )
                found[key] = self._lookups.pods.described(names)
            elif key not in keep:
                del self._known[key]
        return found
