"""Sets each sample's faults against the past: when they began, how often, and who has seen them."""

import math
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from rocm_exporter.hardware.messages import Device
from rocm_exporter.health.events import EventHistory, Told
from rocm_exporter.health.facts import Facts
from rocm_exporter.health.monitor import Fault
from rocm_exporter.health.rules import BY_REASON, RECURRING
from rocm_exporter.history.blame import LOST
from rocm_exporter.history.cases import Case, Clerk, acknowledged_in, health_in
from rocm_exporter.history.journal import Journal
from rocm_exporter.history.machine import MachineCheck
from rocm_exporter.history.numbering import Numbering
from rocm_exporter.history.occupants import Occupancy
from rocm_exporter.history.records import Acknowledgements, Board, Boot, Changes, Entry, Memory
from rocm_exporter.history.recurrence import latest_recurrence
from rocm_exporter.history.roster import Roster
from rocm_exporter.history.slots import slots_of
from rocm_exporter.history.tally import Tally, find_evidence_of_losses
from rocm_exporter.history.timeline import Moment, Timeline
from rocm_exporter.model import UNKNOWN, Acknowledged, Finding, GpuInfo, Health, Occupant
from rocm_exporter.settings import SamplerSettings

SAVE_SECONDS = 60  # while nothing happens
UNKNOWN_SECONDS = 60  # a GPU is unread for a moment at each start, and that makes no entry


class Sample(NamedTuple):
    gpus: Sequence[Facts]
    faults: Mapping[str, Sequence[Fault]]  # by address
    node_faults: Sequence[Fault]
    node_read: bool
    hostname: str
    indexes: Mapping[str, int]  # by address, of every board


class Review(NamedTuple):
    healths: Mapping[str, Health]  # by address, in order; a GPU that has none is no longer listed
    node_findings: tuple[Finding, ...]
    acknowledged: tuple[Acknowledged, ...] = ()


