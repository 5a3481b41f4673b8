"""A small store with a little of everything, and ways to harm it and to see what it has."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

from rocm_exporter.history.records import BootRecord, HistoryChanges, HistoryEntry
from rocm_exporter.model import Container
from rocm_exporter.pipeline.checkpoint import Checkpoint
from rocm_exporter.pipeline.stored import StoreUpdate, UsageBatch
from rocm_exporter.store import database, usage_writes
from rocm_exporter.store.database import FILE_NAME, PAGE_BYTES
from rocm_exporter.store.locked_store import LockedStore
from rocm_exporter.usage.hours import HOUR, HourlyUsage, UsageSums
from rocm_exporter.usage.jobs import JobProgress

# Commit 385011e wrote this folder, and its bill. GPU 0 is `recurring`, and GPU 1's bad pages are
# acknowledged. Job 6 is booked, job 7 ended and job 8 ran while the exporter was down.
RELEASED = Path(__file__).with_name("released-2")
GPUS = ("0000:05:00.0", "0000:55:00.0", "0000:a5:00.0")
NOW = 1_800_010_000.0
FIRST_HOUR, HOURS = 499_900, 60


def released(folder):
    return Path(shutil.copytree(RELEASED, folder, ignore=shutil.ignore_patterns("bill.json")))


def small_store(folder):
    """The released one, converted. In each earlier hour, a tenant of its own holds every GPU."""
    path = released(folder) / FILE_NAME
    with contextlib.closing(database.open_for_writing(path)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")  # as most builds have it
        with database.transaction(connection):
            for hour in range(FIRST_HOUR - 30, FIRST_HOUR + HOURS):
                usage_writes.add_hours(connection, held_hour(hour))
            connection.execute("""INSERT INTO cordons (body) VALUES ('{"time":1,"by":"me"}')""")
            for table, column in (("usage", "hour"), ("hours", "hour"), ("tenants", "last_hour")):
                connection.execute(f"DELETE FROM {table} WHERE {column} < ?", (FIRST_HOUR,))
        assert connection.execute("PRAGMA freelist_count").fetchone()[0]
    return folder


def held_hour(hour):
    hours, tenant = HourlyUsage(), Container(id=f"{hour:064}", name=f"tenant-{hour}")
    for gpu in GPUS:
        hours.add(tenant, gpu, hour * HOUR, (hour + 1) * HOUR, UsageSums(held=HOUR))
        hours.add(None, gpu, hour * HOUR, (hour + 1) * HOUR, UsageSums(recorded=HOUR))
    return hours


def sample(number, kind=None, hours=None):
    """What a sample saves: a second of use, and with `kind` an entry."""
    wall, changes = NOW + number, None
    if not hours:
        hours = HourlyUsage()
        hours.add(Container(id="live"), GPUS[0], wall, wall + 1, UsageSums(held=1))
    if kind:
        boot = BootRecord(id="b", saved_at=number, saved_time=wall, saved_steady=9000 + number)
        times = {"start": wall, "end": wall, "steady": 9000 + number}
        entry = HistoryEntry(id=1000 + number, kind=kind, name="n", boot="b", message="m", **times)
        changes = HistoryChanges(boot=boot, boards=(), entries=(entry,))
    checkpoint, progress = Checkpoint(saved_time=wall), JobProgress(saved_time=wall)
    return StoreUpdate(changes, UsageBatch(checkpoint, progress, hours, frozenset()))


@contextlib.contextmanager
def held(folder):
    file = LockedStore(folder, "another boot")
    try:
        file.keep_open()
        yield file
    finally:
        file.close()
        file.unlock()


def rows_of(folder):
    """Each row of each table, as SQLite reads them."""
    with database.reading(folder / FILE_NAME) as connection:
        return {
            (table, *row)
            for table in database.tables_of_format()
            for row in connection.execute(f"SELECT * FROM {table}")
        }


def records_of(folder):
    """The same, less what a salvage writes: its note, and the time that a GPU is known for."""
    at = 1 + [column.name for column in database.tables_of_format()["usage"].columns].index(
        "recorded"
    )
    rows = (row for row in rows_of(folder) if row[0] != "losses")
    return {row[:at] + row[at + 1 :] if row[0] == "usage" else row for row in rows}


def overwrite_page(folder, number, content=bytes(PAGE_BYTES)):
    with (folder / FILE_NAME).open("r+b") as file:
        file.seek((number - 1) * PAGE_BYTES)
        file.write(content)


def root_of(folder, table):
    with contextlib.closing(sqlite3.connect(folder / FILE_NAME)) as connection:
        query = "SELECT rootpage FROM sqlite_master WHERE name = ?"
        return connection.execute(query, (table,)).fetchone()[0]


def leaves_of(folder, table):
    """In order, where they lie straight below the table's root."""
    start = (root_of(folder, table) - 1) * PAGE_BYTES
    page = (folder / FILE_NAME).read_bytes()[start : start + PAGE_BYTES]
    assert page[0] in (2, 5)
    cells = [int.from_bytes(page[12 + 2 * n :][:2]) for n in range(int.from_bytes(page[3:5]))]
    return [int.from_bytes(page[at : at + 4]) for at in (*cells, 8)]
