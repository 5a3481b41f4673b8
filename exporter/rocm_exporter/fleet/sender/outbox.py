"""Makes batches from the store, which is the queue. It writes nothing, and each call may block.

It remembers only what the service has said in this run, so no state of its own can be wrong.
"""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from rocm_exporter.fleet.protocol import (
    MAX_PORTS,
    MAX_RUNS,
    Batch,
    Recall,
    Receipt,
    SenderStatus,
    SentAcknowledgement,
    SentEntry,
    SentRun,
    board_key,
    entry_key,
    key_of,
)
from rocm_exporter.fleet.sender.changes import BatchRoom, changes_of
from rocm_exporter.history.records import BoardRecord, HistoryEntry
from rocm_exporter.history.report import HistoryError
from rocm_exporter.store import losses, queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.runs import StoredRun, load_runs

LAST_SEEN_SECONDS = 3600  # a board is sent this often if nothing else of it changes
SENT_LOSSES = 200  # the latest
RECALL_BATCHES = 10  # it asks this often what other nodes have sent, if nothing of its own changes

_OPEN_FINDINGS = "SELECT id, board, CAST(body AS BLOB) FROM entries WHERE end_steady IS NULL"
_ACKNOWLEDGEMENTS = """SELECT CAST(entries.body AS BLOB), CAST(given.body AS BLOB)
    FROM acknowledgements AS given JOIN entries ON entries.id = entry ORDER BY given.id"""


class Offer(NamedTuple):
    """A batch, with what the outbox needs to know when its receipt comes."""

    batch: Batch
    runs: list[StoredRun]
    digests: set[int]  # of its small records
    left_out: int

    @property
    def run_ids(self) -> set[str]:
        return {run.record.id for run in self.runs}


class Outbox:
    """Owns what the service is known to have of the store in `folder`, for one run."""

    def __init__(self, folder: Path, run: str) -> None:
        self.run, self._folder = run, folder
        self._sequence = itertools.count(1)
        self._forget()

    def _forget(self) -> None:
        self._follows = 0
        self._revisions: dict[str, int] = {}  # by run
        self._first_open = 0  # the service has all of the runs with a lower number
        self._digests: set[int] = set()
        self._answered: Recall | None = None  # None while a question is due

    def offer(self, status: SenderStatus) -> Offer:
        """Raises HistoryError."""
        with reading(self._folder / FILE_NAME) as database:
            database.text_factory = lambda text: text.decode(errors="replace")
            runs, has_more_runs = self._open_runs(database)
            batch = Batch(
                store=database.execute("SELECT body FROM node WHERE key = 'id'").fetchone()[0],
                run=self.run,
                sequence=next(self._sequence),
                follows=self._follows,
                runs=list(map(_sent_run, runs)),
            )
            room, boards = BatchRoom(), queries.load_boards(database)
            board_keys = {board.id: board_key(board) for board in boards}
            digests = self._add_small_records(database, batch, boards, status, room)
            for run in reversed(runs):  # so that a new finding does not wait for a year of usage
                after = self._revisions.get(run.record.id)
                if after is not None and after < run.revision and not room.is_full:
                    batch.changes.append(changes_of(database, run, after, board_keys, room))
            batch.recall = None if status.is_stopping else self._recall(database, batch)
        batch.status = replace(status, has_backlog=has_more_runs or room.is_full)
        return Offer(batch, runs, digests, room.left_out)

    def take_receipt(self, offer: Offer, receipt: Receipt) -> bool:
        """Returns whether the service has all that the store had when the offer was made."""
        if receipt.has_forgotten:
            self._forget()
            return False
        self._follows = offer.batch.sequence
        self._revisions = receipt.revisions
        self._digests = offer.digests
        lacking = [
            r.number for r in offer.runs if receipt.revisions.get(r.record.id, -1) < r.revision
        ]
        *earlier, catch_up, _ = offer.runs
        following = earlier[-1].number + 1 if earlier else catch_up.number
        self._first_open = min([*lacking, following, catch_up.number])
        return not lacking and not offer.batch.status.has_backlog

    def take_answer(self, offer: Offer, is_final: bool) -> None:
        """To the offer's `recall`."""
        self._answered = offer.batch.recall if is_final else None

    def _recall(self, database: sqlite3.Connection, batch: Batch) -> Recall | None:
        boot = queries.last_boot(database)
        recall = Recall(
            heard=boot.heard if boot else 0,
            open_findings=tuple(map(entry_key, queries.load_open_entries(database))),
            ports=dict(itertools.islice(boot.nics.items(), MAX_PORTS)) if boot else {},
        )
        has_news = batch.boards or batch.cordons or batch.acknowledgements
        if has_news or not (batch.sequence + _phase(database)) % RECALL_BATCHES:
            self._answered = None
        return None if recall == self._answered else recall

    def _open_runs(self, database: sqlite3.Connection) -> tuple[list[StoredRun], bool]:
        """The oldest that the service may lack, then its own two, and whether there are more."""
        [newest] = database.execute("SELECT coalesce(max(id), 0) FROM runs").fetchone()
        own = load_runs(database, newest - 1)
        if len(own) < 2 or own[-1].record.id != self.run:
            raise HistoryError(f"{self._folder}: the store has been replaced")
        earlier = load_runs(database, self._first_open, MAX_RUNS - len(own) + 1)
        earlier = [run for run in earlier if run.number < own[0].number]
        return [*earlier[: MAX_RUNS - len(own)], *own], len(earlier) > MAX_RUNS - len(own)

    def _add_small_records(
        self,
        database: sqlite3.Connection,
        batch: Batch,
        boards: list[BoardRecord],
        status: SenderStatus,
        room: BatchRoom,
    ) -> set[int]:
        """Those that the service lacks. Returns the digests of all that it will then have."""
        digests = set()
        for kind, content, record in _small_records(database, boards, status.is_stopping):
            digest = key_of(kind, msgspec.json.encode(content))
            if digest not in self._digests:
                if room.is_full:
                    continue
                room.put(getattr(batch, kind), record)
            digests.add(digest)
        lost = losses.load(database, self._folder)[-SENT_LOSSES:]
        digests.add(digest := key_of("losses", lost))
        if digest not in self._digests:
            batch.losses = []
            for loss in lost:
                room.put(batch.losses, loss)
        return digests


