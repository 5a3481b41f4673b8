"""Stretches of time for which a GPU or partition was held. Times are on the monotonic clock."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from rocm_exporter.model import Container
from rocm_exporter.tenants.devices import Device

Stretch = tuple[float, float]  # its start and its end


class Span(NamedTuple):
    holder: Container
    place: Device
    start: float
    end: float
    seconds: float  # the holder's part of it; below 0 if it takes back what was booked


def own_part(own: Stretch, others: Sequence[Stretch]) -> float:
    """The seconds of a stretch, with each moment divided among all who hold it."""
    start, end = own
    if not others:
        return end - start
    cuts = sorted({start, end, *(at for other in others for at in other if start < at < end)})
    return sum(
        (after - before) / (1 + sum(first <= before and after <= last for first, last in others))
        for before, after in itertools.pairwise(cuts)
    )
