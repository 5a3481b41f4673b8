"""The history as users get it: the JSON of `history --json` and /api/v1/history.

Times are Unix seconds. The store's own records, in `records.py`, build on these.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeVar

import msgspec

from rocm_exporter.model import GpuInfo, Occupant, Reduction

SCHEMA_VERSION = 1
FINDING, EVENT = "finding", "event"
CLOCK_SLACK_SECONDS = 60
THE_FLEET = "the fleet"  # the `hostname` of a history that spans nodes


class HistoryError(Exception):
    """The history cannot be read or changed. The message says why."""


class NoHistoryError(HistoryError):
    def __init__(self) -> None:
        super().__init__("no history is kept here; give the exporter a --state-dir")


class NoSuchGpuError(HistoryError):
    """The name fits no board, or several."""


class Acknowledgement(msgspec.Struct, frozen=True, kw_only=True):
    time: float
    by: str
    note: str = ""
    until: float | None = None
    count: int = 0  # the entry's, at the time: it covers no later occurrence
    is_undo: bool = False
    in_service: bool = True  # False if it only silences. Release 0.2 had no other kind than True.


class CordonRecord(msgspec.Struct, frozen=True, kw_only=True):
    """One use of `cordon`. A board's latest says whether it is cordoned."""

    time: float
    by: str
    note: str = ""
    until: float | None = None
    is_undo: bool = False
    board: int = 0  # its id in the store where this was given
    gpu: str = ""  # the board's address at the time
    serial: str | None = None  # these two know the board in any store
    unique_id: str | None = None


