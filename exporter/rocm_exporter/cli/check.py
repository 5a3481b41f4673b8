"""`rocm-exporter check`."""

import contextlib
import time
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NoReturn

import click
import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.one_snapshot import READING_FLAGS, NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.repeats import CommandWithOwnRefusal
from rocm_exporter.health.rules import CORDONED, GPUS_MISSING
from rocm_exporter.history.blame import LOST
from rocm_exporter.model import (
    DEGRADED,
    HEALTHY,
    UNHEALTHY,
    UNKNOWN,
    Acknowledged,
    Finding,
    Health,
    Occupant,
    Reduction,
    Snapshot,
)
from rocm_exporter.settings import SettingsError
from rocm_exporter.views.nics import subject_of_node_finding
from rocm_exporter.views.occupants import acknowledged_by, last_used_by, signed
from rocm_exporter.views.schedulable import Service, has_unread_store, service_of, without_cordons

# Worst first, with the Nagios plugin's word and exit status.
VERDICTS = {
    UNHEALTHY: ("CRITICAL", 2),
    DEGRADED: ("WARNING", 1),
    UNKNOWN: ("UNKNOWN", 3),
    HEALTHY: ("OK", 0),
}
# With --fail-on, the exit statuses are node-problem-detector's.
PASSED, FAILED, CANNOT_TELL = 0, 1, 2
FAILING = {DEGRADED: (DEGRADED, UNHEALTHY), UNHEALTHY: (UNHEALTHY,)}


class CheckReport(msgspec.Struct):
    state: str
    summary: str
    alert_state: str = UNKNOWN  # for Nagios: what an operator has dealt with pages nobody
    gpus: dict[str, Health] = {}
    node_findings: tuple[Finding, ...] = ()
    acknowledged: tuple[Acknowledged, ...] = ()
    last_occupants: dict[str, tuple[Occupant, ...]] = {}  # of each GPU that does not answer
    is_complete: bool = False  # nothing is unknown, which a worse state would hide
    reduced: Reduction | None = None  # the states are whole, but the evidence is withheld


class _NagiosCommand(CommandWithOwnRefusal):
    """Click exits with 2 for a wrong flag, which a caller would take for a broken GPU."""

    def refuse(self, error: click.UsageError, arguments: Sequence[str]) -> NoReturn:
        has_fail_on = any(argument.startswith("--fail-on") for argument in arguments)
        failure = click.ClickException(error.format_message())
        vars(failure)["exit_code"] = CANNOT_TELL if has_fail_on else VERDICTS[UNKNOWN][1]
        raise failure from None


@click.command(cls=_NagiosCommand)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@click.option(
    "--fail-on",
    type=click.Choice(list(FAILING), case_sensitive=False),
    help="Exit 1 at this state or worse, 0 below it, and 2 for unknown.",
)
@setting_flags(*READING_FLAGS)
def check(as_json: bool, fail_on: str | None, **flags: str | None) -> None:
    """Print the GPUs' health, and exit 0 (healthy), 1 (degraded), 2 (unhealthy) or 3 (unknown).

    Rules about rates and durations need history, so give --url where an exporter runs.
    """
    try:
        settings = load_settings(flags)
        snapshot = take_snapshot(settings)
        report = verdict = judge(snapshot, settings.expect_gpus)
        if fail_on == UNHEALTHY:  # node-problem-detector makes the node condition of this
            verdict = judge(without_cordons(snapshot), settings.expect_gpus)
    except (SettingsError, NoSnapshotError) as error:
        report = verdict = CheckReport(UNKNOWN, str(error))
    except Exception as error:  # Python's own exit status, 1, would pass for a degraded GPU
        report = verdict = CheckReport(UNKNOWN, f"the check failed: {error!r}")
    report = clean(report)
    with contextlib.suppress(OSError):  # the exit status is the verdict, printed or not
        click.echo(msgspec.json.encode(report) if as_json else "\n".join(_lines(report)))
    raise click.exceptions.Exit(exit_status(verdict, fail_on))


def exit_status(report: CheckReport, fail_on: str | None) -> int:
    if not fail_on:
        return VERDICTS[report.alert_state][1]
    if report.state in FAILING[fail_on]:
        return FAILED
    return PASSED if report.is_complete else CANNOT_TELL


