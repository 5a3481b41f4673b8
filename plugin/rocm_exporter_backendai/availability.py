"""Which boards must not be given to a new session just now, and why."""

from collections.abc import Mapping

from rocm_exporter import Snapshot
from rocm_exporter.embedding import Service, service_of
from rocm_exporter_backendai.boards import Board, Survey
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.slots import Slots

LOST = "it is lost"
SICK = "it is unhealthy"
REPARTITIONED = "its partition mode has changed; restart the agent to offer it in the new one"
_GONE = {"lost", "unbound"}  # reasons of findings


class Availability:
    """Owns the latest survey and the latest known fault of each board, and logs each change."""

    def __init__(self, slots: Slots, *, withhold_unhealthy: bool = False) -> None:
        self._slots = slots
        self._withhold_unhealthy = withhold_unhealthy
        self._faults: dict[str, str | None] = {}
        self.present: Mapping[str, Board] = dict(slots.known)  # as they are now, by id
        self.withheld: Mapping[str, str] = {}  # why, by board id

    def note_survey(self, survey: Survey) -> None:
        if survey.failed:
            return
        self.present = {board.id: board for board in survey.boards}
        for key in self.present.keys() - self._slots.known.keys():
            log.warning("ROCm board %s has appeared; restart the agent to offer it", key)
        self._slots.learn(survey.boards)
        self._update()

    def note_snapshot(self, snapshot: Snapshot) -> None:
        gpus = {gpu.address: gpu for gpu in snapshot.gpus}
        service = service_of(snapshot)
        for key, board in self._slots.offered.items():
            listed = filter(None, map(gpus.get, board.addresses))
            dies = [service[gpu.address] for gpu in listed if board.has(gpu)]
            statuses = {die.status for die in dies}
            if _GONE & {finding.reason for die in dies for finding in die.findings}:
                self._faults[key] = LOST
            elif self._withhold_unhealthy and Service.OUT in statuses:
                self._faults[key] = SICK
            elif len(dies) == len(board.dies) and Service.UNKNOWN not in statuses:
                self._faults[key] = None  # only on evidence: a new sampler knows nothing at first
        self._update()

    def intact(self, board: Board) -> Board | None:
        """The board as it is now, unless the driver no longer has all its dies."""
        now = self.present.get(board.id)
        return now if now and set(board.addresses) <= set(now.addresses) else None

    def _why_withheld(self, board: Board) -> str | None:
        if not (now := self.intact(board)):
            return LOST
        if self._slots.by_partition and board.partitions not in (0, now.partitions):
            return REPARTITIONED
        return self._faults.get(board.id)

    def _update(self) -> None:
        before = self.withheld
        self.withheld = {
            key: why
            for key, board in self._slots.offered.items()
            if (why := self._why_withheld(board))
        }
        for key, why in self.withheld.items():
            if before.get(key) != why:
                log.warning("ROCm board %s is not offered: %s", key, why)
        for key in before.keys() - self.withheld.keys():
            log.info("ROCm board %s is offered again", key)
