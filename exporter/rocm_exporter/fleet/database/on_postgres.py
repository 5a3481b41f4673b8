"""The database on PostgreSQL, through two small pools."""

import asyncio
import contextlib
import functools
import re
from collections.abc import AsyncIterator, Iterator, Sequence
from typing import Any

import asyncpg

from rocm_exporter._helpers.text import one_line
from rocm_exporter.fleet.database.transaction import (
    PARAMETER,
    STREAMED_ROWS,
    FetchedRow,
    FleetDatabase,
    FleetDatabaseError,
    SqlValues,
    Transaction,
)

WRITERS, READERS = 4, 3
CONNECT_SECONDS = 10
# A service that hangs in a transaction must not keep its locks from the others.
_BEGIN_WRITING = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '60s'"
# Reports differ too much to share a plan, and compiling one takes longer than most of them run.
# The planner overrates how many groups correlated names make, and would sort them on disk.
_FOR_SUMS = """SET LOCAL plan_cache_mode = force_custom_plan; SET LOCAL jit = off;
    SET LOCAL work_mem = '64MB'"""
_BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_FOR_SUMS}"
_LABEL_VALUE = re.compile(r"\blabel_value\(([\w.]+), (:\w+|'[^']*')\)")
_FAILURES = (asyncpg.PostgresError, asyncpg.InterfaceError, asyncpg.InternalClientError, OSError)


class _PostgresTransaction(Transaction):
    is_postgres = True

    def __init__(self, connection: Any, name: str) -> None:
        self._connection, self._name = connection, name

    async def fetch(self, sql: str, /, **values: Any) -> Sequence[FetchedRow]:
        sql, names = _translated(sql)
        with _explaining(self._name):
            rows: Sequence[FetchedRow] = await self._connection.fetch(
                sql, *(values[name] for name in names)
            )
        return rows

    async def stream(self, sql: str, /, **values: Any) -> AsyncIterator[Sequence[FetchedRow]]:
        sql, names = _translated(sql)
        with _explaining(self._name):
            cursor = await self._connection.cursor(sql, *(values[name] for name in names))
            while rows := await cursor.fetch(STREAMED_ROWS):
                yield rows

    async def prepare_for_sums(self) -> None:
        with _explaining(self._name):
            await self._connection.execute(_FOR_SUMS)

    async def execute_many(self, sql: str, rows: Sequence[SqlValues]) -> None:
        if rows:
            sql, names = _translated(sql)
            with _explaining(self._name):
                await self._connection.executemany(sql, [[row[n] for n in names] for row in rows])


class PostgresDatabase(FleetDatabase):
    writers = WRITERS

    def __init__(self, name: str, writers: Any, readers: Any) -> None:
        self.name, self._writers, self._readers = name, writers, readers

    @classmethod
    async def at(cls, url: str, name: str) -> "PostgresDatabase":
        """It connects only when it is used."""

        async def keep_state(_: object) -> None:
            """No transaction leaves any, and a reset would be one more round trip."""

        options = {"min_size": 0, "timeout": CONNECT_SECONDS, "reset": keep_state}
        options["server_settings"] = {"application_name": "rocm-exporter fleet"}
        pools = [await asyncpg.create_pool(url, max_size=n, **options) for n in (WRITERS, READERS)]
        return cls(name, *pools)

    def writing(self) -> contextlib.AbstractAsyncContextManager[Transaction]:
        return self._transaction(self._writers, _BEGIN_WRITING)

    def reading(self) -> contextlib.AbstractAsyncContextManager[Transaction]:
        return self._transaction(self._readers, _BEGIN_READING)

    async def close(self) -> None:
        self._writers.terminate()
        self._readers.terminate()

    @contextlib.asynccontextmanager
    async def _transaction(self, pool: Any, begin: str) -> AsyncIterator[Transaction]:
        try:
            with _explaining(self.name):
                connection = await pool.acquire()
        except (ValueError, asyncpg.ClientConfigurationError):  # its words may quote a password
            raise FleetDatabaseError(
                "expected a URL like postgresql://USER@HOST:5432/NAME, with signs such as @ and / "
                "in a password written as %40 and %2F"
            ) from None
        has_ended = False
        try:
            with _explaining(self.name):
                await connection.execute(begin)
            yield _PostgresTransaction(connection, self.name)
            with _explaining(self.name):
                await connection.execute("COMMIT")
            has_ended = True
        finally:
            await asyncio.shield(_give_back(pool, connection, has_ended))


async def _give_back(pool: Any, connection: Any, has_ended: bool) -> None:
    """A connection that fails here is closed, and its place in the pool is free again."""
    with contextlib.suppress(*_FAILURES):
        try:
            if not has_ended:
                async with asyncio.timeout(CONNECT_SECONDS):
                    await connection.execute("ROLLBACK")
        except _FAILURES:
            connection.terminate()
        await pool.release(connection, timeout=CONNECT_SECONDS)


@contextlib.contextmanager
def _explaining(name: str) -> Iterator[None]:
    try:
        yield
    except asyncpg.ClientConfigurationError:
        raise
    except _FAILURES as error:
        raise FleetDatabaseError(f"{name}: {one_line(str(error)) or 'no answer'}") from None


@functools.lru_cache(maxsize=512)
def _translated(sql: str) -> tuple[str, tuple[str, ...]]:
    """With the names of its parameters, in their order."""
    places: dict[str, int] = {}

    def spelled(found: re.Match[str]) -> str:
        if not (name := found["list"] or found["name"]):
            return found[0]
        place = places.setdefault(name, len(places) + 1)
        return f"= ANY(${place})" if found["list"] else f"${place}"

    sql = _LABEL_VALUE.sub(r"(CAST(nullif(\1, '') AS jsonb) ->> CAST(\2 AS text))", sql)
    return PARAMETER.sub(spelled, sql), tuple(places)
