"""`rocm-exporter status`."""

import asyncio
import contextlib
import logging
from collections.abc import Callable

import click
import msgspec
from rich.console import Console
from rich.live import Live
from rich.text import Text

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.one_snapshot import READING_FLAGS, NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, open_source, setting_flags
from rocm_exporter.cli.status_lines import render
from rocm_exporter.cli.terminal import show
from rocm_exporter.model import Snapshot
from rocm_exporter.settings import ServeSettings
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.views.node import overview


@click.command()
@click.option("--watch", is_flag=True, help="Keep showing each new sample.")
@click.option("--json", "as_json", is_flag=True, help="Print the snapshot as one line of JSON.")
@setting_flags(*READING_FLAGS, "interval")
def status(watch: bool, as_json: bool, **flags: str | None) -> None:
    """Show the GPUs, their health, and the containers and processes on them.

    With --url it asks a running exporter, which shows processes only to root or for its token.
    """
    settings, console = load_settings(flags), Console()
    tenant = TenantFilter.of(settings)

    def lines_of(snapshot: Snapshot) -> list[Text]:
        return list(render(console, overview(snapshot, tenant.selection if tenant else None)))

    def print_one(snapshot: Snapshot) -> None:
        if as_json:
            click.echo(msgspec.json.encode(snapshot))
        else:
            show(console, [*lines_of(snapshot), *([Text()] if watch else [])])

    if not watch:
        try:
            print_one(take_snapshot(settings, any_part=True))
        except NoSnapshotError as error:
            raise click.ClickException(str(error)) from None
    elif as_json or not console.is_terminal:
        event_loop.run_until_stopped(_watch(settings, print_one))
    else:
        with Live(console=console, screen=True, auto_refresh=False) as live:

            def redraw(snapshot: Snapshot) -> None:
                lines = lines_of(snapshot)
                if (hidden := len(lines) - console.height + 1) > 1:
                    lines[-hidden:] = [Text(f"... and {hidden} more lines", "dim")]
                live.update(Text("\n", no_wrap=True).join(lines), refresh=True)

            event_loop.run_until_stopped(_watch(settings, redraw))


async def _watch(settings: ServeSettings, display: Callable[[Snapshot], None]) -> None:
    logging.getLogger("rocm_exporter").setLevel(logging.CRITICAL)  # the output says it all
    async with open_source(settings) as source:
        while True:
            seen = source.snapshot.sequence
            # With no new sample, the last is shown again as it ages.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(2 * settings.interval):
                    async for snapshot in source:
                        if snapshot.sequence != seen:
                            break
            display(source.snapshot)
