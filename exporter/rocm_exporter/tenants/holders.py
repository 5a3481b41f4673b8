"""How those who hold a GPU or partition are told apart."""

from collections.abc import Mapping
from typing import NamedTuple

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device

Holders = Mapping[Device, Mapping[str, Container]]  # by device, then key


class UnixUser(Container, frozen=True, kw_only=True):
    """In a bill, the part of the host that is one user's ROCm processes."""

    user: str


class HoldersReading(NamedTuple):
    """Who has each device, by one source: Docker, the kubelet, or the memory on a GPU."""

    at: float  # on the monotonic clock
    holders: Holders
    started_at: Mapping[str, float] = {}  # by key, of a holder's first process, where known
    awaits_names: bool = False  # so it may lack a holder


def key_of(holder: Container) -> str:
    """A pod has no container id until it has started."""
    return holder.id or f"{holder.namespace}/{holder.pod}/{holder.name}"


def identity_of(holder: Container) -> str:
    """Whom a bill tells apart. A container's names may come late, so they are no part of it.

    Slurm reuses its numbers in time, so a job is known by its cluster and start too.
    """
    user = holder.user if isinstance(holder, UnixUser) else holder.slurm_user
    identity = f"{key_of(holder)}\0{user}\0{holder.slurm_account}"
    if holder.slurm_start_time is None:
        return identity.rstrip("\0")
    return f"{identity}\0{holder.slurm_cluster}\0{holder.slurm_start_time}"


def key_in(identity: str) -> str:
    return identity.partition("\0")[0]
