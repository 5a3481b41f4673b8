"""Adds up rows that have the same keys, and tells which of them are of one Slurm job."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TypeVar

from msgspec.structs import replace

from rocm_exporter.reports.query import JobFacts, UsageRow

# Nodes' clocks differ a little. Slurm lets far longer pass before it runs a requeued job again.
SLACK_SECONDS = 5
_OWNER = ("cluster", "user", "account")

Row = TypeVar("Row", bound=UsageRow)


def total_of(key: str, rows: Iterable[UsageRow]) -> UsageRow:
    total = UsageRow(key=key)
    for row in rows:
        total.add(row)
    return total


def summed(rows: Sequence[Row], array_id: str = "") -> list[Row]:
    """One row for each value of the keys and each run of a job. It may alter those it is given.

    The tasks of the array `array_id` count as one job.
    """
    whole_jobs = _whole_jobs({row.job for row in rows if row.job}, array_id)
    found: dict[Hashable, Row] = {}
    for row in rows:
        row.job = row.job and whole_jobs[row.job]
        if (known := found.setdefault((row.keys, id(row.job)), row)) is not row:
            known.add(row)
    return list(found.values())


def one_owners(jobs: Sequence[JobFacts]) -> JobFacts | None:
    """These runs as one, such as those of a requeued job. None if they have several owners."""
    if not jobs:
        return None
    whole = _joined(jobs)
    return whole if all(_may_have_one_owner(whole, job) for job in jobs) else None


def _whole_jobs(parts: Iterable[JobFacts], array_id: str) -> dict[JobFacts, JobFacts]:
    """A job has a part on each node and page, and one more if a process came before its record.

    The parts' starts may differ: older Slurm does not tell the prolog, and release 0.2 stored none.
    """
    by_number: dict[str, list[JobFacts]] = defaultdict(list)
    for part in parts:
        by_number[array_id if array_id and part.array_id == array_id else part.id].append(part)
    whole_jobs: dict[JobFacts, JobFacts] = {}
    for number, its_parts in by_number.items():
        runs: list[tuple[JobFacts, list[JobFacts]]] = []  # each as it stands, with its parts
        for part in sorted(its_parts, key=lambda part: (not part.user, part.start, part.cluster)):
            for index, (run, members) in enumerate(runs):
                is_one_array = bool(array_id) and run.array_id == part.array_id == array_id
                if _may_have_one_owner(run, part) and (is_one_array or _overlap(run, part)):
                    members.append(part)
                    runs[index] = replace(_joined([run, part]), nodes=(), faults=()), members
                    break
            else:
                runs.append((part, [part]))
        for _, members in runs:
            whole = _joined(members)
            whole_jobs |= dict.fromkeys(
                members, whole if whole.id == number else replace(whole, id=number)
            )
    return whole_jobs


def _overlap(one: JobFacts, other: JobFacts) -> bool:
    return max(one.start, other.start) <= min(one.end, other.end) + SLACK_SECONDS


def _may_have_one_owner(one: JobFacts, other: JobFacts) -> bool:
    return all(len({getattr(one, name), getattr(other, name)} - {""}) < 2 for name in _OWNER)


def _joined(parts: Sequence[JobFacts]) -> JobFacts:
    if len(parts) == 1:
        return parts[0]
    faults = {fault for part in parts for fault in part.faults}
    return JobFacts(
        id=parts[0].id,
        array_id=max(part.array_id for part in parts),
        cluster=max(part.cluster for part in parts),
        user=max(part.user for part in parts),
        account=max(part.account for part in parts),
        partition=max(part.partition for part in parts),
        start=min(part.start for part in parts),
        end=max(part.end for part in parts),
        nodes=tuple(sorted({node for part in parts for node in part.nodes})),
        faults=tuple(sorted(faults, key=lambda fault: (fault.start, fault.place, fault.name))),
    )
