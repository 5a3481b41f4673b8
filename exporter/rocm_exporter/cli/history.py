"""`rocm-exporter history`."""

import click
import msgspec

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.one_snapshot import NoSnapshotError, take_snapshot
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.history.report import History, HistoryError, narrowed
from rocm_exporter.settings import OFF, ServeSettings
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.store.damaged_reads import read_or_salvage
from rocm_exporter.store.queries import read_history
from rocm_exporter.views.history import listing, ticket


@click.command()
@click.argument("gpu", metavar="[GPU|NIC]", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@setting_flags("state_dir", "url")
def history(gpu: str | None, as_json: bool, **flags: str | None) -> None:
    """List past findings and events.

    GPU is an address, a serial or an index. With one, it prints that board's record, ready for a
    vendor's ticket. With a NIC's name, as mlx5_0, it lists that NIC's findings.
    """
    if flags["state_dir"] and flags["url"] is None:  # the flag outranks a url in the config
        flags["url"] = OFF
    settings = load_settings(flags)
    try:
        if tenant := TenantFilter.of(settings):
            found = narrowed(tenant.history(_read(settings, None), take_snapshot(settings)), gpu)
        else:
            found = _read(settings, gpu)
    except (HistoryError, NoSnapshotError) as error:
        raise click.ClickException(str(error)) from None
    if found.reduced:
        click.echo(found.reduced.note, err=True)
    if as_json:
        click.echo(msgspec.json.encode(found))
    else:
        click.echo("\n".join(listing(found) if gpu is None else ticket(found)))


def _read(settings: ServeSettings, gpu: str | None) -> History:
    if not settings.url:
        return read_or_salvage(store_folder(settings), lambda folder: read_history(folder, gpu))
    from rocm_exporter.sources.remote import RemoteExporter

    return event_loop.run(RemoteExporter(settings.url, settings.remote).fetch_history(gpu))
