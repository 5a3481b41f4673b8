"""DeviceTaintRules and ResourceSlices, as the API has them in each of its versions."""

import hashlib
from collections.abc import Iterable, Mapping

from rocm_exporter.kubernetes.client import ApiObject, ApiStruct
from rocm_exporter.tenants.devices import DRA_DRIVER

RESOURCE = "devicetaintrules"
# The chart's admission policy has these two, and the form of a rule's name.
TAINT = {"key": "rocm-exporter/out-of-service", "effect": "NoSchedule"}
NODE_LABEL = "rocm-exporter/node"
MAX_LABEL_LENGTH = 63
# AMD's driver has the first on a whole GPU and the second on a partition. The last is the standard.
_ADDRESS_ATTRIBUTES = ("pciAddr", "parentPciAddr", "resource.kubernetes.io/pciBusID")


class _Attribute(ApiStruct, frozen=True):
    string: str = ""


class _BasicDevice(ApiStruct, frozen=True):
    attributes: Mapping[str, _Attribute] = {}


class _SliceDevice(_BasicDevice, frozen=True, kw_only=True):
    name: str
    basic: _BasicDevice | None = None  # where v1beta1 has the attributes


class _SliceSpec(ApiStruct, frozen=True):
    devices: tuple[_SliceDevice, ...] | None = None


class ResourceSlice(ApiObject, frozen=True):
    spec: _SliceSpec


def published_devices(slices: Iterable[ResourceSlice]) -> dict[str, str]:
    """By name, the address of each one's GPU, or nothing."""
    devices = {}
    for device in (device for each in slices for device in each.spec.devices or ()):
        attributes = (device.basic or device).attributes
        addresses = (attributes[name].string for name in _ADDRESS_ATTRIBUTES if name in attributes)
        devices[device.name] = next(filter(None, addresses), "").lower()
    return devices


def node_label(node: str) -> str:
    return node if len(node) <= MAX_LABEL_LENGTH else hashlib.sha224(node.encode()).hexdigest()


def rule_name(node: str, device: str) -> str:
    return f"amdgpu.{node}.{device}"


def device_of(rule: ApiObject) -> str:
    return rule.metadata.name.rpartition(".")[2]  # a device's name has no dot


def rule_for(node: str, node_uid: str, device: str, api_version: str) -> dict[str, object]:
    """All three parts of the selector are always there, since one left out matches any."""
    metadata: dict[str, object] = {
        "name": rule_name(node, device),
        "labels": {NODE_LABEL: node_label(node)},
    }
    if node_uid:  # so that the rule goes when an autoscaler removes the Node
        owner = {"apiVersion": "v1", "kind": "Node", "name": node, "uid": node_uid}
        metadata["ownerReferences"] = [owner]
    # The driver names its pool after the node.
    selector = {"driver": DRA_DRIVER, "pool": node, "device": device}
    return {
        "apiVersion": api_version,
        "kind": "DeviceTaintRule",
        "metadata": metadata,
        "spec": {"deviceSelector": selector, "taint": TAINT},
    }
