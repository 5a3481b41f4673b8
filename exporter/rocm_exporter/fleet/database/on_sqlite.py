"""The database as one SQLite file. Each connection has a thread, so that none blocks the loop."""

import asyncio
import contextlib
import functools
import json
import re
import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from rocm_exporter.fleet.database.transaction import (
    PARAMETER,
    STREAMED_ROWS,
    FetchedRow,
    FleetDatabase,
    FleetDatabaseError,
    SqlValues,
    Transaction,
)
from rocm_exporter.store.database import create_private

OLDEST_SQLITE = (3, 35)  # the first with RETURNING
BUSY_SECONDS = 10  # to wait for another service's write
READERS = 2
_SPELLINGS = {"greatest(": "max(", "least(": "min(", " FOR UPDATE": ""}

T = TypeVar("T")


class _SqliteConnection(Transaction):
    is_postgres = False

    def __init__(self, path: Path) -> None:
        self._path, self._thread = path, ThreadPoolExecutor(1, "fleet-database")
        self._open: sqlite3.Connection | None = None

    async def fetch(self, sql: str, /, **values: Any) -> Sequence[FetchedRow]:
        return await self._call(lambda database: _cursor(database, sql, values).fetchall())

    async def stream(self, sql: str, /, **values: Any) -> AsyncIterator[Sequence[FetchedRow]]:
        cursor = await self._call(lambda database: _cursor(database, sql, values))
        while rows := await self._call(lambda _: cursor.fetchmany(STREAMED_ROWS)):
            yield rows

    async def execute_many(self, sql: str, rows: Sequence[SqlValues]) -> None:
        if rows:
            await self._call(lambda database: database.executemany(_translated(sql)[0], rows))

    @contextlib.asynccontextmanager
    async def transaction(self, kind: str) -> AsyncIterator[Transaction]:
        try:
            await self.execute(f"BEGIN {kind}")
            yield self
            await self.execute("COMMIT")
        except BaseException:
            if self._open:
                self._open.interrupt()  # a report whose reader has left
            self._thread.submit(self._close)  # which rolls back, before any later call
            raise

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._close))
        self._thread.shutdown()

    async def _call(self, work: Callable[[sqlite3.Connection], T]) -> T:
        try:
            return await asyncio.wrap_future(self._thread.submit(lambda: work(self._connection())))
        except sqlite3.Error as error:
            raise FleetDatabaseError(f"{self._path}: {error}") from None

    def _connection(self) -> sqlite3.Connection:
        if not self._open:
            uri = f"{self._path.as_uri()}?mode=rw"
            self._open = sqlite3.connect(uri, BUSY_SECONDS, isolation_level=None, uri=True)
            self._open.row_factory = sqlite3.Row
            self._open.create_function("label_value", 2, _label_value, deterministic=True)
            _use_wal(self._open)
            # A node offers again what a power cut takes, but one that has left cannot.
            for setting in ("synchronous = FULL", "temp_store = MEMORY"):
                self._open.execute(f"PRAGMA {setting}")
        return self._open

    def _close(self) -> None:
        connection, self._open = self._open, None
        if connection:
            connection.close()


class SqliteDatabase(FleetDatabase):
    writers = 1

    def __init__(self, path: Path) -> None:
        """Creates the file. Raises FleetDatabaseError."""
        if sqlite3.sqlite_version_info < OLDEST_SQLITE:
            raise FleetDatabaseError(
                f"this Python has SQLite {sqlite3.sqlite_version}, and the service needs 3.35; "
                "use PostgreSQL, or the container image"
            )
        try:
            with contextlib.suppress(FileExistsError):
                create_private(path)
        except OSError as error:
            raise FleetDatabaseError(f"{path}: {error.strerror}") from None
        self.name = str(path)
        self._connections = [_SqliteConnection(path) for _ in range(1 + READERS)]
        self._writer: asyncio.Queue[_SqliteConnection] = asyncio.Queue()
        self._readers: asyncio.Queue[_SqliteConnection] = asyncio.Queue()
        for place, connection in enumerate(self._connections):
            (self._readers if place else self._writer).put_nowait(connection)

    def writing(self) -> contextlib.AbstractAsyncContextManager[Transaction]:
        return _borrowed(self._writer, "IMMEDIATE")

    def reading(self) -> contextlib.AbstractAsyncContextManager[Transaction]:
        return _borrowed(self._readers, "DEFERRED")

    async def close(self) -> None:
        for connection in self._connections:
            await connection.close()


@contextlib.asynccontextmanager
async def _borrowed(
    pool: asyncio.Queue[_SqliteConnection], kind: str
) -> AsyncIterator[Transaction]:
    connection = await pool.get()
    try:
        async with connection.transaction(kind):
            yield connection
    finally:
        pool.put_nowait(connection)


def _use_wal(database: sqlite3.Connection) -> None:
    """Of two that switch a new file at once, one is refused with no wait, to avoid a deadlock."""
    give_up_at = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            database.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > give_up_at:
                raise
            time.sleep(0.01)


def _cursor(database: sqlite3.Connection, sql: str, values: dict[str, Any]) -> sqlite3.Cursor:
    sql, lists = _translated(sql)
    return database.execute(sql, values | {name: json.dumps(list(values[name])) for name in lists})


@functools.lru_cache(maxsize=512)
def _translated(sql: str) -> tuple[str, frozenset[str]]:
    """With the names of the parameters that are lists."""

    def spelled(found: re.Match[str]) -> str:
        return f"IN (SELECT value FROM json_each(:{found['list']}))" if found["list"] else found[0]

    lists = frozenset(found["list"] for found in PARAMETER.finditer(sql) if found["list"])
    for word, own in _SPELLINGS.items():
        sql = sql.replace(word, own)
    return PARAMETER.sub(spelled, sql), lists


@functools.lru_cache(maxsize=4096)
def _label_value(labels: str | None, key: str) -> str | None:
    return json.loads(labels).get(key) if labels else None
