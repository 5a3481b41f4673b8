"""What a report on one Slurm job has besides its sums: whose it was, when, and what went wrong."""

import contextlib
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

from rocm_exporter.history.report import ListedEntry
from rocm_exporter.reports.query import JobFacts, JobFault, NodeUsage, UsageQuery, UsageRow
from rocm_exporter.store.checkpoints import load_checkpoint, load_job_progress
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.hours import HOUR
from rocm_exporter.usage.types import gpu_fraction

MAX_FAULTS = 50

# The tests for '' let SQLite use the partial indexes.
TENANTS_OF_JOB = """FROM tenants WHERE (job != '' AND job = :job) OR (array_job != ''
    AND array_job = substr(:job, 1, instr(:job || '_', '_') - 1)
    AND :job IN (array_job, array_job || '_' || array_task))"""


def add_job(
    database: sqlite3.Connection,
    usage: NodeUsage,
    query: UsageQuery,
    jobs: Sequence[Job],
    chosen: str,
    values: dict[str, Any],
) -> None:
    user, account, partition, start, end, gpus, ids = database.execute(
        f"SELECT max(user), max(account), max(queue), min(hour * {HOUR} + first), "
        f"max(hour * {HOUR} + last), json_group_array(DISTINCT gpu), "
        f"json_group_array(DISTINCT container_id) FROM (SELECT {chosen}) WHERE part > 0",
        values,
    ).fetchone()
    if start is not None:
        usage.job = JobFacts(user=user, account=account, partition=partition, start=start, end=end)
    held_gpus = set(msgspec.json.decode(gpus))
    if query.by == "gpu" and not any(query.selection):
        for job in jobs:
            names = job.id, job.array_job_id, f"{job.array_job_id}_{job.array_task_id}"
            if query.job in names and query.since <= job.start < query.until and job.places:
                _add_unbooked(database, usage, job)
                held_gpus |= {gpu for gpu, _ in job.places}
    if usage.job:
        usage.job.faults = _faults(database, usage.job, held_gpus, msgspec.json.decode(ids))


def _add_unbooked(database: sqlite3.Connection, usage: NodeUsage, job: Job) -> None:
    """From the epilog, the exporter has yet to book the job's last seconds, or may be down."""
    gpus, rows = load_checkpoint(database).attribution, {row.key: row for row in usage.rows}
    seconds = job.held_seconds - load_job_progress(database).booked_jobs.get(job.key, 0.0)
    if seconds < 0 and not job.has_epilog:
        seconds = 0.0
    for device in job.places:
        part = gpu_fraction(device, gpus[device.gpu].partitions if device.gpu in gpus else 0)
        rows.setdefault(device.gpu, UsageRow(key=device.gpu)).held_gpu_hours += (
            seconds * part / HOUR
        )
    usage.rows = [rows[key] for key in sorted(rows)]
    end = job.start + job.held_seconds
    facts = usage.job = usage.job or JobFacts(start=job.start, end=end)
    facts.user, facts.account, facts.partition = job.user, job.account, job.partition
    facts.start, facts.end = min(facts.start, job.start), max(facts.end, end)


def _faults(
    database: sqlite3.Connection, job: JobFacts, gpus: set[str], container_ids: list[str]
) -> list[JobFault]:
    """An event that names another tenant's process is not the job's."""
    rows = database.execute(
        "SELECT CAST(body AS BLOB) FROM entries WHERE end_time IS NULL OR end_time >= ? "
        "ORDER BY id",
        (job.start,),
    )
    found: dict[tuple[str, str], JobFault] = {}
    for (body,) in rows:
        with contextlib.suppress(msgspec.DecodeError, UnicodeError):
            entry = msgspec.json.decode(body, type=ListedEntry)
            is_others = entry.pid and entry.container_id not in container_ids
            if entry.gpu not in gpus or entry.start > job.end or is_others:
                continue
            known = found.get((entry.gpu, entry.name))
            if not known or (entry.state and not known.state):  # a finding says more than its event
                found[entry.gpu, entry.name] = JobFault(
                    gpu=entry.gpu, name=entry.name, state=entry.state, start=entry.start
                )
    return list(found.values())[:MAX_FAULTS]
