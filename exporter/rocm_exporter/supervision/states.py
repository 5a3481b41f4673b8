"""All that supervision remembers, with a named state for each GPU and for the library."""

import enum
from collections import defaultdict
from dataclasses import dataclass, field

from msgspec.structs import replace

from rocm_exporter.hardware.messages import ReadRequest
from rocm_exporter.supervision.backoff import Backoff
from rocm_exporter.supervision.calls import SuspendedCalls
from rocm_exporter.supervision.events import PolicyCommand
from rocm_exporter.supervision.pending_round import PendingRound
from rocm_exporter.supervision.pool import WorkerPool
from rocm_exporter.supervision.timeouts import PollClock, Timeouts

PROMPT_READS_TO_RETURN = 2
FREE_RESTARTS = 2  # of a main worker that fails before it gets to a GPU
LONGEST_RESTART_SECONDS = 60


class GpuState(enum.Enum):
    SHARED = enum.auto()  # the main worker reads it
    APART = enum.auto()  # a worker of its own reads it, until it is prompt again
    SUSPECT = enum.auto()  # a read of it has failed, and its own worker tries sysfs alone
    HUNG = enum.auto()  # a read of sysfs is past the deadline
    DEADLY = enum.auto()  # reads of it kill the reader


UNRESPONSIVE = (GpuState.HUNG, GpuState.DEADLY)


class GpuRecord:
    def __init__(self, interval: float) -> None:
        self.state = GpuState.SHARED
        self.evidence = ""  # while it is unresponsive
        self.is_owed_a_read = False  # by its own worker
        self.refuses = False  # its last read met with a reset
        self.was_misread = False  # at its last read
        self.prompt_reads = 0  # running, in its own worker
        self.retry = Backoff(interval, free=1)  # of a worker, after one hung or died on it
        self.probation = Backoff(interval)  # of its return to the main worker

    def move_to(self, state: GpuState, now: float, evidence: str = "") -> None:
        if self.state is GpuState.SHARED:
            self.probation.fail(now)
        self.state, self.evidence = state, evidence
        self.prompt_reads, self.refuses = 0, False

    def may_return(self, now: float) -> bool:
        return self.prompt_reads >= PROMPT_READS_TO_RETURN and self.probation.is_due(now)


class LibraryState(enum.Enum):
    OFF = enum.auto()  # by the setting `source`
    ABSENT = enum.auto()  # it is started when its back-off allows
    STARTING = enum.auto()  # in a worker of its own, so that it cannot stall a sample
    READY = enum.auto()  # that worker takes over when the main one is idle
    IN_USE = enum.auto()


class LibraryRecord:
    def __init__(self, interval: float, source: str) -> None:
        self.state = LibraryState.OFF if source == "sysfs" else LibraryState.ABSENT
        self.problem = ""  # why it is absent, if it has failed
        self.restart = Backoff(2 * interval)

    @property
    def why_not_used(self) -> str:
        return self.problem or "libamd_smi has not started"


@dataclass
class SampleProgress:
    """The main worker's part of one sample."""

    began_at: float  # by the poll clock
    done: frozenset[str] = field(default_factory=frozenset)
    had_setback: bool = False  # a GPU has cost it a main worker
    is_late: bool = False


class PolicyState:
    """Back-offs go by `now`, and waits for a worker by the poll clock."""

    def __init__(self, request: ReadRequest, deadline: float) -> None:
        interval = request.interval
        self.timeouts = Timeouts(interval, deadline)
        self.request = replace(request, budget_seconds=self.timeouts.turn)
        self.now = 0.0
        self.clock = PollClock()
        self.orders: list[PolicyCommand] = []  # that the event at hand has led to
        self.gpus: dict[str, GpuRecord] = defaultdict(lambda: GpuRecord(interval))
        self.library = LibraryRecord(interval, request.source)
        self.calls = SuspendedCalls()
        self.pool = WorkerPool(self.clock, self.orders)
        self.pending = PendingRound()
        self.restart = Backoff(interval, free=FREE_RESTARTS, longest=LONGEST_RESTART_SECONDS)
        self.deadly_discovery = Backoff(interval, free=1)
        self.sample: SampleProgress | None = None
        self.is_sample_due = False
        self.ecc_wanted: set[str] = set()

    @property
    def apart(self) -> frozenset[str]:
        return frozenset(a for a, gpu in self.gpus.items() if gpu.state is not GpuState.SHARED)

    def expect_round(self, seconds: float) -> None:
        # The first snapshot waits for a whole picture: no earlier one is going stale meanwhile.
        if self.pending.is_first:
            seconds += self.timeouts.deadline
        self.pending.hand_on_by(self.clock.seconds + seconds)
