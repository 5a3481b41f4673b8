"""`rocm-exporter usage`."""

import datetime
import math
from collections.abc import Sequence

import click
import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.cli.options import load_settings, setting_flags
from rocm_exporter.cli.period import in_words, parse_time
from rocm_exporter.cli.usage_sources import ask_exporters, ask_store, urls_in
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.merge import Prices, UsageReport, distinct, merge
from rocm_exporter.reports.query import KEYS, GroupKey, UsageQuery
from rocm_exporter.views.usage import as_csv, job_report, notes, table

USUAL_PERIOD, WHOLE_STORE = "30d", "1970-01-02"


def _price(_: click.Context, option: click.Parameter, value: float | None) -> float | None:
    if value is not None and not (math.isfinite(value) and value >= 0):
        raise click.BadParameter("expected a number of 0 or more", param=option)
    return value


@click.command()
@click.option("--since", metavar="TIME", help="As 2026-12-01, 30d or an ISO time. [default: 30d]")
@click.option("--until", metavar="TIME", default="now", help="The period ends just before this.")
@click.option("--by", type=click.Choice(KEYS, case_sensitive=False), help="[default: container]")
@click.option("--job", metavar="ID", help="Report on one Slurm job, or an array.")
@click.option(
    "--format", "form", type=click.Choice(["table", "csv", "json"], False), default="table"
)
@click.option("--gpu-hour-price", type=float, callback=_price, help="Of a GPU-hour that is held.")
@click.option("--kwh-price", type=float, callback=_price, help="Of a kWh.")
@click.option("--url", "urls", multiple=True, help="Ask this exporter. Give it for each node.")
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
    by: GroupKey | None,
    job: str | None,
    form: str,
    gpu_hour_price: float | None,
    kwh_price: float | None,
    urls: Sequence[str],
    url_files: Sequence[str],
    **flags: str | None,
) -> None:
    """Sum who held and used the GPUs, and what that costs.

    A time with no zone is in this machine's, which TZ sets.
    """
    settings, now = load_settings(flags), datetime.datetime.now().astimezone()
    if job is not None and not job.strip():
        raise click.UsageError("--job: must not be empty")
    since = (WHOLE_STORE if job else USUAL_PERIOD) if since is None else since
    start, end = parse_time("--since", since, now), parse_time("--until", until, now)
    if start >= end:
        raise click.UsageError("--since must come before --until")
    query = UsageQuery(
        since=start.timestamp(),
        until=end.timestamp(),
        by=by or ("gpu" if job else "container"),
        job=(job or "").strip().removeprefix("job_"),
        namespace=settings.namespace or "",
        pod=settings.pod or "",
        container=settings.container or "",
    )
    urls = [*urls, *(url for path in url_files for url in urls_in(path))]
    if urls and flags["state_dir"]:
        raise click.UsageError("--state-dir cannot go with --url or --url-file")
    if not urls and settings.url and not flags["state_dir"]:
        urls = [settings.url]
    try:
        answers, failures = (
            ask_exporters(settings, query, urls) if urls else ([ask_store(settings, query)], {})
        )
    except HistoryError as error:
        raise click.ClickException(str(error)) from None
    nodes = distinct(answers)
    if repeats := len(answers) - len(nodes):
        click.echo(f"{repeats} of the addresses led to a node that was counted already", err=True)
    prices = Prices(gpu_hour_price, kwh_price)
    report = clean(merge(nodes, query, prices, in_words(start, end), failures))
    for why in report.unanswered.values():
        click.echo(f"rocm-exporter: no answer from {why}", err=True)
    if nodes and query.job and not report.job:
        raise click.ClickException(f"nothing is recorded of a job {query.job!r:.80} that had a GPU")
    if nodes:
        _print(report, form, query.job)
    if failures:
        raise click.exceptions.Exit(1)


def _print(report: UsageReport, form: str, job_id: str) -> None:
    if form == "json":
        click.echo(msgspec.json.encode(report))
    elif form == "csv":
        click.echo(as_csv(report).encode(), nl=False)
        click.echo("\n".join([f"The zone is {report.zone}.", *notes(report)]), err=True)
    elif report.job and report.by == "gpu":
        click.echo("\n".join(job_report(report, report.job, clean(job_id))))
    else:
        click.echo("\n".join(table(report)))
