"""What a node and the service say to each other: a `Batch`, as gzipped JSON, and its `Receipt`.

A field may be added with a default, since each side ignores those that it does not know. Any other
change raises `VERSION`. Each record is decoded on its own, so that a bad one costs only itself.
Times are Unix time, and names are raw.
"""

import hashlib
import re
import zlib
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Raw

from rocm_exporter.health.nics import KnownPort
from rocm_exporter.history.records import BoardRecord, HistoryEntry
from rocm_exporter.history.report import EVENT
from rocm_exporter.model import Frozen
from rocm_exporter.store.runs import RunRecord

VERSION = 1
ROUTE = "/api/v1/records"
USUAL_PORT = 9479
MAX_BATCH_BYTES = 8 << 20  # packed or unpacked
MAX_RUNS, MAX_RECORDS = 256, 10_000  # in a batch; the second is of each kind
MAX_PORTS = 256

Key = Annotated[int, Meta(ge=0, le=(1 << 63) - 1)]
Records = Annotated[list[Raw], Meta(max_length=MAX_RECORDS)]
_Figure = Annotated[float, Meta(ge=-1e18, le=1e18)]
_Second = Annotated[float, Meta(ge=-1, le=3601)]  # of an hour
# The decoder refuses a whole text for one lone surrogate. The first group is what stays as it is.
_ESCAPES = re.compile(rb"(?i)(\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w)|\\u(d[89a-f]\w\w)")


class BadBatchError(ValueError):
    """The message says why."""


class LargeBatchError(BadBatchError):
    def __init__(self) -> None:
        super().__init__(f"a batch may have {MAX_BATCH_BYTES >> 20} MiB, packed or unpacked")


class SentUse(Frozen, frozen=True, array_like=True):
    """All that one run has booked to one tenant on one GPU in one hour: a total, not a step."""

    hour: Annotated[int, Meta(ge=-1 << 20, le=1 << 26)]
    tenant: Key  # 0 is nobody
    gpu: str
    model: str
    cluster: str
    peak_bytes: Annotated[int, Meta(ge=0, le=1 << 62)]
    first: _Second
    last: _Second
    # The rest of `FIGURE_COLUMNS` in store/usage_rows.py. A release may add to the end of each.
    sums: list[_Figure]
    conditions: list[_Figure | None]


class SentTenant(Frozen, frozen=True):
    id: Key  # in its store
    names: dict[str, str]  # those of `TenantColumns` that are known
    job_start: float | None = None


class SentEntry(Frozen, frozen=True):
    board: Key | None  # its `board_key`
    body: Raw  # a HistoryEntry


class SentAcknowledgement(Frozen, frozen=True):
    entry: Key  # its `entry_key`
    body: Raw  # an Acknowledgement


class SentRun(Frozen, frozen=True, kw_only=True):
    """A run, as far as the sender's store has it."""

    record: RunRecord
    revision: Key
    until: float
    dropped_revision: Key = 0
    dropped_until: float = 0.0


class RunChanges(msgspec.Struct, kw_only=True):
    """A run's records whose revisions are above `after`, up to `revision`.

    The service takes them only if `after` is what it has, so a replay changes nothing.
    """

    run: str
    after: Key
    revision: Key
    usage: Records = []  # of SentUse
    tenants: Records = []  # of SentTenant, for each that the usage names
    entries: Records = []  # of SentEntry
    digests: dict[int, Key] = {}  # of each hour of a past, which copies of a store have in common


class SenderStatus(Frozen, frozen=True, kw_only=True):
    version: str = ""  # the exporter's
    interval: float = 60.0  # between two sends
    has_backlog: bool = False  # its store has more than this batch
    is_stopping: bool = False  # with no backlog, that is its goodbye
    runs_slurmd: bool = False  # as it stops. Jobs may then go on, so that is no goodbye


