"""Sets each sample's faults against the past: when they began, how often, and who has seen them."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.health.events import EventHistory, LoggedEvent
from rocm_exporter.health.facts import GpuFacts
from rocm_exporter.health.monitor import Fault, Symptom
from rocm_exporter.health.nics import KnownPort, NicFault
from rocm_exporter.health.rules import BY_REASON, RECURRING
from rocm_exporter.history.blame import LOST
from rocm_exporter.history.boards import BoardRegistry, is_named
from rocm_exporter.history.findings import (
    FindingRecorder,
    TrackedFault,
    acknowledged_in,
    cordoned,
    health_in,
)
from rocm_exporter.history.heard import FromFleet, with_heard_cordons
from rocm_exporter.history.hearing import FleetHearing
from rocm_exporter.history.incidents import IncidentCounter, find_evidence_of_losses, last_number
from rocm_exporter.history.journal import Journal
from rocm_exporter.history.machine import MachineCheck
from rocm_exporter.history.nics import lasting_faults, track_nic_faults
from rocm_exporter.history.numbering import Numbering
from rocm_exporter.history.occupants import OccupantTracker
from rocm_exporter.history.records import (
    BoardRecord,
    BootRecord,
    HistoryChanges,
    HistoryEntry,
    OperatorRecords,
    StoredHistory,
)
from rocm_exporter.history.recurrence import latest_recurrence
from rocm_exporter.history.report import CordonRecord, cordons_in_force
from rocm_exporter.history.stays import extended
from rocm_exporter.history.timeline import Timeline, TimelinePoint
from rocm_exporter.model import UNKNOWN, Acknowledged, Feature, Finding, GpuInfo, Health, Occupant
from rocm_exporter.settings import SamplerSettings

SAVE_SECONDS = 60  # while nothing happens
UNKNOWN_SECONDS = 60  # a GPU is unread for a moment at each start, and that makes no entry


class HealthSample(NamedTuple):
    gpus: Sequence[GpuFacts]
    faults: Mapping[str, Sequence[Fault]]  # by address
    node_faults: Sequence[Fault]
    nic_faults: Sequence[NicFault]
    nics: Mapping[str, KnownPort]
    node_read: bool
    hostname: str
    indexes: Mapping[str, int]  # by address, of every board


class HealthReview(NamedTuple):
    healths: Mapping[str, Health]  # by address, in order; a GPU that has none is no longer listed
    node_findings: tuple[Finding, ...]
    acknowledged: tuple[Acknowledged, ...] = ()


class FaultHistory:
    """Owns the boards, the journal and the incident counts, and says what is to be saved."""

    def __init__(
        self,
        stored: StoredHistory,
        settings: SamplerSettings,
        events: EventHistory,
        occupants: OccupantTracker,
        now: float,
        wall: float,
    ) -> None:
        self._settings, self._events, self._occupants = settings, events, occupants
        self._timeline = Timeline(stored, now, wall)
        earlier = stored.last_boot if self._timeline.is_same_boot else None
        self._boards = BoardRegistry(stored.boards, earlier.vacated if earlier else ())
        self._machine = MachineCheck(stored, self._timeline.is_same_boot)
        self._numbering = Numbering(stored)
        self._container_events = stored.container_events
        for board in stored.boards:
            find_evidence_of_losses(board, stored.bus_failures)
        self._journal = Journal(stored)
        self._recorder = FindingRecorder(self._journal, events, occupants, settings.interval)
        self._hearing = FleetHearing(stored, self._boards, self._journal, self._recorder, wall)
        self._incidents = IncidentCounter(stored.boot_id, settings.health.incident_seconds)
        self._log_stamp = self._earlier_stamp = earlier.log_stamp if earlier else -1
        self._has_taken_events = self._has_changed_machine = False
        self._cordons: Sequence[CordonRecord] = ()
        self._matched_for: object = None  # the inputs of the last `match_boards`
        self._changes: HistoryChanges | None = None
        self._replaced: list[BoardRecord] = []  # since the last save
        self._saved_at = -math.inf
        self._answered_at: dict[int, float] = {}  # of the boards that did at the last save
        if stored.last_boot and not earlier:
            mended = [entry for entry in stored.open_entries if not _outlasts_reboot(entry)]
            self._journal.close(mended, max(stored.last_boot.saved_time, wall - now))

    @property
    def vacated(self) -> Collection[str]:
        return self._boards.vacated

    @property
    def addresses(self) -> Collection[str]:
        """Those of the node's boards, on the bus or not."""
        return self._boards.by_address.keys()

    @property
    def features(self) -> dict[str, Feature]:
        return self._hearing.features

    def stored_device(self, address: str) -> GpuDescription | None:
        board = self._boards.by_address.get(address)
        return _device(board) if board else None

    def take_from_operators(self, given: OperatorRecords) -> None:
        self._recorder.acknowledgements, self._cordons = given.acknowledgements, given.cordons

    def take_from_fleet(self, news: FromFleet) -> None:
        self._hearing.news = news

    def last_occupants(self, address: str) -> tuple[Occupant, ...]:
        board = self._boards.by_address.get(address)
        return board.last_occupants if board else ()

    def nic_symptoms(self, now: float) -> Iterator[tuple[str, str, Symptom]]:
        return lasting_faults(self._journal, now)

    def take_heard_ports(self) -> Mapping[str, KnownPort]:
        return self._hearing.take_ports()

    def take_change_of_machine(self) -> bool:
        """True once, if the last boot has turned out to be another machine's."""
        has_changed, self._has_changed_machine = self._has_changed_machine, False
        return has_changed

    def take_changes(self) -> HistoryChanges | None:
        changes, self._changes = self._changes, None
        return changes

    def match_boards(
        self,
        seen: Mapping[str, GpuInfo],
        on_bus: set[str],
        is_complete: bool,
        at: float,
        wall: float,
    ) -> list[GpuDescription]:
        """Finds the board of each GPU that was seen, and returns the boards that are missing.

        `seen` is complete when each of amdgpu's GPUs has said what it is.
        """
        registry, inputs = self._boards, (seen, on_bus, is_complete)
        if self._matched_for != inputs:
            seated = self._hearing.seated()
            self._matched_for, self._saved_at, before = inputs, -math.inf, dict(registry.by_address)
            registry.settle(seen, on_bus, wall)
            if is_complete and (foreign := self._machine.foreign_boards(registry, seen)):
                for board in foreign:
                    registry.retire(board)
                registry.settle(seen, on_bus, wall)
            if is_complete and not self._timeline.is_same_boot:
                are_others = self._machine.unconfirmed and any(map(is_named, seen.values()))
                self._has_changed_machine |= bool(foreign or are_others)
            for address, board in before.items():
                if registry.by_address.get(address) is not board:
                    self._occupants.forget(address)
                if board.replaced:
                    self._journal.close(self._journal.open_of(board), wall)
                    self._replaced.append(board)
            self._hearing.await_newcomers(seated, self._timeline.moment(at, wall))
        if self._hearing.take_memory(on_bus, self._timeline.moment(at, wall)):
            self._saved_at = -math.inf
        if self._machine.has_another_id:
            return []
        return [_device(b) for address, b in registry.by_address.items() if address not in on_bus]

    def review(self, sample: HealthSample, at: float, wall: float) -> HealthReview:
        now = self._timeline.moment(at, wall)
        if sample.node_read:  # until then, it is not known whose they are
            self._record_events(sample.gpus, now)
        healths, acknowledged = {}, []
        cordons = self._note_cordons(wall)
        for gpu in sample.gpus:
            address, board = gpu.device.address, self._board_of(gpu, wall)
            faults = sample.faults[address]
            tracked_faults = (
                self._track_faults(board, gpu, sample, now)
                if board
                else list(map(TrackedFault, faults))
            )
            if health := health_in(tracked_faults):
                # Until a GPU has said which board it is, it is taken for the slot's last.
                seated = self._boards.by_address.get(address)
                cordon = cordons.get(seated.id) if seated else None
                health = cordoned(health, cordon) if cordon else health
                healths[address] = self._hearing.while_awaited(seated, health, now)
            acknowledged += acknowledged_in(tracked_faults, board) if board else []
        node_faults = list(map(TrackedFault, sample.node_faults))
        if sample.node_read:
            node_faults = [self._recorder.note(None, fault, now) for fault in sample.node_faults]
            self._journal.close(self._journal.open_of(None) if not node_faults else (), wall)
        of_nics = track_nic_faults(sample.nic_faults, self._journal, self._recorder, now)
        node_faults += [tracked for tracked in of_nics if not tracked.is_waived]
        acknowledged += acknowledged_in(of_nics, None)
        self._prepare_changes(sample, healths.keys(), now)
        return HealthReview(
            healths, tuple(tracked.finding for tracked in node_faults), tuple(acknowledged)
        )

    def _note_cordons(self, wall: float) -> dict[int, CordonRecord]:
        """Those in force, by board."""
        boards = self._boards.boards
        cordons = cordons_in_force(with_heard_cordons(self._cordons, boards), boards, wall)
        for board in self._boards.by_address.values():
            if board.cordon != cordons.get(board.id):
                board.cordon, self._saved_at = cordons.get(board.id), -math.inf
        return cordons

    def _board_of(self, gpu: GpuFacts, wall: float) -> BoardRecord | None:
        """None after a reboot, until it is known which board is in the slot."""
        board = self._boards.by_address.get(gpu.device.address)
        if not gpu.was_read:
            return board if self._timeline.is_same_boot else None
        return board or self._boards.add(gpu.device.address, wall)

    def _record_events(self, gpus: Sequence[GpuFacts], now: TimelinePoint) -> None:
        for logged in self._events.take_new_events():
            self._incidents.causes.note(logged)
            # While we waited for the store, another exporter may have had it.
            may_be_recorded = logged.from_backlog or not self._has_taken_events
            if may_be_recorded and logged.line.stamp <= self._earlier_stamp:
                self._restore_container(logged, now)
                continue
            self._log_stamp = max(self._log_stamp, logged.line.stamp)
            gpu = next((gpu for gpu in gpus if gpu.device.address == logged.event.gpu), None)
            board = self._board_of(gpu, now.time) if gpu else None
            entry = self._journal.note_event(board, logged, now)
            if gpu and board:
                entry.workloads = entry.workloads or self._recorder.workloads_at(entry.start, board)
                self._incidents.note_event(board, gpu, logged, now)
        self._has_taken_events = True

    def _restore_container(self, logged: LoggedEvent, now: TimelinePoint) -> None:
        """The log has only the PID, which several containers may have had in turn."""
        event, steady = logged.event, now.back_to(logged.line.at).steady
        key = event.pid, event.event, event.gpu
        alike = [past for past in self._container_events if (past.pid, past.name, past.gpu) == key]
        if alike:
            nearest = min(alike, key=lambda past: abs(past.steady - steady))
            self._events.name_container(event, nearest.container_id)

    def _track_faults(
        self, board: BoardRecord, gpu: GpuFacts, sample: HealthSample, now: TimelinePoint
    ) -> list[TrackedFault]:
        faults, note = sample.faults[board.address], self._recorder.note
        tracked_faults = [
            note(board, fault, now) for fault in faults if fault.finding.state != UNKNOWN
        ]
        self._incidents.note_faults(board, gpu, tracked_faults, sample.faults, now)
        tracked_faults[:0] = self._recurring(board, now)
        entries = {entry.name: entry for entry in self._journal.open_of(board)}
        if not faults and not entries:
            return tracked_faults
        ongoing = {tracked.finding.reason for tracked in tracked_faults}
        if unknown := next((fault for fault in faults if fault.finding.state == UNKNOWN), None):
            is_explained = LOST in ongoing or not all(
                tracked.is_tolerated for tracked in tracked_faults
            )
            has_lasted = unknown.finding.reason in entries or (
                now.at - unknown.began_at >= UNKNOWN_SECONDS
            )
            if has_lasted and not is_explained:
                tracked_faults.append(note(board, unknown, now))
                ongoing.add(unknown.finding.reason)
            else:
                tracked_faults.append(TrackedFault(unknown))
            # After a reboot, only a GPU that answers can tell whether it still has these.
            ongoing |= {name for name, entry in entries.items() if _needs_a_reading(entry)}
        self._journal.close([e for name, e in entries.items() if name not in ongoing], now.time)
        return tracked_faults

    def _recurring(self, board: BoardRecord, now: TimelinePoint) -> list[TrackedFault]:
        if not board.occasions or not (found := latest_recurrence(board, self._settings.health)):
            return []
        tracked = self._recorder.note(board, found.fault(now), now)
        last = found.occasions[-1]
        if self._recorder.take_waiver(board, last.time):
            tracked = self._recorder.note(board, found.fault(now), now)
        given = tracked.acknowledgement
        if given and given.in_service and given.until is None:
            worked_seconds = min(now.time - given.time, now.steady - last.steady)
            if worked_seconds > found.window_seconds:
                board.forgiven = last_number(board)  # it has worked for a whole window since
        return [tracked]

    def _prepare_changes(
        self, sample: HealthSample, listed: Collection[str], now: TimelinePoint
    ) -> None:
        entries, boards = self._journal.take_changed(now), self._boards.by_address
        is_renumbered = self._numbering.update(boards.values(), sample.indexes, listed, now.steady)
        if not entries and not is_renumbered and now.at - self._saved_at < SAVE_SECONDS:
            return
        for board in boards.values():
            board.last_occupants = self._recorder.last_occupants(board)
        answering = [(gpu, boards[gpu.device.address]) for gpu in sample.gpus if gpu.answers]
        for gpu, board in answering:
            _copy_counts(gpu, board)
            board.stays = extended(
                board, now.time, now.at - self._answered_at.get(board.id, now.at)
            )
            board.last_seen = now.time
        self._answered_at = {board.id: now.at for _, board in answering}
        boot = BootRecord(
            id=self._timeline.boot,
            hostname=sample.hostname,
            simulated=self._settings.simulated,
            saved_at=now.at,
            saved_time=now.time,
            saved_steady=now.steady,
            log_stamp=self._log_stamp,
            vacated=frozenset(self._boards.vacated),
            outages=now.outages,
            machine=self._machine.machine,
            unconfirmed_boards=self._machine.unconfirmed,
            index_holders=dict(self._numbering.holders),
            nics=sample.nics,
            heard=self._hearing.digest,
        )
        self._changes = HistoryChanges(
            boot=boot, boards=(*boards.values(), *self._replaced), entries=entries
        )
        self._saved_at, self._replaced = now.at, []


def _device(board: BoardRecord) -> GpuDescription:
    return GpuDescription(
        address=board.address, info=board.info, partitions=board.partitions, firmware=board.firmware
    )


def _outlasts_reboot(entry: HistoryEntry) -> bool:
    return entry.name in BY_REASON and BY_REASON[entry.name].outlasts_reboot


def _needs_a_reading(entry: HistoryEntry) -> bool:
    return _outlasts_reboot(entry) and entry.name not in (LOST, RECURRING.reason)


def _copy_counts(gpu: GpuFacts, board: BoardRecord) -> None:
    """A count that was not read this time keeps its last value."""
    board.partitions = gpu.device.partitions
    board.firmware = gpu.device.firmware or board.firmware
    board.ecc_errors = gpu.ecc_counts or board.ecc_errors
    if readings := gpu.readings:
        board.retired_pages = readings.retired_pages or board.retired_pages
        board.pcie_errors = readings.counters.pcie_errors or board.pcie_errors
        board.pcie_aer_errors = readings.counters.pcie_aer_errors or board.pcie_aer_errors
