"""The report of `migrate`, as lines of text."""

import difflib
import itertools
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rocm_exporter.migration.names import shown
from rocm_exporter.migration.query_checker import QueryVerdict
from rocm_exporter.migration.report import MigrationReport, QueryReport

WIDTH = 100
LONGEST_QUERY_SHOWN = 400
_TITLES = {
    QueryVerdict.BLOCKER: "Blocker",
    QueryVerdict.MECHANICAL: "Mechanical",
    QueryVerdict.AS_IS: "As it is",
}
_SILENT = {
    QueryVerdict.BLOCKER: "blocked",
    QueryVerdict.MECHANICAL: "until it is rewritten",
    QueryVerdict.AS_IS: "in part",
}


def lines(report: MigrationReport) -> Iterator[str]:
    yield from _summary(report)
    for file, entries in itertools.groupby(report.queries, lambda entry: entry.file):
        if related := [entry for entry in entries if entry.verdict in _TITLES]:
            yield from ("", file)
            yield from _findings(related)


def _summary(report: MigrationReport) -> Iterator[str]:
    counts = report.counts
    models = ", ".join(f"{model} (--gpu {name})" for name, model in report.gpus.items())
    yield f"Judged for: {models}." + " None was named; give yours with --gpu." * report.gpus_assumed
    if report.readiness_percent is None:
        yield "Readiness: no query is about GPUs."
    else:
        related = sum(counts[verdict] for verdict in _TITLES)
        yield (
            f"Readiness: {100 * counts[QueryVerdict.AS_IS] // related} % of the GPU queries work "
            f"as they are, and {report.readiness_percent} % once rewritten."
        )
    yield (
        f"  {counts[QueryVerdict.AS_IS]} as it is, {counts[QueryVerdict.MECHANICAL]} mechanical, "
        f"{counts[QueryVerdict.BLOCKER]} blocked; {counts[QueryVerdict.UNRELATED]} unrelated"
    )
    yield from _alert_sections(report.queries)
    unreadable = [f"{problem.file}: {problem.why}" for problem in report.unreadable]
    yield from _section("Could not be read, and are not counted:", unreadable)
    yield from _section("No queries were found in:", report.without_queries)
    labels = " ".join(f"--target-label {shown(label)}" for label in report.unknown_labels)
    yield from _section(
        "If your scrape adds these labels, run again with:", [labels] * bool(labels)
    )
    if len(report.amd_prefixes) > 1:
        prefixes = [prefix or "(none)" for prefix in report.amd_prefixes]
        yield from _section("An exporter has one `amd_prefix`, and these are in use:", prefixes)


def _alert_sections(entries: Sequence[QueryReport]) -> Iterator[str]:
    def named(entry: QueryReport) -> str:
        return f"{entry.name} ({entry.file}:{entry.line})"

    silent = [f"{named(e)}: {_SILENT[e.verdict]}" for e in entries if e.goes_silent]
    yield from _section("Alerts that would go silent on AMD nodes:", silent)
    noisy = [named(entry) for entry in entries if entry.false_alarms]
    yield from _section("Alerts that would fire on a healthy GPU:", noisy)
    whole_only = [named(entry) for entry in entries if entry.is_silent_on_partitions]
    yield from _section("Alerts that would stop working if you partitioned the GPUs:", whole_only)


def _section(title: str, rows: Sequence[str]) -> Iterator[str]:
    if rows:
        yield from ("", title, *(f"  {row}" for row in rows))


def _findings(entries: Sequence[QueryReport]) -> Iterator[str]:
    """The worst first. Queries with the same reasons share them."""
    for verdict, title in _TITLES.items():
        by_reasons = defaultdict(list)
        for entry in entries:
            if entry.verdict is verdict:
                by_reasons[entry.reasons].append(entry)
        for reasons, alike in by_reasons.items():
            starts = itertools.chain([f"  {title}: "], itertools.repeat(" " * (len(title) + 4)))
            for start, reason in zip(starts, reasons, strict=False):
                yield from _wrapped(start, reason)
            for entry in alike:
                yield f"    line {entry.line}, {entry.kind} {entry.name}".rstrip()
                yield from (f"      {line}" for line in _query_lines(entry))


def _query_lines(entry: QueryReport) -> Sequence[str]:
    if entry.verdict is QueryVerdict.BLOCKER:
        cut = " ..." if len(entry.query) > LONGEST_QUERY_SHOWN else ""
        return (entry.query[:LONGEST_QUERY_SHOWN] + cut).replace("\t", " ").strip().splitlines()
    before, after = (
        text.replace("\t", " ").strip().splitlines()
        for text in (entry.query, entry.rewritten or entry.query)
    )
    diff = list(difflib.unified_diff(before, after, n=1, lineterm=""))[2:]
    return [f"{line[0]} {line[1:]}" for line in diff if not line.startswith("@@")]


def _wrapped(start: str, text: str) -> list[str]:
    return textwrap.wrap(
        text,
        WIDTH,
        initial_indent=start,
        subsequent_indent=" " * len(start),
        break_long_words=False,
        break_on_hyphens=False,
    )