def _small_records(
    database: sqlite3.Connection, boards: list[BoardRecord], is_stopping: bool
) -> Iterator[tuple[str, object, object]]:
    """Each with its field of a batch, and the part of it whose change is worth a send."""
    phase = _phase(database) % LAST_SEEN_SECONDS
    for board in boards:
        seen = ((board.last_seen or 0) + phase) // LAST_SEEN_SECONDS
        stays = tuple(replace(stay, end=0) for stay in board.stays[-1:])
        lasting = replace(board, last_seen=seen, stays=stays)
        lasting.last_occupants, lasting.incident, lasting.awaited_until = (), None, None
        yield "boards", board if is_stopping else lasting, board
    board_keys = {board.id: board_key(board) for board in boards}
    for number, owner, body in database.execute(_OPEN_FINDINGS):
        yield "open_findings", number, SentEntry(board_keys.get(owner), Raw(body))
    for (body,) in database.execute("SELECT CAST(body AS BLOB) FROM cordons ORDER BY id"):
        yield "cordons", Raw(body), Raw(body)
    for entry, body in database.execute(_ACKNOWLEDGEMENTS):
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            key = entry_key(msgspec.json.decode(entry, type=HistoryEntry))
            yield "acknowledgements", (key, Raw(body)), SentAcknowledgement(key, Raw(body))
    for count in database.execute("SELECT since, gpus FROM gpu_counts"):
        yield "gpu_counts", count, count


def _phase(database: sqlite3.Connection) -> int:
    """So that what each node does only now and then does not fall into one minute for all."""
    return key_of(boot.hostname) if (boot := queries.last_boot(database)) else 0


def _sent_run(run: StoredRun) -> SentRun:
    return SentRun(
        record=run.record,
        revision=run.revision,
        until=run.until,
        dropped_revision=run.dropped_revision,
        dropped_until=run.dropped_until,
    )
