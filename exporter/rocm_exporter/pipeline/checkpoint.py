"""What the next run in this boot needs, to go on from where this one is.

Each stage is given its part and changes it in place, so saving is encoding, and resuming is
starting from a decoded one. Nothing in it is a record: without it, counters start from 0, the time
that the exporter was down is unknown, and only faults that still show are found again.
"""

from collections.abc import Mapping

import msgspec

from rocm_exporter.health.events import LoggedLine
from rocm_exporter.health.monitor import MonitorState
from rocm_exporter.health.nics import PortState
from rocm_exporter.pipeline.counters import CounterState
from rocm_exporter.pipeline.nics import PortTotals
from rocm_exporter.pipeline.tracker import StatusState
from rocm_exporter.usage.attribute import AttributionState
from rocm_exporter.usage.boots import EarlierBoot
from rocm_exporter.usage.clock import ClockState
from rocm_exporter.usage.holds import HoldState
from rocm_exporter.usage.totals import TotalsState

# A field with a default may be added or removed freely. Raise this if a field changes its meaning.
VERSION = 2


class HealthState(msgspec.Struct, kw_only=True):
    """By GPU. It may be the only trace of consumed poison, so it is read whatever `VERSION` is,
    and a field in it never changes its meaning."""

    statuses: dict[str, StatusState] = {}
    monitor: dict[str, MonitorState] = {}
    lines: dict[str, Mapping[str, LoggedLine]] = {}  # the kernel log's latest of each kind
    nics: dict[str, PortState] = {}  # by port


class Checkpoint(msgspec.Struct, kw_only=True):
    """It is saved with each sample, since a counter that went on from an older value would fall."""

    version: int = VERSION
    boot: str = ""
    saved_at: float = 0.0  # on that boot's monotonic clock
    saved_time: float = 0.0
    counters: dict[str, CounterState] = {}  # these two are by GPU
    attribution: dict[str, AttributionState] = {}
    nics: dict[str, PortTotals] = {}  # by port
    holds: HoldState = msgspec.field(default_factory=HoldState)
    clock: ClockState = msgspec.field(default_factory=ClockState)
    earlier_boots: dict[str, EarlierBoot] = {}
    user_names: dict[int, str] = {}  # by uid, of the latest to use a GPU
    totals: TotalsState = msgspec.field(default_factory=TotalsState)
    health: HealthState = msgspec.field(default_factory=HealthState)
