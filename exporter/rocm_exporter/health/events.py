"""What the kernel log has said: counts, the recent events, and the latest of each kind."""

import itertools
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.health.kernel_messages import EVENTS, WORKLOAD_EVENTS, KernelMessage
from rocm_exporter.health.kernel_patterns import LOGGED_BY_PART, POISON_CONSUMED
from rocm_exporter.health.pcie_recovery import PcieRecovery
from rocm_exporter.model import Event, Feature, Process

RECENT_EVENTS = 100
MAX_GPUS = 1024  # named in the log; a bound for a file of garbage
MAX_MESSAGE_LENGTH = 300
ONE_EVENT_SECONDS = 10  # different lines about one event come within this
MAX_LINES_OF_AN_EVENT = 100
STORM_SECONDS = 60
PROCESS_MEMORY_SECONDS = 60  # a process that faults has often gone by the next sample
LONGEST_RESET_SECONDS = 300
RECENT_LINES = 40  # of each GPU
MAX_WAITING = 1000  # past this, only the rare kinds of event wait, up to as many again
_FREQUENT = (*WORKLOAD_EVENTS, "ecc_correctable")
_NO_COUNTS = dict.fromkeys(EVENTS, 0)
# A failed step is no end: the driver may try again, and still has the GPU.
_RESET_ENDS = ("reset_done", "reset_failed", "hive_reset_failed", "driver_bound")


class LoggedLine(NamedTuple):
    order: int
    at: float  # on the monotonic clock
    text: str
    stamp: int = 0  # as the message has it
    number: int = 1  # of consumed poison: which consumption it tells of, since the driver bound


class LoggedEvent(NamedTuple):
    """One event, for whoever keeps them all."""

    event: Event
    line: LoggedLine
    from_backlog: bool
    resetting: frozenset[str | None]  # the GPUs whose reset was under way


@dataclass
class _GpuLog:
    counts: Counter[str] = field(default_factory=Counter)
    latest: dict[str, LoggedLine] = field(default_factory=dict)  # by event, or else by kind of line
    patterns: dict[str, set[str]] = field(default_factory=dict)  # seen so far, of each open event
    lines: deque[LoggedLine] = field(default_factory=lambda: deque(maxlen=RECENT_LINES))
    ecc_totals: deque[str] = field(default_factory=lambda: deque(maxlen=64))

    def is_resetting(self) -> bool:
        return "reset" in self.latest and "reset_end" not in self.latest

    def note_poison(self, line: LoggedLine) -> None:
        """Keeps the first line of the latest consumption, whatever other errors follow it."""
        last, bound = self.latest.get(POISON_CONSUMED), self.latest.get("driver_bound")
        if not last or (bound and bound.order > last.order):
            self.latest[POISON_CONSUMED] = line
        elif line.at - last.at > ONE_EVENT_SECONDS:
            self.latest[POISON_CONSUMED] = line._replace(number=last.number + 1)