class Stay(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A time for which a board was at work in one slot, with one firmware and driver."""

    start: float
    end: float  # when it last answered
    address: str
    firmware: str = ""  # as "vbios 113-M3000100-102, mec 165"; these two are empty if not known
    driver: str = ""
    node: str = ""  # only a fleet service sets these two
    cluster: str = ""


class ListedBoard(msgspec.Struct, kw_only=True):
    """One GPU, wherever it has been, as it was last seen."""

    id: int
    address: str
    index: int | None = None  # as the snapshot has it; None once it is replaced
    replaced: bool = False  # another board has taken its slot, or it was another machine's
    info: GpuInfo = GpuInfo()
    firmware: Mapping[str, str] = {}
    first_seen: float
    last_seen: float | None = None  # when it last answered
    ecc_errors: Mapping[str, Mapping[str, int]] = {}  # the driver's count, which a reboot erases
    retired_pages: Mapping[str, int] = {}
    pcie_errors: Mapping[str, int] = {}
    pcie_aer_errors: Mapping[str, int] = {}
    last_occupants: tuple[Occupant, ...] = ()
    stays: tuple[Stay, ...] = ()  # oldest first


class ListedNic(msgspec.Struct, frozen=True, kw_only=True):
    """The port that a finding is about, as it was last seen while that lasted."""

    name: str
    port: int = 1
    address: str | None = None
    gpus: tuple[str, ...] = ()  # the addresses of those that it is nearest to; empty if not known

    def is_named(self, name: str) -> bool:
        """As mlx5_0, as mlx5_0:1 for one of its ports, or by its address."""
        wanted = name.strip()
        is_address = self.address in (wanted.lower(), f"0000:{wanted.lower()}")
        return is_address or wanted in (self.name, f"{self.name}:{self.port}")


class ListedEntry(msgspec.Struct, kw_only=True):
    """A finding from its start to its end, or an event. A storm of one event is one entry."""

    id: int
    kind: str  # FINDING or EVENT
    name: str  # the finding's reason, or the event
    board: int | None = None  # None for the node's own
    gpu: str | None = None  # the board's address at the time
    serial: str | None = None
    nic: ListedNic | None = None
    node: str | None = None  # only a fleet service sets these two
    cluster: str | None = None
    boot: str  # the kernel's id of the boot in which it began
    start: float
    end: float | None = None  # None while a finding lasts
    count: int = 1  # of occurrences
    message: str  # the finding's evidence, or the kernel's line
    state: str | None = None  # these two are a finding's
    action: str | None = None
    pid: int | None = None  # these three are of the process that an event names
    process: str | None = None
    container_id: str | None = None
    workloads: tuple[Occupant, ...] = ()
    log: tuple[tuple[float, str], ...] = ()  # the kernel's lines around a finding, with their times
    acknowledgements: tuple[Acknowledgement, ...] = ()  # oldest first


class Loss(msgspec.Struct, frozen=True, kw_only=True):
    """Records that the store should have, and has not."""

    id: str
    time: float  # when it was found
    message: str
    periods: tuple[
        tuple[float, float], ...
    ] = ()  # the start and end of each whose usage it touches
    may_touch_any_period: bool = False
    seen_time: float | None = None  # of `store ack`


class History(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    hostname: str = ""
    simulated: bool = False
    reduced: Reduction | None = None  # None if nothing is withheld from the caller
    gpus: list[ListedBoard] = []
    entries: list[ListedEntry] = []  # oldest first
    cordons: list[CordonRecord] = []  # oldest first
    omitted: int = 0  # entries that are past a limit, or damaged
    losses: list[Loss] = []  # those that nobody has acknowledged


AnyBoard = TypeVar("AnyBoard", bound=ListedBoard)


def is_in_force(latest: Acknowledgement, entry: ListedEntry, wall: float) -> bool:
    if latest.is_undo or latest.count < entry.count:
        return False
    # A clock that is set back must not lengthen it.
    return latest.until is None or latest.time - CLOCK_SLACK_SECONDS <= wall < latest.until


def latest_of(
    own: Acknowledgement | None, heard: Sequence[Acknowledgement]
) -> Acknowledgement | None:
    """A stored entry has in its body only what the fleet service has told of."""
    return heard[-1] if heard and (not own or own.time < heard[-1].time) else own


def time_after(heard: Iterable[Acknowledgement | CordonRecord | None], wall: float) -> float:
    """For a new order, which must follow those from a node whose clock is ahead."""
    return max([wall, *(each.time + 0.001 for each in heard if each)])


def boards_under(cordon: CordonRecord, boards: Sequence[AnyBoard]) -> list[AnyBoard]:
    """Those that it is about. Its id alone would mislead in a store that was started anew."""
    if cordon.serial:
        alike = [board for board in boards if board.info.serial == cordon.serial]
    elif cordon.unique_id:
        alike = [board for board in boards if board.info.unique_id == cordon.unique_id]
    else:
        alike = [board for board in boards if board.id == cordon.board]
    # The dies of one board share its serial.
    return (
        [b for b in alike if cordon.unique_id and cordon.unique_id == b.info.unique_id]
        or [board for board in alike if board.id == cordon.board]
        or alike
    )


def cordons_in_force(
    records: Sequence[CordonRecord], boards: Sequence[ListedBoard], wall: float
) -> dict[int, CordonRecord]:
    """By board. `records` has the oldest first."""
    latest = {board.id: each for each in records for board in boards_under(each, boards)}
    return {
        board: cordon
        for board, cordon in latest.items()
        if not cordon.is_undo and (cordon.until is None or wall < cordon.until)
    }


def board_named(name: str, boards: Sequence[AnyBoard]) -> AnyBoard:
    """As `boards_named`, where only one will do."""
    first, *others = boards_named(name, boards)
    if others:
        addresses = ", ".join(board.address for board in (first, *others))
        raise NoSuchGpuError(f"{name!r:.80} fits several GPUs; name one of {addresses}")
    return first


def boards_named(name: str, boards: Sequence[AnyBoard]) -> list[AnyBoard]:
    """By serial, unique id, address or index. An MI250X's serial fits both of its dies."""
    wanted = name.strip().lower()
    address = f"0000:{wanted}" if re.fullmatch(r"[0-9a-f]{2}:.*", wanted) else wanted  # as in lspci
    in_node = [board for board in boards if not board.replaced]
    fitting = (
        [board for board in in_node if address == board.address]
        or [board for board in in_node if board.index is not None and wanted == str(board.index)]
        or [board for board in boards if wanted in _identifiers(board)]
    )
    if fitting:
        return fitting
    raise NoSuchGpuError(f"no GPU in the history has the address, serial or index {name!r:.80}")


def narrowed(history: History, gpu: str | None) -> History:
    """To the board of that name, if there is a name."""
    if gpu is None:
        return history
    board = board_named(gpu, history.gpus)
    entries = [entry for entry in history.entries if entry.board == board.id]
    cordons = [each for each in history.cordons if board in boards_under(each, history.gpus)]
    return msgspec.structs.replace(history, gpus=[board], entries=entries, cordons=cordons)


def since_time(history: History, since: float) -> History:
    """Without what had ended by then. A board's latest cordon stays, as it may be in force."""
    entries = [entry for entry in history.entries if entry.end is None or entry.end >= since]
    latest = {(each.serial, each.unique_id, each.gpu): each for each in history.cordons}.values()
    cordons = [c for c in history.cordons if c.time >= since or (c in latest and not c.is_undo)]
    return msgspec.structs.replace(history, entries=entries, cordons=cordons)


def _identifiers(board: ListedBoard) -> list[str]:
    return [text.lower() for text in (board.info.serial, board.info.unique_id) if text]