class Historian:
    """Owns the roster, the journal and the tally, and says what of them is to be saved."""

    def __init__(
        self,
        memory: Memory,
        machine: str,
        settings: SamplerSettings,
        events: EventHistory,
        occupancy: Occupancy,
        now: float,
        wall: float,
    ) -> None:
        self._settings, self._events, self._occupancy = settings, events, occupancy
        self._timeline = Timeline(memory, now, wall)
        self.earlier_run = earlier = memory.last_boot if self._timeline.is_same_boot else None
        self._roster = Roster(memory.boards, earlier.vacated if earlier else ())
        self._machine = MachineCheck(memory, machine, self._timeline.is_same_boot)
        self._numbering = Numbering(memory)
        self._container_events = memory.container_events
        for board in memory.boards:
            find_evidence_of_losses(board, memory.bus_failures)
        self._journal = Journal(memory)
        self._clerk = Clerk(self._journal, events, occupancy, settings.interval)
        self._tally = Tally(memory.boot_id, settings.health.incident_seconds)
        self._log_stamp = self._earlier_stamp = earlier.log_stamp if earlier else -1
        self._has_taken_events = False
        self._roll: object = None  # that the roster was last settled for
        self._changes: Changes | None = None
        self._replaced: list[Board] = []  # since the last save
        self._saved_at = -math.inf
        if memory.last_boot and not earlier:
            mended = [entry for entry in memory.open_entries if not _outlasts_reboot(entry)]
            self._journal.close(mended, max(memory.last_boot.saved_time, wall - now))

    @property
    def vacated(self) -> Collection[str]:
        return self._roster.vacated

    @property
    def addresses(self) -> Collection[str]:
        """Those of the node's boards, on the bus or not."""
        return self._roster.by_address.keys()

    def earlier_device(self, address: str) -> Device | None:
        """Only of a GPU that has answered in this boot: a reboot may have changed the board."""
        slot = self.earlier_run.slots.get(address) if self.earlier_run else None
        board = self._roster.by_address.get(address)
        return _device(board) if board and slot and slot.last_success_at is not None else None

    def acknowledge(self, acknowledgements: Acknowledgements) -> None:
        self._clerk.acknowledgements = acknowledgements

    def last_occupants(self, address: str) -> tuple[Occupant, ...]:
        board = self._roster.by_address.get(address)
        return board.last_occupants if board else ()

    def take_changes(self) -> Changes | None:
        changes, self._changes = self._changes, None
        return changes

    def take_roll(
        self, seen: Mapping[str, GpuInfo], on_bus: set[str], is_complete: bool, wall: float
    ) -> list[Device]:
        """Finds the board of each GPU that was seen, and returns the boards that are missing.

        The roll is complete when each of amdgpu's GPUs has said what it is.
        """
        roster, roll = self._roster, (seen, on_bus, is_complete)
        if self._roll != roll:
            self._roll, self._saved_at, before = roll, -math.inf, dict(roster.by_address)
            roster.settle(seen, on_bus, wall)
            if is_complete and (foreign := self._machine.foreign_boards(roster, seen)):
                for board in foreign:
                    roster.retire(board)
                roster.settle(seen, on_bus, wall)
            for address, board in before.items():
                if roster.by_address.get(address) is not board:
                    self._occupancy.forget(address)
                if board.replaced:
                    self._journal.close(self._journal.open_of(board), wall)
                    self._replaced.append(board)
        if self._machine.has_another_id:
            return []
        return [_device(b) for address, b in roster.by_address.items() if address not in on_bus]

    def review(self, sample: Sample, at: float, wall: float) -> Review:
        now = self._timeline.moment(at, wall)
        if sample.node_read:  # until then, it is not known whose they are
            self._record_events(sample.gpus, now)
        healths, acknowledged = {}, []
        for gpu in sample.gpus:
            address, board = gpu.device.address, self._board_of(gpu, wall)
            faults = sample.faults[address]
            cases = self._cases(board, gpu, sample, now) if board else list(map(Case, faults))
            if health := health_in(cases):
                healths[address] = health
            acknowledged += acknowledged_in(cases, board) if board else []
        node_cases = list(map(Case, sample.node_faults))
        if sample.node_read:
            node_cases = [self._clerk.note(None, fault, now) for fault in sample.node_faults]
            self._journal.close(self._journal.open_of(None) if not node_cases else (), wall)
        self._prepare_changes(sample, healths.keys(), now)
        return Review(healths, tuple(case.finding for case in node_cases), tuple(acknowledged))

    def _board_of(self, gpu: Facts, wall: float) -> Board | None:
        """None after a reboot, until it is known which board is in the slot."""
        board = self._roster.by_address.get(gpu.device.address)
        if not gpu.was_read:
            return board if self.earlier_run else None
        return board or self._roster.add(gpu.device.address, wall)

    def _record_events(self, gpus: Sequence[Facts], now: Moment) -> None:
        for told in self._events.take_untold():
            self._tally.causes.note(told)
            # While we waited for the store, another exporter may have had it.
            may_be_recorded = told.from_backlog or not self._has_taken_events
            if may_be_recorded and told.line.stamp <= self._earlier_stamp:
                self._restore_container(told, now)
                continue
            self._log_stamp = max(self._log_stamp, told.line.stamp)
            gpu = next((gpu for gpu in gpus if gpu.device.address == told.event.gpu), None)
            board = self._board_of(gpu, now.time) if gpu else None
            entry = self._journal.note_event(board, told, now)
            if gpu and board:
                entry.workloads = entry.workloads or self._clerk.workloads_at(entry.start, board)
                self._tally.note_event(board, gpu, told, now)
        self._has_taken_events = True

    def _restore_container(self, told: Told, now: Moment) -> None:
        """The log has only the PID, which several containers may have had in turn."""
        event, steady = told.event, now.back_to(told.line.at).steady
        key = event.pid, event.event, event.gpu
        alike = [past for past in self._container_events if (past.pid, past.name, past.gpu) == key]
        if alike:
            nearest = min(alike, key=lambda past: abs(past.steady - steady))
            self._events.name_container(event, nearest.container_id)

    def _cases(self, board: Board, gpu: Facts, sample: Sample, now: Moment) -> list[Case]:
        faults, note = sample.faults[board.address], self._clerk.note
        cases = [note(board, fault, now) for fault in faults if fault.finding.state != UNKNOWN]
        self._tally.note_cases(board, gpu, cases, sample.faults, now)
        cases[:0] = self._recurring(board, now)
        entries = {entry.name: entry for entry in self._journal.open_of(board)}
        if not faults and not entries:
            return cases
        ongoing = {case.finding.reason for case in cases}
        if unknown := next((fault for fault in faults if fault.finding.state == UNKNOWN), None):
            is_explained = LOST in ongoing or not all(case.acknowledgement for case in cases)
            has_lasted = unknown.finding.reason in entries or (
                now.at - unknown.began_at >= UNKNOWN_SECONDS
            )
            if has_lasted and not is_explained:
                cases.append(note(board, unknown, now))
                ongoing.add(unknown.finding.reason)
            else:
                cases.append(Case(unknown))
            # After a reboot, only a GPU that answers can tell whether it still has these.
            ongoing |= {name for name, entry in entries.items() if _needs_a_reading(entry)}
        self._journal.close([e for name, e in entries.items() if name not in ongoing], now.time)
        return cases

    def _recurring(self, board: Board, now: Moment) -> list[Case]:
        if not board.occasions or not (found := latest_recurrence(board, self._settings.health)):
            return []
        case = self._clerk.note(board, found.fault(now), now)
        given = case.acknowledgement
        if given and given.until is None:
            last = found.occasions[-1]
            if min(now.time - given.time, now.steady - last.steady) > found.window_seconds:
                board.forgiven = last.number  # it has worked for a whole window since
        return [case]

    def _prepare_changes(self, sample: Sample, listed: Collection[str], now: Moment) -> None:
        entries, boards = self._journal.take_changed(now), self._roster.by_address
        is_renumbered = self._numbering.update(boards.values(), sample.indexes, listed, now.steady)
        if not entries and not is_renumbered and now.at - self._saved_at < SAVE_SECONDS:
            return
        for board in boards.values():
            board.last_occupants = self._clerk.last_occupants(board)
        for gpu in sample.gpus:
            if gpu.answers:
                _copy_counts(gpu, boards[gpu.device.address], now.time)
        earlier_slots = self.earlier_run.slots if self.earlier_run else {}
        boot = Boot(
            id=self._timeline.boot,
            hostname=sample.hostname,
            simulated=self._settings.simulated,
            saved_at=now.at,
            saved_time=now.time,
            saved_steady=now.steady,
            log_stamp=self._log_stamp,
            slots={**earlier_slots, **slots_of(sample.gpus, sample.faults)},
            vacated=frozenset(self._roster.vacated),
            outages=now.outages,
            machine=self._machine.machine,
            unconfirmed_boards=self._machine.unconfirmed,
            index_holders=dict(self._numbering.holders),
        )
        self._changes = Changes(
            boot=boot, boards=(*boards.values(), *self._replaced), entries=entries
        )
        self._saved_at, self._replaced = now.at, []


def _device(board: Board) -> Device:
    return Device(
        address=board.address, info=board.info, partitions=board.partitions, firmware=board.firmware
    )


def _outlasts_reboot(entry: Entry) -> bool:
    return entry.name in BY_REASON and BY_REASON[entry.name].outlasts_reboot


def _needs_a_reading(entry: Entry) -> bool:
    return _outlasts_reboot(entry) and entry.name not in (LOST, RECURRING.reason)


def _copy_counts(gpu: Facts, board: Board, wall: float) -> None:
    """A count that was not read this time keeps its last value."""
    board.last_seen, board.partitions = wall, gpu.device.partitions
    board.firmware = gpu.device.firmware or board.firmware
    board.ecc_errors = gpu.ecc_counts or board.ecc_errors
    if readings := gpu.readings:
        board.retired_pages = readings.retired_pages or board.retired_pages
        board.pcie_errors = readings.counters.pcie_errors or board.pcie_errors
        board.pcie_aer_errors = readings.counters.pcie_aer_errors or board.pcie_aer_errors
