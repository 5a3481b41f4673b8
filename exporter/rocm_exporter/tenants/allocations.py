"""Which container was handed which GPU or partition, from the devices that lookups name."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.model import Allocation, Container, Feature, Gpu
from rocm_exporter.tenants.devices import Device, devices_by_name, spelling
from rocm_exporter.tenants.holders import Holders, HoldersReading, key_of
from rocm_exporter.tenants.lookup import DeviceHolder
from rocm_exporter.tenants.names import Lookups


class AllocationFinder:
    """Owns the table of the devices' names, which changes only with the GPUs."""

    def __init__(self, lookups: Lookups) -> None:
        self.features: dict[str, Feature] = {}
        self._lookups = lookups
        self._layout: object = None
        self._devices: Mapping[str, list[Device]] = {}

    def find(
        self, gpus: Sequence[Gpu], tenants: Mapping[str, Container]
    ) -> dict[str, HoldersReading]:
        """By source, of each that has an answer. `tenants` are those with processes, by id."""
        layout = [(gpu.address, gpu.info, gpu.partitions) for gpu in gpus]
        if layout != self._layout:
            self._layout, self._devices = layout, devices_by_name(gpus)
        self.features = self._kubelet_mismatch()
        answers = {}
        for lookup, holdings in (
            (self._lookups.pod_resources, self._of_pods()),
            (self._lookups.docker, self._of_docker()),
        ):
            holders: dict[Device, dict[str, Container]] = defaultdict(dict)
            for name, found in holdings:
                tenant = tenants.get(found.id)
                holder = tenant if tenant and tenant.named else found  # to join with its series
                for device in self._devices.get(spelling(name), ()):
                    holders[device][key_of(holder)] = holder
            if lookup.found_at is not None:
                answers[lookup.FEATURE] = HoldersReading(lookup.found_at, dict(holders))
        return answers

    def _kubelet_mismatch(self) -> dict[str, Feature]:
        kubelet = self._lookups.pod_resources
        devices = dict.fromkeys(holding.device for holding in kubelet.found.holdings)
        unknown = [device for device in devices if spelling(device) not in self._devices]
        detail = f"no GPU here has the id {', '.join(unknown[:8])}"
        return {kubelet.FEATURE: Feature(False, detail)} if unknown else {}

    def _of_pods(self) -> Iterator[DeviceHolder]:
        of_pods = self._lookups.kubelet_logs.found.names
        ids = {(c.namespace, c.pod, c.name): c.id for c in of_pods.values()}
        for device, holder in self._lookups.pod_resources.found.holdings:
            container_id = ids.get((holder.namespace, holder.pod, holder.name), "")
            yield DeviceHolder(device, replace(holder, id=container_id))

    def _of_docker(self) -> Iterator[DeviceHolder]:
        of_pods = self._lookups.kubelet_logs.found.names
        for holding in self._lookups.docker.found.holdings:
            if holding.holder.id not in of_pods:  # a pod's are the kubelet's to tell
                yield holding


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
