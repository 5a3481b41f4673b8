"""`rocm-exporter migrate`."""

import importlib.util
import json
import os
from collections.abc import Sequence
from pathlib import Path

import click
import msgspec

from rocm_exporter._helpers.text import clean
from rocm_exporter.migration.profiles import DEFAULT_PROFILE, profiles_named
from rocm_exporter.simulator.profiles import PROFILES

READY, BLOCKED, INCOMPLETE = 0, 1, 2


@click.command()
@click.argument("paths", metavar="PATH...", nargs=-1, required=True, type=Path)
@click.option(
    "--gpu",
    "gpu_names",
    type=click.Choice(list(PROFILES), case_sensitive=False),
    multiple=True,
    help=f"A model of GPU that you run. Give it once for each.  [default: {DEFAULT_PROFILE}]",
)
@click.option(
    "--format", "form", type=click.Choice(["text", "json"]), default="text", show_default=True
)
@click.option(
    "--write",
    "folder",
    type=click.Path(file_okay=False, path_type=Path),
    metavar="DIR",
    help="Write copies there, with the mechanical changes made.",
)
@click.option(
    "--target-label",
    "target_labels",
    metavar="NAME",
    multiple=True,
    help="A label that your scrape adds to our series. Give it once for each.",
)
def migrate(
    paths: Sequence[Path],
    gpu_names: Sequence[str],
    form: str,
    folder: Path | None,
    target_labels: Sequence[str],
) -> int:
    """Say which of your dashboards and alerts will work.

    PATH is a Grafana dashboard, a Prometheus rule file, a Kubernetes manifest with either, or a
    folder of them. None is changed. It exits 1 if there is a blocker or an alert that is yet to be
    rewritten, or else 2 if a file cannot be read.
    """
    if not importlib.util.find_spec("promql_parser"):
        raise click.UsageError("migrate: install rocm-exporter with its `migrate` extra")
    from rocm_exporter.migration.copies import WriteError, write_copies
    from rocm_exporter.migration.files import SUFFIXES, read_all
    from rocm_exporter.migration.query_checker import QueryVerdict, check_queries
    from rocm_exporter.migration.report import report
    from rocm_exporter.migration.report_text import lines

    if folder and os.path.realpath(folder) in map(os.path.realpath, paths):
        raise click.UsageError(f"--write {folder}: that is an input; give another folder")
    read = list(read_all(paths, but=folder))
    if not read:
        raise click.UsageError(f"found no file whose name ends in {', '.join(SUFFIXES)}")
    files = [file for file in read if file.queries]
    gpus = profiles_named(gpu_names or [DEFAULT_PROFILE])
    queries = [query for file in files for query in file.queries]
    judged = check_queries(queries, gpus, target_labels)
    entries = [(file, judged[query]) for file in files for query in file.queries]
    found = report(entries, read, gpus, gpus_assumed=not gpu_names)
    if form == "json":
        click.echo(json.dumps(msgspec.to_builtins(found), indent=2))  # it escapes what is no UTF-8
    else:
        click.echo("\n".join(map(clean, lines(found))))
    if folder:
        try:
            write_copies(files, judged, paths, folder)
        except (WriteError, OSError) as error:
            raise click.UsageError(f"--write: {error}") from None
    waits = any(e.goes_silent and e.verdict is QueryVerdict.MECHANICAL for e in found.queries)
    if found.counts[QueryVerdict.BLOCKER] or (waits and not folder):
        return BLOCKED
    return INCOMPLETE if found.unreadable or not files else READY
