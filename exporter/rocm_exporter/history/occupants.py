"""Remembers who was on each GPU, since one that hangs or is lost no longer tells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rocm_exporter.model import Container, Occupant, Process

RECENT_SECONDS = 60  # a fault often ends a process before the next sample
MAX_OCCUPANTS, MAX_PROCESSES = 16, 16


@dataclass(slots=True)
class _Presence:
    container: Container
    processes: list[Process]
    first_seen: float
    last_seen: float


class OccupantTracker:
    """Owns, for each GPU, the containers that were on it in its last minute of use."""

    def __init__(self) -> None:
        self._presences: dict[str, dict[str, _Presence]] = defaultdict(
            dict
        )  # by GPU, then container

    def note(
        self, containers: Iterable[Container], processes: Iterable[Process], wall: float
    ) -> None:
        by_id = {container.id: container for container in containers}
        present: dict[str, dict[str, list[Process]]] = defaultdict(lambda: defaultdict(list))
        for process in processes:
            present[process.gpu][process.container_id].append(process)
        for gpu, groups in present.items():
            presences = self._presences[gpu]
            for key in presences.keys() - groups.keys():
                if abs(wall - presences[key].last_seen) > RECENT_SECONDS:
                    del presences[key]
            for key, own in groups.items():
                first_seen = presences[key].first_seen if key in presences else wall
                presences[key] = _Presence(
                    by_id.get(key) or Container(id=key), own, first_seen, wall
                )

    def last_on(self, gpu: str) -> tuple[Occupant, ...]:
        """The latest first."""
        presences = sorted(self._presences[gpu].values(), key=lambda presence: -presence.last_seen)
        return tuple(map(_occupant, presences[:MAX_OCCUPANTS]))

    def forget(self, gpu: str) -> None:
        self._presences.pop(gpu, None)


def present_at(time: float, occupants: Sequence[Occupant], interval: float) -> tuple[Occupant, ...]:
    """Those that were on the GPU then, as far as samples can tell."""
    slack = max(RECENT_SECONDS, 2 * interval)
    return tuple(o for o in occupants if o.first_seen - interval <= time <= o.last_seen + slack)


def _occupant(presence: _Presence) -> Occupant:
    container = presence.container
    named = {process.pid: process for process in presence.processes[:MAX_PROCESSES]}
    return Occupant(
        container_id=container.id,
        container=container.name,
        pod=container.pod,
        namespace=container.namespace,
        slurm_job_id=container.slurm_job_id,
        backendai_session_id=container.backendai_session_id,
        processes={pid: process.name for pid, process in named.items()},
        partitions={pid: p.partition for pid, p in named.items() if p.partition is not None},
        more_processes=len({process.pid for process in presence.processes} - named.keys()),
        first_seen=presence.first_seen,
        last_seen=presence.last_seen,
    )
