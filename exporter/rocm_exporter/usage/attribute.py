"""From each board's load to its tenants' deltas. What nobody was seen to cause is unattributed.

A board's energy is divided among its devices by their load, and each device's figures among its
tenants by their shares. Three rules then keep one tenant from paying for another: a newcomer pays
only from its start, a gap in sampling is billed only if the same users span it, and a device's
only user pays for the work between its last reading and its exit.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_exporter.model import Frozen, Process
from rocm_exporter.tenants.cgroups import Tenant
from rocm_exporter.tenants.devices import Device
from rocm_exporter.usage.board_power import PowerDivider, PowerPart
from rocm_exporter.usage.shares import (
    EVEN,
    EXCLUSIVE,
    DeviceShares,
    ShareMeter,
    TenantShare,
)
from rocm_exporter.usage.types import (
    Coverage,
    DeviceLoad,
    GpuLoad,
    TenantGauges,
    UnixUse,
    UsageDelta,
    gpu_fraction,
    known_sum,
    known_times,
)

SHORT_GAP_SECONDS = 60  # within one, a tenant's load is taken to have been what it is now

_Tenancy = tuple[str, int | None]  # a tenant's id and a partition
_UNUSED = DeviceShares()


class TenantSet(Frozen, frozen=True, kw_only=True):
    """Who was on a GPU at one reading."""

    read_at: float | None = None
    users: frozenset[_Tenancy] = frozenset()
    present: frozenset[_Tenancy] = frozenset()  # with those that only keep memory
    same_users_since: float | None = None


class SoleUser(Frozen, frozen=True, kw_only=True):
    """The one user of a device, as it was last seen."""

    tenant: Tenant
    read_at: float
    utilization_ratio: float
    watts: float | None
    started_at: float = 0.0
    unix_uses: Mapping[int, UnixUse] = {}


class AttributionState(msgspec.Struct, kw_only=True):
    """Of one GPU. It is part of the checkpoint."""

    read_at: float | None = None
    partitions: int = 0
    watched_since: float | None = None
    tenants: TenantSet = TenantSet()
    sole_users: dict[int | None, SoleUser] = {}  # by partition


class Attribution(NamedTuple):
    deltas: Sequence[UsageDelta] = ()
    coverage: Mapping[str, Coverage] = {}  # by GPU


class Attributor:
    """Divides each sample. It changes `states`, which are by GPU, in place."""

    def __init__(
        self,
        states: dict[str, AttributionState],
        longest_step: float,
        cgroup_patterns: tuple[str, ...],
    ) -> None:
        self._states = states
        self._longest_step, self._cgroup_patterns = longest_step, cgroup_patterns
        self._gpus: dict[str, _GpuAttributor] = {}
        self._power = PowerDivider()

    def attribute(self, loads: Sequence[GpuLoad]) -> Attribution:
        boards: dict[str, list[_GpuAttributor]] = defaultdict(list)
        for load in loads:
            if not (gpu := self._gpus.get(load.address)):
                state = self._states.setdefault(load.address, AttributionState())
                gpu = _GpuAttributor(state, self._longest_step, self._cgroup_patterns)
                self._gpus[load.address] = gpu
            gpu.begin_sample(load)
            boards[load.board].append(gpu)
        deltas = [delta for gpus in boards.values() for delta in _board_deltas(gpus, self._power)]
        coverage = {load.address: self._gpus[load.address].coverage() for load in loads}
        return Attribution(deltas, coverage)


class _GpuAttributor:
    """One GPU's part in a sample, which runs from `begin_sample` to `end_sample`."""

    load: GpuLoad

    def __init__(
        self, state: AttributionState, longest_step: float, cgroup_patterns: tuple[str, ...]
    ) -> None:
        self._state, self._longest_step = state, longest_step
        self._meter = ShareMeter(cgroup_patterns)
        self._shares: Mapping[int | None, DeviceShares] = {}  # by partition
        self._newcomers: Mapping[_Tenancy, float] = {}  # how long each can have been here
        self._start = self._end = 0.0  # of the time that the sample's figures cover

    def begin_sample(self, load: GpuLoad) -> None:
        self.load, state = load, self._state
        if load.read_at is None:
            return
        self._start = self._end = load.read_at
        if state.read_at is None or load.read_at > state.read_at:
            state.partitions = sum(device.partition is not None for device in load.devices)
            starts = (load.unseen_since, state.read_at, load.read_at)
            self._start = next(start for start in starts if start is not None)
        if load.uses is not None and load.read_at != state.tenants.read_at:
            self._shares = self._meter.read(load.uses, load.devices)
            tenants = _next_tenants(state.tenants, self._shares, load.read_at)
            self._newcomers = _newcomers(state.tenants, self._shares, load.read_at)
            state.tenants = tenants

    def end_sample(self, deltas: Sequence[UsageDelta], spare_part: float) -> UsageDelta:
        """What the GPU's `deltas` leave over, with that part of its energy."""
        load, state, seconds = self.load, self._state, self._end - self._start
        billed = sum((each.busy_seconds or 0.0) * each.gpu_fraction for each in deltas)
        is_gap = load.unseen_since is not None  # which the hardware's counters have filled
        is_measured = is_gap or (load.busy_seconds is not None and seconds <= self._longest_step)
        if state.read_at is None or self._end > state.read_at:
            # Work in a gap with nobody at either end is of a job that came and went.
            is_work_unseen = is_gap and bool(load.busy_seconds) and not billed
            is_unbroken = is_measured and self._saw_all(load.unseen_since) and not is_work_unseen
            if not self._is_watched:
                state.watched_since = None
            elif state.watched_since is None or not is_unbroken:
                state.watched_since = self._end
            state.read_at = self._end
        return UsageDelta(
            tenant=None,
            device=Device(load.address, None),
            start=self._start,
            end=self._end,
            busy_seconds=(load.busy_seconds or 0.0) - billed,
            joules=known_times(load.joules, spare_part),
            measured_seconds=seconds if is_measured else 0.0,
        )

    def coverage(self) -> Coverage:
        return Coverage(
            partitions=self._state.partitions,
            processes_read_at=None if self.load.uses is None else self.load.read_at,
            watched_since=self._state.watched_since if self._is_watched else None,
            is_available=self.load.is_available,
        )

    def may_be_in_use(self, device: DeviceLoad) -> bool:
        shares = self._shares_of(device)
        return self.load.uses is None or shares.method is not None or shares.has_unread

    def tenant_deltas(self, device: DeviceLoad, power: PowerPart) -> list[UsageDelta]:
        """Of the tenants that are on the device."""
        shares, deltas = self._shares_of(device), []
        method = EVEN if power.is_guess else shares.method
        if shares.has_unread:
            device, power = DeviceLoad(device.partition), power._replace(watts=None, joules=None)
        for own in shares.tenants:
            gauges, is_user = _gauges(own, self.load, device, power.watts), own.is_user
            busy_seconds = joules = None
            if is_user or self.load.uses_complete:
                stayed = self._newcomers.get((own.tenant.id, device.partition))
                busy_seconds = _at_most(
                    known_times(device.busy_seconds, own.share),
                    gauges.utilization_ratio,
                    self._billable_seconds(stayed, self.load.unseen_since),
                )
                joules = _at_most(
                    known_times(power.joules, own.share),
                    gauges.watts,
                    self._billable_seconds(stayed, power.unseen_since),
                )
            own_method = method if is_user else None
            deltas.append(self._delta(own, device, power, own_method, busy_seconds, joules, gauges))
        return deltas

    def leavers_delta(
        self, device: DeviceLoad, power: PowerPart, deltas: Sequence[UsageDelta], spare: float
    ) -> UsageDelta | None:
        """Of the device's only user, if it has left. `spare` is the board's unbilled energy.

        It is taken to have gone on at its last rate, for as long as the unbilled work lasts.
        """
        load, sole_users = self.load, self._state.sole_users
        last = sole_users.get(device.partition)
        if load.read_at is None or (last and load.read_at <= last.read_at):
            return None
        sole_users.pop(device.partition, None)
        if user := _sole_user(deltas, load.read_at):
            sole_users[device.partition] = user
        is_seen = load.uses is not None and not self._shares_of(device).has_unread
        if not last or not last.utilization_ratio or not is_seen:
            return None
        has_left = all(each.tenant and each.tenant.id != last.tenant.id for each in deltas)
        unbilled = (device.busy_seconds or 0.0) - sum(each.busy_seconds or 0.0 for each in deltas)
        if not has_left or unbilled <= 0 or load.unseen_since is not None:
            return None
        seconds = min(unbilled / last.utilization_ratio, load.read_at - last.read_at)
        joules = None
        if power.joules is not None and last.watts is not None:
            joules = max(0.0, min(spare, last.watts * seconds))
        busy_seconds = last.utilization_ratio * seconds
        return self._delta(last, device, power, EXCLUSIVE, busy_seconds, joules, None)

    @property
    def _is_watched(self) -> bool:
        """While nobody's share can be told, a holder must not seem idle."""
        has_unread = any(shares.has_unread for shares in self._shares.values())
        return self.load.uses is not None and self.load.busy_seconds is not None and not has_unread

    def _shares_of(self, device: DeviceLoad) -> DeviceShares:
        return _UNUSED if self.load.uses is None else self._shares.get(device.partition, _UNUSED)

    def _saw_all(self, gap_began_at: float | None) -> bool:
        """Nobody saw who ran during a gap, unless the same users span it."""
        since = self._state.tenants.same_users_since
        return gap_began_at is None or (since is not None and since <= gap_began_at)

    def _billable_seconds(self, stayed: float | None, gap_began_at: float | None) -> float | None:
        """None if the tenant pays for the whole step. `stayed` is a newcomer's time here."""
        if gap_began_at is None or self._saw_all(gap_began_at):
            return stayed
        return (stayed or 0.0) if self._end - gap_began_at <= SHORT_GAP_SECONDS else 0.0

    def _delta(
        self,
        user: TenantShare | SoleUser,
        load: DeviceLoad,
        power: PowerPart,
        method: str | None,
        busy_seconds: float | None,
        joules: float | None,
        gauges: TenantGauges | None,
    ) -> UsageDelta:
        device = Device(self.load.address, load.partition)
        return UsageDelta(
            tenant=user.tenant,
            device=device,
            start=self._start,
            end=self._end,
            busy_seconds=busy_seconds,
            joules=joules,
            gpu_fraction=gpu_fraction(device, self._state.partitions),
            method=method,
            shares_power=power.is_shared,
            gauges=gauges,
            started_at=user.started_at,
            unix_uses=user.unix_uses,
        )


