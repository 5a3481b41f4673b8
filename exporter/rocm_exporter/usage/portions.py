"""Each owner's part of one board's figures, for one sample."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from rocm_exporter.model import Frozen, Process
from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.loads import GpuLoad, UnitLoad
from rocm_exporter.usage.parties import Party
from rocm_exporter.usage.shares import Division, proportions
from rocm_exporter.usage.sights import Sight

SHORT_GAP_SECONDS = 60  # within one, a tenant's load is taken to have been what it is now

_Gauges = tuple[float | None, float | None]  # utilization and watts


class Whole(Frozen, frozen=True):
    """What a unit's processes divide among them."""

    division: Division
    utilization_ratio: float | None
    watts: float | None
    sees_all: bool

    def parts(self, share: float, *, is_user: bool, is_gain_known: bool) -> _Gauges:
        # With engine time unknown or out of sight, "no share" may not mean "no work".
        if not is_user and not (self.sees_all and is_gain_known):
            return None, None
        return _times(self.utilization_ratio, share), _times(self.watts, share)


class Portion(Frozen, frozen=True, kw_only=True):
    """One owner's part of one unit. Energy and busy time are those since the last sample."""

    party: Party
    place: Device
    whole: Whole
    method: str | None
    utilization_ratio: float | None
    watts: float | None
    joules: float | None
    busy_seconds: float | None

    def processes(self, container_id: str) -> list[Process]:
        whole, (gpu, partition), processes = self.whole, self.place, []
        # Where nothing tells which of its processes does the work, only their sum means anything.
        is_undivided = self.party.owner.id in whole.division.undivided_owners
        is_undivided = is_undivided and whole.utilization_ratio != 0
        for work in self.party.works:
            use, share = work.use, whole.division.shares.get(work.use.pid, 0.0)
            ratio = watts = None
            if not (share and is_undivided):
                is_gain_known = work.engine_gain is not None
                ratio, watts = whole.parts(share, is_user=work.is_user, is_gain_known=is_gain_known)
            process = Process(
                pid=use.pid,
                name=use.name,
                container_id=container_id,
                gpu=gpu,
                partition=partition,
                memory_used_bytes=use.vram_bytes,
                utilization_ratio=ratio,
                power_watts=watts,
            )
            processes.append(process)
        return processes


class Unit(Frozen, frozen=True):
    gpu: GpuLoad
    load: UnitLoad
    division: Division
    parties: Sequence[Party]
    sight: Sight

    def saw_all_since(self, gap_began_at: float | None) -> bool:
        """Nobody saw who ran during a gap, so it is billed only if the same tenants span it."""
        since = self.sight.company.same_users_since
        return gap_began_at is None or (since is not None and since <= gap_began_at)

    def newcomers(self) -> dict[str, float]:
        """For each tenant that has come since the last reading, how long it can have been here."""
        before, now = self.sight.before, self.sight.company
        if before.read_at is None or now.read_at is None or now.present <= before.present:
            return {}
        starts: dict[str, float] = {}
        for party in self.parties:
            if (owner := party.owner.id, self.load.partition) not in before.present:
                starts[owner] = min(party.started_at, starts.get(owner, math.inf))
        if not before.users:  # then one that is older than the step has had all of it
            starts = {owner: at for owner, at in starts.items() if at > before.read_at}
        return {o: max(0.0, now.read_at - max(at, before.read_at)) for o, at in starts.items()}

    @property
    def may_be_in_use(self) -> bool:
        return bool(self.division.shares) or self.gpu.uses is None or self.division.has_unread


def portions_by_unit(units: list[Unit], means: list[float | None]) -> list[list[Portion]]:
    """The units are those of one board."""
    gpus = {unit.gpu.address: unit.gpu for unit in units}.values()
    all_watts = [gpu.watts for gpu in gpus if gpu.watts is not None]
    all_joules = [gpu.joules for gpu in gpus if gpu.joules is not None]
    power_parts = _parts(units, [unit.load.utilization_ratio for unit in units])
    energy_parts = _parts(units, means)
    gaps = [gpu.unseen_since for gpu in gpus if gpu.joules and gpu.unseen_since is not None]
    by_unit = []
    for index, unit in enumerate(units):
        watts = sum(all_watts) * power_parts.get(index, 0.0) if all_watts else None
        joules = sum(all_joules) * energy_parts.get(index, 0.0) if all_joules else None
        # With no load to go by, even a unit's only user gets a guess at its part of the board.
        guessed = unit.load.utilization_ratio is None and len(power_parts) > 1
        portions = _portions(unit, watts, joules, is_guess=guessed)
        by_unit.append(_as_far_as_seen(unit, portions, min(gaps, default=None)))
    return by_unit


def _as_far_as_seen(unit: Unit, portions: list[Portion], energy_gap: float | None) -> list[Portion]:
    """Takes away what was, or may have been, used before a tenant came. That is nobody's."""
    newcomers, busy_gap = unit.newcomers(), unit.gpu.unseen_since
    if not newcomers and unit.saw_all_since(energy_gap) and unit.saw_all_since(busy_gap):
        return portions

    def own(
        amount: float | None, rate: float | None, owner: str, gap: float | None
    ) -> float | None:
        if not amount:
            return amount
        if unit.saw_all_since(gap):
            seconds = newcomers.get(owner)
        else:
            is_short = (unit.gpu.read_at or 0) - (gap or 0) <= SHORT_GAP_SECONDS
            seconds = newcomers.get(owner, 0.0) if is_short else 0.0
        return amount if seconds is None else min(amount, (rate or 0.0) * seconds)

    return [
        replace(
            each,
            joules=own(each.joules, each.watts, each.party.owner.id, energy_gap),
            busy_seconds=own(
                each.busy_seconds, each.utilization_ratio, each.party.owner.id, busy_gap
            ),
        )
        for each in portions
    ]


def _portions(
    unit: Unit, watts: float | None, joules: float | None, *, is_guess: bool
) -> list[Portion]:
    """Divides the unit's figures among the owners of its processes."""
    division, ratio, sees_all = unit.division, unit.load.utilization_ratio, unit.gpu.uses_complete
    method, busy_seconds = "even" if is_guess else division.method, unit.load.busy_seconds
    if division.has_unread:
        ratio = watts = joules = busy_seconds = None
    whole, portions = Whole(division, ratio, watts, sees_all), []
    for party in unit.parties:
        share, is_counted = party.share, party.is_user or sees_all
        gauges = whole.parts(share, is_user=party.is_user, is_gain_known=party.is_gain_known)
        portion = Portion(
            party=party,
            place=(unit.gpu.address, unit.load.partition),
            whole=whole,
            method=method if party.is_user else None,
            utilization_ratio=gauges[0],
            watts=gauges[1],
            joules=_times(joules, share) if is_counted else None,
            busy_seconds=_times(busy_seconds, share) if is_counted else None,
        )
        portions.append(portion)
    return portions


def _times(amount: float | None, share: float) -> float | None:
    return None if amount is None else amount * share


def _parts(units: list[Unit], loads: list[float | None]) -> dict[int, float]:
    """Each unit's part of the board: by load, or else equally among those that may be in use."""
    if len(units) > 1 and None not in loads and any(loads):
        return proportions({index: load or 0.0 for index, load in enumerate(loads)})
    in_use = [index for index, unit in enumerate(units) if unit.may_be_in_use]
    return proportions(dict.fromkeys(in_use, 1.0))
