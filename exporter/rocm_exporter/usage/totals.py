"""From deltas and spans to the snapshot's containers, processes and holds.

Only this step knows `max_containers`: past it, tenants share the series of `other`.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rocm_exporter.model import Container, Feature, Hold, Process, Usage
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import key_of
from rocm_exporter.usage.holds import Holdings
from rocm_exporter.usage.types import HoldSpan, UsageDelta, known_sum

RETENTION_SECONDS = 300  # so that a counter's last increase is scraped
UNWATCHED_SECONDS = 86400  # on a GPU that cannot be read, where its container may be running still
ENDED_PIDS = 64  # that are remembered on each device
MAX_ENDED_HOLDS = 1000  # past so many series, a job that is only known once it has ended gets none
OTHER = Container(id="other")


class UsageTotal(msgspec.Struct, kw_only=True):
    """One container's counters on one device."""

    start_time: float
    seen_at: float
    joules: float | None = None
    busy_seconds: float | None = None
    evicted_milliseconds: int = 0
    evicted_by_pid: dict[int, int] = {}  # each process's own total, when it was last added


class HoldTotal(msgspec.Struct, kw_only=True):
    start_time: float
    seen_at: float
    seconds: float = 0.0
    excess: float = 0.0  # of those, what was taken back; a counter cannot fall, so it waits
    latest: tuple[float, float] | None = None  # the start and end of its last unbroken holding


class TotalsState(msgspec.Struct, kw_only=True):
    """It is part of the checkpoint."""

    usage: dict[str, dict[Device, UsageTotal]] = {}  # by container
    holds: dict[tuple[str, Device], HoldTotal] = {}  # by holder's key
    unattributed_joules: dict[str, float] = {}  # by GPU


