"""Remembers who was on each GPU, since one that hangs or is lost no longer tells."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rocm_exporter.model import Container, Occupant, Process

RECENT_SECONDS = 60  # a fault often ends a process before the next sample
MAX_OCCUPANTS, MAX_PROCESSES = 16, 16


@dataclass(slots=True)
class _Stay:
    container: Container
    processes: list[Process]
    first_seen: float
    last_seen: float


class Occupancy:
    """Owns, for each GPU, the containers that were on it in its last minute of use."""

    def __init__(self) -> None:
        self._stays: dict[str, dict[str, _Stay]] = defaultdict(dict)  # by GPU, then container

    def note(
        self, containers: Iterable[Container], processes: Iterable[Process], wall: float
    ) -> None:
        by_id = {container.id: container for container in containers}
        present: dict[str, dict[str, list[Process]]] = defaultdict(lambda: defaultdict(list))
        for process in processes:
            present[process.gpu][process.container_id].append(process)
        for gpu, groups in present.items():
            stays = self._stays[gpu]
            for key in stays.keys() - groups.keys():
                if abs(wall - stays[key].last_seen) > RECENT_SECONDS:
                    del stays[key]
            for key, own in groups.items():
                first_seen = stays[key].first_seen if key in stays else wall
                stays[key] = _Stay(by_id.get(key) or Container(id=key), own, first_seen, wall)

    def last_on(self, gpu: str) -> tuple[Occupant, ...]:
        """The latest first."""
        stays = sorted(self._stays[gpu].values(), key=lambda stay: -stay.last_seen)
        return tuple(map(_occupant, stays[:MAX_OCCUPANTS]))

    def forget(self, gpu: str) -> None:
        self._stays.pop(gpu, None)


def present_at(time: float, occupants: Sequence[Occupant], interval: float) -> tuple[Occupant, ...]:
    """Those that were on the GPU then, as far as samples can tell."""
    slack = max(RECENT_SECONDS, 2 * interval)
    return tuple(o for o in occupants if o.first_seen - interval <= time <= o.last_seen + slack)


def _occupant(stay: _Stay) -> Occupant:
    container = stay.container
    named = {process.pid: process for process in stay.processes[:MAX_PROCESSES]}
    return Occupant(
        container_id=container.id,
        container=container.name,
        pod=container.pod,
        namespace=container.namespace,
        slurm_job_id=container.slurm_job_id,
        backendai_session_id=container.backendai_session_id,
        processes={pid: process.name for pid, process in named.items()},
        partitions={pid: p.partition for pid, p in named.items() if p.partition is not None},
        more_processes=len({process.pid for process in stay.processes} - named.keys()),
        first_seen=stay.first_seen,
        last_seen=stay.last_seen,
    )