def _board_deltas(gpus: Sequence[_GpuAttributor], divider: PowerDivider) -> Iterator[UsageDelta]:
    devices = [(gpu, device) for gpu in gpus for device in gpu.load.devices]
    in_use = [index for index, (gpu, device) in enumerate(devices) if gpu.may_be_in_use(device)]
    parts = list(zip(devices, divider.divide([gpu.load for gpu in gpus], in_use), strict=True))
    by_device = [gpu.tenant_deltas(device, power) for (gpu, device), power in parts]
    joules = sum(gpu.load.joules or 0.0 for gpu in gpus)
    spare = joules - sum(each.joules or 0.0 for deltas in by_device for each in deltas)
    by_gpu: dict[_GpuAttributor, list[UsageDelta]] = defaultdict(list)
    for ((gpu, device), power), deltas in zip(parts, by_device, strict=True):
        by_gpu[gpu] += deltas
        if last := gpu.leavers_delta(device, power, deltas, spare):
            by_gpu[gpu].append(last)
            spare -= last.joules or 0.0
    spare_part = max(0.0, round(spare / joules, 12)) if joules else 0.0
    for gpu, deltas in by_gpu.items():
        if gpu.load.read_at is not None:
            yield from deltas
            yield gpu.end_sample(deltas, spare_part)


