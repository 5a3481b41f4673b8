"""Divides each board's utilization, power, energy and busy time among those who use it."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.loads import GpuLoad, MeanLoad
from rocm_exporter.usage.portions import Portion, Unit, portions_by_unit
from rocm_exporter.usage.shares import Division, WorkMeter
from rocm_exporter.usage.sights import Company, Sight, next_sight
from rocm_exporter.usage.tails import SoleUser, Tail

_UNUSED = Division()


@dataclass
class Attribution:
    portions: list[Portion] = field(default_factory=list)
    tails: list[Tail] = field(default_factory=list)
    unattributed_joules: dict[str, float] = field(default_factory=dict)
    unbilled_gaps: set[str] = field(default_factory=set)  # GPUs whose tenants changed in a gap


class Attributor:
    """Remembers who was on each GPU, and divides each sample among those who are."""

    def __init__(self, cgroup_patterns: tuple[str, ...] = ()) -> None:
        self._meters: dict[str, WorkMeter] = defaultdict(lambda: WorkMeter(cgroup_patterns))
        self._sights: dict[str, Sight] = defaultdict(Sight)
        self._means: dict[tuple[str, int | None], MeanLoad] = {}  # by GPU and partition
        self.sole_users: dict[Device, SoleUser] = {}

    def companies(self) -> dict[str, Company]:
        return {address: sight.company for address, sight in self._sights.items()}

    def resume(self, companies: Mapping[str, Company], sole_users: Sequence[SoleUser]) -> None:
        self.sole_users |= {user.place: user for user in sole_users}
        self._sights |= {address: Sight(company) for address, company in companies.items()}

    def divide(self, gpus: Sequence[GpuLoad]) -> Attribution:
        boards: dict[str, list[Unit]] = defaultdict(list)
        for gpu in gpus:
            boards[gpu.board] += self._units(gpu)
        attribution = Attribution()
        for units in boards.values():
            self._divide_board(units, attribution)
        return attribution

    def _divide_board(self, units: list[Unit], attribution: Attribution) -> None:
        gpus = {unit.gpu.address: unit.gpu for unit in units}.values()
        all_joules = {gpu.address: gpu.joules for gpu in gpus if gpu.joules is not None}
        by_unit = portions_by_unit(units, self._mean_loads(units))
        board_joules = sum(all_joules.values())
        spare = board_joules - sum([each.joules or 0.0 for own in by_unit for each in own])
        for unit, portions in zip(units, by_unit, strict=True):
            attribution.portions += portions
            if not unit.saw_all_since(unit.gpu.unseen_since):
                attribution.unbilled_gaps.add(unit.gpu.address)
            if tail := self._tail(unit, portions, spare if all_joules else None):
                attribution.tails.append(tail)
                spare -= tail.joules or 0.0
        unbilled = max(0.0, round(spare / board_joules, 12)) if board_joules else 0.0
        for address, joules in all_joules.items():
            attribution.unattributed_joules[address] = joules * unbilled

    def _tail(self, unit: Unit, portions: list[Portion], spare: float | None) -> Tail | None:
        gpu, place = unit.gpu, (unit.gpu.address, unit.load.partition)
        last = self.sole_users.get(place)
        if gpu.read_at is None or (last and gpu.read_at <= last.read_at):
            return None
        self.sole_users.pop(place, None)
        if user := _sole_user(place, gpu.read_at, portions):
            self.sole_users[place] = user
        is_in_sight = gpu.uses is not None and not unit.division.has_unread
        if not last or not is_in_sight or gpu.unseen_since is not None:
            return None
        if any(each.party.owner.id == last.owner.id for each in portions):
            return None
        billed = sum([each.busy_seconds or 0.0 for each in portions])
        return last.tail(gpu.read_at, (unit.load.busy_seconds or 0.0) - billed, spare)

    def _mean_loads(self, units: list[Unit]) -> list[float | None]:
        has_energy = any(unit.gpu.joules for unit in units)
        loads: list[float | None] = []
        for unit in units:
            read_at, seconds = unit.gpu.read_at, unit.load.busy_seconds
            if read_at is None or seconds is None:
                loads.append(None)
                continue
            place = unit.gpu.address, unit.load.partition
            mean = self._means.setdefault(place, MeanLoad(read_at))
            mean.add(read_at, seconds)
            loads.append(mean.take() if has_energy else None)
        return loads

    def _units(self, gpu: GpuLoad) -> list[Unit]:
        sight = self._sights[gpu.address]
        if gpu.uses is None or gpu.read_at is None:
            return [Unit(gpu, load, _UNUSED, (), sight) for load in gpu.units]
        if gpu.read_at != sight.company.read_at:
            works = self._meters[gpu.address].observe(gpu.uses)
            sight = self._sights[gpu.address] = next_sight(sight, works, gpu.read_at)
        return [
            Unit(
                gpu,
                load,
                sight.divisions.get(load.partition, _UNUSED),
                sight.parties.get(load.partition, ()),
                sight,
            )
            for load in gpu.units
        ]


def _sole_user(place: Device, read_at: float, portions: list[Portion]) -> SoleUser | None:
    if not (own := [each for each in portions if each.method == "exclusive"]):
        return None
    ratio = sum([each.utilization_ratio or 0.0 for each in own])
    watts = None if own[0].watts is None else sum([each.watts or 0.0 for each in own])
    return SoleUser(own[0].party.owner, place, read_at, ratio, watts)
