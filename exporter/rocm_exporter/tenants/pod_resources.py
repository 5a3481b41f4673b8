"""Which pods were given which GPUs, from the kubelet's PodResources service."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import DRA_DRIVER
from rocm_exporter.tenants.lookup import DeviceHolder, Lookup, LookupFailedError, LookupResult

MAX_ANSWER_BYTES = 16 << 20
# k8s.io/kubelet/pkg/apis/podresources/v1/api.proto
_MESSAGES = {
    "Response": {1: "repeated Pod pods"},
    "Pod": {1: "string name", 2: "string namespace", 3: "repeated Container containers"},
    "Container": {1: "string name", 2: "repeated Devices devices", 5: "repeated Claim claims"},
    "Devices": {1: "string resource_name", 2: "repeated string device_ids"},
    "Claim": {4: "repeated Resource resources"},
    "Resource": {1: "repeated Cdi cdi", 2: "string driver_name", 4: "string device_name"},
    "Cdi": {1: "string name"},
}
# The device plugin's resources are amd.com/gpu or, by partition mode, as amd.com/cpx_nps4.
_GPU_RESOURCES = tuple(f"amd.com/{name}" for name in ("gpu", "spx", "dpx", "tpx", "qpx", "cpx"))
# A GPU for a virtual machine is not ours to read. The device plugin names it by its IOMMU group.
_PASSED_THROUGH = re.compile(r"[0-9]+|gpu-vfio-.*")
_BY_MODE = re.compile(r"(gpu-[0-9]+-[a-z]px)-nps[0-9]+")


class PodResources(Lookup):
    """Finds holdings. Several containers can share a DRA claim."""

    FEATURE = "kubelet_socket"
    USUAL_PATHS = (
        "/var/lib/kubelet/pod-resources/kubelet.sock",
        "/var/lib/k0s/kubelet/pod-resources/kubelet.sock",
        "/var/snap/microk8s/common/var/lib/kubelet/pod-resources/kubelet.sock",
    )

    async def _fetch(self, paths: Sequence[str]) -> LookupResult:
        try:
            import grpc
        except ModuleNotFoundError:
            raise LookupFailedError("install rocm-exporter with its `grpc` extra") from None
        options = [
            ("grpc.max_receive_message_length", MAX_ANSWER_BYTES),
            ("grpc.default_authority", "localhost"),  # Go's server refuses the socket's path
        ]
        async with grpc.aio.insecure_channel(f"unix:{paths[0]}", options) as channel:
            call: Any = channel.unary_unary(
                "/v1.PodResourcesLister/List", response_deserializer=_response_class().FromString
            )
            try:
                response = await call(b"")
            except grpc.aio.AioRpcError as error:
                raise LookupFailedError(f"{error.code().name}: {error.details()}") from None
        if response is None:  # how gRPC reports what it could not parse
            raise LookupFailedError("bad answer")
        return LookupResult(holdings=_holdings(response))


@functools.cache
def _response_class() -> Any:
    from rocm_exporter._helpers.protobuf_messages import message_classes

    return message_classes(_MESSAGES)["Response"]


def _holdings(response: Any) -> list[DeviceHolder]:
    holdings = []
    for pod in response.pods:
        for container in pod.containers:
            holder = Container(id="", name=container.name, pod=pod.name, namespace=pod.namespace)
            holdings += [
                DeviceHolder(device_id, holder)
                for device_id in _device_ids(container)
                if not _PASSED_THROUGH.fullmatch(device_id)
            ]
    return holdings


def _device_ids(container: Any) -> Iterator[str]:
    for devices in container.devices:
        if devices.resource_name.startswith(_GPU_RESOURCES):
            yield from devices.device_ids
    for claim in container.claims:
        for resource in claim.resources:
            if resource.driver_name == DRA_DRIVER:
                yield from _dra_names(resource)


def _dra_names(resource: Any) -> list[str]:
    """A name by mode loses its memory mode, and gains the slots that end its CDI names."""
    if not (by_mode := _BY_MODE.fullmatch(resource.device_name)):
        return [resource.device_name]
    slots = [slot for cdi in resource.cdi for slot in re.findall(r"-slot[0-9]+\Z", cdi.name)]
    return [by_mode[1] + slot for slot in slots or [""]]
