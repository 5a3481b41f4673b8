"""Turns a series' Prometheus labels into attributes, by the semantic conventions."""

import re
from collections.abc import Mapping

from rocm_exporter.model import DEGRADED, HEALTHY, UNHEALTHY, GpuInfo
from rocm_exporter.settings import label_name

Attributes = dict[str, str | tuple[str, ...]]

# Any other label gets the prefix `amdgpu.`.
_NAMES = {
    "gpu": "hw.id",
    "model": "hw.model",
    "serial": "hw.serial_number",
    "driver_version": "hw.driver_version",
    "vbios_version": "hw.firmware_version",
    "sensor": "hw.sensor_location",
    "rail": "hw.sensor_location",
    "container_id": "container.id",
    "container": "container.name",
    "runtime": "container.runtime.name",
    "pod": "k8s.pod.name",
    "pod_uid": "k8s.pod.uid",
    "namespace": "k8s.namespace.name",
}
# By metric: the label whose words the conventions have their own for, its attribute, and those.
_WORDS = {
    "hw.status": ("state", "hw.state", {HEALTHY: "ok", DEGRADED: "degraded", UNHEALTHY: "failed"}),
    "hw.errors": (
        "error_type",
        "error.type",
        {"correctable": "corrected", "uncorrectable": "uncorrected"},
    ),
    "hw.temperature.limit": (
        "limit",
        "hw.limit_type",
        {"critical": "high.degraded", "emergency": "high.critical"},
    ),
}
_FIXED = {
    "hw.gpu.utilization": {"hw.gpu.task": "general"},
    **{name: {"hw.type": "gpu"} for name in ("hw.power", "hw.energy", "hw.errors", "hw.status")},
}
_DESCRIPTION = ("model", "serial", "driver_version", "vbios_version")
_IMAGE = re.compile(r"(?P<name>.*?)(?::(?P<tag>[\w.-]+))?(?P<digest>@.*)?", re.DOTALL)


class AttributeMapper:
    def __init__(self, gpus: Mapping[str, GpuInfo], container_labels: tuple[str, ...]) -> None:
        self._gpus = gpus
        self._names = _NAMES | {label_name(k): f"container.label.{k}" for k in container_labels}

    def attributes(self, metric: str, labels: Mapping[str, str]) -> Attributes | None:
        """None for a series that the conventions have no place for."""
        labels = dict(labels)
        attributes: Attributes = {**_FIXED.get(metric, {})}
        if metric in _WORDS:
            label, attribute, words = _WORDS[metric]
            word = labels.pop(label, "")
            if metric == "hw.status" and word not in words:  # unknown is 0 for all the others
                return None
            attributes[attribute] = words.get(word, word)
        if metric.startswith("hw.gpu.") and (info := self._gpus.get(labels.get("gpu", ""))):
            attributes["hw.vendor"] = "AMD"
            labels |= {name: value for name in _DESCRIPTION if (value := getattr(info, name))}
        if "pod" in labels and "container" in labels:
            attributes["k8s.container.name"] = labels.pop("container")
        if "image" in labels:
            attributes |= _image(labels.pop("image"))
        return attributes | {self._names.get(k, f"amdgpu.{k}"): v for k, v in labels.items()}


def _image(reference: str) -> Attributes:
    if reference.startswith("sha256:") or not (image := _IMAGE.fullmatch(reference)):
        return {"container.image.id": reference}
    attributes: Attributes = {"container.image.name": image["name"]}
    if image["tag"]:
        attributes["container.image.tags"] = (image["tag"],)
    if image["digest"]:
        attributes["container.image.repo_digests"] = (image["name"] + image["digest"],)
    return attributes
