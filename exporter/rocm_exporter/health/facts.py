"""What the health rules are given about one GPU."""

import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rocm_exporter.hardware.messages import ANSWERING, GpuDescription, RawGpu, ReadStatus
from rocm_exporter.health.events import LONGEST_RESET_SECONDS, ONE_EVENT_SECONDS, LoggedLine
from rocm_exporter.model import Readings
from rocm_exporter.settings import Thresholds

HOUR = 3600


@dataclass
class HourlyRise:
    """How much a counter has risen in the last hour, to within a minute."""

    points: list[tuple[float, int]] = field(default_factory=list)  # when it had each total

    def update(self, now: float, total: int) -> int:
        points = self.points
        if len(points) == 1 and total == points[0][1]:
            return 0
        if points and total < points[-1][1]:  # a new run of the exporter, after a driver reload
            points.clear()
        if not points or (now - points[-1][0] >= 60 and total != points[-1][1]):
            points.append((now, total))
        while len(points) > 1 and now - points[1][0] >= HOUR:
            del points[0]
        return total - points[0][1]


@dataclass
class UncorrectableErrors:
    """Joins the driver's count with consumed poison in the log, which that count may include."""

    counted: int = 0
    counted_at: float = 0.0  # when the count last changed
    at_least: int = 0  # as of the last consumption
    stamp: int | None = None  # of that one's line

    def update(
        self, now: float, counted: int, poison: LoggedLine | None, bound: LoggedLine | None
    ) -> int:
        """`poison` is the last consumption since `bound`, where the driver took up the GPU."""
        if counted != self.counted:
            self.counted, self.counted_at = counted, now
        if self.stamp is not None and (not poison or (bound and bound.stamp > self.stamp)):
            self.at_least, self.stamp = 0, None
        if poison and (self.stamp is None or poison.stamp - self.stamp > ONE_EVENT_SECONDS * 1e6):
            counted_before = counted if self.counted_at < poison.at - ONE_EVENT_SECONDS else 0
            self.at_least, self.stamp = max(self.at_least, counted_before) + 1, poison.stamp
        return max(counted, self.at_least, poison.number if poison else 0)


@dataclass
class RuleState:
    """What the rules remember of a GPU. It is in the checkpoint: a new field needs a default."""

    correctable: dict[str, HourlyRise] = field(default_factory=dict)  # by block
    replays: HourlyRise = field(default_factory=HourlyRise)
    aer_uncorrected: int | None = None  # the total at the last look
    aer_looked_at: float = 0.0
    aer_rose_at: float | None = None
    links_seen_up: set[str] = field(default_factory=set)
    most_links_in_hive: int = 0  # that were up on any one board like it
    throttling_lines: tuple[float, float] | None = None  # the first and the last of a run
    narrow_reads: set[float] = field(default_factory=set)  # their times; rounds may repeat one
    ecc_seen: bool = False
    uncorrectable: UncorrectableErrors = field(default_factory=UncorrectableErrors)
    stuck_xccs: set[int] = field(default_factory=set)  # that have not been seen at speed since
    stuck_at: float = 0.0


@dataclass(kw_only=True, slots=True)
class GpuFacts:
    """One GPU at one sample: its readings, its log lines, and its hive."""

    now: float  # seconds since boot, like every time here
    thresholds: Thresholds
    device: GpuDescription
    status: ReadStatus | None  # None if it has not been read lately
    status_since: float
    was_read: bool  # or found unreadable, in this run
    problem: str
    last_success_at: float | None
    raw: RawGpu | None
    readings: Readings | None
    ecc_counts: Mapping[str, Mapping[str, int]]  # the driver's own, by block and error type
    logged: Mapping[str, LoggedLine]  # the latest line of each kind
    links_up: int = field(init=False)  # of XGMI
    hive: Sequence["GpuFacts"] = ()  # the GPUs that share its resets, itself included
    peers_with_resets: Sequence["GpuFacts"] = ()  # those of them that have ever logged one
    # The monitor adds these.
    rule_state: RuleState = field(init=False)
    active: bool = False  # whether the rule at hand has a finding already

    def __post_init__(self) -> None:
        self.links_up = sum(self.raw.telemetry.sensors.xgmi_link_up.values()) if self.raw else 0

    @property
    def answers(self) -> bool:
        return self.status in ANSWERING

    def logged_after(self, kind: str, *others: str) -> LoggedLine | None:
        """The latest line of the kind, unless one of the others has come since."""
        if not (line := self.logged.get(kind)):
            return None
        later = (self.logged[other].order for other in others if other in self.logged)
        return line if line.order > max(later, default=-math.inf) else None

    def recently_logged(self, kind: str) -> LoggedLine | None:
        line = self.logged_after(kind, "driver_bound")
        return line if line and self.now - line.at < self.thresholds.event_seconds else None

    def unfinished_reset(self) -> LoggedLine | None:
        return self.logged_after("reset", "reset_end")

    def reset_origin(self) -> "GpuFacts | None":
        """The GPU that began the hive's latest reset. Others may log a begin while it runs."""
        if not (begun := self.peers_with_resets):
            return None
        last = max(gpu.logged["reset"] for gpu in begun)

        def was_running(gpu: GpuFacts) -> bool:
            begin, end = gpu.logged["reset"], gpu.logged.get("reset_end")
            ended = end and end.order < last.order
            return not ended and last.at - begin.at < LONGEST_RESET_SECONDS

        return min(filter(was_running, begun), key=lambda gpu: gpu.logged["reset"])

    def is_being_reset(self) -> bool:
        """While so, a GPU is expected not to answer."""
        if self.status is ReadStatus.RESETTING:
            return self.now - self.status_since < LONGEST_RESET_SECONDS
        origin = self.reset_origin()
        begin = origin and origin.unfinished_reset()
        return bool(begin and self.now - begin.at < LONGEST_RESET_SECONDS)


@contextlib.contextmanager
def joined_in_hives(gpus: Sequence[GpuFacts]) -> Iterator[None]:
    """Each GPU knows its hive for the length of the block."""
    hives: dict[str, list[GpuFacts]] = defaultdict(list)
    for gpu in gpus:
        hives[gpu.device.info.hive or gpu.device.address].append(gpu)
    for hive in hives.values():
        begun = [gpu for gpu in hive if "reset" in gpu.logged]
        for gpu in hive:
            gpu.hive, gpu.peers_with_resets = hive, begun
    yield
    for gpu in gpus:
        gpu.hive = gpu.peers_with_resets = ()  # a cycle would wait for the garbage collector
