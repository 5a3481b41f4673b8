"""What attribution is told of each GPU and partition."""

from collections.abc import Sequence

from rocm_exporter.hardware.messages import ProcessUse
from rocm_exporter.model import Frozen


class UnitLoad(Frozen, frozen=True):
    """A whole GPU, or one partition."""

    partition: int | None
    utilization_ratio: float | None = None
    busy_seconds: float | None = None  # since the last sample


class GpuLoad(Frozen, frozen=True, kw_only=True):
    address: str
    board: str  # the GPUs of one board share one power reading
    units: Sequence[UnitLoad]
    read_at: float | None = None
    watts: float | None = None
    joules: float | None = None  # since the last sample
    busy_seconds: float | None = None  # the same, of the whole GPU
    unseen_since: float | None = None  # set if those cover a gap in sampling, which began then
    uses: Sequence[ProcessUse] | None = None
    uses_complete: bool = False


class MeanLoad:
    """A unit's load since its board's last energy reading.

    One die has the board's energy, and the other's readings may come more often or less.
    """

    def __init__(self, read_at: float) -> None:
        self._since = self._read_at = read_at
        self._busy_seconds = 0.0
        self._ratio: float | None = None

    def add(self, read_at: float, busy_seconds: float) -> None:
        if read_at > self._read_at:
            self._read_at = read_at
            self._busy_seconds += busy_seconds

    def take(self) -> float | None:
        """With no new reading, the last mean stands."""
        if self._read_at > self._since:
            self._ratio = self._busy_seconds / (self._read_at - self._since)
            self._since, self._busy_seconds = self._read_at, 0.0
        return self._ratio
