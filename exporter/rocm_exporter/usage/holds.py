"""From who has each device to spans of held time. No moment of a device is booked twice.

A Slurm job's record says it exactly. Else Docker or the kubelet say who was given the device.
Where nobody was, those who keep memory on it hold it.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec

from rocm_exporter.model import Container, Frozen
from rocm_exporter.tenants.cgroups import HOST
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import Holders, HoldersReading
from rocm_exporter.usage.types import Coverage, HoldSpan, UsageDelta

UNANSWERED_SECONDS = 60  # then a source's last answer no longer says that a device is given

Stretch = tuple[float, float]  # its start and its end
_Names = dict[tuple[str, Device], Container]  # by a holder's key


class HolderKeys(Frozen, frozen=True):
    """A reading, less the holders' names."""

    at: float
    by_device: Mapping[Device, tuple[str, ...]]


class HoldState(msgspec.Struct, kw_only=True):
    """It is part of the checkpoint."""

    allocations: dict[str, HolderKeys] = {}  # each source's last reading
    memory: dict[str, HolderKeys] = {}  # each GPU's
    inferred_until: dict[Device, float] = {}  # how far those have been booked


class JobHolds(NamedTuple):
    """What Slurm's records say at one sample."""

    spans: Sequence[HoldSpan]  # those that are new
    earlier_spans: Sequence[HoldSpan]  # the same, of jobs that ran before this boot
    running: Holders
    running_since: Mapping[Device, float]  # when the first of those began


class Holdings(NamedTuple):
    spans: Sequence[HoldSpan]  # those that are new
    current: Sequence[tuple[Container, Device]]
    last_reported: frozenset[tuple[str, Device]]  # by any source, even one that is now silent


class _Bounds(NamedTuple):
    """By device, the times outside which a source has no say."""

    booked_until: Mapping[Device, float] = {}
    taken_since: Mapping[Device, float] = {}  # by a source that knows better


class HoldTracker:
    """Follows the sources from reading to reading. It changes `state` in place."""

    def __init__(self, state: HoldState, longest_step: float, now: float) -> None:
        self._state, self._longest_step = state, longest_step
        self._answered_at = dict.fromkeys(state.allocations, now)
        self._booked_until: dict[Device, float] = {}
        self._names: _Names = {}  # of the holders in the last readings

    def follow(
        self,
        jobs: JobHolds,
        allocations: Mapping[str, HoldersReading],
        memory: Mapping[str, HoldersReading],
        now: float,
    ) -> Holdings:
        """The allocations are by source, and the memory by GPU."""
        state = self._state
        spans = [rest for span in jobs.spans if (rest := self._not_yet_booked(span))]
        self._note_booked(span for span in spans if span.device not in jobs.running_since)
        booked_before = dict(self._booked_until)

        self._answered_at |= dict.fromkeys(allocations, now)
        bounds = _Bounds(self._booked_until, jobs.running_since)
        given_spans = self._advance(state.allocations, allocations, bounds)
        given = [
            state.allocations[source]
            for source, at in self._answered_at.items()
            if now - at < UNANSWERED_SECONDS
        ]

        given_since = {device: -math.inf for each in given for device in each.by_device}
        given_since |= {s.device: s.start for s in given_spans if s.device in given_since}
        bounds = _Bounds(
            self._booked_until | {device: booked_before.get(device, 0.0) for device in given_since},
            {**jobs.running_since, **given_since},
        )
        spans += given_spans + self._advance(state.memory, memory, bounds)

        readings = (*given, *(state.memory[gpu] for gpu in memory))
        current = [(_named(key, device, self._names), device) for key, device in _keys_in(readings)]
        current += [(job, device) for device, own in jobs.running.items() for job in own.values()]
        reported = frozenset(_keys_in((*state.allocations.values(), *state.memory.values())))
        self._names = {hold: names for hold, names in self._names.items() if hold in reported}
        return Holdings(spans, current, reported)

    def _not_yet_booked(self, span: HoldSpan) -> HoldSpan | None:
        """A job whose record comes late, as with no prolog, has been billed by its memory."""
        until = self._state.inferred_until.get(span.device, -math.inf)
        # A smaller overlap is only the guess at when the last holder left.
        if span.seconds < 0 or until - span.start <= self._longest_step / 2:
            return span
        if until >= span.end:
            return None
        part = (span.end - until) / (span.end - span.start)
        return HoldSpan(span.holder, span.device, until, span.end, span.seconds * part)

    def _advance(
        self, last: dict[str, HolderKeys], readings: Mapping[str, HoldersReading], bounds: _Bounds
    ) -> list[HoldSpan]:
        """Moves each source on to its new reading, and returns the spans up to there."""
        spans: list[HoldSpan] = []
        for source, reading in readings.items():
            before = last.get(source)
            if before and reading.at <= before.at:
                continue
            after = last[source] = self._keys_of(reading, bounds)
            if before:
                half = min(after.at - before.at, self._longest_step) / 2
                new = list(_spans(before, after, reading.started_at, half, bounds, self._names))
                self._note_booked(new)
                self._state.inferred_until |= {s.device: self._booked_until[s.device] for s in new}
                spans += new
        return spans

    def _keys_of(self, reading: HoldersReading, bounds: _Bounds) -> HolderKeys:
        """It keeps their names, and leaves out the devices that a better source has."""
        by_device = {}
        for device, holders in reading.holders.items():
            if reading.at < bounds.taken_since.get(device, math.inf):
                by_device[device] = tuple(holders)
                self._names |= {(key, device): each for key, each in holders.items() if each.named}
        return HolderKeys(reading.at, by_device)

    def _note_booked(self, spans: Iterable[HoldSpan]) -> None:
        for span in spans:
            self._booked_until[span.device] = max(span.end, self._booked_until.get(span.device, 0))


