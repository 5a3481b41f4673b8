"""`rocm-exporter reliability`."""

import datetime

import click
import msgspec

from rocm_exporter._helpers.text import escaped
from rocm_exporter.cli import event_loop
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.period import check_zone, parse_time
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.fleet.database.transaction import FleetDatabaseError
from rocm_exporter.fleet.faults.one_node import read_faults, reliability_of
from rocm_exporter.fleet.faults.reliability import NoSuchNodeError, ReliabilityQuery
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.reliability import MAX_ROWS, USUAL_ROWS, Reliability
from rocm_exporter.settings import OFF, ServeSettings
from rocm_exporter.sources.remote import RemoteExporter
from rocm_exporter.sources.tenant import TenantFilter
from rocm_exporter.store.damaged_reads import read_or_salvage
from rocm_exporter.views.reliability import as_csv, tables


@click.command()
@click.option(
    "--since", metavar="TIME", default="30d", help="As 2026-12-01 or an ISO time. [default: 30d]"
)
@click.option("--until", metavar="TIME", default="now", help="The period ends just before this.")
@click.option("--node", default="", metavar="NAME", help="Count only this node.")
@click.option("--cluster", default="", metavar="NAME", help="Count only this cluster.")
@click.option(
    "--limit",
    type=click.IntRange(1, MAX_ROWS),
    default=USUAL_ROWS,
    help=f"List this many boards and nodes. [default: {USUAL_ROWS}]",
)
@click.option(
    "--format", "form", type=click.Choice(["table", "csv", "json"], False), default="table"
)
@setting_flags("state_dir", "url")
def reliability(
    since: str, until: str, node: str, cluster: str, limit: int, form: str, **flags: str | None
) -> None:
    """Rank boards and nodes by their faults.

    It also gives faults per 1,000 GPU-days by model, firmware and reason. It asks the fleet
    service at --url, or else reads this node's store.
    """
    check_zone()
    if flags["state_dir"] and flags["url"] is None:  # the flag outranks a url in the config
        flags["url"] = OFF
    settings, now = load_settings(flags), datetime.datetime.now().astimezone()
    if TenantFilter.of(settings):
        raise click.UsageError("reliability is about whole nodes, and takes no tenant's filter")
    start, end = parse_time("--since", since, now), parse_time("--until", until, now)
    if start >= end:
        raise click.UsageError("--since must come before --until")
    query = ReliabilityQuery(
        start.timestamp(), end.timestamp(), node.strip(), cluster.strip(), limit
    )
    try:
        report = _ask(settings, query)
    except (HistoryError, FleetDatabaseError, NoSuchNodeError) as error:
        raise click.ClickException(str(error)) from None
    for words in report.missing:
        click.echo(f"rocm-exporter: {words}", err=True)
    if form == "csv":
        click.echo(as_csv(report).encode(), nl=False)
    else:
        click.echo(msgspec.json.encode(report) if form == "json" else "\n".join(tables(report)))
    if not report.complete:
        raise click.exceptions.Exit(1)


def _ask(settings: ServeSettings, query: ReliabilityQuery) -> Reliability:
    if settings.url:
        parameters = {name: str(value) for name, value in query._asdict().items()}
        service = RemoteExporter(settings.url, settings.remote)
        return event_loop.run(service.fetch_reliability(parameters))
    found = read_or_salvage(store_folder(settings), lambda folder: read_faults(folder, query.since))
    return event_loop.run(reliability_of(*found, query._replace(node=escaped(query.node))))
