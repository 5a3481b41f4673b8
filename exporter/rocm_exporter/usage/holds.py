"""From what each source says to the GPUs' timelines, and from those to spans of booked time.

A Slurm job's record says exactly when it held a device. Docker, the kubelet and the memory on a
GPU are read now and then, so a holder is known to have been there between two readings.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.model import Container, Frozen
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import HoldersReading, identity_of, key_in
from rocm_exporter.tenants.names import NAMING_SECONDS
from rocm_exporter.usage.jobs import JobChange, JobUpdate
from rocm_exporter.usage.timeline import (
    BLANK,
    NOBODY,
    BookedTime,
    Booking,
    Claim,
    ClaimPeriod,
    ClaimSource,
    GpuTimeline,
    ReservedTime,
    TimelineEditor,
    holders_among,
    reserve,
    trimmed,
)
from rocm_exporter.usage.types import Coverage, HoldSpan, gpu_fraction

UNANSWERED_SECONDS = 60  # then a source's last answer no longer says that a device is given


class HolderKeys(Frozen, frozen=True):
    """A reading, less the holders' names."""

    at: float
    by_device: Mapping[Device, tuple[str, ...]]  # their identities
    partitions: Mapping[str, int] = {}  # by GPU, as it was then: a leaver had the earlier size


class HoldState(msgspec.Struct, kw_only=True):
    """Of one boot. It is part of the checkpoint."""

    allocations: dict[str, HolderKeys] = {}  # each source's last reading
    memory: dict[str, HolderKeys] = {}  # each GPU's
    follows_reboot: bool = False  # so nothing of this boot was booked before this state began
    forgotten_until: float = -math.inf  # time before it is booked, by timelines that were lost
    timelines: dict[str, GpuTimeline] = {}  # these four are by GPU
    reserved: dict[str, dict[Booking, ReservedTime]] = {}
    sampled_at: dict[str, float] = {}
    partitions: dict[str, int] = {}


class Holdings(NamedTuple):
    spans: Sequence[HoldSpan]  # those that are new
    current: Sequence[tuple[Container, Device]]
    unanswered: Collection[tuple[str, Device]]  # by key, as a source that is now silent last had it


