"""What the API server has said of this node's pods. `kubernetes/pod_watch.py` fills it."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.model import Container, Feature

DELETED_SECONDS = 600  # a pod's series outlive it by five minutes


class PodMetadata(NamedTuple):
    uid: str
    namespace: str
    name: str
    workload_kind: str = ""  # these three are empty until known
    workload: str = ""
    labels: Mapping[str, str] = {}  # the chosen ones, of the pod and of its namespace
    admin_devices: frozenset[str] = frozenset()  # those that it has only by admin access


class PodDirectory:
    """Owns the pods that are on the node, or lately were."""

    FEATURE = "pod_metadata"

    def __init__(self, *, is_watched: bool) -> None:
        self._is_watched = is_watched
        self.feature: Feature | None = None  # None until the first answers are in
        self._by_uid: dict[str, PodMetadata] = {}
        self._by_name: dict[tuple[str, str], PodMetadata] = {}  # the latest of that name
        self._deleted_at: dict[str, float] = {}

    @property
    def is_awaited(self) -> bool:
        return self._is_watched and not self.feature

    def update(self, present: Iterable[PodMetadata], now: float) -> None:
        pods = {pod.uid: pod for pod in present}
        self._deleted_at = {
            uid: at
            for uid in self._by_uid
            if uid not in pods and now - (at := self._deleted_at.get(uid, now)) < DELETED_SECONDS
        }
        self._by_uid = {uid: self._by_uid[uid] for uid in self._deleted_at} | pods
        self._by_name = {(pod.namespace, pod.name): pod for pod in self._by_uid.values()}

    def pod_of(self, container: Container) -> PodMetadata | None:
        """By UID if that is known, since a StatefulSet gives a new pod the old one's name."""
        if container.pod_uid:
            return self._by_uid.get(container.pod_uid)
        return self._by_name.get((container.namespace, container.pod))

    def only_administers(self, container: Container, device: str) -> bool:
        """The kubelet lists a claim with admin access like any other, but it holds nothing."""
        pod = self.pod_of(container)
        return pod is not None and _stem(device) in map(_stem, pod.admin_devices)

    def described(self, container: Container) -> Container:
        """With its pod's workload and labels as they are now."""
        if not (pod := self.pod_of(container)):
            return container
        return replace(
            container,
            pod=pod.name,
            namespace=pod.namespace,
            workload_kind=pod.workload_kind,
            workload=pod.workload,
            labels={**container.labels, **pod.labels},
        )


def _stem(device: str) -> str:
    """A claim's `gpu-0-cpx-nps4` is `gpu-0-cpx-slot3` among the kubelet's holdings."""
    return re.sub(r"-(nps|slot)[0-9]+\Z", "", device)
