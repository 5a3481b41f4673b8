"""Adds up what a database has summed in parts, and makes a report's rows of that."""

import math
from collections.abc import Sequence
from typing import Any

from rocm_exporter.reports.keys import WORKLOAD
from rocm_exporter.reports.query import FIGURES, JobFacts, UsageQuery, UsageRow
from rocm_exporter.usage.conditions import UNMEASURED, conditions_of

JOULES_PER_KWH = 3_600_000

# What tells the runs of jobs apart. Each is empty for a tenant that is no job.
_RUN = tuple(
    f"coalesce(CASE WHEN job != '' THEN {column} END, '')"
    for column in (
        "job",
        "array_job",
        "coalesce(nullif(tenants.cluster, ''), usage.cluster)",
        '"user"',
        "account",
        "queue",
        "CAST(job_start AS TEXT)",
    )
)
_WORKLOAD_AS_RUN = (WORKLOAD, WORKLOAD, "usage.cluster", *["''"] * 4)
_PEAK = FIGURES.index("peak_memory_bytes")


def job_columns(query: UsageQuery) -> tuple[str, ...]:
    """The SQL that it is grouped by besides its keys. The first is the job's number."""
    if query.workload:
        return _WORKLOAD_AS_RUN
    return _RUN if query.job or "job" in query.keys else ()


class RowSums:
    __slots__ = ("conditions", "cut", "end", "figures", "model", "start")

    def __init__(self) -> None:
        self.figures: list[float] = [0] * len(FIGURES)
        self.cut, self.start, self.end = 0.0, math.inf, 0.0
        self.conditions, self.model = UNMEASURED, ""

    def add(self, start: float, end: float, cut: float, figures: Sequence[float]) -> None:
        peak = max(self.figures[_PEAK], figures[_PEAK])
        self.figures = [a + b for a, b in zip(self.figures, figures, strict=True)]
        self.figures[_PEAK] = peak
        self.cut, self.start, self.end = self.cut + cut, min(self.start, start), max(self.end, end)

    def add_conditions(self, model: str, values: Sequence[Any]) -> None:
        self.conditions = self.conditions.plus(conditions_of(values))
        self.model = model or self.model

    def row(self, query: UsageQuery, names: tuple[str, ...]) -> UsageRow:
        """`names` are the values of the keys and of `job_columns`, as they are shown."""
        count = len(query.keys)
        row = row_of(names[:count], self.figures)
        if query.subject:
            row.conditions, row.model = self.conditions, self.model
        if any(names[count:]):
            number, array_id, cluster, user, account, partition, start = names[count:]
            row.job = JobFacts(
                id=number,
                array_id=array_id,
                cluster=cluster,
                user=user,
                account=account,
                partition=partition,
                start=max(0.0, min(float(start or self.start), self.start)),
                end=self.end,
            )
        return row


def row_of(keys: tuple[str, ...], sums: Sequence[Any]) -> UsageRow:
    """Time that was booked and taken back again may leave a sum just beside 0."""
    figures = {
        name: value if value > 1e-12 else type(value)(0)
        for name, value in zip(FIGURES, sums, strict=True)
    }
    return UsageRow(key=",".join(keys), keys=keys, **figures)
