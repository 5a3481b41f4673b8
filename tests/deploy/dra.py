"""What AMD's DRA driver and the kubelet would say of a simulated node, and pods that claim GPUs."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc

from rocm_exporter._helpers.protobuf_messages import message_classes
from rocm_exporter.tenants.pod_resources import _MESSAGES

DRIVER = "gpu.amd.com"
API_FLAGS = ("--feature-gates=DRADeviceTaints=true", "--runtime-config=resource.k8s.io/v1alpha3")
DEVICE_CLASS = {
    "apiVersion": "resource.k8s.io/v1",
    "kind": "DeviceClass",
    "metadata": {"name": DRIVER},
    "spec": {},
}


def device_name(gpu):
    return f"gpu-{gpu.minor}-{128 + gpu.minor}"


def resource_slice(node, addresses, generation=1):
    """`addresses` are by the device's name."""
    devices = [{"name": n, "attributes": {"pciAddr": {"string": a}}} for n, a in addresses.items()]
    pool = {"name": node, "generation": generation, "resourceSliceCount": 1}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceSlice",
        "metadata": {"name": node},
        "spec": {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices},
    }


def claim(namespace, name, **request):
    requests = [{"name": "gpu", "exactly": {"deviceClassName": DRIVER, **request}}]
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"devices": {"requests": requests}},
    }


def claiming_pod(namespace, name, node):
    """It has the claim of its own name, and is left to the scheduler."""
    spec = {
        "containers": [{"name": "main", "image": "none", "resources": {"claims": [{"name": "g"}]}}],
        "resourceClaims": [{"name": "g", "resourceClaimName": name}],
        "nodeSelector": {"name": node},
        "tolerations": [{"operator": "Exists"}],
    }
    metadata = {"name": name, "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


@contextmanager
def pod_resources(path, devices):
    """The kubelet's socket. `devices` has the names that each (namespace, pod) was given."""

    def answer(*_):
        pods = []
        for (namespace, name), own in devices.items():
            resources = [{"driver_name": DRIVER, "device_name": device} for device in own]
            container = {"name": "main", "claims": [{"resources": resources}]}
            pods.append({"name": name, "namespace": namespace, "containers": [container]})
        return message_classes(_MESSAGES)["Response"](pods=pods).SerializeToString()

    methods = {"List": grpc.unary_unary_rpc_method_handler(answer)}
    service = grpc.method_handlers_generic_handler("v1.PodResourcesLister", methods)
    server = grpc.server(ThreadPoolExecutor(1), [service])
    server.add_insecure_port(f"unix:{path}")
    server.start()
    try:
        yield
    finally:
        server.stop(0)
