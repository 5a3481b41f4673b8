"""Adds each tenant's hours to the store, and drops the oldest."""

import functools
import hashlib
import sqlite3
from collections import defaultdict

from rocm_exporter.store.runs import OpenRun
from rocm_exporter.store.usage_parts import add_parts, move_parts, note_dropped_hour
from rocm_exporter.store.usage_rows import ADDED_UP, COLUMNS, MARKS, StoredUse
from rocm_exporter.usage.hours import DESCRIBED, Adoption, HourlyUsage, TenantColumns
from rocm_exporter.usage.timeline import NOBODY

KEEP_HOURS = 400 * 24
MAX_BYTES = 3 << 30  # of the whole file

_ADD_TENANT = f"""
    INSERT INTO tenants (id, first_hour, last_hour, known, {", ".join(TenantColumns._fields)})
    VALUES (?, ?, ?, ?{", ?" * len(TenantColumns._fields)})
    ON CONFLICT (id) DO UPDATE SET
        first_hour = min(first_hour, excluded.first_hour),
        last_hour = max(last_hour, excluded.last_hour),
        known = max(known, excluded.known),
        {", ".join(f"{n} = coalesce(nullif(excluded.{n}, ''), {n})" for n in TenantColumns._fields)}
    WHERE excluded.first_hour < first_hour OR excluded.last_hour > last_hour
        OR excluded.known > known"""
_CURRENT_ROW = """SELECT latest.id, latest.workload_kind, latest.workload, latest.labels
    FROM tenants AS own JOIN tenants AS latest ON latest.id = coalesce(own.relabelled_as, own.id)
    WHERE own.id = ?"""
_OR_ADD = f"ON CONFLICT (hour, tenant, gpu) DO UPDATE SET {ADDED_UP}"
_ADD_USE = f"""INSERT INTO usage (revision, hour, tenant, {COLUMNS})
    VALUES (?, ?, ?, {MARKS}) {_OR_ADD}"""
_FORMER_ROWS = """usage WHERE tenant = :former
    AND hour IN (SELECT hour FROM hours WHERE hour BETWEEN :first AND :last)"""
_ADOPT = (
    f"""INSERT INTO usage (hour, tenant, {COLUMNS})
        SELECT hour, :tenant, {COLUMNS} FROM {_FORMER_ROWS} {_OR_ADD}""",
    f"DELETE FROM {_FORMER_ROWS}",
    "UPDATE tenants SET first_hour = min(first_hour, :first) WHERE id = :tenant",
    "DELETE FROM tenants WHERE id = :former AND first_hour >= :first AND last_hour <= :last",
)
_ADD_GPU_COUNT = """
    INSERT OR REPLACE INTO gpu_counts SELECT ?1, ?2
    WHERE ?2 IS NOT (SELECT gpus FROM gpu_counts WHERE since <= ?1 ORDER BY since DESC LIMIT 1)"""


@functools.lru_cache(maxsize=256)
def tenant_id(identity: str) -> int:
    """A hash needs no look-up and no index. At 63 bits, ten million tenants are safe."""
    if identity == NOBODY:
        return 0
    padded = identity + "\0" * (2 - identity.count("\0"))  # as stored rows have it
    return int.from_bytes(hashlib.blake2b(padded.encode(), digest_size=8).digest()) >> 1


def add_hours(database: sqlite3.Connection, hours: HourlyUsage, run: OpenRun | None = None) -> None:
    """With no run, they are part of the store's past."""
    ids = {NOBODY: 0, **_add_tenants(database, hours)}
    rows = [
        StoredUse(hour, ids[who], gpu, hours.models.get(gpu, ""), hours.cluster_of(who), row)
        for (hour, who, gpu), row in hours.rows.items()
    ]
    revisions = add_parts(database, run, rows) if run else {}
    database.executemany(_ADD_USE, ((revisions.get(row[:3]), *row.values) for row in rows))
    database.executemany("INSERT OR IGNORE INTO hours VALUES (?)", {key[:1] for key in hours.rows})
    database.executemany(_ADD_GPU_COUNT, hours.gpu_counts.items())
    for adoption in hours.adoptions:
        _adopt(database, adoption, run)


def _add_tenants(database: sqlite3.Connection, hours: HourlyUsage) -> dict[str, int]:
    """Returns their ids, by identity."""
    hours_of, ids = defaultdict(list), {}
    for hour, identity, _ in hours.rows:
        hours_of[identity].append(hour)
    for identity, names in hours.names.items():
        if own := hours_of[identity]:
            ids[identity] = _id_as_described(database, identity, names)
            known = sum(map(bool, names))
            database.execute(_ADD_TENANT, (ids[identity], min(own), max(own), known, *names))
    return ids


def _id_as_described(database: sqlite3.Connection, identity: str, names: TenantColumns) -> int:
    """A tenant gets a further row when its workload or labels change.

    What is only late changes nothing: it fills in the current row, and so the use before it came.
    """
    first_id = tenant_id(identity.partition(DESCRIBED)[0])
    if not (current := database.execute(_CURRENT_ROW, (first_id,)).fetchone()):
        return first_id
    current_id, *stored = current
    if all(not old or new in ("", old) for old, new in zip(stored, names.description, strict=True)):
        return int(current_id)
    new_id = tenant_id(identity)
    database.execute("UPDATE tenants SET relabelled_as = ? WHERE id = ?", (new_id, first_id))
    return new_id


def _adopt(database: sqlite3.Connection, adoption: Adoption, run: OpenRun | None) -> None:
    ids = tenant_id(adoption.former), tenant_id(adoption.identity)
    if len(database.execute("SELECT 1 FROM tenants WHERE id IN (?, ?)", ids).fetchall()) == len(
        ids
    ):
        values = {"former": ids[0], "tenant": ids[1]}
        values |= {"first": adoption.first_hour, "last": adoption.last_hour}
        if run:
            hours = database.execute(f"SELECT DISTINCT hour FROM {_FORMER_ROWS}", values)
            for (hour,) in hours.fetchall():
                move_parts(database, run, hour, *ids)
        for statement in _ADOPT:
            database.execute(statement, values)


def drop_oldest_hour(database: sqlite3.Connection, used_bytes: int) -> None:
    """If there is one too many. They are counted, not dated, so that a wrong clock drops none."""
    count, oldest = database.execute("SELECT count(*), min(hour) FROM hours").fetchone()
    if count > KEEP_HOURS or (count > 1 and used_bytes > MAX_BYTES):
        database.execute(
            "DELETE FROM tenants WHERE id IN (SELECT tenant FROM usage WHERE hour = ?1) "
            "AND last_hour <= ?1",
            (oldest,),
        )
        note_dropped_hour(database, oldest)
        for table in ("usage", "usage_parts", "run_hours", "hours"):
            database.execute(f"DELETE FROM {table} WHERE hour = ?", (oldest,))
