"""One way to ask both databases, so that each query is written once.

Write what SQLite 3.35 and PostgreSQL 13 both take. Beyond that:
- `:name` is a parameter. In `IN (:name)` its value is a list.
- `greatest` and `least` work on both, if no argument is NULL.
- `label_value(labels, :key)` gives one label of a JSON object, or NULL.
PostgreSQL must be able to tell each parameter's type, so write `CAST(:name AS bigint)` where it
stands alone. SQLite gives a boolean as 0 or 1.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

SqlValues = Mapping[str, Any]
STREAMED_ROWS = 2000
# Text in quotes is matched only to be passed over.
PARAMETER = re.compile(r"'[^']*'|\bIN \(:(?P<list>\w+)\)|(?<!:):(?P<name>[a-z_]\w*)")


class FleetDatabaseError(Exception):
    """The message says why, and has no password."""


class FetchedRow(Protocol):
    """It unpacks as a tuple does, and gives a column by its place or its name."""

    def __getitem__(self, key: int | str) -> Any: ...
    def __iter__(self) -> Any: ...


class Transaction(ABC):
    """One transaction. Each method raises FleetDatabaseError."""

    is_postgres: bool

    @abstractmethod
    async def fetch(self, sql: str, /, **values: Any) -> Sequence[FetchedRow]: ...

    @abstractmethod
    def stream(self, sql: str, /, **values: Any) -> AsyncIterator[Sequence[FetchedRow]]:
        """`STREAMED_ROWS` at a time."""

    @abstractmethod
    async def execute_many(self, sql: str, rows: Sequence[SqlValues]) -> None:
        """In one round trip, and in none if there are no rows."""

    async def execute(self, sql: str, /, **values: Any) -> None:
        await self.fetch(sql, **values)

    async def prepare_for_sums(self) -> None:  # noqa: B027 - SQLite needs nothing
        """For a transaction that writes, and groups many rows. One that reads is ready."""

    async def fetch_value(self, sql: str, /, **values: Any) -> Any:
        """The first of the first row, or None."""
        rows = await self.fetch(sql, **values)
        return rows[0][0] if rows else None


class FleetDatabase(ABC):
    """Reports have connections of their own, so that they hold up no node."""

    name: str  # for messages
    writers: int  # how many transactions can write at once

    @abstractmethod
    def writing(self) -> AbstractAsyncContextManager[Transaction]:
        """Commits if the block ends well. `FOR UPDATE` may end a SELECT."""

    @abstractmethod
    def reading(self) -> AbstractAsyncContextManager[Transaction]:
        """One moment of the database."""

    @abstractmethod
    async def close(self) -> None: ...


def insert_into(table: str, columns: Sequence[str]) -> str:
    """Each column takes the parameter of its name."""
    names = ", ".join(f'"{name}"' for name in columns)
    return f"INSERT INTO {table} ({names}) VALUES ({', '.join(f':{name}' for name in columns)})"


def overwriting(columns: Sequence[str]) -> str:
    """What follows `ON CONFLICT (...)`."""
    return "DO UPDATE SET " + ", ".join(f'"{name}" = excluded."{name}"' for name in columns)
