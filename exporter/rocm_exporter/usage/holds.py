"""How long each container has held each GPU or partition.

A Slurm job's record says it exactly. Else Docker or the kubelet say who was given it. Where nobody
was, those who keep memory on it hold it.
"""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rocm_exporter.model import Container, Frozen, Hold
from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import Holders, key_of
from rocm_exporter.usage import accounts
from rocm_exporter.usage.looks import Bounds, Look, spans_between
from rocm_exporter.usage.spans import Span

UNANSWERED_SECONDS = 60  # then a source's last answer no longer says that a GPU is given


class CarriedHolds(Frozen, frozen=True, kw_only=True):
    totals: Sequence[tuple[str, Device, float, float]] = ()  # key, place, seconds and start time
    looks: Mapping[str, tuple[float, Sequence[tuple[Device, Sequence[str]]]]] = {}  # by source
    looked_until: Sequence[tuple[Device, float]] = ()


class Evidence(NamedTuple):
    """What one sample knows of who holds what."""

    job_spans: Sequence[Span]
    running_jobs: Holders
    jobs_since: Mapping[Device, float]  # when the first of those began
    allocations: Mapping[str, Look]  # by source
    memory: Mapping[str, Look]  # by GPU


@dataclass
class _Total:
    holder: Container
    start_time: float
    seen_at: float
    seconds: float = 0.0


class HoldBook:
    """Owns each holder's total, and each source's last look."""

    def __init__(self, longest_step: float) -> None:
        self._longest_step = longest_step
        self._totals: dict[tuple[str, Device], _Total] = {}
        self._looks: dict[str, Look] = {}
        self._answered_at: dict[str, float] = {}  # by source of allocations
        self._booked_until: dict[Device, float] = {}  # so that no moment is booked twice
        self._looked_until: dict[Device, float] = {}  # the same, by anything but a job's record

    def resume(self, carried: CarriedHolds, sources: Collection[str], now: float) -> None:
        for key, place, seconds, start_time in carried.totals:
            self._totals[key, place] = _Total(_unnamed(key), start_time, now, seconds)
        self._looks, self._looked_until = _looks_of(carried), dict(carried.looked_until)
        self._answered_at = {source: now for source in sources if source in self._looks}

    def carried(self) -> CarriedHolds:
        return CarriedHolds(
            totals=[(*key, total.seconds, total.start_time) for key, total in self._totals.items()],
            looks={
                source: (look.at, [(place, list(keys)) for place, keys in look.holders.items()])
                for source, look in self._looks.items()
            },
            looked_until=list(self._looked_until.items()),
        )

    def book(self, evidence: Evidence, now: float, wall: float) -> tuple[list[Span], list[Hold]]:
        """The spans that are new, and each holder's total."""
        job_spans = [rest for span in evidence.job_spans if (rest := self._not_yet_booked(span))]
        self._note_booked(span for span in job_spans if span.place not in evidence.jobs_since)
        self._answered_at |= dict.fromkeys(evidence.allocations, now)
        sources = [s for s, at in self._answered_at.items() if now - at < UNANSWERED_SECONDS]
        spans = [*job_spans, *self._follow_all(evidence, sources)]
        for span in spans:
            total = self._total(span.holder, span.place, now, wall - (now - span.start))
            total.seconds += max(span.seconds, 0.0)  # a counter cannot take anything back
        current = [self._looks[source].holders for source in (*sources, *evidence.memory)]
        holding = set()
        for holders in (*current, evidence.running_jobs):
            for place, by_key in holders.items():
                for key, holder in by_key.items():
                    if holder.named:
                        self._total(holder, place, now, wall)
                        holding.add((key, place))
        return spans, self._holds(holding, now)

    def _not_yet_booked(self, span: Span) -> Span | None:
        """A job whose record comes late, as with no prolog, has been billed by its memory."""
        until = self._looked_until.get(span.place, -math.inf)
        # A smaller overlap is only the guess at when the last holder left.
        if span.seconds < 0 or until - span.start <= self._longest_step / 2:
            return span
        if until >= span.end:
            return None
        part = (span.end - until) / (span.end - span.start)
        return span._replace(start=until, seconds=span.seconds * part)

    def _follow_all(self, evidence: Evidence, sources: Sequence[str]) -> list[Span]:
        booked_before, spans = dict(self._booked_until), []
        for source, look in evidence.allocations.items():
            spans += self._follow(source, look, Bounds(self._booked_until, evidence.jobs_since))
        given_since = {place: -math.inf for s in sources for place in self._looks[s].holders}
        given_since |= {span.place: span.start for span in spans if span.place in given_since}
        bounds = Bounds(
            self._booked_until | {place: booked_before.get(place, 0.0) for place in given_since},
            {**evidence.jobs_since, **given_since},
        )
        for gpu, look in evidence.memory.items():
            spans += self._follow(gpu, look, bounds)
        return spans

    def _follow(self, source: str, look: Look, bounds: Bounds) -> list[Span]:
        before = self._looks.get(source)
        if before and look.at <= before.at:
            return []
        holders = {
            place: each
            for place, each in look.holders.items()
            if look.at < bounds.taken_since.get(place, math.inf)
        }
        self._looks[source] = look = look._replace(holders=holders)
        spans = list(spans_between(before, look, self._longest_step, bounds)) if before else []
        self._note_booked(spans)
        self._looked_until |= {span.place: self._booked_until[span.place] for span in spans}
        return spans

    def _note_booked(self, spans: Iterable[Span]) -> None:
        for span in spans:
            self._booked_until[span.place] = max(span.end, self._booked_until.get(span.place, 0))

    def _total(self, holder: Container, place: Device, now: float, start_time: float) -> _Total:
        key = key_of(holder), place
        total = self._totals[key] = self._totals.get(key) or _Total(holder, start_time, now)
        total.holder, total.seen_at = holder if holder.named else total.holder, now
        return total

    def _holds(self, holding: Collection[tuple[str, Device]], now: float) -> list[Hold]:
        holds = []
        for (key, place), total in list(self._totals.items()):
            has_ended = (key, place) not in holding
            if has_ended and any(
                key in look.holders.get(place, ()) for look in self._looks.values()
            ):
                continue  # withheld: its source is silent, and may yet say that it has held on
            if now - total.seen_at > accounts.RETENTION_SECONDS:
                del self._totals[key, place]
            elif total.holder.named:
                hold = Hold(
                    holder=total.holder,
                    gpu=place[0],
                    partition=place[1],
                    held_seconds=total.seconds,
                    start_time=total.start_time,
                    has_ended=has_ended,
                )
                holds.append(hold)
        return holds


def last_spans(carried: CarriedHolds, sampled_at: float, interval: float) -> list[Span]:
    """A reboot has ended these holdings, on average half an interval after the last sample."""
    spans: list[Span] = []
    for look in _looks_of(carried).values():
        end = min(sampled_at, look.at + interval) + interval / 2  # a silent source earns no more
        spans += spans_between(look, look._replace(at=end), interval, Bounds())
    return spans


def _looks_of(carried: CarriedHolds) -> dict[str, Look]:
    return {
        source: Look(at, {place: {key: _unnamed(key) for key in keys} for place, keys in places})
        for source, (at, places) in carried.looks.items()
    }


def _unnamed(key: str) -> Container:
    """A holder that only an earlier run has seen. The store knows its names by its key."""
    return Container(id=key, named=False)
