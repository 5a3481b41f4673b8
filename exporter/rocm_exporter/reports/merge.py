"""Merges the nodes' answers into one report: the JSON of `usage --format json`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from rocm_exporter.reports.causes import ARRAY, JOB, WORKLOAD
from rocm_exporter.reports.explanation import Explanation, explain
from rocm_exporter.reports.keys import NONE, UNATTRIBUTED
from rocm_exporter.reports.prices import Prices
from rocm_exporter.reports.query import (
    SCHEMA_VERSION,
    JobFacts,
    NodeUsage,
    UsageQuery,
    UsageRow,
)
from rocm_exporter.reports.rows import one_owners, summed, total_of

_IN_THEIR_OWN_ORDER = ("gpu", "node", "day")


class ReportPeriod(NamedTuple):
    since: str  # these two are ISO times in the zone
    until: str
    zone: str
    last_day: str  # that it includes


class PricedRow(UsageRow, kw_only=True):
    cost: float | None = None

    def add(self, other: UsageRow) -> None:
        super().add(other)
        if isinstance(other, PricedRow) and other.cost is not None:
            self.cost = (self.cost or 0.0) + other.cost


class UsageReport(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    by: str
    filters: list[str]
    since: str  # these four are the `ReportPeriod`
    until: str
    zone: str
    last_day: str
    nodes: list[str]
    complete: bool
    missing: list[str]  # in words; empty if it is complete
    unanswered: Mapping[str, str]  # why, by URL
    narrowed_nodes: list[str]  # that showed only some tenants, as a sidecar does
    older_nodes: list[str]  # that run release 0.2
    retired_nodes: list[str]  # these two are a fleet service's; see `FleetFacts`
    lag_seconds: float
    simulated: bool
    prices: Prices
    unused_prices: list[str]  # for a model that nobody held
    rows: list[PricedRow]  # the largest first
    total: PricedRow
    unattributed: PricedRow | None  # these two are None if the report has filters
    unknown_gpu_hours: float | None
    cut_gpu_hours: float
    jobs: list[JobFacts]  # each run that has the number asked for, the earliest first
    job: JobFacts | None  # those as one, unless they have several owners
    explanations: list[Explanation]  # one for each of `jobs`, if the report is by GPU


def question_for_nodes(query: UsageQuery, prices: Prices) -> UsageQuery:
    """It may have more keys than the report, after the report's own."""
    return query.with_key("model") if prices.gpu_hour_by_model else query


def merge(
    nodes: Sequence[NodeUsage],
    query: UsageQuery,
    prices: Prices,
    period: ReportPeriod,
    unanswered: Mapping[str, str],
) -> UsageReport:
    """`nodes` have answered `question_for_nodes`, and do not overlap. Raises PriceError."""
    held_models: set[str] = set()
    parts = [
        row
        for node in nodes
        for row in _priced_rows(node, query, prices, held_models, is_alone=len(nodes) == 1)
    ]
    rows = summed(parts, array_id=query.workload or ("" if "job" in query.keys else query.job))
    rows.sort(key=lambda row: _rank(row, query))
    whole = [node for node in nodes if node.is_whole_node]
    nobodys = total_of(UNATTRIBUTED, (node.unattributed for node in whole if node.unattributed))
    missing = [
        *(f"no answer from {why}" for why in unanswered.values()),
        *(w if node.fleet else f"{node.node}: {w}" for node in nodes for w in node.missing),
    ]
    fleets = [node.fleet for node in nodes if node.fleet]
    jobs = sorted({row.job for row in rows if row.job and query.subject}, key=lambda job: job.start)
    return UsageReport(
        by=query.by,
        filters=query.filters,
        **period._asdict(),
        nodes=sorted(name for n in nodes for name in (n.fleet.nodes if n.fleet else [n.node])),
        complete=not missing,
        missing=missing,
        unanswered=unanswered,
        narrowed_nodes=sorted(node.node for node in nodes if _is_narrowed(node, query)),
        older_nodes=sorted(node.node for node in nodes if node.filters is None),
        retired_nodes=[name for fleet in fleets for name in fleet.retired],
        lag_seconds=max((fleet.lag_seconds for fleet in fleets), default=0.0),
        simulated=any(node.simulated for node in nodes),
        prices=prices,
        unused_prices=prices.unused(held_models),
        rows=rows,
        total=priced_total(rows, prices),
        unattributed=_priced(nobodys, prices, 0.0) if whole else None,
        unknown_gpu_hours=sum(node.unknown_gpu_hours or 0 for node in whole) if whole else None,
        cut_gpu_hours=sum(node.cut_gpu_hours for node in nodes),
        jobs=jobs,
        job=one_owners(jobs),
        explanations=[
            explain(job, its_rows, _noun(job, query), is_complete=not missing)
            for job, its_rows in (rows_by_run(rows, jobs) if query.by == "gpu" else {}).items()
        ],
    )


