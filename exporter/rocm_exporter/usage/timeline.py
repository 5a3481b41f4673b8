"""One GPU's timeline: who claimed what at each moment, and so whose that moment is.

News can come late, as when an epilog tells of a job that had no prolog. The timeline is then
changed where the news applies, and the difference is booked. So no moment is ever booked twice.
"""

import bisect
import enum
import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

NOBODY = ""  # the identity of what is free or unattributed
# The timeline is saved with each sample, so it keeps only its last periods. Late news of an
# earlier time changes nothing.
FEWEST_PERIODS, MOST_PERIODS, RECENT_SECONDS = 16, 100, 300
MOST_RESERVATIONS = 64  # on one GPU


class ClaimSource(enum.IntEnum):
    """The one that knows best comes first."""

    JOB = 0  # a record of Slurm's hooks
    ALLOCATION = 1  # Docker or the kubelet
    MEMORY = 2


class Claim(NamedTuple):
    holder: str  # its identity
    partition: int | None
    gpu_fraction: float  # how much of its GPU that device is
    source: ClaimSource
    width: float = 0.0  # of an allocation: the GPUs that its holder has in all
    shard: float | None = None  # its part of the device, where Slurm tells
    is_confirmed: bool = True  # False after its source's last word: nobody is billed for that yet


class ClaimPeriod(NamedTuple):
    """What is true of a GPU from `start` until the next period starts."""

    start: float
    claims: frozenset[Claim] = frozenset()
    is_available: bool = True  # False while it is lost or hung
    is_seen: bool = False  # so what nobody claims is free, and not unknown
    is_watched: bool = False  # its use was attributed


class Booking(NamedTuple):
    """What a part of a moment is booked as."""

    holder: str
    partition: int | None = None
    gpu_fraction: float = 1.0
    is_available: bool = True
    is_watched: bool = False


class BookedTime(NamedTuple):
    booking: Booking
    start: float
    end: float
    part: float  # of the device; below 0 if it takes back what was booked


class ReservedTime(NamedTuple):
    """What a job will be booked for periods that were trimmed before it was known to have run."""

    start: float
    end: float
    seconds: float


GpuTimeline = Sequence[ClaimPeriod]  # in order; the last never ends
BLANK: GpuTimeline = (ClaimPeriod(-math.inf),)
FREE = Booking(NOBODY)


class TimelineEditor:
    """Changes a copy of a timeline, and then tells what that adds to what is booked."""

    def __init__(self, timeline: GpuTimeline) -> None:
        self.periods = list(timeline)
        self._before = timeline
        self._changed_from = math.inf

    def change(
        self, start: float, end: float, changed: Callable[[ClaimPeriod], ClaimPeriod]
    ) -> None:
        start = max(start, self.periods[0].start)
        if start < end:
            self._changed_from = min(self._changed_from, start)
            first, last = self._split(start), self._split(end)
            self.periods[first:last] = map(changed, self.periods[first:last])

    def add(self, claims: Collection[Claim], start: float, end: float) -> None:
        self.change(start, end, lambda p: ClaimPeriod(p.start, p.claims.union(claims), *p[2:]))

    def remove(self, is_gone: Callable[[Claim], bool], start: float, end: float) -> None:
        def without(period: ClaimPeriod) -> ClaimPeriod:
            kept = frozenset(itertools.filterfalse(is_gone, period.claims))
            return ClaimPeriod(period.start, kept, *period[2:])

        self.change(start, end, without)

    def drop_unconfirmed(self) -> None:
        if (start := _unconfirmed_since(self.periods)) is not None:
            self.remove(lambda claim: not claim.is_confirmed, start, math.inf)

    def finish(self) -> list[BookedTime]:
        """It also joins the periods that have become alike."""
        periods = self.periods
        first = max(0, _index(periods, self._changed_from) - 1)
        alike = itertools.groupby(periods[first:], key=lambda period: period[1:])
        periods[first:] = [next(run) for _, run in alike]
        return _difference(self._before, periods, self._changed_from)

    def _split(self, at: float) -> int:
        """The index of the period that now starts there."""
        if at == math.inf:
            return len(self.periods)
        index = _index(self.periods, at)
        if self.periods[index].start < at:
            index += 1
            self.periods.insert(index, ClaimPeriod(at, *self.periods[index - 1][1:]))
        return index


def trimmed(timeline: GpuTimeline, now: float, awaited_since: float) -> GpuTimeline:
    """It keeps all from `awaited_since`, where there is news that waits to be booked."""
    first, spare = 0, len(timeline) - FEWEST_PERIODS
    while first < spare and (end := timeline[first + 1].start) <= awaited_since:
        if end > now - RECENT_SECONDS and len(timeline) - first <= MOST_PERIODS:
            break
        first += 1
    return timeline[first:]


