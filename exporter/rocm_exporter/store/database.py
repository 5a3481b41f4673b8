"""The store's file: where it is, its format, and the ways to open it.

A row's `body` is the JSON of a struct in `history/records.py`, but see `checkpoints.py`.
"""

import contextlib
import errno
import functools
import os
import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocm_exporter.history.report import HistoryError
from rocm_exporter.settings import AUTO, OFF

FILE_NAME = "history.sqlite3"
USUAL_FOLDER = Path("/var/lib/rocm-exporter")
BUSY_SECONDS = 2  # to wait for another writer
PAGE_BYTES = 4096  # SQLite's default
USUAL_JOURNAL_BYTES = 2 << 20  # at which SQLite empties it, unless a reader still needs it

# Each takes a file from one format to the next. A new format adds a script, and edits none.
# A script only adds tables, columns and indexes: readers and salvage take older rows as they are.
MIGRATIONS = (
    """
    CREATE TABLE node (key TEXT PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE boards (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE entries (
        id INTEGER PRIMARY KEY AUTOINCREMENT,
        board INTEGER,
        kind TEXT NOT NULL,
        name TEXT NOT NULL,
        end_time REAL,
        end_steady REAL,
        body TEXT NOT NULL
    );
    CREATE INDEX entries_by_name ON entries (board, kind, name);
    CREATE INDEX entries_by_end ON entries (end_steady);
    CREATE TABLE acknowledgements (
        id INTEGER PRIMARY KEY,
        entry INTEGER NOT NULL REFERENCES entries ON DELETE CASCADE,
        body TEXT NOT NULL
    );
    CREATE INDEX acknowledgements_by_entry ON acknowledgements (entry);
    """,
    # Use by the hour. Tenant 0 is nobody: what is unattributed.
    """
    INSERT INTO node VALUES ('id', lower(hex(randomblob(16))));
    CREATE TABLE hours (hour INTEGER PRIMARY KEY);
    CREATE TABLE tenants (
        id INTEGER PRIMARY KEY,
        first_hour INTEGER NOT NULL,
        last_hour INTEGER NOT NULL,
        known INTEGER NOT NULL, -- how many of its names are
        container_id TEXT, container TEXT, pod TEXT, namespace TEXT, job TEXT, user TEXT,
        account TEXT, queue TEXT, array_job TEXT, array_task TEXT, project TEXT
    );
    CREATE INDEX tenants_by_job ON tenants (job) WHERE job != '';
    CREATE INDEX tenants_by_array ON tenants (array_job) WHERE array_job != '';
    CREATE TABLE usage (
        hour INTEGER, tenant INTEGER, gpu TEXT,
        peak_bytes INTEGER, first REAL, last REAL,
        held REAL, watched REAL, busy REAL, joules REAL,
        estimated_busy REAL, estimated_joules REAL, recorded REAL,
        PRIMARY KEY (hour, tenant, gpu)
    ) WITHOUT ROWID;
    """,
    # Each statement takes no longer on a large file. Older rows have NULL, or the default.
    """
    ALTER TABLE usage ADD COLUMN unavailable REAL DEFAULT 0;
    ALTER TABLE usage ADD COLUMN free REAL;
    ALTER TABLE usage ADD COLUMN model TEXT DEFAULT '';
    ALTER TABLE usage ADD COLUMN cluster TEXT DEFAULT '';
    ALTER TABLE tenants ADD COLUMN cluster TEXT DEFAULT '';
    ALTER TABLE tenants ADD COLUMN job_start REAL;
    ALTER TABLE tenants ADD COLUMN workload_kind TEXT DEFAULT '';
    ALTER TABLE tenants ADD COLUMN workload TEXT DEFAULT '';
    ALTER TABLE tenants ADD COLUMN labels TEXT DEFAULT '';
    ALTER TABLE tenants ADD COLUMN relabelled_as INTEGER;
    CREATE TABLE gpu_counts (since REAL PRIMARY KEY, gpus INTEGER NOT NULL);
    CREATE TABLE losses (id TEXT PRIMARY KEY, seen_time REAL, body TEXT NOT NULL);
    CREATE TABLE cordons (id INTEGER PRIMARY KEY, body TEXT NOT NULL);
    """,
    # The first columns are the fields of `Conditions`, in usage/conditions.py.
    """
    ALTER TABLE usage ADD COLUMN throttle_watched_seconds REAL;
    ALTER TABLE usage ADD COLUMN power_seconds REAL;
    ALTER TABLE usage ADD COLUMN thermal_seconds REAL;
    ALTER TABLE usage ADD COLUMN memory_thermal_seconds REAL;
    ALTER TABLE usage ADD COLUMN vr_thermal_seconds REAL;
    ALTER TABLE usage ADD COLUMN prochot_seconds REAL;
    ALTER TABLE usage ADD COLUMN lowered_cap_seconds REAL;
    ALTER TABLE usage ADD COLUMN lowered_cap_joules REAL;
    ALTER TABLE usage ADD COLUMN clock_seconds REAL;
    ALTER TABLE usage ADD COLUMN clock_cycles REAL;
    ALTER TABLE usage ADD COLUMN slowest_xcc_cycles REAL;
    ALTER TABLE usage ADD COLUMN eviction_watched_seconds REAL;
    ALTER TABLE usage ADD COLUMN evicted_seconds REAL;
    ALTER TABLE usage ADD COLUMN network_seconds REAL;
    ALTER TABLE usage ADD COLUMN after_link_loss_seconds REAL;
    ALTER TABLE usage ADD COLUMN stalled_seconds REAL;
    ALTER TABLE usage ADD COLUMN default_cap_watts INTEGER;
    ALTER TABLE usage ADD COLUMN memory_size_bytes INTEGER;
    -- The rest says who wrote what, for the fleet service; see runs.py and usage_parts.py.
    ALTER TABLE usage ADD COLUMN revision INTEGER;
    ALTER TABLE entries ADD COLUMN run INTEGER;
    ALTER TABLE entries ADD COLUMN revision INTEGER;
    CREATE INDEX entries_by_revision ON entries (run, revision);
    CREATE TABLE runs (
        id INTEGER PRIMARY KEY,
        revision INTEGER NOT NULL, until REAL NOT NULL,
        dropped_revision INTEGER NOT NULL, dropped_until REAL NOT NULL,
        body TEXT NOT NULL
    );
    CREATE TABLE run_hours (
        hour INTEGER, run INTEGER, first_revision INTEGER NOT NULL, revision INTEGER NOT NULL,
        PRIMARY KEY (hour, run)
    ) WITHOUT ROWID;
    CREATE TABLE usage_parts (
        hour INTEGER, run INTEGER, tenant INTEGER, gpu TEXT, revision INTEGER,
        model TEXT, cluster TEXT, peak_bytes INTEGER, first REAL, last REAL,
        held REAL, watched REAL, busy REAL, joules REAL, estimated_busy REAL,
        estimated_joules REAL, recorded REAL, unavailable REAL, free REAL,
        throttle_watched_seconds REAL, power_seconds REAL, thermal_seconds REAL,
        memory_thermal_seconds REAL, vr_thermal_seconds REAL, prochot_seconds REAL,
        lowered_cap_seconds REAL, lowered_cap_joules REAL, clock_seconds REAL, clock_cycles REAL,
        slowest_xcc_cycles REAL, eviction_watched_seconds REAL, evicted_seconds REAL,
        network_seconds REAL, after_link_loss_seconds REAL, stalled_seconds REAL,
        default_cap_watts INTEGER, memory_size_bytes INTEGER,
        PRIMARY KEY (hour, run, tenant, gpu)
    ) WITHOUT ROWID;
    """,
)
_FIRST_LARGE_FORMAT = 2  # a file of an earlier one has no usage
# SQLite reports a read that fails with EIO as corruption, and a missing table as a plain error.
# In a copy, or in an older SQLite, such a read has one of these extended codes instead.
_FAILED_READ_CODES = (sqlite3.SQLITE_IOERR_CORRUPTFS, sqlite3.SQLITE_IOERR_READ)
_DAMAGE_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)
_PASSING_CODES = (sqlite3.SQLITE_IOERR, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)