def _next_tenants(
    before: TenantSet, shares: Mapping[int | None, DeviceShares], read_at: float
) -> TenantSet:
    found = {(own.tenant.id, part): own for part, each in shares.items() for own in each.tenants}
    users = frozenset(tenancy for tenancy, own in found.items() if own.is_user)
    is_same = before.read_at is not None and users == before.users
    return TenantSet(
        read_at=read_at,
        users=users,
        present=frozenset(found),
        same_users_since=before.same_users_since if is_same else read_at,
    )


def _newcomers(
    before: TenantSet, shares: Mapping[int | None, DeviceShares], read_at: float
) -> dict[_Tenancy, float]:
    """For each tenant that has come since the last reading, how long it can have been here."""
    if before.read_at is None:
        return {}
    starts = {
        (own.tenant.id, partition): own.started_at
        for partition, each in shares.items()
        for own in each.tenants
        if (own.tenant.id, partition) not in before.present
    }
    if not before.users:  # then one that is older than the step has had all of it
        starts = {tenancy: at for tenancy, at in starts.items() if at > before.read_at}
    return {tenancy: max(0.0, read_at - max(at, before.read_at)) for tenancy, at in starts.items()}


def _gauges(
    own: TenantShare, gpu: GpuLoad, device: DeviceLoad, watts: float | None
) -> TenantGauges:
    ratio, processes, is_known = device.utilization_ratio, [], False
    for sample in own.processes:
        use, share = sample.use, own.by_pid.get(sample.use.pid, 0.0)
        # With engine time unknown or out of sight, "no share" may not mean "no work".
        has_figures = sample.is_user or (gpu.uses_complete and sample.engine_gain is not None)
        is_known |= has_figures
        if share and own.is_undivided and ratio != 0:  # only the tenant's sum means anything
            has_figures = False
        process = Process(
            pid=use.pid,
            name=use.name,
            container_id=own.tenant.id,
            gpu=gpu.address,
            partition=device.partition,
            memory_used_bytes=use.vram_bytes,
            utilization_ratio=known_times(ratio, share) if has_figures else None,
            power_watts=known_times(watts, share) if has_figures else None,
        )
        processes.append(process)
    uses = [sample.use for sample in own.processes]
    return TenantGauges(
        utilization_ratio=known_times(ratio, own.share) if is_known else None,
        watts=known_times(watts, own.share) if is_known else None,
        memory_bytes=known_sum([use.vram_bytes for use in uses]),
        gtt_bytes=known_sum([use.gtt_bytes for use in uses]),
        evicted_milliseconds={
            use.pid: use.evicted_milliseconds
            for use in uses
            if use.evicted_milliseconds is not None
        },
        processes=processes,
    )


def _sole_user(deltas: Sequence[UsageDelta], read_at: float) -> SoleUser | None:
    for delta in deltas:
        if delta.method == EXCLUSIVE and delta.tenant and delta.gauges:
            ratio, watts = delta.gauges.utilization_ratio or 0.0, delta.gauges.watts
            return SoleUser(
                tenant=delta.tenant,
                read_at=read_at,
                utilization_ratio=ratio,
                watts=watts,
                started_at=delta.started_at,
                unix_uses=delta.unix_uses,
            )
    return None


def _at_most(amount: float | None, rate: float | None, seconds: float | None) -> float | None:
    """No more than its present rate gives in that time."""
    return amount if not amount or seconds is None else min(amount, (rate or 0.0) * seconds)