class Recall(Frozen, frozen=True, kw_only=True):
    """Asks what the fleet remembers of the sender's boards."""

    heard: Key = 0  # the digest of the `FleetMemory` that its store has taken in
    open_findings: Annotated[tuple[Key, ...], Meta(max_length=MAX_RECORDS)] = ()  # each `entry_key`
    ports: Annotated[Mapping[str, KnownPort], Meta(max_length=MAX_PORTS)] = {}


class Batch(msgspec.Struct, kw_only=True):
    version: int = VERSION
    store: str  # its id, which the clones of an image share
    run: str  # the sender's own, which is one of `runs`
    sequence: Key  # counts that run's batches
    follows: Key = 0  # the last one that has had a receipt, by which a restored database shows
    status: SenderStatus = SenderStatus()
    runs: Annotated[list[SentRun], Meta(max_length=MAX_RUNS)]  # oldest first
    changes: Annotated[list[RunChanges], Meta(max_length=MAX_RUNS)] = []
    # The rest is small, and is known by its content. It is sent once in a run, and as it changes.
    boards: Records = []  # of BoardRecord
    # Of SentEntry. A clone ends its copies of these, and may be the first to send their run.
    open_findings: Records = []
    acknowledgements: Records = []  # of SentAcknowledgement
    cordons: Records = []  # of CordonRecord
    gpu_counts: Records = []  # each is a time, and how many GPUs the node has had since
    losses: Records | None = None  # of Loss: all that the store has, or None for no change
    recall: Recall | None = None  # it is answered only if the service then has all the records


class Receipt(msgspec.Struct, kw_only=True):
    version: int = VERSION
    revisions: dict[str, int] = {}  # what the service now has of each run in the batch
    has_forgotten: bool = False  # it lacks a batch that it had taken, so all is to be offered again
    refused: list[str] = []  # why, for some of the records that it could not take
    memory: Raw = Raw(b"null")  # a FleetMemory, if one was asked for


class _OfAnyVersion(msgspec.Struct):
    version: int


def key_of(*parts: object) -> int:
    """The same in every process and release. 63 bits fit both databases."""
    digest = hashlib.blake2b(msgspec.msgpack.encode(parts), digest_size=8).digest()
    return int.from_bytes(digest) >> 1


def board_key(board: BoardRecord) -> int:
    """Of one store's record of a board. Its id alone is given again after a restore."""
    return key_of(str(board.id), board.first_seen)


def entry_key(entry: HistoryEntry) -> int:
    """A store that was wiped or restored finds an event again in the log, at nearly that time."""
    start = f"{entry.start:.0f}" if entry.kind == EVENT else entry.start
    return key_of(
        entry.boot, entry.kind, entry.name, entry.gpu, entry.port_key, str(entry.pid), start
    )


def pack(batch: Batch) -> bytes:
    return zlib.compress(msgspec.json.encode(batch), level=3, wbits=31)


def unpack(body: bytes) -> Batch:
    """Raises BadBatchError."""
    inflater = zlib.decompressobj(wbits=31)
    try:
        text = inflater.decompress(body, MAX_BATCH_BYTES + 1)
    except zlib.error:
        raise BadBatchError("the batch is not gzip") from None
    if len(text) > MAX_BATCH_BYTES:
        raise LargeBatchError
    if not inflater.eof:
        raise BadBatchError("the batch is cut short")
    if b"\\u" in text:  # few have any, and this is far quicker
        text = _ESCAPES.sub(lambda found: found[1] or b"<U+%s>" % found[2].upper(), text)
    try:
        version = msgspec.json.decode(text, type=_OfAnyVersion).version
        batch = msgspec.json.decode(text, type=Batch) if version == VERSION else None
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise BadBatchError(f"the batch cannot be read: {error!s:.200}") from None
    if not batch:
        raise BadBatchError(
            f"the node speaks version {version} of the protocol, and this service {VERSION}; "
            "upgrade the older one"
        )
    if not {batch.run, *(each.run for each in batch.changes)} <= {r.record.id for r in batch.runs}:
        raise BadBatchError("the batch has a run that it does not describe")
    return batch
