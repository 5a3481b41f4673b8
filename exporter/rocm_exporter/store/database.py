"""The store's file: where it is, its format, and the ways to open it.

A row's `body` is the JSON of a struct in `history/records.py`, but see `checkpoints.py`.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocm_exporter.history.report import HistoryError
from rocm_exporter.settings import AUTO, OFF

FILE_NAME = "history.sqlite3"
USUAL_FOLDER = Path("/var/lib/rocm-exporter")
BUSY_SECONDS = 2  # to wait for another writer
MAX_JOURNAL_BYTES = 4 << 20

# Each takes a file from one format to the next. A new format adds a script, and edits none.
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
    CREATE TABLE gpu_counts (since REAL PRIMARY KEY, gpus INTEGER NOT NULL);
    """,
)
_CHECKED_AT_EACH_START = ("node", "boards", "entries", "acknowledgements", "hours")
_RUIN_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)  # or no table


class DamagedStoreError(HistoryError):
    """The file is damaged, or is no store."""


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
        raise HistoryError(f"{error.filename or path}: {error.strerror}") from None
    except sqlite3.Error as error:
        # Text that is not UTF-8 is found by Python, so that error has no code.
        is_ruined = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_CORRUPT) & 0xFF in _RUIN_CODES
        raise (DamagedStoreError if is_ruined else HistoryError)(f"{path}: {error}") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise DamagedStoreError(f"{path}: a record is damaged: {error}") from None


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One moment of the store, in today's format. It changes nothing. No file is an empty one."""
    with explaining(path), contextlib.ExitStack() as stack:
        source = ":memory:"
        with contextlib.suppress(FileNotFoundError):
            path.stat()  # unlike SQLite, it says why a folder cannot be entered
            # With no journal there is no writer, and `immutable` keeps SQLite from making one.
            source = f"{path.as_uri()}?{'mode=ro' if _journal(path).exists() else 'immutable=1'}"
        database = stack.enter_context(contextlib.closing(_connect(source)))
        if _format_of(database, path) < len(MIGRATIONS):
            old, database = database, stack.enter_context(contextlib.closing(_connect(":memory:")))
            old.backup(database)
            _migrate(database, path)
        database.execute("BEGIN")
        yield database


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Creates and migrates it. Read it first, which refuses a newer format without a change."""
    with contextlib.suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))  # SQLite would let anyone read it
    database = _connect(f"{path.as_uri()}?mode=rw")
    try:
        database.execute("PRAGMA journal_mode = WAL")  # so that no reader holds up a write
        database.execute("PRAGMA synchronous = FULL")  # so that a commit survives a power cut
        database.execute(f"PRAGMA journal_size_limit = {MAX_JOURNAL_BYTES}")
        database.execute("PRAGMA foreign_keys = ON")
        _migrate(database, path)
    except BaseException:
        database.close()
        raise
    return database


@contextlib.contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    database.execute("BEGIN IMMEDIATE")
    with database:
        yield


def verify(database: sqlite3.Connection, path: Path, *, wholly: bool) -> None:
    """A year of use takes long to check, so that waits until a write finds fault with it."""
    for scope in ("1",) if wholly else _CHECKED_AT_EACH_START:
        if (verdict := database.execute(f"PRAGMA integrity_check({scope})").fetchone()[0]) != "ok":
            raise DamagedStoreError(f"{path}: {' '.join(verdict.split()):.200}")
    database.execute("SELECT 1 FROM usage, tenants LIMIT 1")


def set_aside(path: Path) -> Path:
    """Renames a ruined file, with its journal, and returns the new name."""
    kept = path.with_name(f"{path.name}.ruined-{time.time_ns()}")
    for suffix in ("-wal", "-shm", ""):
        with contextlib.suppress(FileNotFoundError):
            os.rename(f"{path}{suffix}", f"{kept}{suffix}")
    return kept


def _connect(uri: str) -> sqlite3.Connection:
    database = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, uri=True)
    database.execute("PRAGMA temp_store = MEMORY")  # a container may have no other folder
    return database


def _journal(path: Path) -> Path:
    return Path(f"{path.resolve()}-wal")


def _format_of(database: sqlite3.Connection, path: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise HistoryError(
            f"{path} has format {version}, from a newer release, and this one reads up to "
            f"{len(MIGRATIONS)}; it is left untouched"
        )
    if version < 1 and database.execute("SELECT 1 FROM sqlite_master").fetchone():
        raise DamagedStoreError(f"{path}: another program's database")
    return max(version, 0)


def _migrate(database: sqlite3.Connection, path: Path) -> None:
    version = _format_of(database, path)
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = {number}; COMMIT")
