"""`rocm-exporter usage`."""

import datetime
import re
from collections.abc import Sequence

import click
import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.period import check_zone, in_words, parse_time
from rocm_exporter.cli.usage_options import parse_filters, parse_keys, parse_prices
from rocm_exporter.cli.usage_sources import ask_exporters, ask_store, urls_in
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.days import DAY, local_utc_offsets
from rocm_exporter.reports.keys import ANY_LABEL, KEYS
from rocm_exporter.reports.merge import UsageReport, merge, question_for_nodes
from rocm_exporter.reports.prices import PriceError
from rocm_exporter.reports.query import UsageQuery
from rocm_exporter.usage.clock import LONGEST_LEAD_SECONDS
from rocm_exporter.views.job_report import job_reports
from rocm_exporter.views.usage import as_csv, csv_notes, table

USUAL_PERIOD, WHOLE_STORE = "30d", "1970-01-02"


@click.command()
@click.option("--since", metavar="TIME", help="As 2026-12-01, 30d or an ISO time. [default: 30d]")
@click.option("--until", metavar="TIME", default="now", help="The period ends just before this.")
@click.option(
    "--by",
    metavar="KEY[,KEY...]",
    help=f"From {', '.join(KEYS)}, {ANY_LABEL}. [default: container]",
)
@click.option(
    "--where",
    "conditions",
    metavar="KEY=VALUE",
    multiple=True,
    help="Count only this. It can be given several times.",
)
@click.option("--job", metavar="ID", help="Report on one Slurm job, or an array.")
@click.option("--workload", metavar="NAMESPACE/NAME", help="Report on one Kubernetes workload.")
@click.option(
    "--format", "form", type=click.Choice(["table", "csv", "json"], False), default="table"
)
@click.option(
    "--gpu-hour-price",
    "gpu_hour_prices",
    metavar="[MODEL=]X",
    multiple=True,
    help="Of a GPU-hour that is held. Give it for each model, such as MI300X=2.5.",
)
@click.option("--kwh-price", metavar="X", help="Of a kWh.")
@click.option(
    "--url",
    "urls",
    multiple=True,
    help="Ask this fleet service or exporter, or these exporters, such as gpu[01-04]. "
    "It can be given several times.",
)
@click.option(
    "--url-file",
    "url_files",
    metavar="FILE",
    multiple=True,
    help="Ask each exporter in this file, one to a line. It can be given several times.",
)
@setting_flags("state_dir")
def usage(
    since: str | None,
    until: str,
    by: str | None,
    conditions: Sequence[str],
    job: str | None,
    workload: str | None,
    form: str,
    gpu_hour_prices: Sequence[str],
    kwh_price: str | None,
    urls: Sequence[str],
    url_files: Sequence[str],
    **flags: str | None,
) -> None:
    """Sum who held and used the GPUs, and what that costs.

    A time with no zone is in this machine's, which TZ sets.
    """
    check_zone()
    settings, now = load_settings(flags), datetime.datetime.now().astimezone()
    if job is not None and not job.strip():
        raise click.UsageError("--job: must not be empty")
    if workload is not None and job is not None:
        raise click.UsageError("--workload cannot go with --job")
    if workload is not None and not re.fullmatch(r"[a-z0-9-]+/[!-.0-~]+", workload.strip()):
        raise click.UsageError(f"--workload: expected NAMESPACE/NAME, and not {workload!r:.80}")
    since = (WHOLE_STORE if job else USUAL_PERIOD) if since is None else since
    start, end = parse_time("--since", since, now), parse_time("--until", until, now)
    if start >= end:
        raise click.UsageError("--since must come before --until")
    # After its clock was set back, a node dates use ahead of it.
    lead = LONGEST_LEAD_SECONDS if job and end == now else 0
    query = UsageQuery(
        since=start.timestamp(),
        until=end.timestamp() + lead,
        by=("gpu" if job or workload else "container") if by is None else parse_keys(by),
        where=parse_filters(conditions),
        job=(job or "").strip().removeprefix("job_"),
        workload=(workload or "").strip(),
        namespace=settings.namespace or "",
        pod=settings.pod or "",
        container=settings.container or "",
    )
    if "day" in (*query.keys, *query.where):
        last = min(query.until, now.timestamp() + 366 * DAY)
        query = msgspec.structs.replace(query, utc_offsets=local_utc_offsets(query.since, last))
    prices = parse_prices(gpu_hour_prices, kwh_price)
    urls = [*urls, *(url for path in url_files for url in urls_in(path))]
    if urls and flags["state_dir"]:
        raise click.UsageError("--state-dir cannot go with --url or --url-file")
    if not urls and settings.url and not flags["state_dir"]:
        urls = [settings.url]
    question = question_for_nodes(query, prices)
    try:
        if urls:
            nodes, failures = ask_exporters(settings, question, urls)
        else:
            nodes, failures = [ask_store(settings, question)], {}
        report = clean(merge(nodes, query, prices, in_words(start, end), failures))
    except (HistoryError, PriceError) as error:
        raise click.ClickException(str(error)) from None
    for words in report.missing:
        click.echo(f"rocm-exporter: {words}", err=True)
    if query.job and not report.rows and report.complete:
        raise click.ClickException(f"nothing is recorded of a job {query.job!r:.80} that had a GPU")
    if query.workload and not report.rows and report.complete:
        raise click.ClickException(
            f"nothing is recorded of a workload {query.workload!r:.80} since {report.since}; "
            "only an exporter with --pod-metadata records them"
        )
    _print(report, form, query)
    if not report.complete:
        raise click.exceptions.Exit(1)


def _print(report: UsageReport, form: str, query: UsageQuery) -> None:
    if form == "json":
        click.echo(msgspec.json.encode(report))
    elif form == "csv":
        click.echo(as_csv(report).encode(), nl=False)
        click.echo("\n".join(csv_notes(report)), err=True)
    elif report.explanations:
        click.echo("\n".join(job_reports(report, clean(query.subject))))
    else:
        click.echo("\n".join(table(report)))
