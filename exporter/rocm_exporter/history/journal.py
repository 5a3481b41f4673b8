"""The entries: one for each finding from its start to its end, and one for each storm of events."""

import enum
import itertools
from collections import deque
from collections.abc import Iterable

from msgspec.structs import replace

from rocm_exporter.health.events import STORM_SECONDS, LoggedEvent
from rocm_exporter.health.monitor import Fault
from rocm_exporter.history.records import BoardRecord, HistoryEntry, StoredHistory
from rocm_exporter.history.report import EVENT, FINDING
from rocm_exporter.history.timeline import TimelinePoint

REMEMBERED_ENDS = 256
_StormKey = tuple[str | None, str, int | None]  # the GPU, the event and the PID


class FindingChange(enum.Enum):
    """What a sample adds to a finding."""

    NONE = enum.auto()
    BEGAN = enum.auto()
    CAME_AGAIN = enum.auto()  # before it had cleared


def identity_of(entry: HistoryEntry) -> object:
    """Of a finding, in any store."""
    return entry.boot, entry.name, entry.gpu, entry.start


class Journal:
    """Owns the entries that may yet change. A board of None is the node."""

    def __init__(self, stored: StoredHistory) -> None:
        self._boot = stored.boot_id
        self._ids = itertools.count(stored.last_entry_id + 1)
        # By board or NIC's port, then by reason.
        self._open: dict[int | str | None, dict[str, HistoryEntry]] = {}
        self._lines: dict[int, int] = {}  # by open entry, the order of its line in this run
        self._storms: dict[
            _StormKey, tuple[HistoryEntry, float]
        ] = {}  # with the time of the last event
        self._changed: dict[int, HistoryEntry] = {}
        self._ended: deque[object] = deque(maxlen=REMEMBERED_ENDS)
        for entry in stored.open_entries:
            self._open.setdefault(entry.port_key or entry.board, {})[entry.name] = entry

    def open_of(self, board: BoardRecord | None) -> list[HistoryEntry]:
        return list(self._open.get(board.id if board else None, {}).values())

    def open_of_nics(self) -> list[HistoryEntry]:
        return [e for entries in self._open.values() for e in entries.values() if e.port_key]

    def note_fault(
        self, board: BoardRecord | None, fault: Fault, now: TimelinePoint, port_key: str
    ) -> tuple[HistoryEntry, FindingChange]:
        finding, line = fault.finding, fault.line
        entries = self._open.setdefault(board.id if board else port_key or None, {})
        if not (entry := entries.get(finding.reason)):
            began = now.back_to(fault.began_at)._replace(time=finding.since)
            entry = self._new(FINDING, finding.reason, board, began, finding.evidence)
            entry.state, entry.action, entry.port_key = finding.state, finding.action, port_key
            entries[finding.reason], change = entry, FindingChange.BEGAN
        elif self._has_come_again(entry, fault):
            entry.count += 1
            entry.message, change = finding.evidence, FindingChange.CAME_AGAIN
        else:
            change = FindingChange.NONE
        entry.extent = max(entry.extent, fault.extent)
        if line:
            entry.line_stamp, self._lines[entry.id] = line.stamp, line.order
        if change is not FindingChange.NONE or entry.state != finding.state:
            entry.state = finding.state  # `health.unhealthy` may have changed
            self.touch(entry)
        return entry, change

    def close(self, entries: Iterable[HistoryEntry], time: float) -> None:
        for entry in entries:
            entry.end = max(time, entry.start)  # the clock may have been set back
            del self._open[entry.port_key or entry.board][entry.name]
            self._lines.pop(entry.id, None)
            self._ended.append(identity_of(entry))
            self.touch(entry)

    def has_ended(self, entry: HistoryEntry) -> bool:
        """So lately that the fleet service may not know."""
        return identity_of(entry) in self._ended

    def reopen(self, board: BoardRecord | None, earlier: HistoryEntry, now: TimelinePoint) -> None:
        """Goes on with a finding that another store began."""
        steady = now.steady - (now.time - earlier.start)
        entry = replace(
            earlier, id=next(self._ids), board=board.id if board else None, steady=steady
        )
        self._open.setdefault(entry.port_key or entry.board, {})[entry.name] = entry
        self.touch(entry)

    def note_event(
        self, board: BoardRecord | None, logged: LoggedEvent, now: TimelinePoint
    ) -> HistoryEntry:
        event, at = logged.event, logged.line.at
        key = (event.gpu, event.event, event.pid)
        if key in self._storms and at - self._storms[key][1] <= STORM_SECONDS:
            entry = self._storms[key][0]
            entry.count += 1
        else:
            began = now.back_to(at)._replace(time=event.time)
            entry = self._new(EVENT, event.event, board, began, event.message)
            entry.gpu, entry.container_id = event.gpu, event.container_id
            entry.pid, entry.process = event.pid, event.process
        entry.end = max(event.time, entry.start)
        self._storms[key] = entry, at
        self.touch(entry)
        return entry

    def touch(self, entry: HistoryEntry) -> None:
        self._changed[entry.id] = entry

    def take_changed(self, now: TimelinePoint) -> tuple[HistoryEntry, ...]:
        if self._storms:
            self._storms = {k: s for k, s in self._storms.items() if now.at - s[1] <= STORM_SECONDS}
        changed, self._changed = self._changed, {}
        return tuple(changed.values())

    def _has_come_again(self, entry: HistoryEntry, fault: Fault) -> bool:
        if not fault.line:
            return fault.extent > entry.extent
        if entry.id in self._lines:
            return fault.line.order != self._lines[entry.id]
        return fault.line.stamp > entry.line_stamp  # a new run reads the same line again

    def _new(
        self, kind: str, name: str, board: BoardRecord | None, began: TimelinePoint, words: str
    ) -> HistoryEntry:
        return HistoryEntry(
            id=next(self._ids),
            kind=kind,
            name=name,
            board=board.id if board else None,
            gpu=board.address if board else None,
            serial=board.info.serial if board else None,
            boot=self._boot,
            start=began.time,
            steady=began.steady,
            message=words,
        )
