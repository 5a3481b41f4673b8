"""A pod's top-level workload. The pod itself tells of all but who owns its Job."""

from collections.abc import Mapping
from typing import NamedTuple

from rocm_exporter.kubernetes.client import ObjectMeta, OwnerReference

# By the kind of the pod's owner: a label that a higher controller puts on the pod, and its kind.
_LABELLED = {
    "Job": ("jobset.sigs.k8s.io/jobset-name", "JobSet"),
    "StatefulSet": ("leaderworkerset.sigs.k8s.io/name", "LeaderWorkerSet"),
}


class PodWorkload(NamedTuple):
    kind: str
    name: str


def owner_of(metadata: ObjectMeta) -> OwnerReference | None:
    """Its controller, or else its first owner."""
    return max(metadata.owner_references, key=lambda owner: owner.controller, default=None)


def workload_of(pod: ObjectMeta, of_jobs: Mapping[str, PodWorkload]) -> PodWorkload | None:
    """None if the pod's Job has to be read first. `of_jobs` is by the Job's UID."""
    owner = owner_of(pod)
    if not owner or owner.kind == "Node":  # a static pod
        return PodWorkload("Pod", pod.name)
    if owner.kind in _LABELLED:
        label, kind = _LABELLED[owner.kind]
        if name := pod.labels.get(label):
            return PodWorkload(kind, name)
    if owner.kind == "Job":  # a name that ends in a number does not prove a CronJob
        return of_jobs.get(owner.uid)
    # A Deployment names each ReplicaSet after itself and this hash (getNewReplicaSet).
    suffix = f"-{pod.labels.get('pod-template-hash', '')}"
    if owner.kind == "ReplicaSet" and owner.name.endswith(suffix):
        return PodWorkload("Deployment", owner.name.removesuffix(suffix))
    return PodWorkload(owner.kind, owner.name)
