"""Each container's running totals, kept for a while after it has gone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from msgspec.structs import replace

from rocm_exporter.containers.attribution import Attribution, GpuLoad, Portion
from rocm_exporter.containers.cgroups import Owner
from rocm_exporter.containers.directory import Directory
from rocm_exporter.model import Container, Feature, Process, Usage

RETENTION_SECONDS = 300  # so that a container's last increase is scraped
UNWATCHED_SECONDS = 86400  # on a GPU that cannot be read, where it may be running still
OTHER = Owner("other", "other")

_Place = tuple[str, int | None]  # GPU and partition
N = TypeVar("N", int, float)


@dataclass
class _Totals:
    start_time: float
    seen_at: float
    joules: float | None = None
    busy_seconds: float | None = None


@dataclass
class _Account:
    owner: Owner
    opened_at: float
    start_time: float
    names: Container | None = None  # fixed for life once known
    places: dict[_Place, _Totals] = field(default_factory=dict)

    @property
    def seen_at(self) -> float:
        return max(totals.seen_at for totals in self.places.values())


class Ledger:
    def __init__(self, directory: Directory, max_containers: int) -> None:
        self.features: dict[str, Feature] = {}
        self._directory = directory
        self._max_containers = max_containers
        self._accounts: dict[str, _Account] = {}
        self._unattributed: dict[str, float] = defaultdict(float)

    def unattributed_joules(self, gpu: str) -> float:
        return self._unattributed[gpu]

    def book(
        self, attribution: Attribution, gpus: Sequence[GpuLoad], now: float, wall: float
    ) -> tuple[tuple[Container, ...], tuple[Process, ...]]:
        for gpu, joules in attribution.unattributed_joules.items():
            self._unattributed[gpu] += joules
        watched = {gpu.address for gpu in gpus if gpu.uses is not None}
        self._expire(attribution, watched, now)
        present: dict[str, dict[_Place, list[Portion]]] = defaultdict(lambda: defaultdict(list))
        processes = []
        for portion in attribution.portions:
            account = self._account(portion.work.owner, now, wall)
            present[account.owner.id][portion.gpu, portion.work.use.partition].append(portion)
            processes.append(_process(portion, account.owner.id))
        detail = f"past {self._max_containers} containers, the rest are summed as {OTHER.id!r}"
        full = OTHER.id in self._accounts
        self.features = {"container_limit": Feature(not full, detail * full)}
        containers = tuple(
            self._container(account, present.get(name, {}), watched, now, wall)
            for name, account in self._accounts.items()
            if name in present or now - account.seen_at <= RETENTION_SECONDS
        )
        return containers, tuple(processes)

    def _expire(self, attribution: Attribution, watched: set[str], now: float) -> None:
        in_use = {
            (owner.id if owner.id in self._accounts else OTHER.id, portion.gpu, use.partition)
            for portion in attribution.portions
            for use, owner, *_ in [portion.work]
        }
        for name, account in list(self._accounts.items()):
            for place, totals in list(account.places.items()):
                kept_for = RETENTION_SECONDS if place[0] in watched else UNWATCHED_SECONDS
                if now - totals.seen_at > kept_for and (name, *place) not in in_use:
                    del account.places[place]
            if not account.places:
                del self._accounts[name]

    def _account(self, owner: Owner, now: float, wall: float) -> _Account:
        accounts = self._accounts
        if owner.id not in accounts:
            if len(accounts) - (OTHER.id in accounts) >= self._max_containers:
                owner = OTHER
            if owner.id not in accounts:
                accounts[owner.id] = _Account(owner, now, wall)
        return accounts[owner.id]

    def _container(
        self,
        account: _Account,
        present: dict[_Place, list[Portion]],
        watched: set[str],
        now: float,
        wall: float,
    ) -> Container:
        if account.owner is OTHER:
            account.names = Container(id=OTHER.id)
        if not account.names:
            account.names = self._directory.describe(account.owner, now - account.opened_at)
        usage = [_add(account, place, portions, now, wall) for place, portions in present.items()]
        usage += [
            Usage(
                gpu=gpu,
                partition=part,
                energy_joules=t.joules,
                busy_seconds=t.busy_seconds,
                start_time=t.start_time,
            )
            for (gpu, part), t in account.places.items()
            if (gpu, part) not in present
            and gpu in watched
            and now - t.seen_at <= RETENTION_SECONDS
        ]
        return replace(
            account.names or Container(id=account.owner.id, named=False),
            # Where we cannot look, it may well be running still.
            running=bool(present) or any(gpu not in watched for gpu, _ in account.places),
            start_time=account.start_time,
            usage=tuple(usage),
        )


def _add(
    account: _Account, place: _Place, portions: list[Portion], now: float, wall: float
) -> Usage:
    totals = account.places.setdefault(place, _Totals(wall, now))
    totals.seen_at = now
    method = memory = utilization = watts = joules = busy_seconds = None
    for portion in portions:
        method = method or portion.method
        memory = _plus(memory, portion.work.use.vram_bytes)
        utilization = _plus(utilization, portion.utilization_ratio)
        watts = _plus(watts, portion.watts)
        joules = _plus(joules, portion.joules)
        busy_seconds = _plus(busy_seconds, portion.busy_seconds)
    totals.joules = _plus(totals.joules, joules)
    totals.busy_seconds = _plus(totals.busy_seconds, busy_seconds)
    return Usage(
        gpu=place[0],
        partition=place[1],
        method=method,
        memory_used_bytes=memory,
        utilization_ratio=None if utilization is None else round(utilization, 6),
        power_watts=watts,
        # A counter that stood still for lack of a reading would pass for an idle container.
        energy_joules=None if joules is None else totals.joules,
        busy_seconds=None if busy_seconds is None else totals.busy_seconds,
        start_time=totals.start_time,
    )


def _process(portion: Portion, container_id: str) -> Process:
    use = portion.work.use
    return Process(
        pid=use.pid,
        name=use.name,
        container_id=container_id,
        gpu=portion.gpu,
        partition=use.partition,
        memory_used_bytes=use.vram_bytes,
        utilization_ratio=portion.utilization_ratio if portion.is_own else None,
        power_watts=portion.watts if portion.is_own else None,
    )


def _plus(total: N | None, value: N | None) -> N | None:
    """None only if neither is known."""
    return total if value is None else value if total is None else total + value
