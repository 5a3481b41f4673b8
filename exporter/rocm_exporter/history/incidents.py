"""Counts the separate occasions on which each board was at fault."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.health.events import LONGEST_RESET_SECONDS, LoggedEvent
from rocm_exporter.health.facts import GpuFacts
from rocm_exporter.health.monitor import Fault
from rocm_exporter.history.blame import (
    GRAVE_FAULTS,
    LOST,
    RESET,
    UNCORRECTABLE,
    ResetCauses,
    has_failed_on_the_bus,
    is_bystander,
    may_be_left_over,
)
from rocm_exporter.history.findings import TrackedFault
from rocm_exporter.history.journal import FindingChange
from rocm_exporter.history.records import BoardRecord, CountedFault, Incident, PastEvent
from rocm_exporter.history.timeline import TimelinePoint
from rocm_exporter.settings import MAX_OCCASIONS


class IncidentCounter:
    """Keeps each board's `occasions` and `incident`."""

    def __init__(self, boot: str, incident_seconds: float) -> None:
        self.causes = ResetCauses()
        self._boot = boot
        self._incident_seconds = incident_seconds
        self._first_worked_at: dict[int, float] = {}  # by board, in this run

    def note_event(
        self, board: BoardRecord, gpu: GpuFacts, logged: LoggedEvent, now: TimelinePoint
    ) -> None:
        if logged.event.event == RESET and self.causes.is_unexplained(logged, gpu):
            self._add_occasion(board, gpu, RESET, now.back_to(logged.line.at))

    def note_faults(
        self,
        board: BoardRecord,
        gpu: GpuFacts,
        tracked_faults: Sequence[TrackedFault],
        faults: Mapping[str, Sequence[Fault]],
        now: TimelinePoint,
    ) -> None:
        """`faults` has every GPU's, by address."""
        grave = [tracked for tracked in tracked_faults if _is_grave(tracked, gpu)]
        for fault, change, _ in grave:
            reason, incident = fault.finding.reason, board.incident
            has_late_evidence = reason == LOST and (not incident or incident.is_mended)
            if change is FindingChange.NONE and not has_late_evidence:
                continue
            when = now.back_to(fault.began_at) if change is FindingChange.BEGAN else now
            if not incident or self._is_apart(incident, gpu, reason, len(grave) == 1, when):
                incident = board.incident = Incident(boot=self._boot, steady=now.steady)
                counts = not is_bystander(gpu, fault, faults)
            else:  # a bystander may prove to be the cause, once its ECC counts can be read
                counts = reason == UNCORRECTABLE and not incident.is_counted
            incident.boot, incident.is_mended = self._boot, False
            if reason == UNCORRECTABLE:
                incident.error_steady = when.steady
            if counts:
                incident.is_counted = True
                self._add_occasion(board, gpu, reason, when)
        if gpu.answers and not grave and (gpu.ecc_counts or not gpu.device.has_ecc):
            self._first_worked_at.setdefault(board.id, now.at)
        if board.incident and grave:
            board.incident.steady, board.incident.is_mended = now.steady, False
        elif board.incident and gpu.answers:
            board.incident.is_mended = True

    def _add_occasion(
        self, board: BoardRecord, gpu: GpuFacts, name: str, when: TimelinePoint
    ) -> None:
        was_there = name != RESET and when.at < self._first_worked_at.get(board.id, math.inf)
        own = [each for each in board.occasions if not each.is_heard]
        occasion = CountedFault(
            number=last_number(board) + 1,
            name=name,
            time=when.time,
            steady=when.steady,
            outages=when.outages,
            has_evidence=name == LOST,
            boot=self._boot,
            was_there=was_there,
            is_left_over=was_there and may_be_left_over(gpu, name),
            known_until=max((o.time for o in own if o.name != RESET), default=0.0),
        )
        occasions = [*board.occasions, occasion]
        alike = [each for each in (*own, occasion) if (each.name == RESET) == (name == RESET)]
        if len(alike) > MAX_OCCASIONS:
            occasions.remove(alike[0])
        board.occasions = tuple(occasions)

    def _is_apart(
        self, last: Incident, gpu: GpuFacts, reason: str, is_alone: bool, when: TimelinePoint
    ) -> bool:
        if last.boot != self._boot:
            return last.is_mended or not may_be_left_over(gpu, reason)
        if last.is_mended:
            return when.steady - last.steady > self._incident_seconds
        # Only a reboot clears the count, so on a board that is kept at work a new error is a rise.
        if reason == UNCORRECTABLE and is_alone and last.error_steady is not None:
            return when.steady - last.error_steady > self._incident_seconds
        return False


def find_evidence_of_losses(board: BoardRecord, bus_failures: Sequence[PastEvent]) -> None:
    """For the losses that were stored without any. Those that have none stay, and do not count."""
    logged = [event.steady for event in bus_failures if event.board == board.id]
    board.occasions = tuple(
        replace(each, has_evidence=True)
        if each.name == LOST
        and any(abs(each.steady - at) <= LONGEST_RESET_SECONDS for at in logged)
        else each
        for each in board.occasions
    )


def _is_grave(tracked: TrackedFault, gpu: GpuFacts) -> bool:
    if tracked.is_waived or tracked.finding.reason not in GRAVE_FAULTS:
        return False
    return tracked.finding.reason != LOST or has_failed_on_the_bus(gpu)


def last_number(board: BoardRecord) -> int:
    return max([board.forgiven, *(each.number for each in board.occasions)])
