"""What the next run needs, to count on from where this one is.

Each stage is given its part and changes it in place, so saving is encoding, and resuming is
starting from a decoded one. Nothing in it is a record: without it, counters start from 0, and the
time that the exporter was down is unknown.
"""

import msgspec

from rocm_exporter.pipeline.counters import CounterState
from rocm_exporter.usage.attribute import AttributionState
from rocm_exporter.usage.holds import HoldState
from rocm_exporter.usage.totals import TotalsState

# A field with a default may be added or removed freely. Raise this if a field changes its meaning.
VERSION = 2


class Checkpoint(msgspec.Struct, kw_only=True):
    """It is saved with each sample, since a counter that went on from an older value would fall."""

    version: int = VERSION
    boot: str = ""
    saved_at: float = 0.0  # on that boot's monotonic clock
    saved_time: float = 0.0
    counters: dict[str, CounterState] = {}  # these two are by GPU
    attribution: dict[str, AttributionState] = {}
    holds: HoldState = msgspec.field(default_factory=HoldState)
    totals: TotalsState = msgspec.field(default_factory=TotalsState)