def memory_readings(
    deltas: Iterable[UsageDelta], coverage: Mapping[str, Coverage], names: Mapping[str, Container]
) -> dict[str, HoldersReading]:
    """For each GPU whose processes are seen, who keeps memory on it. `names` are by tenant."""
    holders: dict[str, dict[Device, dict[str, Container]]] = defaultdict(dict)
    started_at: dict[str, dict[str, float]] = defaultdict(dict)
    for delta in deltas:
        tenant, gauges, gpu = delta.tenant, delta.gauges, delta.device.gpu
        if tenant and tenant.id != HOST and gauges and gauges.memory_bytes:
            holders[gpu].setdefault(delta.device, {})[tenant.id] = names[tenant.id]
            started_at[gpu][tenant.id] = gauges.started_at
    return {
        gpu: HoldersReading(each.processes_read_at, holders[gpu], started_at[gpu])
        for gpu, each in coverage.items()
        if each.processes_read_at is not None
    }


def spans_until_reboot(state: HoldState, sampled_at: float, interval: float) -> list[HoldSpan]:
    """A reboot has ended these holds, on average half an interval after the last sample."""
    spans: list[HoldSpan] = []
    for last in (*state.allocations.values(), *state.memory.values()):
        end = min(sampled_at, last.at + interval) + interval / 2  # a silent source earns no more
        spans += _spans(last, HolderKeys(end, last.by_device), {}, 0.0, _Bounds(), {})
    return spans


def own_part(own: Stretch, others: Sequence[Stretch]) -> float:
    """The seconds of a stretch, with each moment divided among all who hold it."""
    start, end = own
    cuts = sorted({start, end, *(at for other in others for at in other if start < at < end)})
    return sum(
        (after - before) / (1 + sum(first <= before and after <= last for first, last in others))
        for before, after in itertools.pairwise(cuts)
    )


def _spans(
    before: HolderKeys,
    after: HolderKeys,
    started_at: Mapping[str, float],
    half: float,
    bounds: _Bounds,
    names: _Names,
) -> Iterator[HoldSpan]:
    """Who came or went between two readings is taken to have done so `half` a step from one.

    So over a gap in the readings, only those that span it are known to have held anything.
    """
    for device in before.by_device.keys() | after.by_device.keys():
        earlier, later = set(before.by_device.get(device, ())), set(after.by_device.get(device, ()))
        # A reading may have left a newcomer out, for a stale answer of a source that knows better.
        known_starts = {
            key: started_at[key]
            for key in later - earlier
            if started_at.get(key, -math.inf) > before.at - 2 * half
        }
        left_at = min([before.at + half, *known_starts.values()])
        by_stretch: dict[Stretch, list[str]] = defaultdict(list)  # nearly always, all have one
        for key in sorted(earlier | later):
            start = before.at if key in earlier else known_starts.get(key, after.at - half)
            start = max(start, bounds.booked_until.get(device, start))
            end = after.at if key in later else left_at
            end = min(end, bounds.taken_since.get(device, end))
            if start < end:
                by_stretch[start, end].append(key)
        for stretch, keys in by_stretch.items():
            others = [other for other, own in by_stretch.items() for _ in own]
            others.remove(stretch)
            seconds = own_part(stretch, others)
            for key in keys:
                yield HoldSpan(_named(key, device, names), device, *stretch, seconds)


def _keys_in(readings: Iterable[HolderKeys]) -> Iterator[tuple[str, Device]]:
    for reading in readings:
        for device, keys in reading.by_device.items():
            yield from ((key, device) for key in keys)


def _named(key: str, device: Device, names: _Names) -> Container:
    """The store knows the names of a holder that only an earlier run has seen, by its key."""
    return names.get((key, device)) or Container(id=key, named=False)
