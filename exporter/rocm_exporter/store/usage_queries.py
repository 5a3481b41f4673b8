"""A node's answer to a question about use, from its store."""

import hashlib
import sqlite3
import time
from collections.abc import Sequence
from pathlib import Path

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.reports.keys import UNATTRIBUTED
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.reports.rows import one_owners, summed
from rocm_exporter.reports.sums import row_of
from rocm_exporter.store import job_queries, losses, queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.runs import RunKind, load_runs
from rocm_exporter.store.unknown_time import unknown_gpu_hours
from rocm_exporter.store.usage_sums import PART, SUMS, PageReader
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.hours import HOUR

_NOBODYS_ROWS = f"""(SELECT {PART} AS part, * FROM usage WHERE tenant = 0
    AND hour IN (SELECT hour FROM hours WHERE hour BETWEEN :first_hour AND :last_hour))"""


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
            database.set_progress_handler(lambda: time.monotonic() > give_up_at, 100_000)
        boot = queries.last_boot(database)
        unbooked = job_queries.add_unbooked_tables(database, query, jobs) if query.job else None
        page = PageReader(database, query, boot.hostname if boot else "", page_rows).read(unbooked)
        usage = NodeUsage(
            node=escaped(boot.hostname) if boot else "",
            store_id=database.execute("SELECT body FROM node WHERE key = 'id'").fetchone()[0],
            boot=escaped(boot.id) if boot else "",
            simulated=boot.simulated if boot else False,
            is_whole_node=query.is_whole_node,
            filters=clean(query.filters),
            rows=summed(page.rows, query.workload),
            next=page.next,
            cut_gpu_hours=page.cut_gpu_hours,
        )
        if query.subject:
            job_queries.add_faults(database, query, usage.rows, page.gpus)
            usage.job = one_owners([row.job for row in usage.rows if row.job])
        if query.after is None:
            usage.first_record = _first_record(database, query)
            if query.is_whole_node:
                _add_unknown(database, usage, query, time.time() if now is None else now)
            if not boot and not unbooked:
                usage.missing.append("its store has recorded nothing yet")
            usage.missing += losses.missing_from(database, folder, _period(usage, query))
    return usage


def _period(usage: NodeUsage, query: UsageQuery) -> tuple[float, float]:
    """A loss matters to a job's report only if the job ran then."""
    if query.job and (jobs := [row.job for row in usage.rows if row.job]) and usage.next is None:
        return min(job.start for job in jobs), max(job.end for job in jobs)
    return query.since, query.until


def _first_record(database: sqlite3.Connection, query: UsageQuery) -> str:
    """If two copies of a store have rows of the period in common, they have this run or row."""
    hour = int(query.since // HOUR)
    if not database.execute("SELECT 1 FROM hours WHERE hour <= ? LIMIT 1", (hour,)).fetchone():
        return ""  # the copies may each have dropped other hours
    [number] = database.execute(
        "SELECT min(run) FROM run_hours WHERE hour = (SELECT min(hour) FROM usage WHERE hour >= ?)",
        (hour,),
    ).fetchone()
    for run in load_runs(database, number, 1) if number else ():
        if run.record.kind is not RunKind.PAST:  # which each copy names anew
            return run.record.id
    row = database.execute(
        "SELECT hour, tenant, gpu, first, last, joules FROM usage "
        "WHERE hour = (SELECT min(hour) FROM usage WHERE hour >= ?) "
        "ORDER BY last, tenant, gpu LIMIT 1",
        (hour,),
    ).fetchone()
    return hashlib.blake2b(repr(row).encode(), digest_size=8).hexdigest()


def _add_unknown(
    database: sqlite3.Connection, usage: NodeUsage, query: UsageQuery, now: float
) -> None:
    values = {"since": query.since, "until": query.until}
    values |= {"first_hour": query.since // HOUR, "last_hour": query.until // HOUR}
    sums = database.execute(f"SELECT {SUMS} FROM {_NOBODYS_ROWS}", values).fetchone()
    usage.unattributed = row_of((UNATTRIBUTED,), sums)
    usage.unknown_gpu_hours = unknown_gpu_hours(database, query.since, min(query.until, now))
