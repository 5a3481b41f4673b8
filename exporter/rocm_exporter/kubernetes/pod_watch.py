"""Fills the directory of this node's pods, in the background."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from http import HTTPStatus
from typing import Any

import msgspec

from rocm_exporter.kubernetes.account import OBJECT_NAME, Account
from rocm_exporter.kubernetes.client import (
    DRA_GROUP,
    ONLY_METADATA,
    ApiClient,
    ApiObject,
    ApiStruct,
    Attempts,
    ObjectMeta,
    OwnerReference,
    combined,
    tolerating,
)
from rocm_exporter.kubernetes.watch import Watch, WatchScope
from rocm_exporter.kubernetes.workloads import PodWorkload, owner_of, workload_of
from rocm_exporter.settings import SamplerSettings
from rocm_exporter.tenants.devices import DRA_DRIVER
from rocm_exporter.tenants.pods import PodDirectory, PodMetadata

MAX_NAME_LENGTH = 253  # as of any real owner


class _Annotations(ApiStruct, frozen=True):
    # A static pod's UID, as its cgroup has it. The API server has only a mirror, with another.
    static_uid: str = msgspec.field(default="", name="kubernetes.io/config.mirror")


class _PodMeta(ObjectMeta, frozen=True):
    annotations: _Annotations = _Annotations()


class _ClaimName(ApiStruct, frozen=True):
    resource_claim_name: str = ""


class _PodSpec(ApiStruct, frozen=True):
    resource_claims: tuple[_ClaimName, ...] = ()


class _PodStatus(ApiStruct, frozen=True):
    resource_claim_statuses: tuple[_ClaimName, ...] = ()  # of those made from templates


class _ApiPod(ApiObject, frozen=True):
    metadata: _PodMeta
    spec: _PodSpec = _PodSpec()
    status: _PodStatus = _PodStatus()

    @property
    def claims(self) -> set[str]:
        named = (*self.spec.resource_claims, *self.status.resource_claim_statuses)
        return {each.resource_claim_name for each in named} - {""}


class _ClaimedDevice(ApiStruct, frozen=True):
    driver: str
    device: str
    admin_access: bool | None = None


class _ClaimedDevices(ApiStruct, frozen=True):
    results: tuple[_ClaimedDevice, ...] = ()


class _ClaimAllocation(ApiStruct, frozen=True):
    devices: _ClaimedDevices = _ClaimedDevices()


class _ClaimStatus(ApiStruct, frozen=True):
    allocation: _ClaimAllocation = _ClaimAllocation()


class _ApiClaim(ApiStruct, frozen=True):
    status: _ClaimStatus = _ClaimStatus()


class PodWatch:
    """Watches the pods, and reads each one's Job and claims as soon as it is bound to the node.

    That is before its containers start, so a pod is known however briefly it runs.
    """

    def __init__(
        self, account: Account, settings: SamplerSettings, directory: PodDirectory
    ) -> None:
        client = ApiClient(account)
        self._client, self._settings, self._directory = client, settings, directory
        on_node = WatchScope("pods", fields=f"spec.nodeName={account.node}")
        self._pods = Watch(client, on_node, _ApiPod, self._publish)
        namespaces = WatchScope("namespaces", only_metadata=True)
        self._namespaces = Watch(client, namespaces, ApiObject, self._publish)
        self._watches: list[Watch[Any]] = [self._pods]
        if settings.namespace_labels:
            self._watches.append(self._namespaces)
        self._job_reads = Attempts("read a pod's Job", self._publish)
        self._claim_reads = Attempts("read a pod's claim", self._publish)
        self._pods_changed = asyncio.Event()
        self._of_jobs: dict[str, PodWorkload] = {}  # by the Job's UID
        self._claimed: dict[tuple[str, str], list[_ClaimedDevice]] = {}  # by pod's UID and claim

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watch in self._watches:
                tasks.create_task(watch.run())
            tasks.create_task(self._keep_reading(self._job_reads, self._read_jobs))
            tasks.create_task(self._keep_reading(self._claim_reads, self._read_claims))

    async def _keep_reading(self, attempts: Attempts, read: Callable[[], Awaitable[None]]) -> None:
        while True:
            changed = self._pods_changed
            async with attempts.attempt():
                if self._pods.is_listed:
                    await read()
                    attempts.succeeded()
                await changed.wait()

    async def _read_jobs(self) -> None:
        pods = [pod.metadata for pod in self._pods.objects.values()]
        owners = {owner.uid for pod in pods if (owner := owner_of(pod))}
        self._of_jobs = {uid: own for uid, own in self._of_jobs.items() if uid in owners}
        for pod in pods:
            if not workload_of(pod, self._of_jobs) and (job := owner_of(pod)):
                self._of_jobs[job.uid] = await self._workload_of_job(pod.namespace, job)
                self._publish()

    async def _workload_of_job(self, namespace: str, job: OwnerReference) -> PodWorkload:
        if not OBJECT_NAME.fullmatch(job.name):  # the server does not check an owner's name
            return PodWorkload(job.kind, job.name)
        with tolerating(HTTPStatus.NOT_FOUND):
            path = f"apis/batch/v1/namespaces/{namespace}/jobs/{job.name}"
            found = (await self._client.get(path, ApiObject, ONLY_METADATA)).metadata
            if found.uid == job.uid and (owner := owner_of(found)):
                return PodWorkload(owner.kind, owner.name)
        return PodWorkload(job.kind, job.name)

    async def _read_claims(self) -> None:
        """A claim is allocated before its pod is bound, and stays so while the pod runs."""
        wanted = {
            (pod.metadata.uid, claim): pod.metadata.namespace
            for pod in self._pods.objects.values()
            for claim in pod.claims
        }
        self._claimed = {key: own for key, own in self._claimed.items() if key in wanted}
        if unread := wanted.keys() - self._claimed.keys():
            version = await self._client.version_with(DRA_GROUP, "resourceclaims")
            for uid, name in unread:
                claim = _ApiClaim()
                with tolerating(HTTPStatus.NOT_FOUND):
                    path = f"apis/{version}/namespaces/{wanted[uid, name]}/resourceclaims/{name}"
                    claim = await self._client.get(path, _ApiClaim)
                devices = claim.status.allocation.devices.results
                self._claimed[uid, name] = [each for each in devices if each.driver == DRA_DRIVER]
                self._publish()

    def _publish(self) -> None:
        jobs = (*(watch.attempts for watch in self._watches), self._job_reads, self._claim_reads)
        self._directory.feature = combined(*jobs)
        self._directory.update(self._described_pods(), time.monotonic())
        changed, self._pods_changed = self._pods_changed, asyncio.Event()
        changed.set()

    def _described_pods(self) -> Iterator[PodMetadata]:
        for pod in self._pods.objects.values():
            yield (metadata := self._metadata(pod))
            # Unlike any other UID, it has no dash. So an annotation cannot name a neighbour.
            if (static_uid := pod.metadata.annotations.static_uid).isalnum():
                yield metadata._replace(uid=static_uid)

    def _metadata(self, pod: _ApiPod) -> PodMetadata:
        own = pod.metadata
        devices = [each for claim in pod.claims for each in self._claimed.get((own.uid, claim), ())]
        held = {each.device for each in devices if not each.admin_access}
        metadata = PodMetadata(
            uid=own.uid,
            namespace=own.namespace,
            name=own.name,
            admin_devices=frozenset(each.device for each in devices) - held,
        )
        namespace = self._namespaces.objects.get(("", own.namespace))
        if self._settings.namespace_labels and not namespace:
            return metadata  # half of its labels would be stored as if they were all
        labels = _chosen(self._settings.pod_labels, own.labels)
        if namespace:
            labels = _chosen(self._settings.namespace_labels, namespace.metadata.labels) | labels
        kind, name = workload_of(own, self._of_jobs) or ("", "")
        return metadata._replace(
            workload_kind=kind[:MAX_NAME_LENGTH], workload=name[:MAX_NAME_LENGTH], labels=labels
        )


def _chosen(keys: Iterable[str], labels: Mapping[str, str]) -> dict[str, str]:
    return {key: labels[key] for key in keys if labels.get(key)}
