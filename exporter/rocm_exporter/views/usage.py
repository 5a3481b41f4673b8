"""A report of use as a table or as CSV, and one job's report in words."""

import csv
import io
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import astuple

from rocm_exporter.model import UNHEALTHY
from rocm_exporter.reports.merge import PricedRow, UsageReport
from rocm_exporter.reports.query import JobFacts, UsageRow
from rocm_exporter.views.figures import date, percent, size

HEADINGS = ("HELD GPU-H", "BUSY GPU-H", "IDLE GPU-H", "KWH", "PEAK MEMORY")
UNUSED_RATIO, LOW_RATIO, GOOD_RATIO = 0.005, 0.3, 0.7
SHORT_SECONDS = 30  # a few samples; a shorter job's work may fall between them
MOSTLY = 0.5


def table(report: UsageReport) -> Iterator[str]:
    yield f"GPU use of {_nodes(report)}"
    yield f"from {report.since} until {report.until} (zone: {report.zone})"
    yield ""
    has_cost = report.total.cost is not None
    cells = [(report.by.upper(), *HEADINGS, *["COST"] * has_cost)]
    cells += [_cells(row) for row in (*report.rows, report.total)]
    yield from _aligned(cells)
    yield ""
    yield from notes(report)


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
    if count := len(report.unanswered):
        yield f"INCOMPLETE: {count} of the exporters did not answer."


def as_csv(report: UsageReport) -> str:
    """Each line has the period, so that a file says what it is. There is no line for the total."""
    end = None if report.total.cost is not None else -1  # the cost is the last field
    out = io.StringIO()
    writer = csv.writer(out)
    writer.writerow([report.by, *PricedRow.__struct_fields__[1:end], "since", "until"])
    for row in report.rows:
        writer.writerow([_as_text(row.key), *astuple(row)[1:end], report.since, report.until])
    return out.getvalue()


def job_report(report: UsageReport, job: JobFacts, job_id: str) -> Iterator[str]:
    facts = {"user": job.user, "account": job.account, "partition": job.partition}
    yield ", ".join(
        [f"Job {job_id} on {_nodes(report)}", *(f"{k} {v}" for k, v in facts.items() if v)]
    )
    yield f"from {date(job.start)} until {date(job.end)}"
    yield ""
    has_cost = report.total.cost is not None
    cells = [("GPU", "HELD GPU-H", "MEAN LOAD", "PEAK MEMORY", "KWH", *["COST"] * has_cost)]
    for row in (*report.rows, report.total):
        is_known = _mean_load(row) is not None or row.energy_kwh
        mark = "~" if row.estimated_busy_gpu_hours else ""
        energy = f"{'~' if row.estimated_energy_kwh else ''}{row.energy_kwh:.4f}"
        figures = mark + percent(_mean_load(row)), size(row.peak_memory_bytes), energy
        held = f"{row.held_gpu_hours:.4f}"
        cells.append((row.key, held, *(figures if is_known else "---"), *_cost(row)))
    yield from _aligned(cells)
    yield ""
    if report.total.estimated_busy_gpu_hours or report.total.estimated_energy_kwh:
        yield "~ marks an estimated share of a GPU or board that others used too."
    if unused := _unused(report, job):
        yield f"Held and never used: {', '.join(unused)}"
    for fault in job.faults:
        yield f"Fault on {fault.gpu}: {fault.name}, from {date(fault.start)}"
    if report.unanswered:
        yield f"INCOMPLETE: {len(report.unanswered)} of the exporters did not answer."
    yield f"Advice: {_advice(report, job)}"


def _mean_load(row: UsageRow) -> float | None:
    """None if less than half of the holding could be watched."""
    if not row.watched_gpu_hours or row.watched_gpu_hours < MOSTLY * row.held_gpu_hours:
        return None
    return min(1.0, row.busy_gpu_hours / row.watched_gpu_hours)


def _unused(report: UsageReport, job: JobFacts) -> list[str]:
    if job.end - job.start < SHORT_SECONDS * MOSTLY:
        return []
    loads = {row.key: _mean_load(row) for row in report.rows}
    return [gpu for gpu, load in loads.items() if load is not None and load < UNUSED_RATIO]


def _advice(report: UsageReport, job: JobFacts) -> str:
    load, unused, count = _mean_load(report.total), len(_unused(report, job)), len(report.rows)
    if any(fault.state == UNHEALTHY for fault in job.faults):
        return "a GPU failed while the job ran. Check its results, and tell the operators."
    if load is None:
        return "the job's use was not measured, as when the exporter is down."
    if unused == count:
        return "the job used no GPU. Ask for none, or check that it can find them."
    if unused:
        return f"the job used {count - unused} of its {count} GPUs. Ask for {count - unused}."
    if job.end - job.start < SHORT_SECONDS:
        return "the job was too short for its load to be measured well."
    if load < LOW_RATIO:
        return "the GPUs mostly waited. Look at data loading and batch size, or ask for less."
    if load < GOOD_RATIO:
        return "the GPUs often waited. A profile may show what for."
    return "the job kept its GPUs busy."


def _nodes(report: UsageReport) -> str:
    nodes = report.nodes[0] if len(report.nodes) == 1 else f"{len(report.nodes)} nodes"
    return f"{nodes} (simulated)" if report.simulated else nodes


def _cells(row: PricedRow) -> tuple[str, ...]:
    figures = row.held_gpu_hours, row.busy_gpu_hours, row.idle_gpu_hours, row.energy_kwh
    peak = size(row.peak_memory_bytes or None)
    return (row.key, *(f"{figure:.3f}" for figure in figures), peak, *_cost(row))


def _cost(row: PricedRow) -> list[str]:
    return [] if row.cost is None else [f"{row.cost:.2f}"]


def _aligned(cells: Sequence[Sequence[str]]) -> Iterator[str]:
    """A long name moves only its own line."""
    first, *widths = (min(max(map(len, column)), 64) for column in zip(*cells, strict=True))
    for name, *figures in cells:
        yield "  ".join([name.ljust(first), *map(str.rjust, figures, widths)])


def _as_text(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    return f"'{name}" if re.match(r"[\t\r\n]|\s*[-=+@\uff0b\uff0d\uff1d\uff20]", name) else name
