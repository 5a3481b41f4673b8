"""A run's report in words: a job's report, with what only a command has."""

import signal
from collections.abc import Iterator
from typing import NamedTuple

from rocm_exporter.model import Snapshot
from rocm_exporter.reports.causes import COMMAND as NOUN
from rocm_exporter.reports.explanation import explain
from rocm_exporter.reports.query import UsageRow
from rocm_exporter.reports.rows import total_of
from rocm_exporter.reports.sums import JOULES_PER_KWH
from rocm_exporter.run.record import CommandRecord
from rocm_exporter.run.recording import RunEnd, RunOrder
from rocm_exporter.tenants.cgroups import COMMAND
from rocm_exporter.views.figures import counted, duration
from rocm_exporter.views.job_report import findings, footnotes, gpu_table, local_date
from rocm_exporter.views.usage import aligned

_ELSEWHERE = (
    "Work that it hands to a service, as `srun` and `docker` do, is not its own: "
    "put `rocm-exporter run` inside those."
)


class RunSummary(NamedTuple):
    """All of it is plain text."""

    title: str
    command_line: str
    period: str
    findings: list[str]  # a line that is indented belongs to the one above
    table: list[list[str]]  # empty if the command was seen on no GPU
    notes: list[str]

    def as_text(self) -> str:
        heading = [f"{self.title}: {self.command_line}", self.period]
        blocks = heading, self.findings, [*aligned(self.table)] if self.table else [], self.notes
        return "\n\n".join("\n".join(lines) for lines in blocks if lines)


def summarize(order: RunOrder, record: CommandRecord, end: RunEnd) -> RunSummary:
    snapshot, job, rows = record.snapshot, record.facts(end.ended_at), record.rows()
    title = "Command" + f" on {snapshot.hostname}" * bool(snapshot.hostname)
    title += " (simulated)" * snapshot.simulated
    if order.rank:
        title += ", rank {} of {}".format(*order.rank)
    period = (
        f"from {local_date(job.start)} until {local_date(job.end)}; "
        f"it {_outcome(end.status)} after {duration(job.end - job.start)}"
    )
    missing = [f"INCOMPLETE: {words}" for words in record.missing()]
    if not rows:
        why = _why_none(snapshot, is_complete=not missing)
        return RunSummary(title, order.command_line, period, why, [], missing)
    explanation, total = explain(job, rows, NOUN, is_complete=not missing), total_of("total", rows)
    energy = _energy(total, max(job.end - job.start - record.missed_start_seconds, 1))
    notes = [
        energy,
        *footnotes(job, total, explanation),
        *_limits(record, end),
        *missing,
    ]
    table = gpu_table([*rows, total], explanation)
    return RunSummary(title, order.command_line, period, [*findings(explanation)], table, notes)


def _outcome(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    return f"was ended by signal {-status} ({signal.strsignal(-status)})"


def _energy(total: UsageRow, seconds: float) -> str:
    if not (kwh := total.energy_kwh):
        return "Energy: not measured."
    amount = f"{kwh:,.1f} kWh" if kwh >= 1 else f"{kwh * 1000:.{1 if kwh >= 0.001 else 3}f} Wh"
    about, watts = "about " * bool(total.estimated_energy_kwh), kwh * JOULES_PER_KWH / seconds
    return f"Energy: {about}{amount}, a mean of {watts:,.0f} W in all."


def _why_none(snapshot: Snapshot, *, is_complete: bool) -> list[str]:
    driver = snapshot.exporter.features.get("driver")
    if not snapshot.sequence:
        return ["Nothing was measured: the command ended before the first sample."]
    if driver and not driver.up:
        return [f"Nothing was measured: {driver.detail}."]
    if not is_complete:
        return ["The command was not seen on a GPU, but not everything was measured."]
    return ["The command used no GPU, or did so only when no sample was taken.", f"  {_ELSEWHERE}"]


def _limits(record: CommandRecord, end: RunEnd) -> Iterator[str]:
    snapshot, unread_seconds = record.snapshot, end.ended_at - record.read_until
    if not ((log := snapshot.exporter.features.get("kernel_log")) and log.up):
        yield "The kernel log could not be read, so resets and page faults may have gone unseen."
    if record.missed_start_seconds:
        first = duration(max(record.missed_start_seconds, 1))
        yield f"The first {first} may be left out: it was on a GPU before sampling had begun."
    if unread_seconds > 0:
        last = duration(max(unread_seconds, 1))
        yield f"The last {last} may be left out: a reading was late, as when a GPU hangs."
    # One with no name is known only from KFD, whose entry lingers after its end.
    elif left := {p.pid for p in snapshot.processes if p.container_id == COMMAND and p.name}:
        yield f"It left {counted(len(left), 'program')} on the GPUs, whose later use is left out."
