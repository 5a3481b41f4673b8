"""The worst boards, a month's use and a job's report, as the page shows them."""

import asyncio
import calendar
import contextlib
import datetime
import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rocm_exporter.fleet.bills.report import usage_pages
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.reliability import ReliabilityQuery, reliability
from rocm_exporter.model import Frozen
from rocm_exporter.reports.causes import Cause
from rocm_exporter.reports.days import Calendar
from rocm_exporter.reports.explanation import Explanation
from rocm_exporter.reports.keys import KEYS
from rocm_exporter.reports.merge import (
    PricedRow,
    ReportPeriod,
    UsageReport,
    merge,
    priced_total,
    rows_by_run,
)
from rocm_exporter.reports.prices import Prices
from rocm_exporter.reports.query import JobFacts, UsageQuery, UsageRow
from rocm_exporter.settings import DAY
from rocm_exporter.views import job_report, usage
from rocm_exporter.views.figures import date
from rocm_exporter.views.reliability import board_cells

OFFERED_KEYS = [key for key in KEYS if key != "day"]  # the chart has the days
RANKED_DAYS, RANKED_BOARDS = 30, 10
MAX_ROWS = 50_000  # that one request may hold in memory
SHOWN_ROWS, SHOWN_RUNS, CHARTED_KEYS = 256, 20, 7


class PageTable(Frozen, frozen=True, kw_only=True):
    headings: Sequence[str]
    names: int = 1  # the columns before the figures
    rows: Sequence[Sequence[str]]
    total: Sequence[str] | None = None


class ChartDay(Frozen, frozen=True):
    date: str
    hours: list[float]  # that each of the chart's keys held, and then all others


class UseChart(Frozen, frozen=True, kw_only=True):
    label: str
    keys: list[str]
    days: list[ChartDay]
    top: float


class MonthsUse(Frozen, frozen=True, kw_only=True):
    about: str
    missing: list[str]
    chart: UseChart
    table: PageTable
    notes: list[str]


class ShownRun(Frozen, frozen=True, kw_only=True):
    title: str
    about: str
    causes: tuple[Cause, ...]
    remarks: list[str]
    table: PageTable
    notes: list[str]


class ShownJob(Frozen, frozen=True, kw_only=True):
    missing: list[str]
    runs: list[ShownRun]  # the latest first
    notes: list[str]


class WorstBoards(Frozen, frozen=True, kw_only=True):
    about: str
    missing: list[str]
    table: PageTable
    notes: list[str]


async def worst_boards(transaction: Transaction, now: float) -> WorstBoards:
    query = ReliabilityQuery(since=now - RANKED_DAYS * DAY, until=now, limit=RANKED_BOARDS)
    report = await reliability(transaction, query, now)
    # The figures come next to the serial, where a phone shows them.
    headings, *rows = ([line[0], *line[4:], *line[1:4]] for line in board_cells(report))
    total = report.total
    return WorstBoards(
        about=f"Faults of GPUs in the {RANKED_DAYS} days until {date(now)}: "
        f"{total.faults:,} in {total.gpu_days:,.0f} GPU-days.",
        missing=report.missing,
        table=PageTable(headings=headings, rows=rows),
        notes=report.notes,
    )


def month_query(given: Mapping[str, str], now: float) -> UsageQuery:
    """Raises ValueError."""
    month, by, offsets = given.get("month", ""), given.get("by", ""), given.get("utc_offsets", "0")
    try:
        first = datetime.date.fromisoformat(f"{month}-01")
    except ValueError:
        raise ValueError(f"{month!r:.80} is not a month such as 2026-12") from None
    zone = Calendar(offsets)
    if first.year <= 1970 or (since := zone.start_of(first)) >= now:
        raise ValueError(f"nothing has been recorded in {month}")
    if by not in OFFERED_KEYS and ("," in by or not by.startswith("label:")):
        raise ValueError(f"{by!r:.80} is not one of the keys {', '.join(OFFERED_KEYS)}, label:NAME")
    until = zone.start_of(_days_of(first)[-1] + datetime.timedelta(1))
    return UsageQuery(since=since, until=min(until, now), by=by, utc_offsets=offsets)


def job_query(name: str, now: float) -> UsageQuery:
    """Raises ValueError."""
    if not (name := name.strip()):
        raise ValueError("give a job's number, or a workload as NAMESPACE/NAME")
    return replace(UsageQuery(by="gpu", until=now), **{"workload" if "/" in name else "job": name})


