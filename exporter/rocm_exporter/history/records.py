"""What the store keeps. Users' files hold these, so a field keeps its name and meaning for good,
and a new one has a default.

Times named `steady` are on the timeline, and those ending in `_at` on this boot's monotonic clock.
"""

from collections.abc import Mapping

import msgspec

from rocm_exporter.health.nics import KnownPort
from rocm_exporter.history.report import Acknowledgement, CordonRecord, ListedBoard, ListedEntry
from rocm_exporter.model import Frozen, PartitionInfo


class HistoryEntry(ListedEntry, kw_only=True):
    steady: float  # its start
    # Its evidence's greatest extent and latest line. What passes them is a new occurrence.
    extent: int = 0
    line_stamp: int = 0
    port_key: str = ""  # of a NIC's finding: the port, among the boot record's `nics`


class CountedFault(Frozen, frozen=True, kw_only=True):
    """One strike against a board."""

    number: int  # counts up from 1 for each board
    name: str  # a finding's reason, or "reset"
    time: float
    steady: float
    outages: float = 0.0  # the part of `steady` for which the node was off, by the wall clock
    # For a loss: the kernel or the bus showed a failure. Release 0.2 stored losses without asking.
    has_evidence: bool = False
    # These four tell whether it repeats one that another store has counted; see repeats.py.
    boot: str = ""
    was_there: bool = False  # the run had not yet seen the board work
    is_left_over: bool = False  # the board may have come up with it
    known_until: float = 0.0  # the time of the latest fault, not a reset, that the store had
    is_heard: bool = False  # from the fleet service. Its `steady` is then reckoned from its date.


class Incident(msgspec.Struct, kw_only=True):
    """A board's latest trouble, which may show as several findings."""

    boot: str
    steady: float  # when it last showed
    error_steady: float | None = None  # when its count of uncorrectable errors last rose
    is_counted: bool = False  # False while the board is only a bystander
    is_mended: bool = False  # the board has worked since


class BoardRecord(ListedBoard, kw_only=True):
    occasions: tuple[CountedFault, ...] = ()
    forgiven: int = 0  # the occasions up to this number make it `recurring` no more
    incident: Incident | None = None
    partitions: tuple[PartitionInfo, ...] = ()
    is_listed: bool = True  # False while another driver holds it, or its loss is acknowledged
    renumbered_steady: float | None = None  # when it took an index that another board had
    cordon: CordonRecord | None = None  # the one in force, for the fleet service to show
    heard_cordon: CordonRecord | None = None  # these three are explained in heard.py
    heard_waiver: Acknowledgement | None = None
    awaited_until: float | None = None  # steady; None once the fleet service has told of it


class BootRecord(Frozen, frozen=True, kw_only=True):
    """The latest boot, as it stood when last saved."""

    id: str
    hostname: str = ""
    simulated: bool = False
    saved_at: float
    saved_time: float
    saved_steady: float
    log_stamp: int = -1  # of the last event that is in the history
    vacated: frozenset[str] = frozenset()  # addresses whose board has moved to another
    outages: float = 0.0  # as an occasion has it
    machine: str = ""  # the firmware's id of the machine that the boards were last seen in
    # The last boot's boards, for as long as none of them has shown that this is the same machine.
    unconfirmed_boards: frozenset[int] = frozenset()
    index_holders: Mapping[int, int] = {}  # the board that last had each index
    nics: Mapping[str, KnownPort] = {}  # by the NIC's identity and the port's number
    heard: int = 0  # the digest of the `FleetMemory` that it last took in


class PastEvent(Frozen, frozen=True, kw_only=True):
    """The few fields of an event's `HistoryEntry` that a new run needs."""

    name: str
    boot: str
    steady: float
    board: int | None = None
    gpu: str | None = None
    pid: int | None = None
    container_id: str | None = None


Acknowledgements = Mapping[int, Acknowledgement]  # the latest of each open finding, by entry


class OperatorRecords(Frozen, frozen=True):
    """What `ack` and `cordon` have written, as far as it may still be in force."""

    acknowledgements: Acknowledgements
    cordons: tuple[CordonRecord, ...]  # oldest first


class StoredHistory(Frozen, frozen=True, kw_only=True):
    """What a run starts from."""

    boot_id: str  # of the boot that is running now
    machine_id: str = ""  # the firmware's id of this machine, if it can be read
    last_boot: BootRecord | None = None
    boards: tuple[BoardRecord, ...] = ()
    open_entries: tuple[HistoryEntry, ...] = ()
    last_entry_id: int = 0
    container_events: tuple[PastEvent, ...] = ()  # this boot's latest that name a container
    bus_failures: tuple[PastEvent, ...] = ()


class HistoryChanges(Frozen, frozen=True, kw_only=True):
    """What one sample has to save, all or none of it."""

    boot: BootRecord
    boards: tuple[BoardRecord, ...]
    entries: tuple[HistoryEntry, ...]
