"""Each tenant's use, cut into hours of Unix time: what a sample adds to the store."""

import operator
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import key_of

HOUR = 3600
NOBODY = ""  # the identity of what is unattributed


class Names(NamedTuple):
    """What a report can be summed by. These are the columns of the store's table of tenants."""

    container_id: str = ""
    container: str = ""
    pod: str = ""
    namespace: str = ""
    job: str = ""
    user: str = ""
    account: str = ""
    queue: str = ""  # Slurm's partition
    array_job: str = ""
    array_task: str = ""
    project: str = ""


class Use(NamedTuple):
    """Seconds are of a whole GPU, so a partition counts as its part of the board."""

    held: float = 0.0
    watched: float = 0.0  # of the held time, that in which its use could be seen
    busy: float = 0.0
    joules: float = 0.0
    estimated_busy: float = 0.0  # these two are the parts of those that are a share
    estimated_joules: float = 0.0
    recorded: float = 0.0  # that the GPU was measured for; it is in nobody's row


class Cell(NamedTuple):
    """One tenant's use of one GPU in one hour."""

    use: Use
    peak_bytes: int
    first: float  # seconds into the hour
    last: float

    def plus(self, other: "Cell") -> "Cell":
        return Cell(
            Use._make(map(operator.add, self.use, other.use)),
            max(self.peak_bytes, other.peak_bytes),
            min(self.first, other.first),
            max(self.last, other.last),
        )


CellKey = tuple[int, str, str]  # the hour, the tenant's identity and the GPU


@dataclass
class Hours:
    cells: dict[CellKey, Cell] = field(default_factory=dict)
    names: dict[str, Names] = field(default_factory=dict)  # by identity

    def add(
        self, tenant: Container | None, gpu: str, start: float, end: float, use: Use, peak: int = 0
    ) -> None:
        """Spreads it evenly from its start to its end."""
        identity = self._identity(tenant) if tenant else NOBODY
        for hour, first, last in _hours(start, end):
            part = (last - first) / (end - start) if end > start else 1.0
            own = use if part > 1 - 1e-9 else Use(*(value * part for value in use))
            self._put((hour, identity, gpu), Cell(own, peak, first, last))

    def merge(self, later: "Hours") -> None:
        self.names |= later.names
        for key, cell in later.cells.items():
            self._put(key, cell)

    def keep_newest(self, limit: int) -> None:
        """Past the limit, the oldest tenth goes, and is then unknown."""
        if len(self.cells) > limit:
            self.cells = {key: self.cells[key] for key in sorted(self.cells)[-limit * 9 // 10 :]}
            kept = {identity for _, identity, _ in self.cells}
            self.names = {key: names for key, names in self.names.items() if key in kept}

    def _put(self, key: CellKey, cell: Cell) -> None:
        self.cells[key] = self.cells[key].plus(cell) if key in self.cells else cell

    def _identity(self, tenant: Container) -> str:
        """Names may come late, so they are no part of it. Slurm reuses its numbers, in time."""
        identity = f"{key_of(tenant)}\0{tenant.slurm_user}\0{tenant.slurm_account}"
        if not (known := self.names.get(identity)) or not known.container:
            self.names[identity] = Names(
                container_id=tenant.id,
                container=tenant.name,
                pod=tenant.pod,
                namespace=tenant.namespace,
                job=tenant.slurm_job_id,
                user=tenant.slurm_user or tenant.backendai_user_id,
                account=tenant.slurm_account,
                queue=tenant.slurm_partition,
                array_job=tenant.slurm_array_job_id,
                array_task=tenant.slurm_array_task_id,
                project=tenant.backendai_project_id,
            )
        return identity


def part_of_board(place: Device, partitions: int) -> float:
    """`partitions` may be out of date, or 0, for a GPU that has not been read."""
    return 1.0 if place[1] is None else 1 / max(partitions, place[1] + 1)


def _hours(start: float, end: float) -> Iterator[tuple[int, float, float]]:
    """Each hour that it touches, with its start and end in that hour."""
    hour = int(start // HOUR)
    while True:
        yield hour, max(start - hour * HOUR, 0.0), min(end - hour * HOUR, HOUR)
        hour += 1
        if hour * HOUR >= end:
            return
