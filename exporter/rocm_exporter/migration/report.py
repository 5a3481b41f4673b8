"""The report, as the data that `--format json` prints."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from rocm_exporter.migration.files import File
from rocm_exporter.migration.judge import Judged, Verdict
from rocm_exporter.migration.queries import Kind


class Entry(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: str
    line: int
    kind: Kind
    name: str
    query: str
    verdict: Verdict
    why: str
    reasons: tuple[str, ...]  # the parts of `why`
    routes: tuple[str, ...]
    rewritten: str | None = None
    is_partial: bool = False  # a part of it finds nothing

    @property
    def goes_silent(self) -> bool:
        return self.kind is Kind.ALERT and (
            self.is_partial or self.verdict in (Verdict.MECHANICAL, Verdict.BLOCKER)
        )


class Problem(msgspec.Struct, frozen=True):
    file: str
    why: str


class Report(msgspec.Struct, frozen=True, kw_only=True):
    readiness_percent: int | None  # None if no query is about GPUs
    counts: dict[Verdict, int]
    amd_prefixes: list[str]
    unknown_labels: list[str]
    unreadable: list[Problem]
    without_queries: list[str]
    queries: list[Entry]


def report(judged: Sequence[tuple[File, Judged]], read: Sequence[File]) -> Report:
    counts = Counter(each.verdict for _, each in judged)
    ready = counts[Verdict.AS_IS] + counts[Verdict.MECHANICAL]
    related = ready + counts[Verdict.BLOCKER]
    return Report(
        readiness_percent=100 * ready // related if related else None,  # so 100 means all
        counts={verdict: counts[verdict] for verdict in Verdict},
        amd_prefixes=_sorted(each.outcome.prefixes for _, each in judged),
        unknown_labels=_sorted(each.outcome.unknown_labels for _, each in judged),
        unreadable=[Problem(str(file.path), cause) for file in read for cause in file.problems],
        without_queries=[str(file.path) for file in read if not (file.queries or file.problems)],
        queries=[_entry(file, each) for file, each in judged],
    )


def _entry(file: File, judged: Judged) -> Entry:
    query, outcome, verdict = judged.query, judged.outcome, judged.verdict
    scrape = f"Scrape {' and '.join(f'`{route}`' for route in sorted(outcome.routes))}."
    notes = (*(f"A part finds nothing: {why}" for why in outcome.idle_parts), *outcome.notes)
    reasons = {
        Verdict.AS_IS: (scrape, *notes),
        Verdict.MECHANICAL: (*outcome.changes, scrape, *notes),
        Verdict.BLOCKER: outcome.blockers,
        Verdict.UNRELATED: outcome.notes or ("It uses no GPU exporter's metric.",),
    }[verdict]
    return Entry(
        file=str(file.path),
        line=query.scalar.line,
        kind=query.setting.kind,
        name=query.setting.name,
        query=query.scalar.value,
        verdict=verdict,
        why=" ".join(reasons),
        reasons=reasons,
        routes=() if verdict is Verdict.BLOCKER else tuple(sorted(outcome.routes)),
        rewritten=judged.rewritten if verdict is Verdict.MECHANICAL else None,
        is_partial=bool(outcome.idle_parts),
    )


def _sorted(groups: Iterable[Iterable[str]]) -> list[str]:
    return sorted({word for group in groups for word in group})
