"""Ties each fault to its entry, which knows its true start, and to its acknowledgement."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.health.events import EventHistory
from rocm_exporter.health.monitor import Fault, health_of
from rocm_exporter.health.rules import CORDONED, RECURRING, most_severe
from rocm_exporter.history.blame import LOST
from rocm_exporter.history.journal import FindingChange, Journal
from rocm_exporter.history.occupants import OccupantTracker, present_at
from rocm_exporter.history.records import Acknowledgements, BoardRecord, HistoryEntry
from rocm_exporter.history.report import Acknowledgement, CordonRecord, is_in_force, latest_of
from rocm_exporter.history.timeline import TimelinePoint
from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Acknowledged,
    Cordon,
    Finding,
    Health,
    Occupant,
)

LINES_BEFORE_SECONDS, LINES_AFTER_SECONDS = 60, 30  # around a finding, which its entry quotes
MAX_QUOTED_LINES = 40
_WITHOUT_DATA = ("unresponsive", "unbound", "reset_failed")  # reasons for which a GPU gives none


class TrackedFault(NamedTuple):
    fault: Fault
    change: FindingChange = FindingChange.NONE
    acknowledgement: Acknowledgement | None = None  # the one in force

    @property
    def finding(self) -> Finding:
        return self.fault.finding

    @property
    def is_waived(self) -> bool:
        """Whether the GPU is to work in spite of it."""
        return bool(self.acknowledgement and self.acknowledgement.in_service)

    @property
    def is_tolerated(self) -> bool:
        """Acknowledged, with the GPU left at work. So it must not hide a later lack of data."""
        return self.is_waived or (self.finding.silenced and self.finding.state == DEGRADED)


class _QuoteWindow(NamedTuple):
    entry: HistoryEntry
    first: float  # the times of the lines that it takes
    last: float


class FindingRecorder:
    """Owns the acknowledgements, and the entries that still gather log lines."""

    def __init__(
        self, journal: Journal, events: EventHistory, occupants: OccupantTracker, interval: float
    ) -> None:
        self.acknowledgements: Acknowledgements = {}
        self._journal, self._events, self._occupants = journal, events, occupants
        self._interval = interval
        self._quoting: dict[int, _QuoteWindow] = {}  # by entry

    def note(
        self, board: BoardRecord | None, fault: Fault, now: TimelinePoint, port_key: str = ""
    ) -> TrackedFault:
        entry, change = self._journal.note_fault(board, fault, now, port_key)
        if board and change is FindingChange.BEGAN:
            entry.workloads = self.workloads_at(entry.start, board)
        if board and change is not FindingChange.NONE:
            at = fault.began_at if change is FindingChange.BEGAN else now.at
            first, last = at - LINES_BEFORE_SECONDS, at + LINES_AFTER_SECONDS
            # A finding that ended early is never noted again.
            self._quoting = {key: q for key, q in self._quoting.items() if q.entry.end is None}
            self._quoting[entry.id] = _QuoteWindow(entry, first, last)
        if board and entry.id in self._quoting:
            self._quote_lines(entry, board, now)
        latest = self.latest_acknowledgement(entry)
        given = latest if latest and is_in_force(latest, entry, now.time) else None
        silenced = bool(given and not given.in_service)
        finding = replace(fault.finding, since=entry.start, silenced=silenced)
        return TrackedFault(fault._replace(finding=finding), change, given)

    def latest_acknowledgement(self, entry: HistoryEntry) -> Acknowledgement | None:
        return latest_of(self.acknowledgements.get(entry.id), entry.acknowledgements)

    def take_waiver(self, board: BoardRecord, last_fault_time: float) -> bool:
        """Applies to `recurring` an `ack` from another store, unless the board has failed since."""
        given = board.heard_waiver
        if not given or given.time < last_fault_time:
            return False
        [entry] = (e for e in self._journal.open_of(board) if e.name == RECURRING.reason)
        if (latest := self.latest_acknowledgement(entry)) and latest.time >= given.time:
            return False
        entry.acknowledgements = (replace(given, count=entry.count),)
        self._journal.touch(entry)
        return True

    def last_occupants(self, board: BoardRecord) -> tuple[Occupant, ...]:
        return self._occupants.last_on(board.address) or board.last_occupants

    def workloads_at(self, time: float, board: BoardRecord) -> tuple[Occupant, ...]:
        return present_at(time, self.last_occupants(board), self._interval)

    def _quote_lines(self, entry: HistoryEntry, board: BoardRecord, now: TimelinePoint) -> None:
        """The lines of its first occurrence stay, as those tell the cause."""
        _, first, last = self._quoting[entry.id]
        lines = [line for line in self._events.lines(board.address) if first <= line.at <= last]
        quoted = {text for _, text in entry.log}
        new = {line.text: now.back_to(line.at).time for line in lines if line.text not in quoted}
        if new and len(entry.log) < MAX_QUOTED_LINES:
            added = ((time, text) for text, time in new.items())
            entry.log = (*entry.log, *added)[:MAX_QUOTED_LINES]
            self._journal.touch(entry)
        if now.at > last:
            del self._quoting[entry.id]


def health_in(tracked_faults: Sequence[TrackedFault]) -> Health | None:
    """What is left of the findings. None for a lost GPU that the node is to do without."""
    if not tracked_faults:
        return health_of(())
    counted = [tracked for tracked in tracked_faults if not tracked.is_waived]
    if any(tracked.finding.state == UNKNOWN for tracked in counted):
        counted = [tracked for tracked in counted if not tracked.is_tolerated]
    health = health_of([tracked.finding for tracked in counted])
    waived = [tracked.finding for tracked in tracked_faults if tracked.is_waived]
    if health.state in (HEALTHY, UNKNOWN) and any(each.reason == LOST for each in waived):
        return None
    if health.state == HEALTHY and any(each.state == UNKNOWN for each in waived):
        return Health(state=UNKNOWN)  # no data is never healthy
    causes = [each.action for each in waived if each.reason in _WITHOUT_DATA]
    if health.state == UNKNOWN and causes:  # watching will not bring it back
        return health_of([replace(each, action=most_severe(causes)) for each in health.findings])
    return health


def cordoned(health: Health, record: CordonRecord) -> Health:
    """The note stays out of the evidence, which tenants see. No other finding is hidden."""
    finding = CORDONED.finding("an operator has taken it out of service", record.time)
    if health.findings:
        finding = replace(finding, action=health.findings[0].action)
    findings = sorted((*health.findings, finding), key=lambda each: each.state != UNHEALTHY)
    cordon = Cordon(by=record.by, note=record.note, time=record.time, until=record.until)
    return Health(state=UNHEALTHY, findings=tuple(findings), cordon=cordon)


def acknowledged_in(
    tracked_faults: Sequence[TrackedFault], board: BoardRecord | None
) -> list[Acknowledged]:
    return [
        Acknowledged(
            gpu=board.address if board else "",
            serial=board.info.serial if board else None,
            finding=fault.finding,
            by=given.by,
            note=given.note,
            time=given.time,
            until=given.until,
            in_service=given.in_service,
        )
        for fault, _, given in tracked_faults
        if given
    ]
