"""How those who hold a GPU or partition are told apart."""

from collections.abc import Mapping
from typing import NamedTuple

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device

Holders = Mapping[Device, Mapping[str, Container]]  # by device, then key


class HoldersReading(NamedTuple):
    """Who has each device, by one source: Docker, the kubelet, or the memory on a GPU."""

    at: float  # on the monotonic clock
    holders: Holders
    started_at: Mapping[str, float] = {}  # by key, of a holder's first process, where known


def key_of(holder: Container) -> str:
    """A pod has no container id until it has started."""
    return holder.id or f"{holder.namespace}/{holder.pod}/{holder.name}"
