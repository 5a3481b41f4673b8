"""Owners whose controllers do not run here, with the labels that those put on their pods."""

import pytest

from rocm_exporter.kubernetes.client import ObjectMeta, OwnerReference
from rocm_exporter.kubernetes.workloads import workload_of

HASH = {"pod-template-hash": "5d8f7c"}
OF_LWS = {"leaderworkerset.sigs.k8s.io/name": "vllm"}


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        ("ReplicaSet/chat-5d8f7c", HASH, "Deployment/chat"),
        ("ReplicaSet/chat-5d8f7c", {"rollouts-pod-template-hash": "5d8f7c"}, None),
        ("ReplicaSet/copied", HASH, None),
        ("Job/big-workers-0", {"jobset.sigs.k8s.io/jobset-name": "big"}, "JobSet/big"),
        ("StatefulSet/vllm", OF_LWS, "LeaderWorkerSet/vllm"),
        ("StatefulSet/vllm-3", OF_LWS, "LeaderWorkerSet/vllm"),
        ("DaemonSet/agent", OF_LWS, None),
        ("PyTorchJob/train", {}, None),
        ("RayCluster/ray", {}, None),
        ("Notebook/mine", {}, None),
        ("Node/gpu-7", {}, "Pod/p"),
    ],
)
def test_the_top_owner_or_else_the_owner_as_it_stands(owner, labels, workload):
    kind, name = owner.split("/")
    owners = (
        OwnerReference(kind="Workload", name="only-for-collection"),
        OwnerReference(kind=kind, name=name, controller=True),
    )
    pod = ObjectMeta(name="p", labels=labels, owner_references=owners)
    assert "/".join(workload_of(pod, {})) == (workload or owner)