class UsageTotals:
    """Keeps the counters that have series. It changes `state` in place.

    An earlier run's counters get series again once their container is seen, if that is in time.
    """

    def __init__(self, state: TotalsState, max_containers: int, now: float) -> None:
        self._state, self._max_containers = state, max_containers
        self._made_at = now
        self._start_times: dict[str, float] = {}  # of the containers that have series
        self._summed: dict[str, float] = {}  # the tenants in OTHER, with when each was last seen
        self._holders: dict[tuple[str, Device], Container] = {}  # of the holds that have names
        for total in state.holds.values():
            total.seen_at = now

    @property
    def container_ids(self) -> Collection[str]:
        return self._start_times.keys()

    @property
    def features(self) -> dict[str, Feature]:
        detail = f"past {self._max_containers} containers, the rest are summed as {OTHER.id!r}"
        is_full = OTHER.id in self._start_times
        return {"container_limit": Feature(False, detail) if is_full else Feature(True)}

    def unattributed_joules(self, gpu: str) -> float:
        return self._state.unattributed_joules.get(gpu, 0.0)

    def add_deltas(
        self,
        deltas: Sequence[UsageDelta],
        names: Mapping[str, Container],
        watched: Collection[str],
        now: float,
        wall: float,
    ) -> tuple[tuple[Container, ...], tuple[Process, ...]]:
        """`names` are by tenant, and `watched` has the GPUs whose processes can be seen."""
        self._expire(deltas, watched, now)
        present: dict[str, dict[Device, list[UsageDelta]]] = defaultdict(dict)
        processes: list[Process] = []
        for delta in deltas:
            if not delta.tenant:
                gpu = delta.device.gpu
                joules = self.unattributed_joules(gpu) + (delta.joules or 0.0)
                self._state.unattributed_joules[gpu] = joules
                continue
            own_id = self._series_of(delta.tenant.id, now, wall)
            totals = self._state.usage[own_id]
            if delta.device not in totals:
                totals[delta.device] = UsageTotal(start_time=wall, seen_at=now)
            _add(totals[delta.device], delta, now)
            if delta.gauges:
                present[own_id].setdefault(delta.device, []).append(delta)
                processes += (
                    each if each.container_id == own_id else replace(each, container_id=own_id)
                    for each in delta.gauges.processes
                )
        containers = (
            self._container(OTHER if key == OTHER.id else names[key], present[key], watched, now)
            for key in self._start_times
            if any(_is_recent(total, now) for total in self._state.usage[key].values())
        )
        return tuple(containers), tuple(processes)

    def add_holdings(self, holdings: Holdings, now: float, wall: float) -> tuple[Hold, ...]:
        self._add_spans(holdings, now, wall)
        current = {
            self._touch_hold(holder, device, now, wall)
            for holder, device in holdings.current
            if holder.named
        }
        self._follow_latest(holdings.spans, current)
        holds = []
        for (key, device), total in list(self._state.holds.items()):
            has_ended = (key, device) not in current
            if has_ended and (key, device) in holdings.unanswered and key not in self._summed:
                continue  # withheld: its source is silent, and may yet say that it has held on
            if not _is_recent(total, now):
                del self._state.holds[key, device]
                self._holders.pop((key, device), None)
            elif holder := self._holders.get((key, device)):
                since, until = total.latest or (total.seen_at, total.seen_at)
                hold = Hold(
                    holder=replace(holder, running=False) if has_ended else holder,
                    gpu=device.gpu,
                    partition=device.partition,
                    held_seconds=total.seconds,
                    start_time=total.start_time,
                    has_ended=has_ended,
                    held_since=wall - (now - since),
                    end_time=wall - (now - until) if has_ended else None,
                )
                holds.append(hold)
        return tuple(holds)

    def _add_spans(self, holdings: Holdings, now: float, wall: float) -> None:
        totals, gains = self._state.holds, defaultdict[tuple[str, Device], float](float)
        current = {(key_of(holder), device) for holder, device in holdings.current}
        for span in holdings.spans:
            if not (holder := span.holder) or not span.is_available:
                continue
            hold_id = key_of(holder), span.device
            if span.seconds > 0:
                is_backlog = hold_id not in totals and hold_id not in current
                if is_backlog and len(totals) >= MAX_ENDED_HOLDS:
                    holder = OTHER
                hold_id = self._touch_hold(holder, span.device, now, wall - (now - span.start))
            gains[hold_id] += span.seconds
        for hold_id, gain in gains.items():
            if total := totals.get(hold_id):
                net = gain - total.excess
                total.seconds, total.excess = total.seconds + max(net, 0.0), max(-net, 0.0)

    def _follow_latest(
        self, spans: Sequence[HoldSpan], current: Collection[tuple[str, Device]]
    ) -> None:
        """What is taken back comes first, since it may be booked anew in the same sample."""
        for span in sorted(spans, key=lambda span: (span.seconds > 0, span.start)):
            if not span.holder:
                continue
            hold_id = key_of(self._counted_as(span.holder)), span.device
            # One that holds on has only lost a part to another holder.
            if (total := self._state.holds.get(hold_id)) and (
                span.seconds > 0 or (span.seconds < 0 and hold_id not in current)
            ):
                total.latest = _with_span(total.latest or (span.start, span.start), span)

    def _series_of(self, tenant_id: str, now: float, wall: float) -> str:
        """The id under which the tenant is counted. It opens those series if they are new."""
        opened, own_id = self._start_times, tenant_id
        if own_id not in opened and len(opened) - (OTHER.id in opened) >= self._max_containers:
            own_id, self._summed[tenant_id] = OTHER.id, now
        if own_id not in opened:
            self._summed.pop(own_id, None)
            restored = self._state.usage.setdefault(own_id, {}).values()
            opened[own_id] = min([wall, *(total.start_time for total in restored)])
            for total in restored:
                total.seen_at = now
        return own_id

    def _expire(self, deltas: Sequence[UsageDelta], watched: Collection[str], now: float) -> None:
        opened, usage = self._start_times, self._state.usage
        in_use = {
            (delta.tenant.id if delta.tenant.id in opened else OTHER.id, delta.device)
            for delta in deltas
            if delta.tenant and delta.gauges
        }
        for own_id, totals in list(usage.items()):
            if own_id not in opened:
                if now - self._made_at > RETENTION_SECONDS:
                    del usage[own_id]
                continue
            for device, total in list(totals.items()):
                kept_for = RETENTION_SECONDS if device.gpu in watched else UNWATCHED_SECONDS
                if now - total.seen_at > kept_for and (own_id, device) not in in_use:
                    del totals[device]
            if not totals:
                del usage[own_id], opened[own_id]
        self._summed = {k: at for k, at in self._summed.items() if now - at <= RETENTION_SECONDS}

    def _container(
        self,
        names: Container,
        present: Mapping[Device, Sequence[UsageDelta]],
        watched: Collection[str],
        now: float,
    ) -> Container:
        totals = self._state.usage[names.id]
        usage = [_present_usage(totals[device], deltas) for device, deltas in present.items()]
        usage += [
            _counters(device, total)
            for device, total in totals.items()
            if device not in present and device.gpu in watched and _is_recent(total, now)
        ]
        return replace(
            names,
            # Where we cannot look, it may well be running still.
            running=bool(present) or any(device.gpu not in watched for device in totals),
            start_time=self._start_times[names.id],
            usage=tuple(usage),
        )

    def _counted_as(self, holder: Container) -> Container:
        if holder.id in self._summed:  # held time without its busy time would pass for idle
            return OTHER
        return Container(id=HOST) if holder.id == HOST else holder  # only bills tell users apart

    def _touch_hold(
        self, holder: Container, device: Device, now: float, start_time: float
    ) -> tuple[str, Device]:
        holder = self._counted_as(holder)
        key = key_of(holder)
        if holder.named:
            self._holders[key, device] = holder
        total = HoldTotal(start_time=start_time, seen_at=now)
        self._state.holds.setdefault((key, device), total).seen_at = now
        return key, device


