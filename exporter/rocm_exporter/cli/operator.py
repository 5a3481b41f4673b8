"""What `ack` and `cordon` share: who gives the order, for how long, and to which store."""

import os
import pwd
import time
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import click

from rocm_exporter._helpers import spellings
from rocm_exporter.cli.options import load_settings
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.hardware.files import list_names
from rocm_exporter.hardware.procfs import read_boot_id
from rocm_exporter.settings import DAY
from rocm_exporter.store.cordons import reasons_out_of_service
from rocm_exporter.views.figures import date

MAX_NOTE_LENGTH = 2000
LONGEST_DAYS = 400


class Signature(NamedTuple):
    time: float
    by: str
    note: str
    until: float | None

    @property
    def until_in_words(self) -> str:
        return "" if self.until is None else f" until {date(self.until)}"


class LocalNode(NamedTuple):
    folder: Path  # of its store
    boot_id: str
    on_bus: Collection[str]


def sign(note: str, duration: str | None, undo: bool) -> Signature:
    if undo and duration is not None:
        raise click.UsageError("--for cannot go with --undo")
    if len(note) > MAX_NOTE_LENGTH:
        raise click.UsageError(f"--note: longer than {MAX_NOTE_LENGTH} characters")
    now = time.time()
    return Signature(
        time=now,
        by=click.format_filename(_operator()),  # which makes text of any bytes
        note=click.format_filename(note),
        until=None if duration is None else now + seconds_of("--for", duration),
    )


def local_node(command: str, flags: Mapping[str, str | None]) -> LocalNode:
    """Raises HistoryError."""
    settings = load_settings(flags)
    if settings.url and not flags["state_dir"]:
        raise click.UsageError(
            f"the setting `url` names an exporter, and {command} writes only to this node's store; "
            "run it on the GPU's node, with --state-dir"
        )
    on_bus = list_names(f"{settings.sysfs}/bus/pci/devices")
    return LocalNode(store_folder(settings), read_boot_id(settings.procfs), on_bus)


def say_what_keeps_it_out(node: LocalNode, board: int | None, gpu: str | None) -> None:
    if reasons := reasons_out_of_service(node.folder, board, time.time()):
        click.echo(f"{gpu} stays out of service: {', '.join(reasons)}")


def seconds_of(flag: str, duration: str) -> float:
    seconds = spellings.seconds(duration)
    if not isinstance(seconds, int | float) or not 0 < seconds <= LONGEST_DAYS * DAY:
        raise click.UsageError(
            f"{flag}: expected a time such as 30m, 2h or 7d, up to {LONGEST_DAYS}d, "
            f"and not {duration!r:.80}"
        )
    return seconds


def _operator() -> str:
    try:
        return os.environ.get("SUDO_USER") or pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return f"uid {os.getuid()}"
