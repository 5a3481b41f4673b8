"""One tenant's view of a node, as a sidecar serves it: its containers, and their GPUs."""

import re
from collections.abc import Iterable

from msgspec.structs import replace

from rocm_exporter._helpers.text import clean
from rocm_exporter.health.kernel_messages import WORKLOAD_EVENTS
from rocm_exporter.history.report import FINDING, History, ListedEntry
from rocm_exporter.model import (
    Acknowledged,
    Feature,
    Finding,
    Gpu,
    Nic,
    NicReadings,
    Occupant,
    Snapshot,
)
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.tenants.selection import Selection

_NAMES_A_PROCESS = re.compile(r"\bpid\b", re.IGNORECASE)


class TenantFilter:
    """Owns who the tenant is, and the GPUs and partitions that it was last seen on."""

    def __init__(self, namespace: str | None, pod: str | None, container: str | None) -> None:
        if pod and not namespace:
            raise SettingsError("pod: needs namespace too, since pods of two may share a name")
        self.selection = Selection(*(clean(name or "") for name in (namespace, pod, container)))
        self._is = self.selection.picks
        self._places: set[tuple[str, int | None]] = set()  # GPU and partition

    @classmethod
    def of(cls, settings: ServeSettings) -> "TenantFilter | None":
        names = settings.namespace, settings.pod, settings.container
        return cls(*names) if any(names) else None

    def view(self, snapshot: Snapshot) -> Snapshot:
        containers = tuple(
            c for c in snapshot.containers if self._is(c.id, c.name, c.pod, c.namespace)
        )
        allocations, access = (
            tuple(a for a in each if self._is(a.container_id, a.container, a.pod, a.namespace))
            for each in (snapshot.allocations, snapshot.access)
        )
        # A GPU that fails loses its users. It stays in view, so that the tenant sees it fail.
        certain = {
            gpu.address
            for gpu in snapshot.gpus
            if gpu.readings and (gpu.processes_known or not containers)
        }
        self._places = {place for place in self._places if place[0] not in certain}
        self._places |= {(held.gpu, held.partition) for held in (*allocations, *access)}
        self._places |= {(use.gpu, use.partition) for c in containers for use in c.usage}
        addresses = {address for address, _ in self._places}
        addresses |= {gpu.address for gpu in snapshot.gpus if self._own(gpu.last_occupants)}
        ids = {c.id for c in containers} | {a.container_id for a in allocations if a.container_id}
        state = snapshot.exporter
        # A detail may quote anything on the node.
        features = {name: Feature(feature.up) for name, feature in state.features.items()}
        return replace(
            snapshot,
            gpus=tuple(self._own_part(gpu) for gpu in snapshot.gpus if gpu.address in addresses),
            nics=tuple(
                _link_only(nic, addresses)
                for nic in snapshot.nics
                if addresses & nic.gpus.keys() and not nic.info.virtual_function
            ),
            containers=containers,
            allocations=allocations,
            access=access,
            holds=tuple(
                hold
                for hold in snapshot.holds
                if self._is(
                    hold.holder.id, hold.holder.name, hold.holder.pod, hold.holder.namespace
                )
            ),
            processes=tuple(p for p in snapshot.processes if p.container_id in ids),
            node_findings=(),
            acknowledged=tuple(_unsigned(a) for a in snapshot.acknowledged if a.gpu in addresses),
            node_event_counts={},
            events=tuple(
                event
                for event in snapshot.events
                if event.container_id in ids
                or (event.gpu in addresses and _is_nobodys(event.event, event.pid, event.message))
            ),
            exporter=replace(state, expected_gpus=None, features=features),
        )

    def history(self, history: History, view: Snapshot) -> History:
        """That of the GPUs in the tenant's view, with nothing of a neighbour or an operator."""
        # A lost GPU that is acknowledged is no longer listed.
        addresses = {gpu.address for gpu in view.gpus} | {each.gpu for each in view.acknowledged}
        boards = {
            board.id: replace(board, last_occupants=self._own(board.last_occupants))
            for board in history.gpus
            if board.address in addresses and not board.replaced
        }
        entries = [self._own_entry(entry) for entry in history.entries if entry.board in boards]
        own = list(filter(None, entries))
        return replace(history, gpus=list(boards.values()), entries=own, cordons=[])

    def _own_entry(self, entry: ListedEntry) -> ListedEntry | None:
        entry = replace(entry, workloads=self._own(entry.workloads), log=(), acknowledgements=())
        if entry.kind == FINDING:
            return replace(entry, message=_without_process(entry.message))
        is_own = entry.container_id in {each.container_id for each in entry.workloads}
        return entry if is_own or _is_nobodys(entry.name, entry.pid, entry.message) else None

    def _own(self, occupants: Iterable[Occupant]) -> tuple[Occupant, ...]:
        return tuple(
            o for o in occupants if self._is(o.container_id, o.container, o.pod, o.namespace)
        )

    def _own_part(self, gpu: Gpu) -> Gpu:
        own = {partition for address, partition in self._places if address == gpu.address}
        if None not in own:
            gpu = replace(gpu, partitions=tuple(p for p in gpu.partitions if p.index in own))
            if gpu.readings:
                parts = tuple(p for p in gpu.readings.partitions if p.index in own)
                gpu = replace(gpu, readings=replace(gpu.readings, partitions=parts))
        if gpu.readings:  # these two would tell of the neighbours' load
            sensors = replace(
                gpu.readings.sensors, node_power_watts=None, baseboard_power_watts=None
            )
            gpu = replace(gpu, readings=replace(gpu.readings, sensors=sensors))
        findings, cordon = tuple(map(_anonymous, gpu.health.findings)), gpu.health.cordon
        cordon = cordon and replace(cordon, by="", note="")
        health = replace(gpu.health, findings=findings, cordon=cordon)
        return replace(gpu, health=health, last_occupants=self._own(gpu.last_occupants))


def _link_only(nic: Nic, addresses: set[str]) -> Nic:
    """Any tenant may use any NIC, so each of its counts would tell of the neighbours' work."""
    whole = nic.readings
    link = whole and NicReadings(
        link_up=whole.link_up, speed_bytes_per_second=whole.speed_bytes_per_second
    )
    gpus = {address: path for address, path in nic.gpus.items() if address in addresses}
    return replace(nic, gpus=gpus, readings=link)


def _without_process(evidence: str) -> str:
    return "" if _NAMES_A_PROCESS.search(evidence) else evidence


def _anonymous(finding: Finding) -> Finding:
    return replace(finding, evidence=_without_process(finding.evidence))


def _unsigned(given: Acknowledged) -> Acknowledged:
    """An operator's note may name anyone."""
    return replace(given, finding=_anonymous(given.finding), by="", note="")


def _is_nobodys(event: str, pid: int | None, message: str) -> bool:
    """An event that a workload causes may be a neighbour's, even if it names no process."""
    return pid is None and not _NAMES_A_PROCESS.search(message) and event not in WORKLOAD_EVENTS
