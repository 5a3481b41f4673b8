"""Merges the nodes' answers into one report: the JSON of `usage --format json`."""

from collections.abc import Iterable, Mapping

import msgspec
from msgspec.structs import asdict, replace

from rocm_exporter.model import Frozen
from rocm_exporter.reports.query import (
    NONE,
    SCHEMA_VERSION,
    UNATTRIBUTED,
    JobFacts,
    NodeUsage,
    UsageQuery,
    UsageRow,
)


class Prices(Frozen, frozen=True):
    gpu_hour: float | None = None  # of one that is held
    kwh: float | None = None

    def cost_of(self, row: UsageRow) -> float | None:
        if self.gpu_hour is None and self.kwh is None:
            return None
        return row.held_gpu_hours * (self.gpu_hour or 0) + row.energy_kwh * (self.kwh or 0)


class PricedRow(UsageRow, kw_only=True):
    cost: float | None = None


class UsageReport(msgspec.Struct, kw_only=True):
    schema_version: int = SCHEMA_VERSION
    by: str
    since: str  # these two are ISO times in the zone that was used
    until: str
    zone: str
    nodes: list[str]
    unanswered: Mapping[str, str]  # why, by URL
    simulated: bool
    prices: Prices
    rows: list[PricedRow]  # the largest first
    total: PricedRow
    unattributed: PricedRow | None  # these two are None for one job or one tenant
    unknown_gpu_hours: float | None
    cut_gpu_hours: float
    job: JobFacts | None


def distinct(answers: Iterable[NodeUsage]) -> list[NodeUsage]:
    """One for each node, whatever its addresses. The node's own is preferred to a sidecar's."""
    by_node: dict[tuple[str, str], NodeUsage] = {}
    for answer in sorted(answers, key=lambda answer: not answer.is_whole_node):
        by_node.setdefault((answer.node, answer.store_id), answer)
    return list(by_node.values())


def merge(
    nodes: list[NodeUsage],
    query: UsageQuery,
    prices: Prices,
    period: tuple[str, str, str],
    unanswered: Mapping[str, str],
) -> UsageReport:
    """`period` is its start, its end and its zone, in words."""

    def on_node(node: NodeUsage, gpu: str) -> str:
        return f"{node.node}/{gpu}" if len(nodes) > 1 else gpu

    def priced(row: UsageRow) -> PricedRow:
        return PricedRow(**asdict(row), cost=prices.cost_of(row))

    rows: dict[str, UsageRow] = {}
    for node in nodes:
        for row in node.rows:
            key = on_node(node, row.key) if query.by == "gpu" else row.key
            if key in rows:
                rows[key].add(row)
            else:
                rows[key] = replace(row, key=key)
    whole = [node for node in nodes if node.is_whole_node]
    jobs = [
        replace(job, faults=[replace(each, gpu=on_node(node, each.gpu)) for each in job.faults])
        for node in nodes
        if (job := node.job)
    ]
    unattributed = _sum(UNATTRIBUTED, (node.unattributed for node in whole if node.unattributed))
    return UsageReport(
        by=query.by,
        since=period[0],
        until=period[1],
        zone=period[2],
        nodes=sorted(node.node for node in nodes),
        unanswered=unanswered,
        simulated=any(node.simulated for node in nodes),
        prices=prices,
        rows=[priced(row) for row in sorted(rows.values(), key=lambda row: _rank(row, query))],
        total=priced(_sum("total", rows.values())),
        unattributed=priced(unattributed) if whole else None,
        unknown_gpu_hours=sum(node.unknown_gpu_hours or 0 for node in whole) if whole else None,
        cut_gpu_hours=sum(node.cut_gpu_hours for node in nodes),
        job=_one_job(jobs) if jobs else None,
    )


def _rank(row: UsageRow, query: UsageQuery) -> tuple[int, float, float, str]:
    if query.by in ("gpu", "node"):
        return 0, 0, 0, row.key
    group = {NONE: 1, UNATTRIBUTED: 2}.get(row.key, 0)
    return group, -row.held_gpu_hours, -row.busy_gpu_hours, row.key


def _sum(key: str, rows: Iterable[UsageRow]) -> UsageRow:
    columns = zip(*(msgspec.structs.astuple(row)[1:] for row in rows), strict=True)
    return UsageRow(
        key=key,
        **{
            name: max(column) if name == "peak_memory_bytes" else sum(column)
            for name, column in zip(UsageRow.__struct_fields__[1:], columns, strict=False)
        },
    )


def _one_job(parts: list[JobFacts]) -> JobFacts:
    return replace(
        max(parts, key=lambda part: part.user),
        start=min(part.start for part in parts),
        end=max(part.end for part in parts),
        faults=sorted((each for part in parts for each in part.faults), key=lambda f: f.start),
    )
