"""What the pipeline takes from the store, and what it gives to it."""

from collections.abc import Sequence
from typing import NamedTuple

from rocm_exporter.history.heard import FromFleet
from rocm_exporter.history.records import HistoryChanges, OperatorRecords, StoredHistory
from rocm_exporter.pipeline.checkpoint import Checkpoint
from rocm_exporter.tenants.jobs import Job
from rocm_exporter.usage.hours import HourlyUsage
from rocm_exporter.usage.jobs import JobProgress


class StoredState(NamedTuple):
    history: StoredHistory  # these three are as they were first read
    checkpoint: Checkpoint
    job_progress: JobProgress
    from_operators: OperatorRecords
    jobs: Sequence[Job] = ()
    from_fleet: FromFleet = FromFleet()


class UsageBatch(NamedTuple):
    """Saved together or not at all, so that nothing is booked twice."""

    checkpoint: Checkpoint
    job_progress: JobProgress
    hours: HourlyUsage
    finished_jobs: frozenset[str]  # whose records may go once this is saved


class StoreUpdate(NamedTuple):
    changes: HistoryChanges | None
    usage: UsageBatch | None