class UnreadableStoreError(HistoryError):
    """The store is ours to read, and another try may succeed."""


class DamagedStoreError(UnreadableStoreError):
    """The file looks damaged, or like no store. One failed read looks the same."""


class Column(NamedTuple):
    name: str
    type: str
    is_required: bool
    default: str | None  # as SQL
    place_in_key: int  # from 1, or 0


class Table(NamedTuple):
    name: str
    columns: tuple[Column, ...]
    has_rowid: bool


def folder_of(state_dir: str) -> Path | None:
    if state_dir != AUTO:
        return None if state_dir == OFF else Path(state_dir).expanduser().absolute()
    if from_systemd := os.environ.get("STATE_DIRECTORY"):
        return Path(from_systemd.split(":")[0]).absolute()
    return USUAL_FOLDER if USUAL_FOLDER.exists() else None


@contextlib.contextmanager
def explaining(path: Path) -> Iterator[None]:
    """Turns every failure into a HistoryError that names the file and the cause."""
    try:
        yield
    except OSError as error:
        kind = UnreadableStoreError if error.errno in (errno.EIO, errno.ESTALE) else HistoryError
        raise kind(f"{error.filename or path}: {error.strerror}") from None
    except sqlite3.Error as error:
        # Text that is not UTF-8 is found by Python, so that error has no code.
        extended = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT)
        if (code := extended & 0xFF) in _DAMAGE_CODES or extended in _FAILED_READ_CODES:
            raise DamagedStoreError(f"{path}: {error!s:.200}") from None
        if code in _PASSING_CODES:
            raise UnreadableStoreError(f"{path}: {error}") from None
        if code == sqlite3.SQLITE_CANTOPEN and _lacks_journal_index(path):
            raise HistoryError(
                f"{path}: to read its journal, SQLite must make a file beside it, and may not; "
                "copy the whole folder to a place that you can write"
            ) from None
        raise HistoryError(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedStoreError(f"{path}: a record is damaged: {error}") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One moment of the store, in today's format. It changes nothing. No file is an empty one."""
    with explaining(path), contextlib.ExitStack() as stack:
        database = stack.enter_context(contextlib.closing(open_for_reading(path)))
        database.execute("BEGIN")
        version = format_of(database, path)
        if version < _FIRST_LARGE_FORMAT:
            old, database = database, stack.enter_context(contextlib.closing(connect(":memory:")))
            old.backup(database)
            migrate(database, path)
        elif version < len(MIGRATIONS):
            _show_as_newest(database, version)
        yield database


def open_for_reading(path: Path) -> sqlite3.Connection:
    """In the format that the file has."""
    try:
        path.stat()  # unlike SQLite, it says why a folder cannot be entered
    except FileNotFoundError:
        return connect(":memory:")
    # With no journal there is no writer, and `immutable` keeps SQLite from making one.
    return connect(f"{path.as_uri()}?{'mode=ro' if journal_of(path).exists() else 'immutable=1'}")


def open_for_writing(path: Path, *, migrates: bool = True) -> sqlite3.Connection:
    """Creates it. Read it first, which refuses a newer format without a change."""
    with contextlib.suppress(FileExistsError):
        create_private(path)
    database = connect(f"{path.as_uri()}?mode=rw")
    try:
        database.execute("PRAGMA journal_mode = WAL")  # so that no reader holds up a write
        database.execute("PRAGMA synchronous = FULL")  # so that a commit survives a power cut
        database.execute(f"PRAGMA wal_autocheckpoint = {USUAL_JOURNAL_BYTES // PAGE_BYTES}")
        database.execute(f"PRAGMA journal_size_limit = {USUAL_JOURNAL_BYTES * 5 // 4}")
        database.execute("PRAGMA foreign_keys = ON")
        if migrates:
            migrate(database, path)
    except BaseException:
        database.close()
        raise
    return database


def create_private(path: Path) -> None:
    """SQLite would let anyone read it."""
    os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


@contextlib.contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def connect(uri: str) -> sqlite3.Connection:
    database = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, uri=True)
    database.execute("PRAGMA temp_store = MEMORY")  # a container may have no other folder
    return database


