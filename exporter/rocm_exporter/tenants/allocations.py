"""Which container was handed which GPU or partition, from the devices that lookups name."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from rocm_exporter.model import Allocation, Container, Feature, Gpu
from rocm_exporter.tenants.amd_toolkit import CDI_PREFIX
from rocm_exporter.tenants.devices import HAMI_MARK, Device, devices_by_name, spelling
from rocm_exporter.tenants.holders import Holders, HoldersReading, key_of
from rocm_exporter.tenants.lookup import DeviceHolder
from rocm_exporter.tenants.names import Lookups

ALL_GPUS = ("/dev/dri", f"{CDI_PREFIX}all")
_DRM_NODE = re.compile(r"/dev/dri/(card|renderD)\d+")


class AllocationFinder:
    """Owns the table of the devices' names, which changes only with the GPUs."""

    def __init__(self, lookups: Lookups) -> None:
        self.features: dict[str, Feature] = {}
        self.access: Holders = {}  # of the containers that may open every GPU, and were given none
        self._lookups = lookups
        self._layout: object = None
        self._devices: Mapping[str, list[Device]] = {}
        self._all_nodes: set[str] = set()
        self._used_under_hami: dict[str, set[Device]] = {}  # by container id

    def find(
        self,
        gpus: Sequence[Gpu],
        tenants: Mapping[str, Container],
        memory: Mapping[str, HoldersReading],
    ) -> dict[str, HoldersReading]:
        """By source, of each that has an answer. `tenants` are those with processes, by id."""
        layout = [(gpu.address, gpu.info, gpu.partitions) for gpu in gpus]
        if layout != self._layout:
            self._layout, self._devices = layout, devices_by_name(gpus)
            self._all_nodes = set(filter(_DRM_NODE.fullmatch, self._devices))
        self.features = self._kubelet_mismatch()
        answers = {}
        given_by_docker, access = self._of_docker()
        self.access = self._by_device(access, tenants)
        of_pods = list(self._of_pods())
        self._follow_hami(of_pods, memory)
        for lookup, holdings in (
            (self._lookups.pod_resources, of_pods),
            (self._lookups.docker, given_by_docker),
        ):
            if lookup.found_at is not None:
                holders = self._by_device(holdings, tenants)
                answers[lookup.FEATURE] = HoldersReading(lookup.found_at, holders)
        if self._lookups.pods.is_awaited:  # it is not yet known which claims have admin access
            answers.pop(self._lookups.pod_resources.FEATURE, None)
        return answers

    def _by_device(
        self, holdings: Iterable[DeviceHolder], tenants: Mapping[str, Container]
    ) -> Holders:
        holders: dict[Device, dict[str, Container]] = defaultdict(dict)
        for name, found in holdings:
            tenant = tenants.get(found.id)
            holder = tenant if tenant and tenant.named else found  # to join with its series
            named = self._devices.get(spelling(name), ())
            for device in self._used_under_hami.get(found.id) or named:
                holders[device][key_of(holder)] = holder
        return dict(holders)

    def _follow_hami(
        self, holdings: Iterable[DeviceHolder], memory: Mapping[str, HoldersReading]
    ) -> None:
        """HAMi's scheduler chooses a pod's GPUs, whichever ids the kubelet has counted for it.

        So the ids stand only until the container is seen with memory on a GPU.
        """
        self._used_under_hami = {
            holder.id: self._used_under_hami.get(holder.id, set())
            for name, holder in holdings
            if HAMI_MARK in name
        }
        for reading in memory.values() if self._used_under_hami else ():
            for device, holders in reading.holders.items():
                for holder in holders.values():
                    if holder.id in self._used_under_hami:
                        self._used_under_hami[holder.id].add(device)

    def _kubelet_mismatch(self) -> dict[str, Feature]:
        kubelet = self._lookups.pod_resources
        devices = dict.fromkeys(holding.device for holding in kubelet.found.holdings)
        unknown = [device for device in devices if spelling(device) not in self._devices]
        detail = f"no GPU here has the id {', '.join(unknown[:8])}"
        return {kubelet.FEATURE: Feature(False, detail)} if unknown else {}

    def _of_pods(self) -> Iterator[DeviceHolder]:
        pods, of_pods = self._lookups.pods, self._lookups.kubelet_logs.found.names
        started = {(c.namespace, c.pod, c.name): c for c in of_pods.values()}
        for device, holder in self._lookups.pod_resources.found.holdings:
            names = started.get((holder.namespace, holder.pod, holder.name), holder)
            if not pods.only_administers(names, device):
                yield DeviceHolder(device, pods.described(names))

    def _of_docker(self) -> tuple[list[DeviceHolder], list[DeviceHolder]]:
        """What was given, and what is only access to all GPUs."""
        of_pods = self._lookups.kubelet_logs.found.names
        by_container = defaultdict(list)
        for holding in self._lookups.docker.found.holdings:
            if holding.holder.id not in of_pods:  # a pod's are the kubelet's to tell
                by_container[holding.holder.id].append(holding)
        given: list[DeviceHolder] = []
        access: list[DeviceHolder] = []
        for holdings in by_container.values():
            # Podman lists each node that such a name stands for. A Backend.AI session has a slot.
            is_spelled_out = not holdings[0].holder.backendai_kernel_id and self._all_nodes <= {
                spelling(holding.device) for holding in holdings
            }
            for holding in holdings:
                is_access = is_spelled_out or spelling(holding.device) in ALL_GPUS
                (access if is_access else given).append(holding)
        return given, access


def allocations_of(sources: Iterable[Holders]) -> tuple[Allocation, ...]:
    allocations = (
        Allocation(
            gpu=gpu,
            partition=partition,
            container_id=holder.id,
            container=holder.name,
            pod=holder.pod,
            namespace=holder.namespace,
        )
        for holders in sources
        for (gpu, partition), by_key in holders.items()
        for holder in by_key.values()
    )
    return tuple(dict.fromkeys(allocations))
