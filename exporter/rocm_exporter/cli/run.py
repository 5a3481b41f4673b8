"""`rocm-exporter run`."""

import contextlib
import errno
import os
import shlex
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NoReturn

import click

from rocm_exporter._helpers.text import clean, one_line
from rocm_exporter.cli.repeats import CommandWithOwnRefusal
from rocm_exporter.run.command import RunningCommand
from rocm_exporter.run.ranks import Rank, rank_in
from rocm_exporter.run.recording import RecorderError, Recording, RunEnd, RunOrder
from rocm_exporter.run.report_file import ReportTarget
from rocm_exporter.run.signals import InheritedSignals, end_with
from rocm_exporter.settings import SamplerSettings, SettingsError
from rocm_exporter.settings_parser import validate

REFUSED, NOT_EXECUTABLE, NOT_FOUND = 125, 126, 127  # as `env` has them
SHORTEST_SECONDS = 0.5  # the sampler needs about that long to start
LONGEST_COMMAND_LINE = 4000  # characters that a report shows
# These say how to reach the GPUs. All others, and the config file, are for the node's exporter.
VARIABLES = ("sysfs", "procfs", "kmsg", "source", "rocm_path", "occupancy", "simulated")


class RunRefusedError(click.ClickException):
    """Its status is one that commands seldom have."""

    exit_code = REFUSED


class RunCommand(CommandWithOwnRefusal):
    def refuse(self, error: click.UsageError, arguments: Sequence[str]) -> NoReturn:
        raise RunRefusedError(error.format_message()) from None


@click.command(cls=RunCommand, context_settings={"allow_interspersed_args": False})
@click.option("--report", metavar="FILE.html", help="Also write the report with plots to a file.")
@click.option(
    "--interval", metavar="SECONDS", default="1", help="The time between two samples. [default: 1]"
)
@click.argument("command", nargs=-1, required=True, metavar="[--] COMMAND...")
def run(report: str | None, interval: str, command: Sequence[str]) -> NoReturn:
    """Run a command, and report how it used the GPUs.

    It needs no server and no root. The report goes to standard error, and the exit status is the
    command's.
    """
    rank, settings = rank_in(os.environ), _settings(interval)
    try:
        file = None if report is None else ReportTarget(report, rank)
    except OSError as error:
        raise RunRefusedError(f"--report {report}: {error.strerror}") from None
    inherited = InheritedSignals.take_over()
    try:
        running = RunningCommand(command, inherited, settings.get("procfs", "/proc"))
    except OSError as error:
        _say(f"rocm-exporter: cannot run {clean(command[0])}: {error.strerror}")
        end_with(NOT_FOUND if error.errno == errno.ENOENT else NOT_EXECUTABLE)
    recording = None
    with _keeping_status():
        recording = Recording(_order(command, running, rank, settings, file))
    status = running.wait()
    with _keeping_status():
        end = RunEnd(time.monotonic(), status)
        if recording and not file and end.ended_at - running.started_at < SHORTEST_SECONDS:
            recording.abandon()
            raise RecorderError("the command ended before the GPUs could be sampled")
        if recording:
            _report(recording, end, inherited, file)
    end_with(status)


def _settings(interval: str) -> dict[str, str]:
    """A wrong variable fails only the sampling, since it may be the node's and not the user's."""
    try:
        validate({"interval": interval}, SamplerSettings)
    except SettingsError as error:
        raise RunRefusedError(f"--{error}") from None
    given = {key: os.environ.get(f"ROCM_EXPORTER_{key.upper()}") for key in VARIABLES}
    return {key: value for key, value in given.items() if value} | {"interval": interval}


def _order(
    command: Sequence[str],
    running: RunningCommand,
    rank: Rank | None,
    settings: Mapping[str, str],
    file: ReportTarget | None,
) -> RunOrder:
    line = os.fsencode(shlex.join(command)).decode(errors="backslashreplace")
    return RunOrder(
        command_line=clean(line[:LONGEST_COMMAND_LINE]) + "…" * (len(line) > LONGEST_COMMAND_LINE),
        rank=rank,
        ancestor=running.ancestor,
        started_at=running.started_at,
        settings=settings,
        wants_page=file is not None,
    )


def _report(
    recording: Recording, end: RunEnd, inherited: InheritedSignals, file: ReportTarget | None
) -> None:
    report = recording.finish(end)  # which a second Ctrl-C must not cut short
    inherited.restore()  # a disk or a pipe may hang for good
    _say(f"\n{report.text}" + (f"\n{_save(file, report.page, report.has_gpus)}" if file else ""))


def _save(file: ReportTarget, page: str, has_gpus: bool) -> str:
    """Returns what to say of it."""
    name = clean(file.name)
    if file.exists and not has_gpus:
        return f"There is nothing to plot, so the earlier {name} is left as it was."
    try:
        file.write(page.encode())
    except OSError as error:
        return f"rocm-exporter: cannot write {name}: {error.strerror}"
    return f"The report is also in {name}."


@contextlib.contextmanager
def _keeping_status() -> Iterator[None]:
    """Once the command has started, no failure of ours may end it or stand for its own."""
    try:
        yield
    except Exception as error:
        why = str(error) if isinstance(error, RecorderError) else f"{type(error).__name__}: {error}"
        _say(f"rocm-exporter: no report: {one_line(why)}")


def _say(text: str) -> None:
    """In one write, so that it does not mix with another rank's."""
    with contextlib.suppress(OSError):
        click.echo(text, err=True)
