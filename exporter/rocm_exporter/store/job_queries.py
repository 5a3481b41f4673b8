"""What a report on one job or workload has besides its sums: its last seconds, and its faults."""

import contextlib
import functools
import sqlite3
from collections.abc import Iterator, Mapping, Sequence

import msgspec
from msgspec.structs import replace

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.history.report import ListedEntry
from rocm_exporter.reports.faults_met import faults_met, may_be_shown
from rocm_exporter.reports.keys import WORKLOAD
from rocm_exporter.reports.query import UsageQuery, UsageRow
from rocm_exporter.store.checkpoints import load_checkpoint, load_job_progress
from rocm_exporter.store.usage_sums import TENANTS_OF_JOB
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.hours import HOUR
from rocm_exporter.usage.types import gpu_fraction

# As the exporter would store them: its setting wins over the job's own cluster.
_ADD_USE = """INSERT INTO unbooked_usage (hour, tenant, gpu, first, last, held, cluster)
    VALUES (?, ?, ?, ?, ?, ?, coalesce(
        nullif((SELECT cluster FROM usage WHERE tenant = 0 ORDER BY hour DESC LIMIT 1), ''), ?))"""
_ADD_TENANT = """INSERT INTO unbooked_tenants (
        id, container_id, container, pod, job, array_job, user, account, queue, cluster, job_start)
    VALUES (?, ?, '', '', ?, ?, ?, ?, ?, ?, ?)"""


def add_unbooked_tables(
    database: sqlite3.Connection, query: UsageQuery, jobs: Sequence[Job]
) -> tuple[float, float] | None:
    """From the epilog, the exporter has yet to book the job's last seconds, or may be down.

    They go in temporary tables like the stored ones, so that every key and filter applies to them.
    Returns their start and end, if there are any.
    """
    jobs = [
        job
        for job in jobs
        if query.job in (job.id, job.array_job_id, f"{job.array_job_id}_{job.array_task_id}")
    ]
    if not jobs:
        return None
    for table in ("usage", "tenants"):
        database.execute(f"CREATE TEMP TABLE unbooked_{table} AS SELECT * FROM {table} WHERE 0")
    gpus, booked_jobs = (
        load_checkpoint(database).attribution,
        load_job_progress(database).booked_jobs,
    )
    times = []
    for tenant, job in enumerate(jobs, 1):
        owner = job.user, job.account, job.partition, job.cluster
        database.execute(
            _ADD_TENANT,
            (tenant, job.container_id, job.id, job.array_job_id, *owner, job.slurm_start),
        )
        booked = booked_jobs.get(job.key, 0.0)
        held = job.held_seconds if job.has_epilog else max(job.held_seconds, booked)
        start, end = sorted((job.start + booked, job.start + held))
        times += [start, end]
        hour = int(start // HOUR)
        sizes = job.gpu_fractions or [
            gpu_fraction(device, gpus[device.gpu].partitions if device.gpu in gpus else 0)
            for device in job.places
        ]
        for device, size in zip(job.places, sizes, strict=False):
            part = size * (job.shard_fraction or 1)
            span = start - hour * HOUR, end - hour * HOUR
            database.execute(
                _ADD_USE, (hour, tenant, device.gpu, *span, (held - booked) * part, job.cluster)
            )
    return min(times), max(times)


def add_faults(
    database: sqlite3.Connection,
    query: UsageQuery,
    rows: Sequence[UsageRow],
    gpus: Mapping[str, set[str]],
) -> None:
    """To each row's job. `gpus` are by the job's number."""
    if not (jobs := {row.job for row in rows if row.job}):
        return
    own = _own_containers(database, query)
    since = min(job.start for job in jobs)
    entries = [entry for entry in _entries_since(database, since) if may_be_shown(entry, own)]
    had_gpu = functools.partial(_workload_had, database, query) if query.workload else None
    with_faults = {}
    for job in jobs:
        faults = faults_met(job, gpus.get(job.id, set()), entries, had_gpu)
        with_faults[job] = replace(job, faults=escaped(faults))
    for row in rows:
        row.job = row.job and with_faults[row.job]


def _own_containers(database: sqlite3.Connection, query: UsageQuery) -> set[str]:
    """By id. A sidecar's are only its own pod's."""
    tenants = f"FROM tenants WHERE {WORKLOAD} = :job" if query.workload else TENANTS_OF_JOB
    found = database.execute(
        f"SELECT container_id, container, pod, namespace {tenants}", {"job": query.subject}
    )
    selection = Selection(*clean(query.selection))
    return {names[0] for names in found if not any(selection) or selection.picks(*escaped(names))}


def _workload_had(
    database: sqlite3.Connection, query: UsageQuery, gpu: str, start: float, end: float
) -> bool:
    """Unlike a job, a workload comes and goes, and moves from GPU to GPU."""
    start, end = max(start, query.since), min(end, query.until)
    found = database.execute(
        f"""SELECT 1 FROM usage JOIN tenants ON tenants.id = tenant
        WHERE hour BETWEEN ? AND ? AND hour * {HOUR} + last >= ? AND hour * {HOUR} + first <= ?
            AND gpu = ? AND {WORKLOAD} = ? LIMIT 1""",
        (start // HOUR, end // HOUR, start, end, gpu, query.workload),
    )
    return found.fetchone() is not None


def _entries_since(database: sqlite3.Connection, since: float) -> Iterator[ListedEntry]:
    rows = database.execute(
        "SELECT CAST(body AS BLOB) FROM entries WHERE end_time IS NULL OR end_time >= ? "
        "ORDER BY id",
        (since,),
    )
    for (body,) in rows:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            yield msgspec.json.decode(body, type=ListedEntry)