def _with_span(holding: tuple[float, float], span: HoldSpan) -> tuple[float, float]:
    start, end = holding
    if span.seconds < 0:
        return (start, max(start, min(end, span.start))) if span.end >= end else holding
    if span.start > end:
        return span.start, span.end
    return (min(start, span.start), max(end, span.end)) if span.end >= start else holding


def _is_recent(total: UsageTotal | HoldTotal, now: float) -> bool:
    return now - total.seen_at <= RETENTION_SECONDS


def _add(total: UsageTotal, delta: UsageDelta, now: float) -> None:
    total.seen_at = now
    total.joules = known_sum([total.joules, delta.joules])
    total.busy_seconds = known_sum([total.busy_seconds, delta.busy_seconds])


def _add_evictions(total: UsageTotal, by_pid: dict[int, int]) -> None:
    """Sums the processes' own totals, and keeps the part of those that have ended."""
    known = total.evicted_by_pid
    if by_pid.items() <= known.items():
        return
    for pid, milliseconds in by_pid.items():
        gain = milliseconds - known.get(pid, 0)
        total.evicted_milliseconds += gain if gain >= 0 else milliseconds  # a reused PID
    # One that is out of sight for a sample must not count anew.
    total.evicted_by_pid = by_pid if len(known) > len(by_pid) + ENDED_PIDS else known | by_pid


def _counters(device: Device, total: UsageTotal) -> Usage:
    return Usage(
        gpu=device.gpu,
        partition=device.partition,
        energy_joules=total.joules,
        busy_seconds=total.busy_seconds,
        evicted_seconds=total.evicted_milliseconds / 1000 if total.evicted_by_pid else None,
        start_time=total.start_time,
    )


def _present_usage(total: UsageTotal, deltas: Sequence[UsageDelta]) -> Usage:
    """There are several deltas only where tenants share the series."""
    gauges = [delta.gauges for delta in deltas if delta.gauges]
    _add_evictions(total, {p: ms for each in gauges for p, ms in each.evicted_milliseconds.items()})
    utilization = known_sum([each.utilization_ratio for each in gauges])
    has_energy = any(delta.joules is not None for delta in deltas)
    has_load = any(delta.busy_seconds is not None for delta in deltas)
    return replace(
        _counters(deltas[0].device, total),
        method=next((delta.method for delta in deltas if delta.method), None),
        memory_used_bytes=known_sum([each.memory_bytes for each in gauges]),
        gtt_used_bytes=known_sum([each.gtt_bytes for each in gauges]),
        utilization_ratio=None if utilization is None else round(utilization, 6),
        power_watts=known_sum([each.watts for each in gauges]),
        # A counter that stood still for lack of a reading would pass for an idle container.
        energy_joules=total.joules if has_energy else None,
        busy_seconds=total.busy_seconds if has_load else None,
    )
