"""How those who hold a GPU or partition are told apart."""

from collections.abc import Mapping

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device

Holders = Mapping[Device, Mapping[str, Container]]  # by place, then key


def key_of(holder: Container) -> str:
    """A pod has no container id until it has started."""
    return holder.id or f"{holder.namespace}/{holder.pod}/{holder.name}"
