"""A report of use as a table or as CSV."""

import csv
import datetime
import io
import re
from collections.abc import Iterator, Sequence

from rocm_exporter.reports.merge import PricedRow, UsageReport
from rocm_exporter.reports.query import FIGURES, JobFacts, UsageRow
from rocm_exporter.views.figures import size

MISSING = "(missing)"  # the key of a line of CSV that says what the report lacks
JOB_COLUMNS = ("user", "account", "cluster", "start", "nodes")
MAX_LISTED_NODES = 4
HEADINGS = ("HELD GPU-H", "BUSY GPU-H", "IDLE GPU-H", "KWH", "PEAK MEMORY")


def table(report: UsageReport) -> Iterator[str]:
    only = f", only {' and '.join(report.filters)}" if report.filters else ""
    yield f"GPU use of {nodes_in_words(report, report.nodes)}{only}"
    yield f"from {report.since} until {report.until} (zone: {report.zone})"
    yield from _last_day(report)
    yield ""
    lines = cells(report)
    yield from aligned(lines, lines[0].index(HEADINGS[0]))
    yield ""
    yield from notes(report)
    yield from what_is_missing(report)


def cells(report: UsageReport) -> list[list[str]]:
    """The headings, a line for each row, and the total."""
    keys, total = report.by.split(","), report.total
    about_jobs = [
        name
        for name in _job_columns(report)
        if any(_about_job(row.job, name) for row in report.rows)
    ]
    has_unavailable = bool(total.unavailable_gpu_hours)
    headings = [*HEADINGS, *["UNAVAILABLE GPU-H"] * has_unavailable]
    names = [[name.upper() for name in (*keys, *about_jobs)]]
    names += [
        [*row.keys, *(_about_job(row.job, name, MAX_LISTED_NODES) for name in about_jobs)]
        for row in report.rows
    ]
    names.append([total.key, *[""] * (len(names[0]) - 1)])
    figures = [[*headings, *["COST"] * (total.cost is not None)]]
    figures += [_figures(row, has_unavailable) for row in (*report.rows, total)]
    return [a + b for a, b in zip(names, figures, strict=True)]


def notes(report: UsageReport) -> Iterator[str]:
    total = report.total
    yield (
        f"Estimated, as shares of a shared GPU or board: {total.estimated_busy_gpu_hours:.3f} busy "
        f"GPU-hours and {total.estimated_energy_kwh:.3f} kWh."
    )
    if row := report.unattributed:
        yield f"Unattributed: {row.busy_gpu_hours:.3f} busy GPU-hours and {row.energy_kwh:.3f} kWh."
    if report.unknown_gpu_hours is not None:
        yield f"Unknown, since nothing was recorded: {report.unknown_gpu_hours:.3f} GPU-hours."
    if report.cut_gpu_hours:
        yield f"Prorated, since the period cuts an hour: {report.cut_gpu_hours:.3f} held GPU-hours."
    if report.lag_seconds >= 1:
        yield f"Not yet sent: up to the last {report.lag_seconds:.0f} s of the period."
    yield from cautions(report)


def what_is_missing(report: UsageReport) -> Iterator[str]:
    return (f"INCOMPLETE: {words}" for words in report.missing)


def csv_notes(report: UsageReport) -> list[str]:
    return [f"The zone is {report.zone}.", *_last_day(report), *notes(report)]


