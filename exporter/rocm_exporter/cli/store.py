"""`rocm-exporter store`."""

import contextlib
import time
from collections.abc import Iterator
from pathlib import Path

import click

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.history.report import HistoryError
from rocm_exporter.store import backups, checks, losses
from rocm_exporter.store.database import FILE_NAME, DamagedStoreError, folder_of, reading
from rocm_exporter.store.filesystems import unfitness

_FILE = click.argument("file", type=click.Path(path_type=Path, dir_okay=False))


@click.group()
def store() -> None:
    """Back up, restore or verify the node's store."""


@store.command()
@_FILE
@setting_flags("state_dir")
def backup(file: Path, **flags: str | None) -> None:
    """Copy the store to FILE, which must be new. The exporter may be running."""
    with _refusing():
        folder = store_folder(load_settings(flags))
        if not file.absolute().parent.is_dir():
            raise HistoryError(f"{file.parent} is not a folder")
        with _asking_for_repair(folder):
            backups.back_up(folder, file.absolute())
    _say(f"{folder / FILE_NAME} is copied to {file}, and the copy is sound.")


@store.command()
@_FILE
@click.option("--force", is_flag=True, help="Go on even if the store has newer records.")
@setting_flags("state_dir")
def restore(file: Path, force: bool, **flags: str | None) -> None:
    """Make the backup FILE the store. Stop the exporter first."""
    with _refusing():
        if not (folder := folder_of(load_settings(flags).state_dir)):
            raise HistoryError("name the exporter's folder with --state-dir")
        try:
            kept, loss = backups.restore(folder, file.absolute(), overrides_newer=force)
        except backups.NewerRecordsError as error:
            raise HistoryError(f"{error}; --force restores all the same, and keeps it") from None
    _say(f"{folder / FILE_NAME} is restored from {file}.")
    if kept:
        _say(f"The file that was there is now {kept.name}.")
    if loss:
        _say(f"It lacks the records {losses.in_words(loss.periods)}, and bills will say so.")


@store.command()
@setting_flags("state_dir")
def verify(**flags: str | None) -> None:
    """Check the whole store. Exits with 1 if it is damaged, or has a loss that nobody has seen."""
    with _refusing():
        folder = store_folder(load_settings(flags))
        with _asking_for_repair(folder):
            checks.twice(lambda: checks.check_whole(folder / FILE_NAME))
        with reading(folder / FILE_NAME) as database:
            found = losses.load(database, folder)
    _say(f"{folder / FILE_NAME} is sound.")
    for loss in found:
        _say(f"{'Lost' if loss.seen_time is None else 'Lost, and acknowledged'}: {loss.message}.")
    if risk := unfitness(folder):
        _say(f"{risk}.")
    raise click.exceptions.Exit(int(any(loss.seen_time is None for loss in found)))


@store.command()
@setting_flags("state_dir")
def ack(**flags: str | None) -> None:
    """Say that you have seen what the store has lost. That ends the alert."""
    with _refusing():
        found = losses.acknowledge(store_folder(load_settings(flags)), time.time())
    for loss in found:
        _say(f"Acknowledged: {loss.message}.")
    if not found:
        _say("The store has no loss to acknowledge.")


def _say(words: str) -> None:
    click.echo(clean(click.format_filename(words)))


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except HistoryError as error:
        raise click.ClickException(str(error)) from None


@contextlib.contextmanager
def _asking_for_repair(folder: Path) -> Iterator[None]:
    try:
        yield
    except DamagedStoreError as error:
        words = f"the store is damaged: {error}"
        if checks.request_check(folder):
            words += "; the exporter will repair it now, or at its next start"
        raise HistoryError(words) from None