def reserve(reserved: dict[Booking, ReservedTime], dropped: GpuTimeline) -> None:
    """Adds to `reserved`. The last of `dropped` only says where the others end."""
    for period, following in itertools.pairwise(dropped):
        for claim, part in holders_among(period.claims).items():
            if claim.source is ClaimSource.JOB and not claim.is_confirmed:
                booking = Booking(*claim[:3], period.is_available, period.is_watched)
                start, _, seconds = reserved.pop(booking, (period.start, 0.0, 0.0))
                seconds += part * (following.start - period.start)
                reserved[booking] = ReservedTime(start, following.start, seconds)
    for booking in list(reserved)[:-MOST_RESERVATIONS]:
        del reserved[booking]


def pieces(timeline: GpuTimeline, start: float, end: float) -> Iterator[tuple[ClaimPeriod, float]]:
    """The periods between two times, each with its seconds there."""
    for period, following in itertools.pairwise(timeline[max(0, _index(timeline, start)) :]):
        if period.start < end:
            yield period, min(end, following.start) - max(start, period.start)


@functools.lru_cache(maxsize=512)
def holders_among(claims: frozenset[Claim]) -> Mapping[Claim, float]:
    """The claims that count, each with its part of its device. They come to one GPU at most."""
    by_device: dict[tuple[int | None, float], list[Claim]] = defaultdict(list)
    for claim in claims:
        by_device[claim.partition, claim.gpu_fraction].append(claim)
    # A GPU is claimed both whole and by partition only around a change of its mode.
    whole = by_device.pop((None, 1.0), [])
    best = min((claim.source for claim in whole), default=ClaimSource.MEMORY)
    parts = {
        claim: part
        for own in by_device.values()
        for claim, part in _divided(own).items()
        if claim.source <= best
    }
    taken = sum(claim.gpu_fraction * part for claim, part in parts.items())
    if taken >= 1:
        return {claim: part / taken for claim, part in parts.items()}
    return parts | {claim: part * (1 - taken) for claim, part in _divided(whole).items()}


def _divided(claims: Sequence[Claim]) -> dict[Claim, float]:
    """Of one device. The best source wins, and then the narrowest claim."""
    best = min(((claim.source, claim.width) for claim in claims), default=None)
    winners = [claim for claim in claims if (claim.source, claim.width) == best]
    sizes = [claim.shard for claim in winners if claim.shard]
    taken, others = sum(sizes), len(winners) - len(sizes)
    return {
        claim: claim.shard / max(1.0, taken) if claim.shard else max(0.0, 1 - taken) / others
        for claim in winners
    }


@functools.lru_cache(maxsize=512)
def _bookings(
    claims: frozenset[Claim], is_available: bool, is_seen: bool, is_watched: bool
) -> Mapping[Booking, float]:
    """What they leave of the GPU is unknown."""
    parts: dict[Booking, float] = defaultdict(float)
    left = 1.0
    for claim, part in holders_among(claims).items():
        left -= claim.gpu_fraction * part
        if claim.is_confirmed:
            parts[Booking(*claim[:3], is_available, is_watched)] += part
    if is_seen and left > 1e-9:
        parts[FREE] = left
    return dict(parts)


def _difference(before: GpuTimeline, after: GpuTimeline, since: float) -> list[BookedTime]:
    changed = [timeline[_index(timeline, since) :] for timeline in (before, after)]
    cuts = sorted({max(period.start, since) for periods in changed for period in periods})
    booked: list[BookedTime] = []
    latest: dict[Booking, int] = {}  # an index in that list
    for start, end in itertools.pairwise(cuts):
        old, new = (_bookings(*periods[_index(periods, start)][1:]) for periods in changed)
        for booking, part in _gains(old, new):
            last = booked[latest[booking]] if booking in latest else None
            if last and (last.end, last.part) == (start, part):
                booked[latest[booking]] = BookedTime(booking, last.start, end, part)
            else:
                latest[booking] = len(booked)
                booked.append(BookedTime(booking, start, end, part))
    return booked


def _gains(
    old: Mapping[Booking, float], new: Mapping[Booking, float]
) -> Iterable[tuple[Booking, float]]:
    if not old:
        return new.items()
    gains = ((key, new.get(key, 0.0) - old.get(key, 0.0)) for key in {**old, **new})
    return [(key, gain) for key, gain in gains if abs(gain) > 1e-12]


def _unconfirmed_since(timeline: GpuTimeline) -> float | None:
    """Such claims have no end, so they are all in the last periods."""
    since = None
    for period in reversed(timeline):
        if all(claim.is_confirmed for claim in period.claims):
            break
        since = period.start
    return since


def _index(timeline: GpuTimeline, at: float) -> int:
    return bisect.bisect_right(timeline, at, key=lambda period: period.start) - 1
