"""Notes which run of the exporter wrote each record, and at which of its revisions.

A store may be copied, restored or rolled back, but a run happens only once. So a run's id and a
revision mean the same in every copy, and tell the fleet service what it has already.
"""

import enum
import secrets
import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.history.records import BoardRecord, BootRecord
from rocm_exporter.model import Frozen
from rocm_exporter.store.checkpoints import load_job_progress
from rocm_exporter.usage.clock import EARLIEST_TIME
from rocm_exporter.usage.hours import HOUR

KEPT_RUNS = 10_000  # past these, one goes when its records have gone
PAST_REVISIONS = 1 << 32  # for the entries of the past, and then for each of its hours


class RunKind(enum.StrEnum):
    LIVE = "live"  # what an exporter books for the time from its first sample on
    CATCH_UP = "catch_up"  # what it books for the time before, as for a job that ran meanwhile
    PAST = "past"  # all that a store of format 3 or older had


class RunRecord(Frozen, frozen=True, kw_only=True):
    """Users' files hold it, so a field keeps its name and meaning. Times are Unix time."""

    id: str
    kind: RunKind
    start: float
    parent: str = ""  # the store's last run before it
    resumed_from: float = 0.0  # until when that one had booked, as far as the store knew
    boot: str = ""
    boot_time: float = 0.0
    hostname: str = ""
    cluster: str = ""  # the setting
    machine: str = ""  # the firmware's id of it, if that can be read
    boards: frozenset[str] = frozenset()  # the serials or unique ids of those that answered
    simulated: bool = False


class StoredRun(NamedTuple):
    number: int  # in this store
    revision: int  # its latest
    until: float  # its last sample
    dropped_revision: int  # the latest that the store has dropped for its age or size
    dropped_until: float
    record: RunRecord


class SampleSpan(NamedTuple):
    """The first and last sample of a write, on the clock that dates what is booked."""

    first: float
    last: float
    boot_time: float


class Revisions:
    """Numbers one run's changes within a transaction."""

    def __init__(self, number: int, latest: int) -> None:
        self.run, self.latest = number, latest

    def next(self) -> int:
        self.latest += 1
        return self.latest


class OpenRun(NamedTuple):
    start: float
    live: Revisions
    catch_up: Revisions


class RunTracker:
    """Owns the run of one connection. A file that is opened anew may lack what was written."""

    def __init__(self, boot_id: str, machine_id: str) -> None:
        self.id = secrets.token_hex(16)
        self._boot_id, self._machine_id = boot_id, machine_id
        self._number = 0  # of the live run; its catch-up has the one before

    def begin(self, database: sqlite3.Connection, span: SampleSpan, cluster: str) -> OpenRun:
        """In each transaction, before the boot record and the jobs' progress are written."""
        own = load_runs(database, self._number - 1) if self._number else []
        if not own or own[-1].record.id != self.id:  # its first write may have been rolled back
            self._number = self._add(database, span, cluster)
            own = load_runs(database, self._number - 1)
        catch_up, live = own
        return OpenRun(
            live.record.start,
            Revisions(live.number, live.revision),
            Revisions(catch_up.number, catch_up.revision),
        )

    def describe(
        self, database: sqlite3.Connection, boot: BootRecord, boards: Iterable[BoardRecord]
    ) -> None:
        """A board that has not answered may be that of the machine which the store came from."""
        names = _names_of(b for b in boards if b.last_seen == boot.saved_time and not b.replaced)
        for run in load_runs(database, self._number - 1):
            known = run.record.boards | names
            new = replace(
                run.record, hostname=boot.hostname, simulated=boot.simulated, boards=known
            )
            if new != run.record:
                database.execute("UPDATE runs SET body = ? WHERE id = ?", (_json(new), run.number))

    def finish(self, database: sqlite3.Connection, run: OpenRun, span: SampleSpan) -> None:
        database.executemany(
            "UPDATE runs SET revision = ?, until = ? WHERE id = ?",
            [
                (run.live.latest, span.last, run.live.run),
                (run.catch_up.latest, run.start, run.catch_up.run),
            ],
        )

    def _add(self, database: sqlite3.Connection, span: SampleSpan, cluster: str) -> int:
        if not database.execute("SELECT 1 FROM runs").fetchone():
            _add_past(database, cluster)
        [newest] = database.execute("SELECT coalesce(max(id), 0) FROM runs").fetchone()
        parent = next(iter(load_runs(database, newest)), None)
        live = RunRecord(
            id=self.id,
            kind=RunKind.LIVE,
            start=span.first,
            parent=parent.record.id if parent else "",
            resumed_from=parent.until if parent else 0.0,
            boot=self._boot_id,
            boot_time=span.boot_time,
            cluster=cluster,
            machine=self._machine_id,
        )
        _insert(database, replace(live, id=secrets.token_hex(16), kind=RunKind.CATCH_UP))
        database.execute(
            "DELETE FROM runs WHERE id < ? AND id NOT IN (SELECT run FROM run_hours) "
            "AND id NOT IN (SELECT run FROM entries WHERE run IS NOT NULL)",
            (newest - KEPT_RUNS,),
        )
        return _insert(database, live)


