"""Turns successive looks at who holds what into spans of time."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from rocm_exporter.tenants.devices import Device
from rocm_exporter.tenants.holders import Holders
from rocm_exporter.usage.spans import Span, Stretch, own_part


class Look(NamedTuple):
    """What one source said at one time: Docker, the kubelet, or a read of a GPU's memory."""

    at: float
    holders: Holders
    started_at: Mapping[str, float] = {}  # of a holder's first process, where that is known


class Bounds(NamedTuple):
    """By place, the times outside which a source has no say, so that none is booked twice."""

    booked_until: Mapping[Device, float] = {}
    taken_since: Mapping[Device, float] = {}  # by a source that knows better


def spans_between(before: Look, after: Look, longest_step: float, bounds: Bounds) -> Iterator[Span]:
    """Who came or went between two looks is taken to have done so halfway.

    Over a gap in the looks, only those that span it are known to have held anything.
    """
    half = min(after.at - before.at, longest_step) / 2
    for place in before.holders.keys() | after.holders.keys():
        earlier, later = before.holders.get(place, {}), after.holders.get(place, {})
        # A look may have left a newcomer out, for a stale answer of a source that knows better.
        known_starts = {
            key: after.started_at[key]
            for key in later.keys() - earlier.keys()
            if after.started_at.get(key, -math.inf) > before.at - 2 * half
        }
        left_at = min([before.at + half, *known_starts.values()])
        stretches: dict[str, Stretch] = {}
        for key in {**earlier, **later}:
            start = before.at if key in earlier else known_starts.get(key, after.at - half)
            start = max(start, bounds.booked_until.get(place, start))
            end = after.at if key in later else left_at
            end = min(end, bounds.taken_since.get(place, end))
            if start < end:
                stretches[key] = start, end
        is_alike = len(set(stretches.values())) == 1  # as nearly always, and there may be many
        for key, (start, end) in stretches.items():
            if is_alike:
                seconds = (end - start) / len(stretches)
            else:
                others = [other for each, other in stretches.items() if each != key]
                seconds = own_part((start, end), others)
            yield Span(later.get(key) or earlier[key], place, start, end, seconds)
