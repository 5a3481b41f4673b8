"""Which containers have an account, and the energy that went to none."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from rocm_exporter.model import Container, Feature, Process
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.names import Lookups
from rocm_exporter.usage import accounts
from rocm_exporter.usage.accounts import Account, CarriedTotals, Spending
from rocm_exporter.usage.attribution import Attribution
from rocm_exporter.usage.loads import GpuLoad
from rocm_exporter.usage.portions import Portion
from rocm_exporter.usage.tails import Tail

OTHER = Tenant("other", "other")

_ByPlace = dict[Device, list[Portion]]


class Ledger:
    """Owns the accounts: it opens up to `max_containers`, and closes each after its container."""

    def __init__(
        self, lookups: Lookups, max_containers: int, known_as: Callable[[Tenant], Tenant]
    ) -> None:
        self.spent: list[Spending] = []  # in the last sample
        self.unattributed: dict[str, float] = defaultdict(float)  # joules, by GPU
        self._known_as = known_as
        self._lookups = lookups
        self._max_containers = max_containers
        self._accounts: dict[str, Account] = {}
        # An earlier run's accounts, until their containers are seen again or it is too late.
        self._dormant: dict[str, Sequence[CarriedTotals]] = {}
        self._dormant_until = 0.0

    @property
    def features(self) -> dict[str, Feature]:
        detail = f"past {self._max_containers} containers, the rest are summed as {OTHER.id!r}"
        is_full = OTHER.id in self._accounts
        return {"container_limit": Feature(False, detail) if is_full else Feature(True)}

    def carried(self) -> dict[str, Sequence[CarriedTotals]]:
        return self._dormant | {name: each.carried() for name, each in self._accounts.items()}

    def resume(
        self,
        carried: Mapping[str, Sequence[CarriedTotals]],
        joules: Mapping[str, float],
        now: float,
    ) -> None:
        self._dormant, self._dormant_until = dict(carried), now + accounts.RETENTION_SECONDS
        self.unattributed |= joules

    def book(
        self, attribution: Attribution, gpus: Sequence[GpuLoad], now: float, wall: float
    ) -> tuple[tuple[Container, ...], tuple[Process, ...]]:
        for gpu, joules in attribution.unattributed_joules.items():
            self.unattributed[gpu] += joules
        watched = {gpu.address for gpu in gpus if gpu.uses is not None}
        by_owner: dict[Tenant, _ByPlace] = defaultdict(lambda: defaultdict(list))
        for portion in attribution.portions:
            by_owner[portion.party.owner][portion.place].append(portion)
        known_as = {owner: self._known_as(owner) for owner in by_owner}
        self._close_expired({known_as[o]: places for o, places in by_owner.items()}, watched, now)
        present: dict[str, _ByPlace] = defaultdict(lambda: defaultdict(list))
        booked_as = {
            owner: self._account(known_as[owner], now, wall).owner.id for owner in by_owner
        }
        for owner, places in by_owner.items():
            for place, portions in places.items():
                present[booked_as[owner]][place] += portions
        processes = []
        for portion in attribution.portions:
            processes += portion.processes(booked_as[portion.party.owner])
        self.spent = [
            _spending(name, place, portions)
            for name, places in present.items()
            for place, portions in places.items()
        ]
        self.spent += [self._book_tail(tail, now, wall) for tail in attribution.tails]
        containers = []
        for name, account in self._accounts.items():
            if name in present or account.was_seen_lately(now):
                account.names = account.names or self._names_of(account, now)
                containers.append(account.book(present.get(name, {}), watched, now, wall))
        return tuple(containers), tuple(processes)

    def _book_tail(self, tail: Tail, now: float, wall: float) -> Spending:
        account = self._account(self._known_as(tail.owner), now, wall)
        account.add_tail(tail, now, wall)
        joules, busy_seconds = tail.joules or 0.0, tail.busy_seconds
        return Spending(account.owner.id, tail.place, "exclusive", joules, busy_seconds, 0, now)

    def _close_expired(
        self, by_owner: dict[Tenant, _ByPlace], watched: set[str], now: float
    ) -> None:
        if now > self._dormant_until:
            self._dormant = {}
        in_use: dict[str, set[Device]] = defaultdict(set)
        for owner, places in by_owner.items():
            in_use[owner.id if owner.id in self._accounts else OTHER.id].update(places)
        for name, account in list(self._accounts.items()):
            account.expire(in_use[name], watched, now)
            if account.is_empty:
                del self._accounts[name]

    def _account(self, owner: Tenant, now: float, wall: float) -> Account:
        opened = self._accounts
        if owner.id not in opened and len(opened.keys() - {OTHER.id}) >= self._max_containers:
            owner = OTHER
        if owner.id not in opened:
            opened[owner.id] = Account(owner, now, wall)
            opened[owner.id].resume(self._dormant.pop(owner.id, ()), now)
        return opened[owner.id]

    def _names_of(self, account: Account, now: float) -> Container | None:
        if account.owner is OTHER:
            return Container(id=OTHER.id)
        return self._lookups.names_of(account.owner, now - account.opened_at)


def _spending(container_id: str, place: Device, portions: Sequence[Portion]) -> Spending:
    return Spending(
        container_id,
        place,
        method=next((portion.method for portion in portions if portion.method), None),
        joules=sum([portion.joules or 0.0 for portion in portions]),
        busy_seconds=sum([portion.busy_seconds or 0.0 for portion in portions]),
        memory_bytes=sum([portion.party.vram_bytes or 0 for portion in portions]),
        started_at=min([portion.party.started_at for portion in portions]),
    )