def load_runs(database: sqlite3.Connection, first: int = 0, limit: int = -1) -> list[StoredRun]:
    """From that number on, oldest first."""
    rows = database.execute(
        "SELECT id, revision, until, dropped_revision, dropped_until, body FROM runs "
        "WHERE id >= ? ORDER BY id LIMIT ?",
        (first, limit),
    )
    return [
        StoredRun._make((*row, msgspec.json.decode(body, type=RunRecord))) for *row, body in rows
    ]


def note_dropped(database: sqlite3.Connection, drops: Iterable[tuple[int, float, int]]) -> None:
    """Each is a revision, the end of its record, and its run."""
    database.executemany(
        "UPDATE runs SET dropped_revision = max(dropped_revision, ?), "
        "dropped_until = max(dropped_until, ?) WHERE id = ?",
        drops,
    )


def _add_past(database: sqlite3.Connection, cluster: str) -> None:
    """No row of usage is rewritten, so this takes no longer on a large file."""
    hours = [hour for (hour,) in database.execute("SELECT hour FROM hours ORDER BY hour")]
    if not (row := database.execute("SELECT body FROM node WHERE key = 'boot'").fetchone()):
        if not hours:
            return
        row = (_json(BootRecord(id="", saved_at=0, saved_time=0, saved_steady=0)),)
    boot = msgspec.json.decode(row[0], type=BootRecord)
    rows = database.execute("SELECT body FROM boards")
    boards = [msgspec.json.decode(body, type=BoardRecord) for (body,) in rows]
    past = RunRecord(
        id=secrets.token_hex(16),
        kind=RunKind.PAST,
        start=next((hour * HOUR for hour in hours if hour * HOUR > EARLIEST_TIME), boot.saved_time),
        boot=boot.id,
        boot_time=boot.saved_time - boot.saved_at,
        hostname=boot.hostname,
        cluster=cluster,
        machine=boot.machine,
        boards=_names_of(board for board in boards if not board.replaced),
        simulated=boot.simulated,
    )
    until = max(boot.saved_time, load_job_progress(database).saved_time)
    number = _insert(database, past, (len(hours) + 1) * PAST_REVISIONS, until)
    database.execute("UPDATE entries SET run = ?, revision = id", (number,))
    database.executemany(
        "REPLACE INTO run_hours VALUES (?, ?, ?, ?)",
        (
            (hour, number, place * PAST_REVISIONS + 1, (place + 1) * PAST_REVISIONS)
            for place, hour in enumerate(hours, 1)
        ),
    )


def _insert(
    database: sqlite3.Connection, run: RunRecord, revision: int = 0, until: float = 0.0
) -> int:
    """Its number is one that no record has, even if a repair has lost a run."""
    [number] = database.execute(
        "SELECT coalesce(max(id), 0) + 1 FROM (SELECT max(id) AS id FROM runs "
        "UNION SELECT max(run) FROM run_hours UNION SELECT max(run) FROM entries)"
    ).fetchone()
    database.execute(
        "INSERT INTO runs VALUES (?, ?, ?, 0, 0, ?)", (number, revision, until, _json(run))
    )
    return int(number)


def _names_of(boards: Iterable[BoardRecord]) -> frozenset[str]:
    return frozenset(name for b in boards if (name := b.info.serial or b.info.unique_id))


def _json(record: object) -> str:
    return msgspec.json.encode(record).decode()
