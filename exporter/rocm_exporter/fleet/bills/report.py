"""The fleet's answer to a question about use: a node's kind of answer, for all nodes at once."""

import math
from collections import defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter._helpers.text import clean
from rocm_exporter.fleet.bills.completeness import completeness_of
from rocm_exporter.fleet.bills.nodes import BilledNode, load_nodes
from rocm_exporter.fleet.bills.slices import PeriodSlice, StoredHours, slices_of, stored_hours
from rocm_exporter.fleet.bills.statements import SELECTED_NAMES, SumStatements
from rocm_exporter.fleet.bills.subjects import FaultFinder, places_of, runs_on
from rocm_exporter.fleet.bills.unknown_time import fleet_unknown_gpu_hours
from rocm_exporter.fleet.database.transaction import FetchedRow, Transaction
from rocm_exporter.reports.keys import NONE, UNATTRIBUTED, is_model_among
from rocm_exporter.reports.query import FIGURES, FleetFacts, NodeUsage, UsageQuery, UsageRow
from rocm_exporter.reports.rows import SLACK_SECONDS, summed
from rocm_exporter.reports.sums import RowSums, job_columns, row_of
from rocm_exporter.tenants.selection import Selection
from rocm_exporter.usage.hours import HOUR

PAGE_ROWS = 10_000
NODES_AT_ONCE = 50  # of a job or a workload
MORE = "more"  # the `next` of each page but the last
_FLEET = "fleet"  # in place of a node's name and its store's id


async def usage_pages(
    transaction: Transaction, query: UsageQuery, now: float
) -> AsyncGenerator[NodeUsage]:
    """Rows with the same keys are to be added up. The last page has all that is not a row."""
    places = await places_of(transaction, query) if query.subject else {}
    since = max(query.since, min((hours[0] * HOUR for hours in places.values()), default=0))
    everyone = await load_nodes(transaction, since, now)
    names = clean(query.where.get("node"))
    nodes = {i: n for i, n in everyone.items() if names is None or {*names} & {*n.spellings}}
    sums, rows = _FleetSums(transaction, query, nodes), list[UsageRow]()
    hours = await stored_hours(transaction, since, query.until)
    async for some in sums.of_subject(places, hours) if query.subject else sums.of_all(hours):
        rows += some
        if len(rows) >= PAGE_ROWS:
            yield NodeUsage(rows=rows, next=MORE)
            rows = []

    period, clusters = (query.since, query.until), clean(query.where.get("cluster"))
    if query.job and sums.end:  # a node that fell silent as it seemed to end may have more of it
        period = sums.start, min(query.until, sums.end + SLACK_SECONDS)
        clusters = list(sums.clusters)
    if clusters is not None:  # a node with no cluster of its own has those of its jobs
        nodes = {i: n for i, n in nodes.items() if n.cluster in ("", *clusters)}
    present = [
        node
        for node in nodes.values()
        if node.first_time < query.until and node.present_until(now) > query.since
    ]
    named = [everyone[number] for number in sums.nodes] if query.subject else present
    missing, retired, lag = await completeness_of(transaction, nodes, period, now)
    if not await transaction.fetch("SELECT 1 FROM nodes LIMIT 1"):
        missing.append("no node has reported to this service yet")
    last = NodeUsage(
        node=_FLEET,
        store_id=_FLEET,
        fleet=FleetFacts(nodes=sorted({n.label for n in named}), retired=retired, lag_seconds=lag),
        simulated=any(node.simulated for node in named),
        is_whole_node=query.is_whole_node,
        filters=clean(query.filters),
        rows=rows,
        cut_gpu_hours=max(0.0, sums.cut),
        missing=missing,
    )
    if query.is_whole_node:
        last.unattributed = row_of((UNATTRIBUTED,), sums.unattributed.figures)
        last.unknown_gpu_hours = await fleet_unknown_gpu_hours(
            transaction, present, hours, period, now
        )
    yield last


