"""The findings and events of a run, as the entries that a store would have for them."""

from collections import defaultdict
from collections.abc import Iterator

from rocm_exporter.history.report import EVENT, FINDING, ListedEntry, ListedNic
from rocm_exporter.model import UNKNOWN, Event, Finding, Occupant, Snapshot

MAX_OCCASIONS = 20  # of one fault in one place; the first and the latest are kept

_Place = str | ListedNic  # a GPU's address, or a port


class FaultLog:
    def __init__(self, start: float) -> None:
        self._start = start  # Unix time
        # By place, name and whose process it was, then by start.
        self._entries: dict[tuple[_Place, str, str | None], dict[float, ListedEntry]]
        self._entries = defaultdict(dict)
        self._read: set[str] = set()  # the GPUs that have answered

    @property
    def entries(self) -> list[ListedEntry]:
        found = (entry for occasions in self._entries.values() for entry in occasions.values())
        return sorted(found, key=lambda entry: entry.start)

    def add(self, snapshot: Snapshot) -> None:
        for place, finding in _findings(snapshot):
            entry = self._entry(FINDING, place, finding.reason, None, finding.since)
            entry.state, entry.end = finding.state, snapshot.time + snapshot.interval_seconds
            if entry.gpu and entry.gpu not in self._read:  # so nobody saw it begin
                entry.start = min(entry.start, self._start - 1)
        for event in snapshot.events:
            if event.gpu and event.time >= self._start:
                self._add_event(event.gpu, event, snapshot)
        self._read |= {gpu.address for gpu in snapshot.gpus if gpu.up}

    def _add_event(self, gpu: str, event: Event, snapshot: Snapshot) -> None:
        start = event.first_time or event.time
        entry = self._entry(EVENT, gpu, event.event, event.container_id, start)
        if entry.end is None:
            owners = {each.container_id for each in snapshot.processes if each.gpu == gpu}
            entry.workloads = tuple(
                Occupant(container_id=owner, first_seen=start, last_seen=start) for owner in owners
            )
        entry.pid, entry.container_id, entry.end = event.pid, event.container_id, event.time

    def _entry(
        self, kind: str, place: _Place, name: str, owner: str | None, start: float
    ) -> ListedEntry:
        occasions = self._entries[place, f"{kind} {name}", owner]
        if start not in occasions:
            if len(occasions) == MAX_OCCASIONS:
                occasions.popitem()
            gpu, nic = (place, None) if isinstance(place, str) else (None, place)
            occasions[start] = ListedEntry(
                id=0, kind=kind, name=name, gpu=gpu, nic=nic, boot="", start=start, message=""
            )
        return occasions[start]


def _findings(snapshot: Snapshot) -> Iterator[tuple[_Place, Finding]]:
    for gpu in snapshot.gpus:
        yield from ((gpu.address, each) for each in gpu.health.findings if each.state != UNKNOWN)
    near = {(nic.name, nic.port): tuple(nic.gpus) for nic in snapshot.nics}
    for finding in snapshot.node_findings:
        if finding.nic and finding.port is not None:
            gpus = near.get((finding.nic, finding.port), ())
            yield ListedNic(name=finding.nic, port=finding.port, gpus=gpus), finding
