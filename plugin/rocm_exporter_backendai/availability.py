"""Which boards must not be given to a new session just now, and why."""

from collections.abc import Iterable, Mapping

from rocm_exporter import Snapshot
from rocm_exporter.embedding import STORED_REASONS, Gpu, Service, lacks_history, service_of
from rocm_exporter_backendai.boards import Board, Survey
from rocm_exporter_backendai.log import log
from rocm_exporter_backendai.slots import Slots

LOST = "it is lost"
SICK = "it is unhealthy"
CORDONED = "it is cordoned"
REPARTITIONED = "its partition mode has changed; restart the agent to offer it in the new one"
# Reasons of findings.
_GONE = {"lost", "unbound"}


class Availability:
    """Owns the latest survey and the latest known fault of each board, and logs each change."""

    def __init__(self, slots: Slots, *, withhold_unhealthy: bool = True) -> None:
        self._slots = slots
        self._withhold_unhealthy = withhold_unhealthy
        self._reasons: dict[str, set[str]] = {}  # for which each board is out of service
        self._cordoned: set[str] = set()  # by the node's store, as the plugin last read it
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

    def note_snapshot(self, snapshot: Snapshot, reduced: Snapshot | None = None) -> None:
        """`reduced` is the exporter's, while the plugin's own sampler stands in for that."""
        self._reasons = self._reasons_after(snapshot)
        if reduced:
            for key, told in self._reasons_after(reduced).items():
                own = self._reasons[key] - STORED_REASONS
                self._reasons[key] = own | (told & STORED_REASONS)
        self._update()

    def note_cordons(self, gpus: Iterable[Gpu]) -> None:
        boards = self._slots.offered.items()
        self._cordoned = {key for gpu in gpus for key, board in boards if board.has(gpu)}
        self._update()

    def intact(self, board: Board) -> Board | None:
        """The board as it is now, unless the driver no longer has all its dies."""
        now = self.present.get(board.id)
        return now if now and set(board.addresses) <= set(now.addresses) else None

    def _reasons_after(self, snapshot: Snapshot) -> dict[str, set[str]]:
        gpus, reasons = {gpu.address: gpu for gpu in snapshot.gpus}, {}
        service = service_of(snapshot)
        has_store = "store" in snapshot.exporter.features and not lacks_history(snapshot)
        for key, board in self._slots.offered.items():
            listed = filter(None, map(gpus.get, board.addresses))
            dies = [service[gpu.address] for gpu in listed if board.has(gpu)]
            # A reason goes only on evidence. A new sampler knows nothing at first, and the one that
            # stands in for `exporter_url` has no store.
            kept = self._reasons.get(key, set())
            if len(dies) == len(board.dies) and all(d.status is not Service.UNKNOWN for d in dies):
                kept = set() if has_store else kept & STORED_REASONS
            reasons[key] = kept | {each.reason for die in dies for each in die.findings}
        return self._reasons | reasons

    def _why_withheld(self, board: Board) -> str | None:
        if not (now := self.intact(board)):
            return LOST
        if self._slots.by_partition and board.partitions not in (0, now.partitions):
            return REPARTITIONED
        reasons = self._reasons.get(board.id, set())
        if reasons & _GONE:
            return LOST
        if "cordoned" in reasons or board.id in self._cordoned:
            return CORDONED
        return SICK if reasons and self._withhold_unhealthy else None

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