class _FleetSums:
    """Owns the sums that are not yet rows, and what is known of all rows so far."""

    def __init__(
        self, transaction: Transaction, query: UsageQuery, nodes: Mapping[int, BilledNode]
    ) -> None:
        self._transaction, self._query, self._nodes = transaction, query, nodes
        self._statements, self._has_jobs = SumStatements(query), bool(job_columns(query))
        self._keys, self._where = query.keys, clean(query.where)
        self._selection = Selection(*clean(query.selection))
        # By the node, if the row is of a job, and by the names that `RowSums.row` takes.
        self._sums: dict[tuple[int, tuple[str, ...]], RowSums] = defaultdict(RowSums)
        self._gpus: dict[tuple[int, str], set[str]] = defaultdict(set)  # by node and job
        self.unattributed, self.cut = RowSums(), 0.0
        self.start, self.end = math.inf, 0.0  # these four are of a subject
        self.nodes: set[int] = set()
        self.clusters: set[str] = set()

    async def of_all(self, hours: StoredHours) -> AsyncIterator[list[UsageRow]]:
        is_narrowed = "node" in self._where
        runs = await runs_on(self._transaction, list(self._nodes)) if is_narrowed else None
        for part in slices_of(self._query, hours):
            sql, values = self._statements.of(part, runs)
            async for found in self._transaction.stream(sql, **values):
                self._add(found, part)
                if len(self._sums) >= PAGE_ROWS:
                    yield [row for _, row in self._take_rows()]
        yield [row for _, row in self._take_rows()]

    async def of_subject(
        self, places: Mapping[int, range], stored: StoredHours
    ) -> AsyncIterator[list[UsageRow]]:
        """A few nodes at a time, since its faults depend on all of its time on a node."""
        numbers = [number for number in places if number in self._nodes]
        for index in range(0, len(numbers), NODES_AT_ONCE):
            some = numbers[index : index + NODES_AT_ONCE]
            wanted = set[int]().union(*(places[number] for number in some))
            hours = {hour: booked for hour, booked in stored.items() if hour in wanted}
            runs = await runs_on(self._transaction, some)
            for part in slices_of(self._query, hours):
                sql, values = self._statements.of(part, runs)
                self._add(await self._transaction.fetch(sql, **values), part)
            finder = FaultFinder(self._transaction, self._query, hours)
            await finder.load(some)
            by_node = defaultdict(list)
            for number, row in self._take_rows():
                by_node[number].append(row)
            for number, rows in by_node.items():
                yield await self._with_faults(number, summed(rows, self._query.workload), finder)

    async def _with_faults(
        self, node: int, rows: list[UsageRow], finder: FaultFinder
    ) -> list[UsageRow]:
        self.nodes.add(node)
        jobs = {row.job: row.job for row in rows if row.job}
        for job in jobs:
            self.start, self.end = min(self.start, job.start), max(self.end, job.end)
            self.clusters |= {job.cluster, self._nodes[node].cluster}
            gpus, label = self._gpus[node, job.id], self._nodes[node].label
            jobs[job] = replace(job, faults=await finder.faults_of(node, label, job, gpus))
        return [replace(row, job=row.job and jobs[row.job]) for row in rows]

    def _add(self, found: Sequence[FetchedRow], part: PeriodSlice) -> None:
        count, keys = len(self._statements.columns), self._keys
        selected = len(SELECTED_NAMES) * any(self._selection)
        for row in map(tuple, found):
            (is_nobodys, node, gpu, model, *names), (start, end, cut, *rest) = (
                row[:count],
                row[count:],
            )
            label = known.label if (known := self._nodes.get(node)) else f"#{node}"
            if not self._is_wanted(label, gpu, model) or (
                selected and (is_nobodys or not self._selection.picks(*names[:selected]))
            ):
                continue
            del names[:selected]
            for key, value in (("node", label), ("gpu", f"{label}/{gpu}"), ("day", part.date)):
                if key in keys:
                    names[keys.index(key)] = value
            job = names[len(keys)] if self._has_jobs else ""
            sums = self._sums[node if job else 0, tuple(names)]
            sums.add(start, end, cut, rest[: len(FIGURES)])
            self.cut += cut
            if is_nobodys:
                self.unattributed.add(start, end, cut, rest[: len(FIGURES)])
            if self._query.subject:
                sums.add_conditions("" if model == NONE else model, rest[len(FIGURES) :])
                self._gpus[node, job].add(gpu)

    def _is_wanted(self, node: str, gpu: str, model: str) -> bool:
        """By the filters that the SQL leaves out."""
        gpus, models = self._where.get("gpu"), self._where.get("model")
        return (gpus is None or gpu in gpus or f"{node}/{gpu}" in gpus) and (
            models is None or is_model_among(model, models)
        )

    def _take_rows(self) -> list[tuple[int, UsageRow]]:
        rows = []
        for (node, names), sums in self._sums.items():
            row = sums.row(self._query, names)
            if row.job and node in self._nodes:
                row.job = replace(row.job, nodes=(self._nodes[node].label,))
            rows.append((node, row))
        self._sums.clear()
        return rows
