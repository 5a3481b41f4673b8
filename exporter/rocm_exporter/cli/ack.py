"""`rocm-exporter ack`."""

import os
import pwd
import time

import click

from rocm_exporter._helpers import spellings
from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.hardware.files import list_names
from rocm_exporter.hardware.procfs import read_boot_id
from rocm_exporter.history.report import Acknowledgement, HistoryError
from rocm_exporter.settings import DAY
from rocm_exporter.store.acknowledge import acknowledge
from rocm_exporter.views.figures import date

MAX_NOTE_LENGTH = 2000
LONGEST_DAYS = 400


@click.command()
@click.argument("gpu")
@click.option("--reason", help="The finding. Without it, each that the GPU has now.")
@click.option("--note", default="", help="Why, for whoever looks next.")
@click.option("--for", "duration", metavar="DURATION", help="Only for so long, as 2h or 7d.")
@click.option("--undo", is_flag=True, help="Make the finding count again.")
@setting_flags("state_dir")
def ack(
    gpu: str, reason: str | None, note: str, duration: str | None, undo: bool, **flags: str | None
) -> None:
    """Take a finding out of a GPU's state and its alert, until it occurs again.

    GPU is an address, a serial or an index.
    """
    if undo and duration is not None:
        raise click.UsageError("--for cannot go with --undo")
    if len(note) > MAX_NOTE_LENGTH:
        raise click.UsageError(f"--note: longer than {MAX_NOTE_LENGTH} characters")
    now = time.time()
    given = Acknowledgement(
        time=now,
        by=click.format_filename(_operator()),  # which makes text of any bytes
        note=click.format_filename(note),
        until=None if duration is None else now + _seconds(duration),
        is_undo=undo,
    )
    try:
        wanted = reason and reason.strip().lower()
        settings = load_settings(flags)
        if settings.url and not flags["state_dir"]:
            raise click.UsageError(
                "the setting `url` names an exporter, and ack writes only to this node's store; "
                "run it on the GPU's node, with --state-dir"
            )
        boot_id = read_boot_id(settings.procfs)
        on_bus = list_names(f"{settings.sysfs}/bus/pci/devices")
        entries = acknowledge(store_folder(settings), gpu, wanted, given, boot_id, on_bus)
    except HistoryError as error:
        raise click.ClickException(str(error)) from None
    until = "" if given.until is None else f" until {date(given.until)}"
    for entry in entries:
        outcome = "counts again" if undo else f"is acknowledged{until}"
        click.echo(clean(f"{entry.gpu}: {entry.name} {outcome}"))


def _seconds(duration: str) -> float:
    seconds = spellings.seconds(duration)
    if not isinstance(seconds, int | float) or not 0 < seconds <= LONGEST_DAYS * DAY:
        raise click.UsageError(
            f"--for: expected a time such as 30m, 2h or 7d, up to {LONGEST_DAYS}d, "
            f"and not {duration!r:.80}"
        )
    return seconds


def _operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"