def journal_of(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def format_of(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise HistoryError(
            f"{path} has format {version}, from a newer release, and this one reads up to "
            f"{len(MIGRATIONS)}; it is left untouched"
        )
    if version < 1 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise DamagedStoreError(f"{path}: another program's database")
    return max(version, 0)


def migrate(database: sqlite3.Connection, path: Path) -> None:
    """All the way, or not at all."""
    if scripts := MIGRATIONS[format_of(database, path) :]:
        database.executescript(
            f"BEGIN IMMEDIATE; {';'.join(scripts)}; PRAGMA user_version = {len(MIGRATIONS)}; COMMIT"
        )


def tables_of_format(version: int | None = None) -> Mapping[str, Table]:
    """By name, in the order of their making. With no version, those of today's format."""
    return _tables_made_by(MIGRATIONS[:version])


def columns_of(database: sqlite3.Connection, table: str) -> tuple[Column, ...]:
    rows = database.execute(f"PRAGMA table_info({table})")
    return tuple(Column(name, kind, bool(needed), *rest) for _, name, kind, needed, *rest in rows)


@functools.cache
def _tables_made_by(scripts: tuple[str, ...]) -> Mapping[str, Table]:
    with contextlib.closing(connect(":memory:")) as blank:
        blank.executescript(";".join(scripts))
        rows = blank.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'").fetchall()
        return {
            name: Table(name, columns_of(blank, name), "WITHOUT ROWID" not in sql)
            for name, sql in rows
        }


def _show_as_newest(database: sqlite3.Connection, version: int) -> None:
    """A temporary view hides the table of its name, so no row is copied."""
    stored = tables_of_format(version)
    for name, table in tables_of_format().items():
        had = len(stored[name].columns) if name in stored else 0
        if added := ", ".join(f"{c.default or 'NULL'} AS {c.name}" for c in table.columns[had:]):
            rows = f"SELECT *, {added} FROM main.{name}" if had else f"SELECT {added} WHERE 0"
            database.execute(f"CREATE TEMP VIEW {name} AS {rows}")


def _lacks_journal_index(path: Path) -> bool:
    return os.path.exists(f"{path}-wal") and not os.path.exists(f"{path}-shm")