def rows_by_run(
    rows: Sequence[PricedRow], jobs: Sequence[JobFacts]
) -> dict[JobFacts, list[PricedRow]]:
    return {job: [row for row in rows if row.job == job] for job in jobs}


def priced_total(rows: Sequence[PricedRow], prices: Prices) -> PricedRow:
    total = PricedRow(key="total", cost=0.0 if prices.are_given else None)
    for row in rows:
        total.add(row)
    return total


def _noun(job: JobFacts, query: UsageQuery) -> str:
    if query.workload:
        return WORKLOAD
    return ARRAY if job.array_id == query.job else JOB


def _priced_rows(
    node: NodeUsage, query: UsageQuery, prices: Prices, held_models: set[str], *, is_alone: bool
) -> Iterator[PricedRow]:
    """With the report's keys. Among several nodes, a GPU goes by its node's name too."""
    asked, count = question_for_nodes(query, prices).keys, len(query.keys)
    prefix = "" if is_alone else f"{node.node}/"
    for row in node.rows:
        price = 0.0
        if row.held_gpu_hours > 0:
            model = row.keys[asked.index("model")] if "model" in asked else ""
            held_models.add(model)
            price = prices.of_gpu_hour(model)
        priced = _priced(row, prices, price)
        priced.keys = tuple(
            prefix + value if key == "gpu" else value
            for key, value in zip(asked[:count], row.keys, strict=False)
        )
        priced.key = ",".join(priced.keys)
        if node.fleet:
            pass  # its jobs name their nodes
        elif job := row.job:
            faults = job.faults if is_alone else tuple(f.on_node(node.node) for f in job.faults)
            priced.job = replace(job, nodes=(node.node,), faults=faults)
        elif query.by == "job" and row.key not in (NONE, UNATTRIBUTED):
            # Release 0.2 gives only the number, so this must not join a known user's job.
            priced.job = JobFacts(id=row.key, start=0, end=0, nodes=(node.node,))
        yield priced


def _priced(row: UsageRow, prices: Prices, gpu_hour_price: float) -> PricedRow:
    cost = row.held_gpu_hours * gpu_hour_price + row.energy_kwh * (prices.kwh or 0)
    return PricedRow(**asdict(row), cost=cost if prices.are_given else None)


def _is_narrowed(node: NodeUsage, query: UsageQuery) -> bool:
    if node.filters is None:
        return query.is_whole_node and not node.is_whole_node
    return node.filters != query.filters


def _rank(row: UsageRow, query: UsageQuery) -> tuple[object, ...]:
    """Leading keys such as `day` keep their own order, and within them the largest comes first."""
    leading = 0
    while leading < len(row.keys) and query.keys[leading] in _IN_THEIR_OWN_ORDER:
        leading += 1
    group = UNATTRIBUTED in row.keys, NONE in row.keys
    start = row.job.start if row.job else 0
    return row.keys[:leading], group, -row.held_gpu_hours, -row.busy_gpu_hours, row.keys, start
