"""`rocm-exporter retire`."""

from collections.abc import Sequence

import click
import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli import event_loop
from rocm_exporter.cli.operator import seconds_of
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.retirement import Retirement
from rocm_exporter.settings import SettingsError
from rocm_exporter.sources.addresses import expanded
from rocm_exporter.sources.remote import RemoteExporter


@click.command()
@click.argument("nodes", metavar="NODE...", nargs=-1, required=True)
@click.option(
    "--silent-for",
    metavar="DURATION",
    help="Only retire nodes that have been silent this long, as 2h, and accept no loss.",
)
@click.option("--undo", is_flag=True, help="Have bills wait for these nodes again.")
@setting_flags("url")
def retire(nodes: Sequence[str], silent_for: str | None, undo: bool, **flags: str | None) -> None:
    """Tell the fleet service that what some nodes have not sent will never come.

    Bills are then complete without it. NODE is a name as `usage` gives it, a list such as
    gpu[01-04], or a pattern such as 'spot-*'. Silent nodes are retired, and the losses of all are
    accepted. A node that reports stays as it is, and so does one that returns.
    """
    settings = load_settings(flags)
    if not settings.url:
        raise click.UsageError("give the fleet service's address as --url")
    if undo and silent_for is not None:
        raise click.UsageError("--silent-for cannot go with --undo")
    seconds = 0 if silent_for is None else seconds_of("--silent-for", silent_for)
    try:
        names = [name for each in nodes for name in expanded(clean(each))]
        order = msgspec.convert(
            {"nodes": names, "silent_seconds": seconds, "undo": undo}, Retirement
        )
    except (SettingsError, msgspec.ValidationError) as error:
        raise click.UsageError(f"NODE: {str(error).removeprefix('url: ')}") from None
    try:
        done = clean(event_loop.run(RemoteExporter(settings.url, settings.remote).retire(order)))
    except HistoryError as error:
        raise click.ClickException(str(error)) from None
    for name in done.nodes:
        click.echo(f"{name} is {'no longer ' * undo}retired")
    for words in done.losses:
        click.echo(f"{'no longer ' * undo}accepted: {words}")
    if done.unknown:
        raise click.ClickException(f"the service knows no node {', '.join(done.unknown):.500}")
    if not done.nodes and not done.losses:
        click.echo("nothing has changed" if undo else "none of these is silent or has a new loss")
