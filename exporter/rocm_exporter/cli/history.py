"""`rocm-exporter history`."""

import datetime

import click
import msgspec

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.one_snapshot import NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.period import check_zone, parse_time
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.history.report import THE_FLEET, History, HistoryError, narrowed, since_time
from rocm_exporter.settings import OFF, ServeSettings
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.store.damaged_reads import read_or_salvage
from rocm_exporter.store.queries import read_history
from rocm_exporter.views.history import listing, ticket


@click.command()
@click.argument("gpu", metavar="[GPU|NIC]", required=False)
@click.option("--since", metavar="TIME", help="Leave out what ended before, as 2026-12-01 or 7d.")
@click.option("--node", metavar="NAME", help="Of a fleet service's nodes, ask about this one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@setting_flags("state_dir", "url")
def history(
    gpu: str | None, since: str | None, node: str | None, as_json: bool, **flags: str | None
) -> None:
    """List past findings and events.

    GPU is an address, a serial or an index. With one, it prints that board's record, ready for a
    vendor's ticket. With a NIC's name, as mlx5_0, it lists that NIC's findings. With a fleet
    service as --url, it follows a serial through every node.
    """
    if flags["state_dir"] and flags["url"] is None:  # the flag outranks a url in the config
        flags["url"] = OFF
    settings = load_settings(flags)
    start, asked = 0.0, {} if node is None else {"node": node.strip()}
    if since is not None:
        check_zone()
        start = parse_time("--since", since, datetime.datetime.now().astimezone()).timestamp()
        asked["since"] = str(start)
    try:
        if tenant := TenantFilter.of(settings):
            found = narrowed(
                tenant.history(_read(settings, None, asked), take_snapshot(settings)), gpu
            )
        else:
            found = _read(settings, gpu, asked)
    except (HistoryError, NoSnapshotError) as error:
        raise click.ClickException(str(error)) from None
    if node is not None and found.hostname not in (node.strip(), THE_FLEET):
        raise click.UsageError("--node needs a fleet service as --url")
    found = found if since is None else since_time(found, start)
    if found.reduced:
        click.echo(found.reduced.note, err=True)
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        click.echo("\n".join(listing(found) if gpu is None else ticket(found)))


def _read(settings: ServeSettings, gpu: str | None, asked: dict[str, str]) -> History:
    """Only a fleet service heeds `asked`."""
    if not settings.url:
        return read_or_salvage(store_folder(settings), lambda folder: read_history(folder, gpu))
    from rocm_exporter.sources.remote import RemoteExporter

    return event_loop.run(RemoteExporter(settings.url, settings.remote).fetch_history(gpu, asked))
