"""Joins what the lookups have found so far into names and allocations. It never waits."""

from collections import defaultdict
from collections.abc import Coroutine, Iterator, Mapping, Sequence
from typing import Any

from msgspec.structs import replace

from rocm_exporter.containers.cgroups import Owner
from rocm_exporter.containers.docker import Docker
from rocm_exporter.containers.kubelet_logs import KubeletLogs
from rocm_exporter.containers.lookup import Lookup
from rocm_exporter.containers.pod_resources import PodResources
from rocm_exporter.model import Allocation, Container, Feature, Gpu
from rocm_exporter.settings import SamplerSettings

NAMING_SECONDS = 15  # then a container's series go out with no names

_Place = tuple[str, int | None]  # GPU and partition


class Directory:
    def __init__(self, settings: SamplerSettings) -> None:
        self.docker = Docker(settings.docker_socket, settings.container_labels)
        self.kubelet_logs = KubeletLogs(settings.kubelet_logs)
        self.pod_resources = PodResources(settings.kubelet_socket)
        self._lookups: dict[str, Lookup[Any]] = {
            "docker": self.docker,
            "kubelet_logs": self.kubelet_logs,
            "kubelet_socket": self.pod_resources,
        }
        self._needed: set[str] = set()  # lookups that some container's cgroup calls for
        self._unknown_devices: list[str] = []
        self._layout: object = None
        self._places: Mapping[str, list[_Place]] = {}

    def jobs(self) -> list[Coroutine[None, None, None]]:
        return [lookup.poll() for lookup in self._lookups.values() if lookup.enabled]

    def features(self) -> dict[str, Feature]:
        features = {
            name: lookup.feature or lookup.missing()
            for name, lookup in self._lookups.items()
            if lookup.feature or (lookup.enabled and not lookup.may_answer and name in self._needed)
        }
        if self._unknown_devices:
            detail = f"no GPU here has the id {', '.join(self._unknown_devices[:8])}"
            features["kubelet_socket"] = Feature(False, detail)
        return features

    def describe(self, owner: Owner, waited: float) -> Container | None:
        """A container's names, or None while they may still come."""
        if owner.pod_uid:
            self._needed |= {"kubelet_logs", "kubelet_socket"}
        elif owner.runtime in ("docker", "podman"):
            self._needed.add("docker")
        docker, pod = self.docker.found.get(owner.id), self.kubelet_logs.found.get(owner.id)
        # Docker's name for a pod's container is not the one that people know it by.
        found = pod or (docker and not (owner.pod_uid and self.kubelet_logs.may_answer))
        if owner.is_container and not found and waited < NAMING_SECONDS:
            asked = [lookup for lookup in (self.docker, self.kubelet_logs) if lookup.may_answer]
            for lookup in asked:
                lookup.ask_soon()
            if asked:
                return None
        names = replace(
            docker.names if docker else Container(id=owner.id),
            runtime=owner.runtime,
            pod_uid=owner.pod_uid,
            slurm_job_id=owner.slurm_job_id,
        )
        if pod:
            names = replace(names, name=pod.container, pod=pod.pod, namespace=pod.namespace)
        return names

    def allocations(
        self, gpus: Sequence[Gpu], containers: Sequence[Container]
    ) -> tuple[Allocation, ...]:
        layout = [(g.address, g.info.render_node, g.info.card_node, g.partitions) for g in gpus]
        if layout != self._layout:
            self._layout, self._places = layout, _places_by_name(gpus)
        self._unknown_devices = [
            name for name in self.pod_resources.found if _spelling(name) not in self._places
        ]
        published = {container.id: container for container in containers if container.named}
        allocations: dict[Allocation, None] = {}
        for device, holder in self._holders():
            holder = published.get(holder.id, holder)  # noqa: PLW2901 - to join with its series
            for gpu, partition in self._places.get(_spelling(device), ()):
                allocation = Allocation(
                    gpu=gpu,
                    partition=partition,
                    container_id=holder.id,
                    container=holder.name,
                    pod=holder.pod,
                    namespace=holder.namespace,
                )
                allocations[allocation] = None
        return tuple(allocations)

    def _holders(self) -> Iterator[tuple[str, Container]]:
        ids = {names: container_id for container_id, names in self.kubelet_logs.found.items()}
        for device, pods in self.pod_resources.found.items():
            for pod in pods:
                names = Container(
                    id=ids.get(pod, ""), name=pod.container, pod=pod.pod, namespace=pod.namespace
                )
                yield device, names
        for container_id, container in self.docker.found.items():
            if container_id not in self.kubelet_logs.found:  # a pod's are the kubelet's to tell
                yield from ((device, container.names) for device in container.devices)


def _spelling(device: str) -> str:
    return device.replace("amdgpu_xcp.", "amdgpu_xcp_").rstrip("/")


def _places_by_name(gpus: Sequence[Gpu]) -> dict[str, list[_Place]]:
    """Every name by which Docker, the device plugin or the DRA driver knows a GPU or partition."""
    places = defaultdict(list)
    for gpu in gpus:
        units: list[tuple[int | None, str | None, str | None, str | None]] = [
            (p.index, p.platform_device if p.index else gpu.address, p.card_node, p.render_node)
            for p in gpu.partitions
        ] or [(None, gpu.address, gpu.info.card_node, gpu.info.render_node)]
        for partition, device, card, render in units:
            names = [_spelling(device or ""), "/dev/dri"]
            if card and render:
                dra_name = f"gpu-{card.removeprefix('card')}-{render.removeprefix('renderD')}"
                names += [f"/dev/dri/{card}", f"/dev/dri/{render}", dra_name]
            for name in filter(None, names):
                places[name].append((gpu.address, partition))
    return dict(places)
