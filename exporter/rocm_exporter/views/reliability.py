"""The report on reliability, as tables and as CSV."""

import csv
import datetime
import io
from collections.abc import Iterator, Sequence

import msgspec

from rocm_exporter.reports.reliability import FaultRate, Harm, RankedBoard, RankedNode, Reliability
from rocm_exporter.views.figures import date
from rocm_exporter.views.usage import aligned, as_text

UNKNOWN = "not known"
_HARM = "FAULTS", "JOBS HIT", "GPU-HOURS LOST"
_RATE = *_HARM, "GPU-DAYS", "PER 1,000 GPU-DAYS"
_CSV_COLUMNS = (
    *("section", "serial", "model", "firmware", "reason", "cluster", "node", "gpu", "faults"),
    *("nic_faults", "jobs_hit", "gpu_hours_lost", "gpu_days", "faults_per_1000_gpu_days"),
    *("last_fault", "since", "until", "simulated", "complete", "note"),
)


def tables(report: Reliability) -> Iterator[str]:
    label, total = " (simulated)" * report.simulated, report.total
    yield f"Faults from {date(report.since)} to {date(report.until)}{label}"
    yield f"Faults of GPUs: {total.faults:,} in {total.gpu_days:,.1f} GPU-days"
    headings, *boards = board_cells(report)
    yield from _table(headings, boards, 4)
    nodes = [[_place(n), *_harm(n), str(n.nic_faults), date(n.last_fault)] for n in report.nodes]
    yield from _table(["NODE", *_HARM, "OF NICS", "LAST FAULT"], nodes)
    models = [[rate.model or UNKNOWN, *_rate(rate)] for rate in report.by_model]
    yield from _table(["MODEL", *_RATE], models)
    firmwares = [
        [rate.model or UNKNOWN, short_firmware(rate, report.by_firmware), *_rate(rate)]
        for rate in report.by_firmware
    ]
    yield from _table(["MODEL", "FIRMWARE", *_RATE], firmwares, 2)
    reasons = [[rate.reason or UNKNOWN, *_rate(rate)] for rate in report.by_reason]
    yield from _table(["REASON", *_RATE], reasons)
    if report.notes or report.missing:
        yield from ("", *report.notes, *(f"INCOMPLETE: {words}" for words in report.missing))


def board_cells(report: Reliability) -> list[list[str]]:
    """The headings, and a line for each board."""
    boards = [
        [b.serial or UNKNOWN, b.model or UNKNOWN, _place(b), b.gpu, *_harm(b), date(b.last_fault)]
        for b in report.boards
    ]
    return [["BOARD", "MODEL", "LAST IN", "AT", *_HARM, "LAST FAULT"], *boards]


def short_firmware(rate: FaultRate, rates: Sequence[FaultRate]) -> str:
    """Its first version, and those in which the GPUs of its model differ."""
    if not rate.firmware:
        return UNKNOWN
    alike = [set(r.firmware.split(", ")) for r in rates if r.firmware and r.model == rate.model]
    first, *rest = rate.firmware.split(", ")
    return ", ".join([first, *(part for part in rest if not all(part in each for each in alike))])


def as_csv(report: Reliability) -> str:
    """One table, in which `section` says what a line is about."""
    sections: dict[str, Sequence[Harm]] = {
        "total": [report.total],
        "board": report.boards,
        "node": report.nodes,
        "model": report.by_model,
        "firmware": report.by_firmware,
        "reason": report.by_reason,
    }
    lines = [
        {"section": name, **msgspec.structs.asdict(row)}
        for name, rows in sections.items()
        for row in rows
    ]
    lines += [{"section": "note", "note": words} for words in report.notes]
    lines += [{"section": "missing", "note": words} for words in report.missing]
    common = {name: getattr(report, name) for name in ("since", "until", "simulated", "complete")}
    out = io.StringIO()
    writer = csv.DictWriter(out, _CSV_COLUMNS)
    writer.writeheader()
    for line in lines:
        writer.writerow({name: _cell(name, value) for name, value in (line | common).items()})
    return out.getvalue()


def _cell(column: str, value: object) -> object:
    if isinstance(value, float) and column in ("since", "until", "last_fault"):
        return datetime.datetime.fromtimestamp(value, datetime.UTC).isoformat(timespec="seconds")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.4f}"
    return as_text(value) if isinstance(value, str) else value


def _table(heads: list[str], lines: list[list[str]], names: int = 1) -> list[str]:
    return ["", *aligned([heads, *lines], names)] if lines else []


def _place(row: RankedBoard | RankedNode) -> str:
    return f"{row.cluster}/{row.node}" if row.cluster else row.node


def _harm(row: Harm) -> list[str]:
    return [f"{row.faults:,}", f"{row.jobs_hit:,}", f"{row.gpu_hours_lost:,.1f}"]


def _rate(row: FaultRate) -> list[str]:
    rate = row.faults_per_1000_gpu_days
    return [*_harm(row), f"{row.gpu_days:,.1f}", "-" if rate is None else f"{rate:,.2f}"]