class EventHistory:
    """Owns what each GPU's lines have said, and ties each event to its process's container."""

    def __init__(self) -> None:
        self.log_state: Feature | None = None  # None while the log is off or not yet opened
        self._logs: dict[str | None, _GpuLog] = {}
        self._recent: list[Event] = []
        self._new_events: list[LoggedEvent] = []
        self._unnamed: Event | None = None  # the last event, while a line may yet name its process
        self._containers: dict[int, tuple[str, float]] = {}  # by PID, with when it was last seen
        self._order = itertools.count()  # an earlier run's lines lie below 0
        self._pcie = PcieRecovery()
        self._virtual_functions: set[str] = set()

    @property
    def is_log_read(self) -> bool:
        return self.log_state is not None and self.log_state.up

    @property
    def features(self) -> dict[str, Feature]:
        return {"kernel_log": self.log_state} if self.log_state else {}

    def counts(self, gpu: str | None) -> Mapping[str, int]:
        """With the log unread, 0 would be a guess."""
        if not self.is_log_read:
            return {}
        log = self._logs.get(gpu)
        return _NO_COUNTS | log.counts if log else _NO_COUNTS

    def latest(self, gpu: str | None) -> Mapping[str, LoggedLine]:
        """None gives the lines that named no GPU."""
        return self._logs[gpu].latest if gpu in self._logs else {}

    def recent(self) -> tuple[Event, ...]:
        return tuple(self._recent)

    def lines(self, gpu: str) -> Iterable[LoggedLine]:
        """The last few, of every kind."""
        return self._logs[gpu].lines if gpu in self._logs else ()

    def take_new_events(self) -> list[LoggedEvent]:
        new_events, self._new_events = self._new_events, []
        return new_events

    def restore(self, by_gpu: Mapping[str, Mapping[str, LoggedLine]]) -> None:
        """Takes back an earlier run's `latest`. What the log has lost is older than what it has."""
        last = max((line.order for lines in by_gpu.values() for line in lines.values()), default=0)
        for gpu, lines in by_gpu.items():
            latest = self._logs.setdefault(gpu, _GpuLog()).latest
            lost = {key: line for key, line in lines.items() if key not in latest}
            if "reset" in latest:  # that was an earlier reset's end
                lost.pop("reset_end", None)
            latest |= {k: line._replace(order=line.order - last - 1) for k, line in lost.items()}

    def name_container(self, event: Event, container_id: str | None) -> None:
        """For an event from before we started, whose process has gone."""
        key = event.time, event.event, event.gpu, event.pid
        for index, each in enumerate(self._recent):
            if (each.time, each.event, each.gpu, each.pid) == key:
                self._recent[index] = replace(each, container_id=container_id)

    def lost_gpus(self) -> list[str]:
        return [gpu for gpu, log in self._logs.items() if gpu and "device_lost" in log.latest]

    def open_resets(self, since: float) -> frozenset[str | None]:
        """The GPUs whose reset began after that time and has not ended. None is an unnamed one."""
        return frozenset(
            gpu
            for gpu, log in self._logs.items()
            if log.is_resetting() and log.latest["reset"].at > since
        )

    def note_processes(self, processes: Iterable[Process], now: float) -> None:
        seen = {process.pid: (process.container_id, now) for process in processes}
        for pid in self._containers.keys() - seen.keys():
            if now - self._containers[pid][1] < PROCESS_MEMORY_SECONDS:
                seen[pid] = self._containers[pid]
        self._containers = seen

    def note_virtual_functions(self, addresses: Iterable[str]) -> None:
        self._virtual_functions = set(addresses)

    def add(
        self, message: KernelMessage, at: float, wall: float, *, from_backlog: bool = False
    ) -> bool:
        """Returns whether the line is new. One from before we started is kept, but not counted."""
        if not self._pcie.concerns(message):
            return self._add(message, at, wall, from_backlog)
        resetting = {gpu for gpu, log in self._logs.items() if log.is_resetting()}
        meanings = self._pcie.interpret(message, at, resetting)
        for meaning in meanings:
            self._add(meaning, at, wall, from_backlog)
        return bool(meanings)

    def _add(self, message: KernelMessage, at: float, wall: float, from_backlog: bool) -> bool:
        if message.gpu not in self._logs and len(self._logs) >= MAX_GPUS:
            return False
        log = self._logs.setdefault(message.gpu, _GpuLog())
        if message.kind == "process_detail":
            self._name_process(message)
        logs_totals = message.gpu not in self._virtual_functions  # a VF logs each increase
        if (logs_totals and _repeats_ecc_total(log, message)) or _tells_of_a_peer(log, message):
            return False
        key = message.event or message.kind
        previous = log.latest.get(key)
        line = LoggedLine(next(self._order), at, message.text[:MAX_MESSAGE_LENGTH], message.stamp)
        log.latest[key] = line
        log.lines.append(line)
        if message.kind == POISON_CONSUMED:
            log.note_poison(line)
        if key == "reset" and "reset_end" in log.latest:
            del log.latest["reset_end"]
            previous = None  # another reset, however soon
        elif message.kind in _RESET_ENDS:
            log.latest.setdefault("reset_end", log.latest[key])  # of its own latest reset
        if message.event:
            # One fault prints several different lines. The same line again is another fault.
            patterns = log.patterns.setdefault(key, set())
            pattern = line.text if message.kind in LOGGED_BY_PART else message.pattern
            is_later = not previous or at - previous.at > ONE_EVENT_SECONDS
            if is_later or pattern in patterns or len(patterns) >= MAX_LINES_OF_AN_EVENT:
                patterns.clear()
                log.counts[key] += 0 if from_backlog else 1
                event = Event(event=key, time=wall, message=line.text, gpu=message.gpu)
                self._remember(self._with_process(event, message), line, from_backlog)
            patterns.add(pattern)
        return True

    def _remember(self, event: Event, line: LoggedLine, from_backlog: bool) -> None:
        self._append(event)
        self._unnamed = self._recent[-1] if event.pid is None else None
        if len(self._new_events) < (MAX_WAITING if event.event in _FREQUENT else 2 * MAX_WAITING):
            resetting = self.open_resets(line.at - LONGEST_RESET_SECONDS)
            self._new_events.append(LoggedEvent(event, line, from_backlog, resetting))

    def _name_process(self, message: KernelMessage) -> None:
        """Some kernels name the process on the line after the event."""
        event, self._unnamed = self._unnamed, None
        if not event or message.gpu not in (event.gpu, None):
            return
        self._recent.pop()
        if event.count > 1:
            self._recent.append(replace(event, count=event.count - 1))
        alone = replace(event, count=1, first_time=None)
        named = self._with_process(alone, message)
        self._append(named)
        if self._new_events and self._new_events[-1].event == alone:
            self._new_events[-1] = self._new_events[-1]._replace(event=named)

    def _with_process(self, event: Event, message: KernelMessage) -> Event:
        container_id, _ = self._containers.get(message.pid or 0, (None, 0))
        return replace(event, pid=message.pid, process=message.process, container_id=container_id)

    def _append(self, event: Event) -> None:
        """A storm is one entry, so that it does not push out the rest."""
        for index in range(len(self._recent) - 1, -1, -1):
            earlier = self._recent[index]
            if event.time - earlier.time > STORM_SECONDS:
                break
            if (earlier.event, earlier.gpu, earlier.pid) == (event.event, event.gpu, event.pid):
                del self._recent[index]
                first_time = earlier.first_time or earlier.time
                event = replace(event, count=earlier.count + 1, first_time=first_time)
                break
        self._recent.append(event)
        del self._recent[:-RECENT_EVENTS]


def _tells_of_a_peer(log: _GpuLog, message: KernelMessage) -> bool:
    """A reset's origin logs a failure if any GPU of its hive fails, though it came back itself."""
    end = log.latest.get("reset_end")
    return message.kind == "hive_reset_failed" and bool(end) and end == log.latest.get("reset_done")


def _repeats_ecc_total(log: _GpuLog, message: KernelMessage) -> bool:
    """Before MI300, the driver logs a block's total again whenever anyone reads it, as we do."""
    if message.kind == "driver_bound":
        log.ecc_totals.clear()
    if "hardware errors detected" not in message.text or " new " in message.text:
        return False
    if message.text in log.ecc_totals:
        return True
    log.ecc_totals.append(message.text)
    return False