class HoldTracker:
    """Follows the sources of one boot from reading to reading. It changes `state` in place."""

    def __init__(self, state: HoldState, longest_step: float, now: float) -> None:
        self._state, self._longest_step = state, longest_step
        self._answered_at = dict.fromkeys(state.allocations, now)
        self._names: dict[str, Container] = {}  # by identity, of the holders in the last readings
        self._editors: dict[str, TimelineEditor] = {}  # by GPU, within a sample
        self._newly_named: list[HoldSpan] = []
        self._released: dict[str, list[BookedTime]] = defaultdict(list)  # by GPU, within a sample
        self._began_at = math.inf  # this run's first sample

    def follow(
        self,
        gpus: Mapping[str, Coverage],
        jobs: JobUpdate,
        allocations: Mapping[str, HoldersReading],
        memory: Mapping[str, HoldersReading],
        now: float,
    ) -> Holdings:
        """The allocations are by source, and the memory by GPU."""
        state, self._began_at = self._state, min(self._began_at, now)
        if now - self._began_at < NAMING_SECONDS:  # or one who held through a gap would seem gone
            memory = {gpu: each for gpu, each in memory.items() if not each.awaits_names}
        self._open_timelines()
        self._answered_at |= dict.fromkeys(allocations, now)
        for gpu, coverage in gpus.items():
            # Once a GPU is whole again, the last reading's partitions still need their size.
            state.partitions[gpu] = coverage.partitions or state.partitions.get(gpu, 0)
            self._note_sample(gpu, coverage, gpu in memory or bool(allocations), now)
        self._take(ClaimSource.ALLOCATION, state.allocations, allocations)
        self._take(ClaimSource.MEMORY, state.memory, memory)
        for change in jobs.changes:
            self._change_job(change)
        silent = [last for gpu, last in state.memory.items() if gpu not in memory]
        for name, last in state.allocations.items():
            if now - self._answered_at[name] < UNANSWERED_SECONDS:
                self._add(ClaimSource.ALLOCATION, last, math.inf, is_confirmed=False)
            else:
                silent.append(last)
        for gpu in memory:
            self._add(ClaimSource.MEMORY, state.memory[gpu], math.inf, is_confirmed=False)

        spans = self._close_timelines(now, jobs.awaited_since)
        current = [
            (self._named(claim.holder), Device(gpu, claim.partition))
            for gpu, timeline in state.timelines.items()
            for claim in sorted(holders_among(timeline[-1].claims), key=lambda c: c.holder)
        ]
        readings = (*state.allocations.values(), *state.memory.values())
        known = {identity for identity, _ in _holders_in(readings)}
        self._names = {key: each for key, each in self._names.items() if key in known}
        unanswered = {(key_in(identity), device) for identity, device in _holders_in(silent)}
        return Holdings(spans, current, unanswered)

    def end_boot(self, sampled_at: float, interval: float) -> list[HoldSpan]:
        """A reboot has ended the holds, on average half an interval after the last sample."""
        state = self._state
        self._open_timelines()
        for source, readings in (
            (ClaimSource.ALLOCATION, state.allocations),
            (ClaimSource.MEMORY, state.memory),
        ):
            for last in readings.values():  # a silent source earns no more than an interval
                self._add(source, last, min(sampled_at, last.at + interval) + interval / 2)
            readings.clear()
        return self._close_timelines(math.inf, math.inf)

    def book_late_jobs(self, jobs: JobUpdate) -> list[HoldSpan]:
        """Of a boot that has ended."""
        self._open_timelines()
        for change in jobs.changes:
            self._change_job(change)
        spans = self._close_timelines(math.inf, jobs.awaited_since)
        self._names.clear()
        return spans

    def prepend(self, earlier: HoldState) -> None:
        """Takes the timelines of an earlier run in this boot, which a slow store gave late."""
        self._state.forgotten_until = earlier.forgotten_until
        self._state.reserved |= earlier.reserved
        for gpu, timeline in earlier.timelines.items():
            editor = TimelineEditor(timeline)
            editor.drop_unconfirmed()
            own = self._state.timelines.get(gpu, BLANK)
            if own[0].start == -math.inf:
                until = own[1].start if own[1:] else math.inf
                periods = [period for period in editor.periods if period.start < until]
                self._state.timelines[gpu] = [*periods, *own[1:]]

    def _open_timelines(self) -> None:
        self._editors = {gpu: TimelineEditor(each) for gpu, each in self._state.timelines.items()}
        for editor in self._editors.values():
            editor.drop_unconfirmed()

    def _editor(self, gpu: str) -> TimelineEditor:
        if gpu not in self._editors:
            self._editors[gpu] = TimelineEditor(BLANK)
        return self._editors[gpu]

    def _close_timelines(self, now: float, awaited_since: float) -> list[HoldSpan]:
        spans, self._newly_named = self._newly_named, []
        for gpu, editor in self._editors.items():
            for booking, start, end, part in (*self._released.pop(gpu, ()), *editor.finish()):
                span = HoldSpan(
                    identity=booking.holder,
                    holder=None if booking.holder == NOBODY else self._named(booking.holder),
                    device=Device(gpu, booking.partition),
                    start=start,
                    end=end,
                    seconds=(end - start) * part,
                    gpu_fraction=booking.gpu_fraction,
                    is_available=booking.is_available,
                    is_watched=booking.is_watched,
                )
                spans.append(span)
            kept = self._state.timelines[gpu] = trimmed(editor.periods, now, awaited_since)
            if dropped := len(editor.periods) - len(kept):
                reserve(self._state.reserved.setdefault(gpu, {}), editor.periods[: dropped + 1])
        return spans

    def _note_sample(self, gpu: str, coverage: Coverage, shows_holders: bool, now: float) -> None:
        editor, is_available = self._editor(gpu), coverage.is_available
        since, self._state.sampled_at[gpu] = self._state.sampled_at.get(gpu, now), now
        is_gap = now - since > self._longest_step
        flags = (
            # Nobody saw when in a gap a fault began or ended, so the doubt is the holder's gain.
            is_available and (not is_gap or editor.periods[-1].is_available),
            not is_gap and (shows_holders or not is_available),
            coverage.watched_since is not None and coverage.watched_since <= since,
        )
        editor.change(since, now, lambda period: ClaimPeriod(period.start, period.claims, *flags))
        if editor.periods[-1].is_available != is_available:
            editor.change(now, math.inf, lambda p: p._replace(is_available=is_available))

    def _take(
        self,
        source: ClaimSource,
        last: dict[str, HolderKeys],
        readings: Mapping[str, HoldersReading],
    ) -> None:
        is_from_boot = self._state.follows_reboot and source is ClaimSource.MEMORY
        at_boot = HolderKeys(0.0, {}) if is_from_boot else None
        for name, reading in readings.items():
            if name not in last or reading.at > last[name].at:
                last[name] = self._advance(source, last.get(name, at_boot), reading)

    def _advance(
        self, source: ClaimSource, before: HolderKeys | None, reading: HoldersReading
    ) -> HolderKeys:
        """Who came or went between two readings is taken to have done so half a step from one.

        So over a gap in the readings, only those that span it are known to have held anything.
        """
        by_device, started_at = {}, {}
        for device, holders in reading.holders.items():
            by_device[device] = identities = tuple(map(identity_of, holders.values()))
            for identity, (key, holder) in zip(identities, holders.items(), strict=True):
                started_at[identity] = reading.started_at.get(key, -math.inf)
                if holder.named:
                    self._name(identity, holder, device, reading.at)
        counts = self._state.partitions
        partitions = {gpu: counts.get(gpu, 0) for gpu, part in by_device if part is not None}
        after = HolderKeys(reading.at, by_device, partitions)
        if not before:
            return after
        if before.by_device == by_device:
            self._add(source, before, after.at)
            return after
        half = min(after.at - before.at, self._longest_step) / 2
        old, new = dict(self._claims(source, before)), dict(self._claims(source, after))
        starts = {
            (identity, device): at
            for identity, device in new.keys() - old.keys()
            if (at := started_at[identity]) > before.at - 2 * half
        }
        for hold, claim in (old | new).items():
            start = before.at if hold in old else starts.get(hold, after.at - half)
            arrivals = [at for (_, device), at in starts.items() if device == hold[1]]
            end = after.at if hold in new else min([before.at + half, *arrivals])
            self._editor(hold[1].gpu).add([claim], start, end)
        return after

    def _name(self, identity: str, holder: Container, device: Device, at: float) -> None:
        """An empty span takes a new name to the store, for a later run that only books its end."""
        if identity not in self._names:
            span = HoldSpan(
                identity=identity, holder=holder, device=device, start=at, end=at, seconds=0.0
            )
            self._newly_named.append(span)
        self._names[identity] = holder

    def _add(
        self, source: ClaimSource, last: HolderKeys, until: float, *, is_confirmed: bool = True
    ) -> None:
        """Those of the last reading have held on."""
        by_gpu = defaultdict(list)
        for (_, device), claim in self._claims(source, last, is_confirmed):
            by_gpu[device.gpu].append(claim)
        for gpu, claims in by_gpu.items():
            self._editor(gpu).add(claims, last.at, until)

    def _claims(
        self, source: ClaimSource, reading: HolderKeys, is_confirmed: bool = True
    ) -> Iterator[tuple[tuple[str, Device], Claim]]:
        counts = {**self._state.partitions, **reading.partitions}
        sizes = {each: gpu_fraction(each, counts.get(each.gpu, 0)) for each in reading.by_device}
        widths: dict[str, float] = defaultdict(float)
        if source is ClaimSource.ALLOCATION:
            for identity, device in _holders_in([reading]):
                widths[identity] += sizes[device]
        for identity, device in _holders_in([reading]):
            size, width = sizes[device], round(widths[identity], 6)
            claim = Claim(identity, device.partition, size, source, width, None, is_confirmed)
            yield (identity, device), claim

    def _change_job(self, change: JobChange) -> None:
        job, identity = change.job, identity_of(change.holder)
        self._names[identity] = change.holder
        booked_until, held_until = job.start_at + change.booked, job.start_at + change.held
        new_since = (
            booked_until if change.booked else max(booked_until, self._state.forgotten_until)
        )

        def is_own(claim: Claim) -> bool:
            return claim.source is ClaimSource.JOB and claim.holder == identity

        def is_own_memory(claim: Claim) -> bool:
            return claim.source is ClaimSource.MEMORY and key_in(claim.holder) == job.container_id

        sizes = job.gpu_fractions or map(self._size_of, job.places)
        for device, size in zip(job.places, sizes, strict=False):
            editor = self._editor(device.gpu)
            claim = Claim(identity, device.partition, size, ClaimSource.JOB, 0, job.shard_fraction)
            if not change.booked:  # with no prolog, it has held by its memory, and ended by a guess
                editor.remove(is_own_memory, job.start_at, held_until + self._longest_step)
                self._forget_memory(job.container_id, device)
            editor.add([claim], new_since, held_until)
            self._release(identity, device, new_since, held_until)
            # Slurm's own end can lie before the epilog, as when a job is slow to die.
            editor.remove(is_own, held_until, booked_until)
            if change.is_running:
                editor.add([claim._replace(is_confirmed=False)], held_until, math.inf)

    def _release(self, identity: str, device: Device, since: float, until: float) -> None:
        """Books what is reserved for a job, as for one that was between steps at a restart."""
        reserved = self._state.reserved.get(device.gpu, {})
        for booking, (start, end, seconds) in list(reserved.items()):
            first, last = max(start, since), min(end, until)
            if booking[:2] == (identity, device.partition) and first < last:
                del reserved[booking]
                part = seconds / (end - start)
                self._released[device.gpu].append(BookedTime(booking, first, last, part))

    def _forget_memory(self, key: str, device: Device) -> None:
        """A lost GPU's last reading may be old, and would add to the hold when the next comes."""
        last = self._state.memory.get(device.gpu)
        if last and device in last.by_device:
            others = tuple(each for each in last.by_device[device] if key_in(each) != key)
            self._state.memory[device.gpu] = replace(
                last, by_device={**last.by_device, device: others}
            )

    def _size_of(self, device: Device) -> float:
        return gpu_fraction(device, self._state.partitions.get(device.gpu, 0))

    def _named(self, identity: str) -> Container:
        """The store knows the names of a holder that only an earlier run has seen."""
        return self._names.get(identity) or Container(id=key_in(identity), named=False)


def _holders_in(readings: Iterable[HolderKeys]) -> Iterator[tuple[str, Device]]:
    for reading in readings:
        for device, identities in reading.by_device.items():
            yield from ((identity, device) for identity in identities)
