"""Adds each tenant's hours to the store, and drops the oldest."""

import functools
import hashlib
import sqlite3

from rocm_exporter.usage.hours import NOBODY, HourlyUsage, TenantColumns, UsageSums

KEEP_HOURS = 400 * 24
MAX_BYTES = 2 << 30  # of the whole file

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
_ADD_USE = f"""
    INSERT INTO usage (
        hour, tenant, gpu, model, cluster, peak_bytes, first, last, {", ".join(UsageSums._fields)}
    ) VALUES (?, ?, ?, ?, ?, ?, ?, ?{", ?" * len(UsageSums._fields)})
    ON CONFLICT (hour, tenant, gpu) DO UPDATE SET
        model = coalesce(nullif(excluded.model, ''), model),
        cluster = coalesce(nullif(excluded.cluster, ''), cluster),
        peak_bytes = max(peak_bytes, excluded.peak_bytes),
        first = min(first, excluded.first),
        last = max(last, excluded.last),
        {", ".join(f"{name} = {name} + excluded.{name}" for name in UsageSums._fields)}"""


@functools.lru_cache(maxsize=256)
def tenant_id(identity: str) -> int:
    """A hash needs no look-up and no index. At 63 bits, ten million tenants are safe."""
    if identity == NOBODY:
        return 0
    return int.from_bytes(hashlib.blake2b(identity.encode(), digest_size=8).digest()) >> 1


def add_hours(database: sqlite3.Connection, hours: HourlyUsage) -> None:
    tenants = {(hour, identity) for hour, identity, _ in hours.rows if identity != NOBODY}
    database.executemany(
        _ADD_TENANT,
        (
            (
                tenant_id(identity),
                hour,
                hour,
                sum(map(bool, names := hours.names[identity])),
                *names,
            )
            for hour, identity in tenants
        ),
    )
    database.executemany(
        _ADD_USE,
        (
            (
                hour,
                tenant_id(identity),
                gpu,
                hours.models.get(gpu, ""),
                hours.cluster_of(identity),
                row.peak_bytes,
                row.first,
                row.last,
                *row.use,
            )
            for (hour, identity, gpu), row in hours.rows.items()
        ),
    )
    database.executemany("INSERT OR IGNORE INTO hours VALUES (?)", {key[:1] for key in hours.rows})


def drop_oldest_hour(database: sqlite3.Connection, used_bytes: int) -> None:
    """If there is one too many. They are counted, not dated, so that a wrong clock drops none."""
    count, oldest = database.execute("SELECT count(*), min(hour) FROM hours").fetchone()
    if count > KEEP_HOURS or (count > 1 and used_bytes > MAX_BYTES):
        database.execute(
            "DELETE FROM tenants WHERE id IN (SELECT tenant FROM usage WHERE hour = ?1) "
            "AND last_hour <= ?1",
            (oldest,),
        )
        database.execute("DELETE FROM usage WHERE hour = ?", (oldest,))
        database.execute("DELETE FROM hours WHERE hour = ?", (oldest,))
