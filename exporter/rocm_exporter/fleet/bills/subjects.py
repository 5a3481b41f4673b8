"""Finds where and when a job or a workload ran, and the faults that it met there."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import msgspec

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.fleet.bills.slices import StoredHours
from rocm_exporter.fleet.bills.statements import END, SELECTED_NAMES, START, subject_filter
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.history.report import ListedEntry
from rocm_exporter.reports.faults_met import LATE_SECONDS, HadGpu, faults_met, may_be_shown
from rocm_exporter.reports.query import JobFacts, JobFault, UsageQuery
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.hours import HOUR

_PLACES = """SELECT node, min(first_hour), max(last_hour) FROM tenants
    WHERE {} AND last_hour >= :first AND first_hour <= :last GROUP BY node ORDER BY 2"""
_ENTRIES = """SELECT node, body FROM entries WHERE node IN (:nodes) AND start_time <= :until
    AND (end_time IS NULL OR end_time >= :since) ORDER BY start_time"""
_SPANS = f"""SELECT gpu, {START}, {END} FROM usage_hours WHERE hour IN (:hours)
    AND run IN (:runs) AND tenant IN (SELECT id FROM tenants WHERE node = :node AND {{}})"""


async def places_of(transaction: Transaction, query: UsageQuery) -> dict[int, range]:
    """The hours of each of its nodes, from the first to the last."""
    condition, names = subject_filter(query)
    ends = {"first": int(query.since // HOUR), "last": int(query.until // HOUR)}
    rows = await transaction.fetch(_PLACES.format(condition), **names, **ends)
    return {node: range(first, last + 1) for node, first, last in rows}


async def runs_on(transaction: Transaction, nodes: Sequence[int]) -> list[int]:
    """Those that have sent anything."""
    sql = "SELECT id FROM runs WHERE node IN (:nodes) AND revision > 0"
    return [run for (run,) in await transaction.fetch(sql, nodes=nodes)]


class FaultFinder:
    """Owns the history of some nodes, for the time in which the query's subject ran there."""

    def __init__(self, transaction: Transaction, query: UsageQuery, hours: StoredHours) -> None:
        self._transaction, self._query, self._hours = transaction, query, hours
        self._entries: dict[int, list[ListedEntry]] = defaultdict(list)

    async def load(self, nodes: Sequence[int]) -> None:
        if not self._hours:
            return
        since, until = min(self._hours) * HOUR, (max(self._hours) + 1) * HOUR + LATE_SECONDS
        rows = await self._transaction.fetch(_ENTRIES, nodes=nodes, since=since, until=until)
        own = await self._own_containers(list({node for node, _ in rows}))
        for node, body in rows:
            if may_be_shown(entry := msgspec.json.decode(body, type=ListedEntry), own[node]):
                self._entries[node].append(entry)

    async def faults_of(
        self, node: int, label: str, job: JobFacts, gpus: set[str]
    ) -> tuple[JobFault, ...]:
        if not (entries := self._entries.get(node)):
            return ()
        had_gpu = await self._workload_had(node) if self._query.workload else None
        return tuple(
            fault.on_node(label) for fault in escaped(faults_met(job, gpus, entries, had_gpu))
        )

    async def _own_containers(self, nodes: list[int]) -> Mapping[int, set[str]]:
        condition, names = subject_filter(self._query)
        sql = f"""SELECT node, {", ".join(SELECTED_NAMES)} FROM tenants
            WHERE {condition} AND node IN (:nodes)"""
        selection, own = Selection(*clean(self._query.selection)), defaultdict(set)
        for node, *found in await self._transaction.fetch(sql, nodes=nodes, **names):
            if selection.picks(*found):
                own[node].add(found[0])
        return own

    async def _workload_had(self, node: int) -> HadGpu:
        """Unlike a job, a workload comes and goes, and moves from GPU to GPU."""
        (condition, names), query = subject_filter(self._query), self._query
        runs = await runs_on(self._transaction, [node])
        spans = await self._transaction.fetch(
            _SPANS.format(condition), hours=list(self._hours), runs=runs, node=node, **names
        )
        return lambda gpu, start, end: any(
            own == gpu and last >= max(start, query.since) and first <= min(end, query.until)
            for own, first, last in spans
        )
