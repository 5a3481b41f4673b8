"""Turns counts that the hardware may start again into totals that never fall."""

from collections.abc import Mapping

import msgspec

# A count that stood still does not truly leap by so much, back to its old value.
TOO_MANY_AT_ONCE = 100


class RawCount(msgspec.Struct, array_like=True):
    """The checkpoint has one for each count of each NIC, so its fields go without their names."""

    total: int
    believed: int  # the raw count that `total` stands for
    is_doubted: bool = False  # one read has been lower
    before_fall: int | None = None  # kept until the count moves again

    def take(self, raw: int) -> None:
        if raw < self.believed and not self.is_doubted:
            self.is_doubted = True
            return
        if raw < self.believed:  # twice running, so it has started again
            self.total += raw
            self.before_fall = self.believed
        elif raw > self.believed:
            old = self.before_fall or 0
            was_a_glitch = raw >= old >= self.believed + TOO_MANY_AT_ONCE
            self.total += raw - (old if was_a_glitch else self.believed)
            self.before_fall = None
        self.believed, self.is_doubted = raw, False


class Totals:
    """Follows raw counts by name. Each starts at its raw value, and one low read is no restart."""

    def __init__(self) -> None:
        self._counts: dict[str, RawCount] = {}

    def follow(self, counts: Mapping[str, int], *, rebase: bool = False) -> Mapping[str, int]:
        """With `rebase` the counts come from another source, and any difference means nothing."""
        totals = {}
        for key, raw in counts.items():
            known = self._counts.get(key)
            if not known or rebase:
                known = self._counts[key] = RawCount(known.total if known else raw, raw)
            known.take(raw)
            totals[key] = known.total
        return totals

    def believed(self, counts: Mapping[str, int]) -> Mapping[str, int]:
        """The raw counts that were last followed, less a fall that only one read has shown."""
        return {key: self._counts[key].believed for key in counts}

    def restart(self) -> None:
        """The counts are known to have started again from 0."""
        self._counts = {key: RawCount(count.total, 0) for key, count in self._counts.items()}


class DeviceSums:
    """Sums the kernel's own counts over devices, any of which may be added to the bus anew."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, str], int] = {}
        self._sums: dict[str, int] = {}

    def follow(self, counts: Mapping[str, Mapping[str, int]]) -> Mapping[str, int]:
        """`counts` are by device, then by name."""
        for device, own in counts.items():
            for name, count in own.items():
                before, self._last[device, name] = self._last.get((device, name), 0), count
                gain = count - before if count >= before else count
                self._sums[name] = self._sums.get(name, 0) + gain
        return dict(self._sums) if counts else {}
