"""Gets the answers for `usage`: from this node's store, or from many exporters."""

import asyncio
import sys
import time
from collections.abc import Iterable, Sequence

import click

from rocm_exporter.cli import event_loop
from rocm_exporter.cli.stored import store_folder
from rocm_exporter.hardware.procfs import read_boot_id
from rocm_exporter.history.report import HistoryError
from rocm_exporter.reports.keys import RECORD
from rocm_exporter.reports.overlap import find_overlap, without_overlap
from rocm_exporter.reports.query import NodeUsage, UsageQuery
from rocm_exporter.settings import ServeSettings, SettingsError
from rocm_exporter.slurm.job_reader import JobReader
from rocm_exporter.sources.addresses import MAX_ADDRESSES, expanded
from rocm_exporter.store.damaged_reads import read_or_salvage
from rocm_exporter.store.database import explaining
from rocm_exporter.store.usage_queries import read_usage

AT_ONCE = 32
MAX_FILE_BYTES = 4 << 20
PROGRESS_SECONDS = 2  # between lines, where they cannot be redrawn


def ask_store(settings: ServeSettings, query: UsageQuery) -> NodeUsage:
    """Raises HistoryError."""
    folder = store_folder(settings, or_has_jobs=bool(query.job))
    with explaining(folder):
        reader = JobReader(folder, settings.sysfs, read_boot_id(settings.procfs))
        jobs = reader.jobs(time.monotonic()) if query.job else None
    return read_or_salvage(folder, lambda readable: read_usage(readable, query, jobs=jobs or ()))


def urls_in(path: str) -> list[str]:
    """One to a line. `#` starts a comment, and `-` is standard input."""
    try:
        with click.open_file(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingsError(f"--url-file {path}: {error.strerror}") from None
    except UnicodeError:
        raise SettingsError(f"--url-file {path}: not UTF-8 text") from None
    urls = [url for line in text.splitlines() for url in line.partition("#")[0].split()]
    if len(text) > MAX_FILE_BYTES or len(urls) > MAX_ADDRESSES:
        limits = f"{MAX_FILE_BYTES >> 20} MiB or {MAX_ADDRESSES} addresses"
        raise SettingsError(f"--url-file {path}: has more than {limits}")
    if not urls:
        raise SettingsError(f"--url-file {path}: has no address")
    return urls


def ask_exporters(
    settings: ServeSettings, query: UsageQuery, urls: Iterable[str]
) -> tuple[list[NodeUsage], dict[str, str]]:
    """One answer for each node, with no row in two, and for each exporter that gave none, why."""
    addresses = list(dict.fromkeys(address for url in urls for address in expanded(url)))
    answers, failures = _ask_each(settings, query, addresses)
    if len(addresses) > 1 and (fleets := [url for url in answers if answers[url].fleet]):
        raise SettingsError(
            f"url: {fleets[0]} is a fleet service; ask it alone, or some use would count twice"
        )
    overlap = find_overlap(answers, query)
    nodes = [answers[address] for address in overlap.apart]
    if repeats := len(answers) - len(overlap.apart) - len(overlap.to_compare):
        click.echo(f"{repeats} of the addresses led to a node that was counted already", err=True)
    if count := len(overlap.to_compare):
        click.echo(f"{count} of the addresses may have the same rows, and are compared", err=True)
        answers, refusals = _ask_each(settings, query.with_key(RECORD), overlap.to_compare)
        nodes += without_overlap(answers)
        for address, why in refusals.items():
            failures[address] = f"{why} (it has another address's store, and had to be compared)"
    return nodes, dict(sorted(failures.items()))


def _ask_each(
    settings: ServeSettings, query: UsageQuery, urls: Sequence[str]
) -> tuple[dict[str, NodeUsage], dict[str, str]]:
    from rocm_exporter.sources.remote import RemoteExporter
    from rocm_exporter.sources.usage_pages import fetch_whole_usage

    exporters = {}
    for url in urls:
        try:
            exporters[url] = RemoteExporter(url, settings.remote)
        except SettingsError as error:
            raise SettingsError(f"{error}, for {url.rpartition('@')[2]!r:.80}") from None
    answers: dict[str, NodeUsage] = {}
    failures: dict[str, str] = {}
    progress = _ProgressLine(urls)

    async def ask(url: str, turns: asyncio.Semaphore) -> None:
        async with turns:
            try:
                answers[url] = await fetch_whole_usage(exporters[url], query)
            except HistoryError as error:
                failures[url] = str(error)
        progress.show(len(answers), len(failures))

    async def ask_all() -> None:
        turns = asyncio.Semaphore(AT_ONCE)
        await asyncio.gather(*(ask(url, turns) for url in urls))

    event_loop.run(ask_all())
    return {url: answers[url] for url in urls if url in answers}, failures


class _ProgressLine:
    """On standard error, and only for several exporters."""

    def __init__(self, urls: Sequence[str]) -> None:
        self._count, self._shown_at = len(urls), time.monotonic()

    def show(self, answered: int, failed: int) -> None:
        is_last, is_terminal = answered + failed == self._count, sys.stderr.isatty()
        is_due = is_last or is_terminal or time.monotonic() - self._shown_at >= PROGRESS_SECONDS
        if self._count > 1 and is_due:
            words = f"{answered} of {self._count} exporters have answered, and {failed} failed"
            click.echo("\r" * is_terminal + words, err=True, nl=is_last or not is_terminal)
            self._shown_at = time.monotonic()