def judge(snapshot: Snapshot, expected_gpus: int | None, needs_history: bool = True) -> CheckReport:
    service = service_of(snapshot)
    counts = Counter(
        UNHEALTHY if service[gpu.address].status is Service.OUT else gpu.health.state
        for gpu in snapshot.gpus
    )
    found = {*counts, *(finding.state for finding in snapshot.node_findings)}
    states = set()  # those that no finding stands for, and so no `ack` can silence
    summary = ", ".join(f"{counts[state]} {state}" for state in VERDICTS if counts[state])
    if not snapshot.gpus:
        problems = [
            feature.detail for feature in snapshot.exporter.features.values() if not feature.up
        ]
        summary = next(iter(problems), "no GPU has been read yet")
    judged = snapshot.exporter.expected_gpus == expected_gpus
    if snapshot.sequence and not judged and len(snapshot.gpus) < (expected_gpus or 0):
        states.add(UNHEALTHY)
        summary += f"; {expected_gpus} expected"
    if of_nics := [finding for finding in snapshot.node_findings if finding.nic]:
        summary += "; " + ", ".join(f"{finding.nic} {finding.reason}" for finding in of_nics)
    if snapshot.acknowledged:
        summary += f"; {len(snapshot.acknowledged)} acknowledged"
    if needs_history and has_unread_store(snapshot):
        states.add(UNKNOWN)
        summary += "; the store cannot be read"
    if snapshot.stale or not (found or states) or found - VERDICTS.keys():
        states.add(UNKNOWN)
    return CheckReport(
        state=_worst(states | found),
        alert_state=_worst(states | _alerting_states(snapshot)),
        summary=f"{summary} (simulated)" if snapshot.simulated else summary,
        gpus={gpu.address: gpu.health for gpu in snapshot.gpus},
        node_findings=snapshot.node_findings,
        acknowledged=snapshot.acknowledged,
        last_occupants={g.address: g.last_occupants for g in snapshot.gpus if g.last_occupants},
        is_complete=UNKNOWN not in states | found,
        reduced=snapshot.reduced,
    )


def _worst(states: Collection[str]) -> str:
    return next((state for state in VERDICTS if state in states), HEALTHY)


def _alerting_states(snapshot: Snapshot) -> set[str]:
    """As in the alert rules, but a GPU that is out of service is at least a warning."""
    states, quiet = set(), {CORDONED.reason}
    for health in (gpu.health for gpu in snapshot.gpus):
        if health.state == UNKNOWN or not health.findings:  # no data is never healthy
            states.add(health.state)
        else:
            states |= {f.state for f in health.findings if not f.silenced and f.reason not in quiet}
        if health.state == UNHEALTHY:
            states.add(DEGRADED)
        if any(f.silenced and f.reason == LOST for f in health.findings):
            quiet.add(GPUS_MISSING.reason)
    for finding in snapshot.node_findings:
        if not finding.silenced and finding.reason not in quiet:
            states.add(finding.state)
        elif finding.silenced and finding.state == UNHEALTHY:
            states.add(DEGRADED)
    return states


def _lines(report: CheckReport) -> list[str]:
    lines = [f"GPU {VERDICTS[report.alert_state][0]}: {report.summary}"]
    findings = [(subject_of_node_finding(finding), finding) for finding in report.node_findings]
    findings += [(gpu, f) for gpu, health in report.gpus.items() for f in health.findings]
    for subject, finding in findings:
        what = f"{finding.state} ({finding.reason}): {finding.evidence}"
        lines.append(f"{subject} {what}; action: {finding.action}")
    for gpu, occupants in report.last_occupants.items():
        lines.append(f"{gpu} was last used by {last_used_by(occupants, time.time())}")
    for gpu, health in report.gpus.items():
        if health.cordon:
            lines.append(f"{gpu} was {signed('cordoned', health.cordon)}")
    for given in report.acknowledged:
        subject = given.gpu or subject_of_node_finding(given.finding)
        lines.append(f"{subject} ({given.finding.reason}) was {acknowledged_by(given)}")
    if report.reduced:
        lines.append(report.reduced.note)
    return [line.replace("|", " ") for line in lines]  # to Nagios, it starts the performance data
