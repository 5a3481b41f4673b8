"""Sums the stored hours for a report."""

import functools
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.reports.query import (
    NONE,
    UNATTRIBUTED,
    GroupKey,
    NodeUsage,
    UsageQuery,
    UsageRow,
)
from rocm_exporter.store import job_queries, losses, queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.hours import HOUR

JOULES_PER_KWH = 3_600_000

_OF_POD = "namespace || '/' || pod"
_TENANTS_KEYS: dict[GroupKey, str] = {
    "container": f"""CASE WHEN pod != '' AND container_id NOT LIKE 'job!_%' ESCAPE '!'
        THEN {_OF_POD} || '/' || container WHEN pod = '' AND container != '' THEN container
        ELSE container_id END""",
    "pod": f"CASE WHEN pod != '' THEN {_OF_POD} ELSE '' END",
    **{key: key for key in ("namespace", "job", "user", "account", "project")},
}
# The part of a row's time that lies in the period. It is 1 unless the period cuts the row.
_PART = f"""CASE
    WHEN hour * {HOUR} + first >= :since AND hour * {HOUR} + last < :until THEN 1.0
    WHEN last <= first THEN 0.0
    ELSE max(0, min(hour * {HOUR} + last, :until) - max(hour * {HOUR} + first, :since))
        / (last - first) END"""
_SUMS = f"""
    max(0, total(held * part)) / {HOUR},
    max(0, total(watched * part)) / {HOUR},
    total(max(0, watched - max(0, busy)) * part) / {HOUR},
    max(0, round(total(busy * part), 9)) / {HOUR},
    total(joules * part) / {JOULES_PER_KWH},
    coalesce(max(peak_bytes), 0),
    total(estimated_busy * part) / {HOUR},
    total(estimated_joules * part) / {JOULES_PER_KWH}"""


def read_usage(
    folder: Path,
    query: UsageQuery,
    *,
    jobs: Sequence[Job] = (),
    page_rows: int | None = None,
    now: float | None = None,
    give_up_at: float | None = None,
) -> NodeUsage:
    """`jobs` are the hooks' records, read first. Raises HistoryError."""
    with reading(folder / FILE_NAME) as database:
        if give_up_at is not None:
            database.set_progress_handler(lambda: time.monotonic() > give_up_at, 1_000_000)
        _add_functions(database, query)
        boot = queries.last_boot(database)
        usage = NodeUsage(
            node=boot.hostname if boot else "",
            store_id=database.execute("SELECT body FROM node WHERE key = 'id'").fetchone()[0],
            simulated=boot.simulated if boot else False,
            is_whole_node=query.is_whole_node,
        )
        chosen, values = _chosen_rows(database, query)
        values |= {"node": usage.node, "after": query.after, "limit": (page_rows or -2) + 1}
        found = database.execute(
            f"SELECT * FROM (SELECT escaped(CAST(key AS BLOB)) AS shown, {_SUMS} "
            f"FROM (SELECT {_key(query.by)} AS key, {chosen}) WHERE part > 0 GROUP BY key) "
            "WHERE :after IS NULL OR shown > :after ORDER BY shown LIMIT :limit",
            values,
        )
        usage.rows = list(map(_row, found))
        if page_rows and len(usage.rows) > page_rows:
            usage.rows.pop()
            usage.next = usage.rows[-1].key
        if query.after is None:
            _add_summary(database, usage, chosen, values)
            if query.is_whole_node:
                _add_unknown(database, usage, chosen, values, time.time() if now is None else now)
            if query.job:
                job_queries.add_job(database, usage, query, jobs, chosen, values)
            period = (usage.job.start, usage.job.end) if usage.job else (query.since, query.until)
            usage.missing += losses.missing_from(database, folder, period)
    return replace(usage, node=escaped(usage.node), job=escaped(usage.job))


def _add_functions(database: sqlite3.Connection, query: UsageQuery) -> None:
    """They take names as bytes, since sqlite3 would cut text at a NUL."""
    selection = Selection(*clean(query.selection))

    @functools.lru_cache(maxsize=4096)
    def shown(name: bytes | None) -> str:
        return escaped((name or b"").decode())

    database.create_function("escaped", 1, shown)
    database.create_function("picked", 4, lambda *names: selection.picks(*map(shown, names)))


def _key(by: GroupKey) -> str:
    if by not in _TENANTS_KEYS:
        return "gpu" if by == "gpu" else ":node"
    named = f"coalesce(nullif({_TENANTS_KEYS[by]}, ''), '{NONE}')"
    return f"CASE WHEN tenant = 0 THEN '{UNATTRIBUTED}' ELSE {named} END"


def _chosen_rows(database: sqlite3.Connection, query: UsageQuery) -> tuple[str, dict[str, Any]]:
    """The end of a SELECT that gives the rows in the period, and its parameters."""
    values: dict[str, Any] = {"since": query.since, "until": query.until, "job": query.job}
    first_hour, last_hour = int(query.since // HOUR), int(query.until // HOUR)
    conditions = ["hour BETWEEN :first_hour AND :last_hour"]
    if query.job:
        its_tenants = job_queries.TENANTS_OF_JOB
        ran = database.execute(f"SELECT min(first_hour), max(last_hour) {its_tenants}", values)
        began, ended = ran.fetchone()
        first_hour, last_hour = max(first_hour, began or 0), min(last_hour, ended or -1)
        conditions.append(f"tenant IN (SELECT id {its_tenants})")
    if any(query.selection):
        names = (f"CAST({n} AS BLOB)" for n in ("container_id", "container", "pod", "namespace"))
        conditions.append(f"tenant != 0 AND picked({', '.join(names)})")
    chosen = (
        f"{_PART} AS part, * FROM usage LEFT JOIN tenants ON tenants.id = tenant "
        f"WHERE {' AND '.join(conditions)}"
    )
    return chosen, values | {"first_hour": first_hour, "last_hour": last_hour}


def _add_summary(
    database: sqlite3.Connection, usage: NodeUsage, chosen: str, values: dict[str, Any]
) -> None:
    at_the_edges = f"(SELECT {chosen} AND hour IN (:first_hour, :last_hour))"
    cut = database.execute(f"SELECT total(held * part) FROM {at_the_edges} WHERE part < 1", values)
    usage.cut_gpu_hours = cut.fetchone()[0] / HOUR


def _add_unknown(
    database: sqlite3.Connection, usage: NodeUsage, chosen: str, values: dict[str, Any], now: float
) -> None:
    *sums, recorded, gpus = database.execute(
        f"SELECT {_SUMS}, total(recorded * part), count(DISTINCT gpu) "
        f"FROM (SELECT {chosen} AND hour IN hours AND tenant = 0)",
        values,
    ).fetchone()
    usage.unattributed = _row((UNATTRIBUTED, *sums))
    listed = sum(b.index is not None and b.is_listed for b in queries.load_boards(database))
    seconds = max(0.0, min(values["until"], now) - values["since"])
    usage.unknown_gpu_hours = max(0.0, (listed or gpus) * seconds - recorded) / HOUR


def _row(values: Sequence[Any]) -> UsageRow:
    return UsageRow(**dict(zip(UsageRow.__struct_fields__, values, strict=True)))