async def usage_report(transaction: Transaction, query: UsageQuery, now: float) -> UsageReport:
    """What `usage` gives. Raises ValueError."""
    rows: list[UsageRow] = []
    async with contextlib.aclosing(usage_pages(transaction, query, now)) as pages:
        async for page in pages:
            rows += page.rows
            if len(rows) > MAX_ROWS:
                raise ValueError(
                    f"this report has over {MAX_ROWS:,} rows; get it with rocm-exporter usage"
                )
    zone = Calendar(query.utc_offsets)
    start, end = zone.local(query.since), zone.local(query.until)
    since, until = (each.isoformat(timespec="seconds") for each in (start, end))
    period = ReportPeriod(
        since, until, str(end.tzinfo), zone.day_at(math.ceil(query.until) - 1).date
    )
    return await asyncio.to_thread(merge, [replace(page, rows=rows)], query, Prices(), period, {})


async def months_use(transaction: Transaction, query: UsageQuery, now: float) -> MonthsUse:
    report = await usage_report(transaction, query, now)
    headings, *rows, total = usage.cells(replace(report, rows=report.rows[:SHOWN_ROWS]))
    nodes = usage.nodes_in_words(report, report.nodes)
    return MonthsUse(
        about=f"Of {nodes}, from {report.since} until {report.until}.",
        missing=report.missing,
        chart=await _chart(transaction, query, report.rows, now),
        table=PageTable(
            headings=headings, names=headings.index(usage.HEADINGS[0]), rows=rows, total=total
        ),
        notes=[*_left_out(report.rows, "the CSV"), *usage.notes(report)],
    )


async def _chart(
    transaction: Transaction, query: UsageQuery, rows: Sequence[UsageRow], now: float
) -> UseChart:
    held: Counter[str] = Counter()
    for row in rows:  # two jobs may have one number
        held[row.key] += round(row.held_gpu_hours * 3600)
    largest = dict((+held).most_common(CHARTED_KEYS))
    keys = [key for key in held if key in largest]  # in the table's order
    hours: dict[str, list[float]] = defaultdict(lambda: [0.0] * (len(keys) + 1))
    async with contextlib.aclosing(usage_pages(transaction, query.with_key("day"), now)) as pages:
        async for page in pages:
            for each in page.rows:
                key, day = each.keys
                hours[day][keys.index(key) if key in keys else -1] += each.held_gpu_hours
    dates = [str(day) for day in _days_of(Calendar(query.utc_offsets).local(query.since).date())]
    top = max(sum(hours[day]) for day in dates)
    return UseChart(
        label=f"GPU-hours held on each day. The tallest bar is {top:,.1f}.",
        keys=keys,
        days=[ChartDay(day, hours[day]) for day in dates],
        top=top,
    )


def shown_job(report: UsageReport, name: str) -> ShownJob:
    runs = list(
        zip(rows_by_run(report.rows, report.jobs).items(), report.explanations, strict=True)
    )
    notes = list(usage.cautions(report))
    if not runs:
        notes.append(f"No use by {name} has been recorded.")
    if len(runs) > SHOWN_RUNS:
        notes.append(f"These are the latest {SHOWN_RUNS} of {len(runs)} runs.")
    return ShownJob(
        missing=report.missing,
        runs=[_run(report, name, *run, why) for run, why in reversed(runs[-SHOWN_RUNS:])],
        notes=notes,
    )


def _run(
    report: UsageReport, name: str, job: JobFacts, rows: list[PricedRow], why: Explanation
) -> ShownRun:
    total = priced_total(rows, report.prices)
    headings, *lines, last = job_report.gpu_table([*rows, total], why)
    return ShownRun(
        title=job_report.title(report, name, job, why),
        about=f"From {date(job.start)} until {date(job.end)}.",
        causes=why.causes,
        remarks=[*[why.summary] * (not why.causes), *job_report.remarks(why)],
        table=PageTable(headings=headings, rows=lines[:SHOWN_ROWS], total=last),
        notes=[*_left_out(rows, "rocm-exporter usage"), *job_report.footnotes(job, total, why)],
    )


def _left_out(rows: Sequence[UsageRow], where: str) -> list[str]:
    more = len(rows) - SHOWN_ROWS
    return [f"{more:,} more rows are in the total, and {where} lists them."] * (more > 0)


def _days_of(month: datetime.date) -> list[datetime.date]:
    count = calendar.monthrange(month.year, month.month)[1]
    return [month.replace(day=day) for day in range(1, count + 1)]
