"""Waits for the fleet service's word on new boards, and gives a node back what it has forgotten."""

from collections.abc import Collection, Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.health.nics import KnownPort
from rocm_exporter.health.rules import BY_REASON, RECURRING
from rocm_exporter.history.boards import BoardRegistry
from rocm_exporter.history.findings import FindingRecorder
from rocm_exporter.history.heard import BoardNames, FromFleet, HeardBoard, names_of, take_in
from rocm_exporter.history.incidents import last_number
from rocm_exporter.history.journal import Journal, identity_of
from rocm_exporter.history.records import BoardRecord, HistoryEntry, StoredHistory
from rocm_exporter.history.recurrence import counted_faults
from rocm_exporter.history.timeline import TimelinePoint
from rocm_exporter.model import DEGRADED, HEALTHY, UNKNOWN, Feature, Health

AWAITED_SECONDS = 120  # a node tries about six times in that
STALE_SECONDS = 3600  # a store that was last written so long ago may have been restored


class FleetHearing:
    """Owns the boards' waits, and the digest of what the node has last taken in."""

    def __init__(
        self,
        stored: StoredHistory,
        registry: BoardRegistry,
        journal: Journal,
        recorder: FindingRecorder,
        wall: float,
    ) -> None:
        last = stored.last_boot
        self.digest = last.heard if last else 0
        self.news = FromFleet()
        self._is_stale = last is not None and wall - last.saved_time > STALE_SECONDS
        self._ports: Mapping[str, KnownPort] = {}
        self._boot, self._taken = stored.boot_id, self.news.memory
        self._registry, self._journal, self._recorder = registry, journal, recorder

    @property
    def features(self) -> dict[str, Feature]:
        if all(board.awaited_until is None for board in self._registry.by_address.values()):
            return {}
        return {"fleet_history": Feature(False, "it has yet to tell of these boards' past")}

    def seated(self) -> dict[int, BoardNames]:
        return {board.id: names_of(board) for board in self._registry.by_address.values()}

    def await_newcomers(self, before: Mapping[int, BoardNames], now: TimelinePoint) -> None:
        """`before` is an earlier answer of `seated`."""
        for board in self._registry.by_address.values():
            if self.news.is_expected and (
                self._is_stale or before.get(board.id) != names_of(board)
            ):
                board.awaited_until, self.digest = now.steady + AWAITED_SECONDS, 0
            elif self.news.is_expected is False:
                board.awaited_until = None
        self._is_stale = False

    def while_awaited(
        self, board: BoardRecord | None, health: Health, now: TimelinePoint
    ) -> Health:
        """A board that keeps failing, or is cordoned, looks fit for work without its past."""
        left = 0 if not board or board.awaited_until is None else board.awaited_until - now.steady
        if left <= 0 or health.state not in (HEALTHY, DEGRADED):
            return health
        words = "the fleet service, which has its past faults, has not answered yet"
        finding = BY_REASON["no_data"].finding(words, round(now.time + left - AWAITED_SECONDS))
        return Health(state=UNKNOWN, findings=(*health.findings, finding))

    def take_memory(self, on_bus: Collection[str], now: TimelinePoint) -> bool:
        """Returns whether there was a new one. One that fails is not tried again."""
        memory = self.news.memory
        if not memory or memory is self._taken:
            return False
        self._taken = memory
        for heard in memory.boards or ():
            if board := self._board_of(heard, on_bus, now.time):
                take_in(board, heard, now)
                self._resume_each(board, heard.findings, now)
        self._ports = memory.ports
        self._resume_each(None, memory.port_findings, now)
        self.digest = memory.digest
        return True

    def take_ports(self) -> Mapping[str, KnownPort]:
        """Those that the latest memory has brought, once."""
        ports, self._ports = self._ports, {}
        return ports

    def _board_of(
        self, heard: HeardBoard, on_bus: Collection[str], wall: float
    ) -> BoardRecord | None:
        """None if the node has changed since it asked."""
        seated, device = self._registry.by_address, heard.device
        board = next((b for b in seated.values() if b.id == heard.id), None)
        names = (device.info.serial, device.info.unique_id) if device else (None, None)
        if any(names) and not heard.is_shared and names in map(names_of, seated.values()):
            return None
        if heard.id is None and device and device.address not in (*on_bus, *seated):
            board = self._registry.add(device.address, wall)
        elif not board or names_of(board) != heard.sent_as:
            return None
        if device:
            board.info, board.partitions = device.info, device.partitions
            board.firmware = device.firmware
        return board

    def _resume_each(
        self, board: BoardRecord | None, findings: Sequence[HistoryEntry], now: TimelinePoint
    ) -> None:
        """A board of None stands for the NICs."""
        for key in sorted({(e.port_key, e.name) for e in findings if e.name in BY_REASON}):
            self._resume(board, [e for e in findings if (e.port_key, e.name) == key], now)

    def _resume(
        self, board: BoardRecord | None, alike: list[HistoryEntry], now: TimelinePoint
    ) -> None:
        """Of one reason. The finding from before takes the place of the one that was found anew."""
        lasting = [
            entry
            for entry in alike
            if (entry.boot == self._boot or BY_REASON[entry.name].outlasts_reboot)
            and not self._journal.has_ended(entry)
        ]
        if not lasting:
            return
        heard = max(lasting, key=lambda e: ([a.time for a in e.acknowledgements], -e.start))
        entries = self._journal.open_of(board) if board else self._journal.open_of_nics()
        own = next(
            (e for e in entries if (e.port_key, e.name) == (heard.port_key, heard.name)), None
        )
        given = self._recorder.latest_acknowledgement(own) if own else None
        is_news = any(not given or given.time < each.time for each in heard.acknowledgements)
        if own and identity_of(own) == identity_of(heard):
            if is_news:
                own.acknowledgements = heard.acknowledgements
                self._journal.touch(own)
        elif is_news or not given:
            self._journal.close([own] if own else [], now.time)
            self._journal.reopen(board, _for_this_store(board, heard) if board else heard, now)


def _for_this_store(board: BoardRecord, entry: HistoryEntry) -> HistoryEntry:
    """The extent of `recurring` is a fault's number. With 0, the next sample says it came again."""
    if entry.name != RECURRING.reason:
        return entry
    seen_until = max([entry.start, *(each.time for each in entry.acknowledgements)])
    has_new = entry.acknowledgements and any(f.time > seen_until for f in counted_faults(board))
    return replace(entry, extent=0 if has_new else last_number(board))