def as_csv(report: UsageReport) -> str:
    """Each line has the period, so that a file says what it is. There is no line for the total."""
    keys, about_jobs = report.by.split(","), _job_columns(report)
    # Scripts may count the columns, so newer ones come last.
    figures = [name for name in FIGURES if name != "unavailable_gpu_hours"]
    figures += ["cost"] * (report.total.cost is not None)
    out, caution_words = io.StringIO(), " ".join(cautions(report))
    writer = csv.writer(out)

    def write(row: PricedRow, missing: str = "") -> None:
        writer.writerow(
            [
                *map(as_text, row.keys),
                *(getattr(row, name) for name in figures),
                *(report.since, report.until, row.unavailable_gpu_hours),
                *(as_text(_about_job(row.job, name)) for name in about_jobs),
                *("true" if report.complete else "false", as_text(missing), caution_words),
            ]
        )

    newer = "unavailable_gpu_hours", *about_jobs, "complete", "missing", "cautions"
    writer.writerow([*keys, *figures, "since", "until", *newer])
    for row in report.rows:
        write(row)
    for words in report.missing:
        write(PricedRow(key=MISSING, keys=(MISSING,) * len(keys), cost=0.0), words)
    return out.getvalue()


def cautions(report: UsageReport) -> Iterator[str]:
    if names := report.unused_prices:
        yield f"Not used, since nobody held such a model: the price of {' and of '.join(names)}."
    if nodes := report.narrowed_nodes:
        yield f"Only some tenants are shown of {_listed(nodes, MAX_LISTED_NODES)}."
    if nodes := report.retired_nodes:
        yield f"Left out, as retired: the missing records of {_listed(nodes, MAX_LISTED_NODES)}."
    if nodes := report.older_nodes:
        yield (
            f"Release 0.2 runs on {_listed(nodes, MAX_LISTED_NODES)}. It knows a job by its number "
            "alone, and counts unavailable time as held."
        )


def _last_day(report: UsageReport) -> Iterator[str]:
    """People may take an end at midnight to include the day that it names."""
    if report.last_day != report.until.partition("T")[0]:
        yield f"The last day included is {report.last_day}."


def _job_columns(report: UsageReport) -> list[str]:
    keys = report.by.split(",")
    has_jobs = "job" in keys or len(report.jobs) > 1
    return [name for name in JOB_COLUMNS if has_jobs and name not in keys]


def _about_job(job: JobFacts | None, column: str, most_nodes: int | None = None) -> str:
    if not job:
        return ""
    if column == "start":
        return _local(job.start).isoformat(timespec="seconds") if job.end else ""
    return _listed(job.nodes, most_nodes) if column == "nodes" else str(getattr(job, column))


def _listed(nodes: Sequence[str], most: int | None) -> str:
    rest = len(nodes) - len(nodes[:most])
    return ",".join(nodes[:most]) + (f" and {rest} more" if rest else "")


def _local(unix_time: float) -> datetime.datetime:
    return datetime.datetime.fromtimestamp(unix_time, datetime.UTC).astimezone()


def nodes_in_words(report: UsageReport, nodes: Sequence[str]) -> str:
    words = nodes[0] if len(nodes) == 1 else f"{len(nodes)} nodes"
    return f"{words} (simulated)" if report.simulated else words


def _figures(row: PricedRow, with_unavailable: bool) -> list[str]:
    figures = row.held_gpu_hours, row.busy_gpu_hours, row.idle_gpu_hours, row.energy_kwh
    peak = size(row.peak_memory_bytes or None)
    unavailable = [f"{row.unavailable_gpu_hours:.3f}"] * with_unavailable
    return [*(f"{figure:.3f}" for figure in figures), peak, *unavailable, *cost_of(row)]


def cost_of(row: UsageRow) -> list[str]:
    return [f"{row.cost:.2f}"] if isinstance(row, PricedRow) and row.cost is not None else []


def aligned(cells: Sequence[Sequence[str]], names: int = 1) -> Iterator[str]:
    """Each line has that many names, and then figures. A long name moves only its own line."""
    widths = [min(max(map(len, column)), 64) for column in zip(*cells, strict=True)]
    for line in cells:
        left = map(str.ljust, line[:names], widths)
        yield "  ".join([*left, *map(str.rjust, line[names:], widths[names:])])


def as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if re.match(r"[\t\r\n]|\s*[-=+@\uff0b\uff0d\uff1d\uff20]", name) else name
