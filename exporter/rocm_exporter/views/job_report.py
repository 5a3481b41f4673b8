"""The report on one job, array, workload or command, as text."""

import datetime
from collections.abc import Iterator, Sequence

from rocm_exporter.reports.causes import COMMAND, Cause
from rocm_exporter.reports.explanation import Explanation
from rocm_exporter.reports.job_figures import GpuFigures
from rocm_exporter.reports.merge import UsageReport, priced_total, rows_by_run
from rocm_exporter.reports.query import JobFacts, JobFault, UsageRow
from rocm_exporter.usage.conditions import THROTTLE_CAUSES
from rocm_exporter.usage.hours import HOUR
from rocm_exporter.views.figures import ABSENT, percent, size
from rocm_exporter.views.usage import aligned, cautions, cost_of, nodes_in_words, what_is_missing

_HEADINGS = (
    "GPU",
    "HELD GPU-H",
    "MEAN LOAD",
    "PEAK MEMORY",
    "MHZ",
    "AT CAP",
    "HOT",
    "EVICTED",
    "KWH",
)


def job_reports(report: UsageReport, job_id: str) -> Iterator[str]:
    """One for each run that has had the number."""
    runs = zip(rows_by_run(report.rows, report.jobs).items(), report.explanations, strict=True)
    for index, ((job, rows), explanation) in enumerate(runs):
        yield from [""] * bool(index)
        yield title(report, job_id, job, explanation)
        yield f"from {local_date(job.start)} until {local_date(job.end)}"
        yield ""
        yield from explained(job, [*rows, priced_total(rows, report.prices)], explanation)
    yield from cautions(report)
    yield from what_is_missing(report)


def title(report: UsageReport, job_id: str, job: JobFacts, explanation: Explanation) -> str:
    names = "user", "account", "partition", "cluster"
    facts = (f"{name} {value}" for name in names if (value := getattr(job, name)))
    place = nodes_in_words(report, job.nodes)
    return ", ".join([f"{explanation.noun.title()} {job_id} on {place}", *facts])


def explained(job: JobFacts, rows: Sequence[UsageRow], explanation: Explanation) -> Iterator[str]:
    """All of a report but its heading. `rows` are those that were explained, and their total."""
    yield from findings(explanation)
    yield ""
    yield from aligned(gpu_table(rows, explanation))
    yield ""
    yield from footnotes(job, rows[-1], explanation)


def gpu_table(rows: Sequence[UsageRow], explanation: Explanation) -> list[list[str]]:
    """The headings, and then a line for each row."""
    figures = *explanation.gpus, explanation.total
    lines = [_cells(row, gpu) for row, gpu in zip(rows, figures, strict=True)]
    return [[*_HEADINGS, *["COST"] * bool(cost_of(rows[-1]))], *lines]


def footnotes(job: JobFacts, total: UsageRow, explanation: Explanation) -> Iterator[str]:
    if total.estimated_busy_gpu_hours:
        yield "~ marks an estimated share of a GPU or board that others used too."
    elif total.estimated_energy_kwh:
        yield "~ marks an estimate: a board has one power reading, which is divided by load."
    figures = explanation.total
    hours = figures.watched_gpu_seconds / HOUR
    ratios = ((cause, figures.throttled_ratio.get(cause)) for cause in THROTTLE_CAUSES)
    if by_cause := [f"{cause} {ratio * hours:.4f}" for cause, ratio in ratios if ratio]:
        yield f"Throttled, in GPU-hours by cause: {', '.join(by_cause)}."
    if figures.evicted_ratio:
        yield f"Evicted: {figures.evicted_ratio * hours:.4f} GPU-hours."
    if total.unavailable_gpu_hours:
        words = "Lost or hung" if explanation.noun == COMMAND else "Unavailable, and not charged"
        yield f"{words}: {total.unavailable_gpu_hours:.4f} GPU-hours."
    yield from explanation.notes
    yield from dict.fromkeys(map(_fault, job.faults))  # several tasks of an array may meet one


def findings(explanation: Explanation) -> Iterator[str]:
    if not explanation.causes:
        yield explanation.summary
    for index, cause in enumerate(explanation.causes):
        yield from _cause("Also" if index else "Likeliest cause", cause)
    yield from remarks(explanation)


def remarks(explanation: Explanation) -> Iterator[str]:
    if outlier := explanation.stands_out:
        place = f"GPU {outlier.gpu}" if outlier.gpu else f"the node {outlier.node}"
        is_told = any(cause.kind == outlier.why for cause in explanation.causes)
        yield f"Stands out: {place}." + ("" if is_told else f" {outlier.summary}")
    yield from (f"Not measured: {words}" for words in explanation.unmeasured)


def _cause(heading: str, cause: Cause) -> Iterator[str]:
    yield f"{heading}: {cause.summary}"
    yield from (f"  {words}" for words in cause.evidence)
    yield f"  For the {cause.owner} to mend: {cause.advice}"


def _cells(row: UsageRow, gpu: GpuFigures) -> list[str]:
    is_known = gpu.load_ratio is not None or row.energy_kwh
    memory = size(row.peak_memory_bytes)
    if gpu.memory_ratio is not None:
        memory += f" ({percent(gpu.memory_ratio)})"
    is_estimate = row.estimated_busy_gpu_hours and gpu.load_ratio is not None
    return [
        row.key,
        f"{row.held_gpu_hours:.4f}",
        "~" * bool(is_estimate) + _percent(gpu.load_ratio),
        memory if is_known else ABSENT,
        ABSENT if gpu.clock_hertz is None else f"{gpu.clock_hertz / 1e6:.0f}",
        _percent(gpu.throttled_ratio.get("power")),
        _percent(gpu.heat_ratio if gpu.throttled_ratio else None),
        _percent(gpu.evicted_ratio),
        "~" * bool(row.estimated_energy_kwh) + f"{row.energy_kwh:.4f}" if is_known else ABSENT,
        *cost_of(row),
    ]


def _percent(ratio: float | None) -> str:
    """A little is not shown as none."""
    return f"{ratio:.1%}" if ratio and 0.0005 <= ratio < 0.01 else percent(ratio)


def _fault(fault: JobFault) -> str:
    return f"Fault on {fault.place}: {fault.name}, from {local_date(fault.start)}"


def local_date(unix_time: float) -> str:
    local = datetime.datetime.fromtimestamp(unix_time, datetime.UTC).astimezone()
    return local.strftime("%Y-%m-%d %H:%M:%S %Z")
