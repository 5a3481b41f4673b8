"""`rocm-exporter slurm prolog` and `epilog`. Each job waits for them, so they import little."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

import click

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.repeats import CommandWithOwnRefusal
from rocm_exporter.hardware.files import read_text
from rocm_exporter.settings import OFF
from rocm_exporter.slurm.bounded import run_bounded
from rocm_exporter.slurm.conf import Warn
from rocm_exporter.slurm.hooks import record
from rocm_exporter.slurm.records import HookTime
from rocm_exporter.store.database import USUAL_FOLDER, folder_of

TIMEOUT_SECONDS = 0.3  # with the start of Python, that is under half a second
_FLAGS = ("state_dir", "sysfs", "procfs")


class _Hook(CommandWithOwnRefusal):
    """A hook that fails drains the node, so even a mistyped flag ends in 0."""

    def refuse(self, error: click.UsageError, arguments: Sequence[str]) -> NoReturn:
        _tell(str(self.name), f"nothing was recorded: {error.format_message()}")
        raise click.exceptions.Exit(0)


@click.command(cls=_Hook)
@setting_flags(*_FLAGS)
def prolog(**flags: str | None) -> None:
    """Record that a job holds its GPUs. For Slurm's Prolog; it always exits 0."""
    _run("prolog", flags)


@click.command(cls=_Hook)
@setting_flags(*_FLAGS)
def epilog(**flags: str | None) -> None:
    """Record that a job has ended. For Slurm's Epilog; it always exits 0."""
    _run("epilog", flags)


def _run(hook: str, flags: Mapping[str, str | None]) -> None:
    wall, at = time.time(), time.monotonic()  # before anything can hang

    def work(say: Warn) -> None:
        try:
            settings = load_settings(flags)
            if not (folder := folder_of(settings.state_dir)):
                why = "it is off" if settings.state_dir == OFF else f"{USUAL_FOLDER} is missing"
                raise ValueError(f"no state folder, since {why}; give the exporter's --state-dir")
            boot = read_text(f"{settings.procfs}/sys/kernel/random/boot_id") or ""
            now = HookTime(boot, wall, at)
            record(hook, os.environ, folder, settings.sysfs, now, say, settings.procfs)
        except Exception as error:
            say(f"nothing was recorded: {error}")

    try:
        lines = run_bounded(work, TIMEOUT_SECONDS)
    except OSError as error:  # as when the node has no process to spare
        lines = [f"nothing was recorded: {error}"]
    for line in lines:
        _tell(hook, line)


def _tell(hook: str, line: str) -> None:
    with contextlib.suppress(OSError):
        click.echo(f"rocm-exporter slurm {hook}: {clean(line)}", err=True)
