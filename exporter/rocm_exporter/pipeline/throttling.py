"""How long the firmware has held one GPU back, and for what."""

from collections import defaultdict
from collections.abc import Mapping

from rocm_exporter.hardware.messages import RawGpu
from rocm_exporter.model import Frozen
from rocm_exporter.pipeline.ticks import SLACK, rise, ticks_between

Residencies = Mapping[str, tuple[int, ...]]  # ticks by cause, of each throttler or XCC


class ThrottledRatios(Frozen, frozen=True):
    """Parts of one step, by cause."""

    throttled: Mapping[str, float] = {}  # or else the status bits
    below_clock_limit: Mapping[str, float] = {}


class Throttling:
    """Owns the totals, in seconds by cause."""

    def __init__(self, longest_step: float) -> None:
        self.throttled: dict[str, float] = defaultdict(float)
        self.below_clock_limit: dict[str, float] = defaultdict(float)
        self.watched_seconds = 0.0  # that the residency counters have covered
        self._longest_step = longest_step

    def add(self, last: RawGpu | None, raw: RawGpu) -> ThrottledRatios:
        bits = {cause: 1.0 if is_on else 0.0 for cause, is_on in raw.telemetry.throttling.items()}
        if not last:
            return ThrottledRatios(bits)
        before, after = last.telemetry.accumulators, raw.telemetry.accumulators
        seconds = raw.read_at - last.read_at
        ticks = ticks_between(before, after, seconds)
        throttled = _parts(before.throttled_ticks, after.throttled_ticks, ticks)
        below_limit = _parts(before.below_limit_ticks, after.below_limit_ticks, ticks)
        for cause, part in (throttled or (bits if seconds <= self._longest_step else {})).items():
            self.throttled[cause] += part * seconds
        for cause, part in below_limit.items():
            self.below_clock_limit[cause] += part * seconds
        if throttled:
            self.watched_seconds += seconds
        return ThrottledRatios(throttled or bits, below_limit)


def _parts(before: Residencies, after: Residencies, ticks: float | None) -> dict[str, float]:
    """Those of one cause may act at once, so the one that acted longest stands for it."""
    if not ticks:
        return {}
    parts = {}
    for cause, counts in after.items():
        earlier = before.get(cause, ())
        if earlier and len(earlier) == len(counts):
            part = max(map(rise, earlier, counts)) / ticks
            if 0 <= part <= SLACK:
                parts[cause] = min(part, 1.0)
    return parts
