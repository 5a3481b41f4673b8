"""Opens the database that `--database` names, and brings it to today's format."""

import contextlib
import re
from collections.abc import AsyncIterator
from pathlib import Path

from rocm_exporter.fleet.database.schema import MIGRATIONS, statements_of
from rocm_exporter.fleet.database.transaction import FleetDatabase, FleetDatabaseError, Transaction

_MIGRATION_LOCK = 0x726F636D  # any number, if each service takes the same
_FORMAT_TABLE = "CREATE TABLE IF NOT EXISTS fleet_format (version integer NOT NULL)"
_TABLES_OF_SQLITE = "SELECT count(*) FROM sqlite_master WHERE name != 'fleet_format'"


@contextlib.asynccontextmanager
async def opened(place: str) -> AsyncIterator[FleetDatabase]:
    """`place` is a file or a URL. Raises FleetDatabaseError."""
    database = await _database_at(place)
    try:
        async with database.writing() as transaction:
            await _migrate(transaction, database.name)
        yield database
    finally:
        await database.close()


def without_secrets(url: str) -> str:
    """A password may stand before the host or among the options, and may have any sign."""
    scheme, _, rest = url.partition("://")
    rest = re.sub(r"\?\w+=.*", "", rest, flags=re.DOTALL)
    return f"{scheme}://{rest.rpartition('@')[2]}" if url.count("@") == rest.count("@") else scheme


async def _database_at(place: str) -> FleetDatabase:
    if not re.match(r"postgres(ql)?://", place):
        if "://" in place or re.search(r"\b(host|dbname|password)=", place):
            raise FleetDatabaseError("expected a file, or a URL that begins with postgresql://")
        from rocm_exporter.fleet.database.on_sqlite import SqliteDatabase

        return SqliteDatabase(Path(place).expanduser().absolute())
    try:
        from rocm_exporter.fleet.database.on_postgres import PostgresDatabase
    except ModuleNotFoundError:
        raise FleetDatabaseError("PostgreSQL needs `pip install 'rocm-exporter[fleet]'`") from None
    return await PostgresDatabase.at(place, without_secrets(place))


async def _migrate(transaction: Transaction, name: str) -> None:
    """All the way or not at all, by one service while the others wait."""
    if transaction.is_postgres:
        await transaction.execute(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
        if (encoding := await transaction.fetch_value("SHOW server_encoding")) != "UTF8":
            raise FleetDatabaseError(f"{name} has the encoding {encoding}; create it with UTF8")
    await transaction.execute(_FORMAT_TABLE)
    version = await transaction.fetch_value("SELECT max(version) FROM fleet_format") or 0
    if version > len(MIGRATIONS):
        raise FleetDatabaseError(
            f"{name} has format {version}, from a newer release, and this one reads up to "
            f"{len(MIGRATIONS)}; it is left untouched"
        )
    if (
        not version
        and not transaction.is_postgres
        and await transaction.fetch_value(_TABLES_OF_SQLITE)
    ):
        raise FleetDatabaseError(f"{name} is a node's store or another program's database")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements_of(script, is_postgres=transaction.is_postgres):
            await transaction.execute(statement)
        await transaction.execute("INSERT INTO fleet_format VALUES (:number)", number=number)
