"""What the fleet service remembers of this node's boards, and how the node takes that in.

All of it goes into the boards' records and entries, so it outlasts the service's absence.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.health.nics import KnownPort
from rocm_exporter.history.blame import RESET
from rocm_exporter.history.incidents import last_number
from rocm_exporter.history.records import BoardRecord, CountedFault, HistoryEntry
from rocm_exporter.history.report import Acknowledgement, CordonRecord, boards_under
from rocm_exporter.history.timeline import TimelinePoint
from rocm_exporter.model import Frozen
from rocm_exporter.settings import MAX_OCCASIONS

BoardNames = tuple[str | None, str | None]  # its serial and its unique id


class HeardBoard(Frozen, frozen=True, kw_only=True):
    id: int | None = None  # in this store; None for one that the node should have, and has not
    sent_as: BoardNames = (None, None)
    device: GpuDescription | None = None  # of one that is missing, or cannot say what it is
    is_shared: bool = False  # so what was heard under its name was another board's
    faults: tuple[CountedFault, ...] = ()  # from every store, with their repeats
    waiver: Acknowledgement | None = None  # the latest of `recurring`
    cordon: CordonRecord | None = None  # the latest, which may be an undo
    findings: tuple[HistoryEntry, ...] = ()  # open in this node, each with its latest `ack`


class FleetMemory(Frozen, frozen=True, kw_only=True):
    digest: int
    boards: tuple[HeardBoard, ...] | None = None  # None if the node has heard this already
    is_provisional: bool = False  # so ask again with the next batch
    # These two are only for a store that has heard nothing yet, and are no part of the digest.
    ports: Mapping[str, KnownPort] = {}  # as the node last knew them, by `port_key`
    port_findings: tuple[HistoryEntry, ...] = ()


class FromFleet(NamedTuple):
    is_expected: bool | None = None  # None for a command that cannot tell
    memory: FleetMemory | None = None


def names_of(board: BoardRecord) -> BoardNames:
    return board.info.serial, board.info.unique_id


def take_in(board: BoardRecord, heard: HeardBoard, now: TimelinePoint) -> None:
    """It only adds, since a database that was restored has less than it once told."""
    if heard.is_shared:
        own = {(each.name, each.time) for each in heard.faults}
        board.occasions = tuple(
            each for each in board.occasions if not each.is_heard or (each.name, each.time) in own
        )
        board.heard_waiver = board.heard_cordon = None
    _add_faults(board, heard.faults, now)
    if heard.waiver and (not board.heard_waiver or board.heard_waiver.time < heard.waiver.time):
        board.heard_waiver = heard.waiver
    if heard.cordon and (not board.heard_cordon or board.heard_cordon.time < heard.cordon.time):
        serial, unique_id = names_of(board)
        board.heard_cordon = replace(
            heard.cordon, board=board.id, gpu=board.address, serial=serial, unique_id=unique_id
        )
    board.awaited_until = None


def with_heard_cordons(
    records: Sequence[CordonRecord], boards: Sequence[BoardRecord]
) -> list[CordonRecord]:
    """Those of this store, and then each that was given elsewhere since."""
    return [
        *records,
        *(
            heard
            for board in boards
            if (heard := board.heard_cordon)
            and all(own.time < heard.time for own in records if board in boards_under(own, boards))
        ),
    ]


def _add_faults(board: BoardRecord, faults: Sequence[CountedFault], now: TimelinePoint) -> None:
    """Each gets a number of this store, and a place on its timeline by its date."""
    known = {(each.name, each.time) for each in board.occasions}
    new = sorted((f for f in faults if (f.name, f.time) not in known), key=lambda f: f.time)
    occasions = list(board.occasions)
    for number, fault in enumerate(new, last_number(board) + 1):
        steady = now.steady - (now.time - fault.time)
        occasions.append(replace(fault, number=number, steady=steady, is_heard=True))
    for is_reset in (True, False):
        heard = [each for each in occasions if each.is_heard and (each.name == RESET) == is_reset]
        for old in sorted(heard, key=lambda each: each.time)[:-MAX_OCCASIONS]:
            occasions.remove(old)
    board.occasions = tuple(occasions)
