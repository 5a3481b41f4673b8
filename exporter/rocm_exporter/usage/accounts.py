"""One container's running totals on each GPU or partition that it has used."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from rocm_exporter.model import Container, Frozen, Usage
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.parties import known_sum
from rocm_exporter.usage.portions import Portion
from rocm_exporter.usage.tails import Tail

RETENTION_SECONDS = 300  # so that a container's last increase is scraped
UNWATCHED_SECONDS = 86400  # on a GPU that cannot be read, where it may be running still
ENDED_PIDS = 64  # that are remembered on each GPU


@dataclass
class _Evictions:
    """Sums the processes' own totals, and keeps the part of those that have ended."""

    milliseconds: int = 0
    by_pid: dict[int, int] = field(default_factory=dict)

    @property
    def seconds(self) -> float | None:
        return self.milliseconds / 1000 if self.by_pid else None

    def add(self, known: dict[int, int]) -> float | None:
        """Takes each process's milliseconds so far, by PID."""
        if known.items() <= self.by_pid.items():
            return self.seconds
        for pid, total in known.items():
            before = self.by_pid.get(pid, 0)
            self.milliseconds += total - before if total >= before else total  # a reused PID
        # One that is out of sight for a sample must not count anew.
        self.by_pid = known if len(self.by_pid) > len(known) + ENDED_PIDS else self.by_pid | known
        return self.seconds


@dataclass
class _Totals:
    start_time: float
    seen_at: float
    joules: float | None = None
    busy_seconds: float | None = None
    evictions: _Evictions = field(default_factory=_Evictions)


class CarriedTotals(Frozen, frozen=True, array_like=True):
    place: Device
    start_time: float
    joules: float | None
    busy_seconds: float | None
    evicted_milliseconds: int
    evicted_by_pid: dict[int, int]


class Spending(Frozen, frozen=True):
    """What one sample has added to a container's account, on one GPU or partition."""

    container_id: str
    place: Device
    method: str | None
    joules: float
    busy_seconds: float
    memory_bytes: int
    started_at: float  # of its oldest process there


class Account:
    """Owns the totals and the names. `watched` is always the GPUs whose users can be seen."""

    def __init__(self, owner: Tenant, now: float, wall: float) -> None:
        self.owner, self.opened_at = owner, now
        self.names: Container | None = None  # fixed for life once known
        self._start_time = wall
        self._places: dict[Device, _Totals] = {}

    @property
    def is_empty(self) -> bool:
        return not self._places

    def carried(self) -> list[CarriedTotals]:
        return [
            CarriedTotals(
                place,
                totals.start_time,
                totals.joules,
                totals.busy_seconds,
                totals.evictions.milliseconds,
                totals.evictions.by_pid,
            )
            for place, totals in self._places.items()
        ]

    def resume(self, carried: Sequence[CarriedTotals], now: float) -> None:
        for each in carried:
            evictions = _Evictions(each.evicted_milliseconds, each.evicted_by_pid)
            totals = _Totals(each.start_time, now, each.joules, each.busy_seconds, evictions)
            self._places[each.place] = totals
            self._start_time = min(self._start_time, each.start_time)

    def was_seen_lately(self, now: float) -> bool:
        return any(now - totals.seen_at <= RETENTION_SECONDS for totals in self._places.values())

    def expire(self, in_use: Collection[Device], watched: Collection[str], now: float) -> None:
        for place, totals in list(self._places.items()):
            kept_for = RETENTION_SECONDS if place[0] in watched else UNWATCHED_SECONDS
            if now - totals.seen_at > kept_for and place not in in_use:
                del self._places[place]

    def add_tail(self, tail: Tail, now: float, wall: float) -> None:
        totals = self._places[tail.place] = self._places.get(tail.place) or _Totals(wall, now)
        totals.seen_at = now
        totals.busy_seconds = (totals.busy_seconds or 0.0) + tail.busy_seconds
        if tail.joules is not None:
            totals.joules = (totals.joules or 0.0) + tail.joules

    def book(
        self,
        present: Mapping[Device, Sequence[Portion]],
        watched: Collection[str],
        now: float,
        wall: float,
    ) -> Container:
        usage = [self._add(place, portions, now, wall) for place, portions in present.items()]
        usage += [
            Usage(
                gpu=gpu,
                partition=partition,
                energy_joules=totals.joules,
                busy_seconds=totals.busy_seconds,
                evicted_seconds=totals.evictions.seconds,
                start_time=totals.start_time,
            )
            for (gpu, partition), totals in self._places.items()
            if (gpu, partition) not in present
            and gpu in watched
            and now - totals.seen_at <= RETENTION_SECONDS
        ]
        return replace(
            self.names or Container(id=self.owner.id, named=False),
            # Where we cannot look, it may well be running still.
            running=bool(present) or any(gpu not in watched for gpu, _ in self._places),
            start_time=self._start_time,
            usage=tuple(usage),
        )

    def _add(self, place: Device, portions: Sequence[Portion], now: float, wall: float) -> Usage:
        totals = self._places[place] = self._places.get(place) or _Totals(wall, now)
        totals.seen_at = now
        parties = [portion.party for portion in portions]
        evicted = {pid: ms for party in parties for pid, ms in party.evicted_milliseconds.items()}
        utilization = known_sum([portion.utilization_ratio for portion in portions])
        joules = known_sum([portion.joules for portion in portions])
        busy_seconds = known_sum([portion.busy_seconds for portion in portions])
        if joules is not None:
            totals.joules = (totals.joules or 0.0) + joules
        if busy_seconds is not None:
            totals.busy_seconds = (totals.busy_seconds or 0.0) + busy_seconds
        return Usage(
            gpu=place[0],
            partition=place[1],
            method=next((portion.method for portion in portions if portion.method), None),
            memory_used_bytes=known_sum([party.vram_bytes for party in parties]),
            gtt_used_bytes=known_sum([party.gtt_bytes for party in parties]),
            evicted_seconds=totals.evictions.add(evicted),
            utilization_ratio=None if utilization is None else round(utilization, 6),
            power_watts=known_sum([portion.watts for portion in portions]),
            # A counter that stood still for lack of a reading would pass for an idle container.
            energy_joules=None if joules is None else totals.joules,
            busy_seconds=None if busy_seconds is None else totals.busy_seconds,
            start_time=totals.start_time,
        )
