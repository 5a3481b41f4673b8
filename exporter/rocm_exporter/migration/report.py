"""The report, as the data that `--format json` prints."""

from collections import Counter
from collections.abc import Iterable, Sequence

import msgspec

from rocm_exporter.migration.files import QueryFile
from rocm_exporter.migration.profiles import GpuProfile
from rocm_exporter.migration.queries import QueryKind
from rocm_exporter.migration.query_checker import CheckedQuery, QueryVerdict


class QueryReport(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    file: str
    line: int
    kind: QueryKind
    name: str
    query: str
    verdict: QueryVerdict
    why: str
    reasons: tuple[str, ...]  # the parts of `why`
    routes: tuple[str, ...]
    rewritten: str | None = None
    is_partial: bool = False  # a part of it finds nothing
    is_silent_on_partitions: bool = False  # though it works on the GPUs that were named
    false_alarms: tuple[str, ...] = ()  # why an alert fires on a healthy GPU

    @property
    def goes_silent(self) -> bool:
        return self.kind is QueryKind.ALERT and (
            self.is_partial or self.verdict in (QueryVerdict.MECHANICAL, QueryVerdict.BLOCKER)
        )


class FileProblem(msgspec.Struct, frozen=True):
    file: str
    why: str


class MigrationReport(msgspec.Struct, frozen=True, kw_only=True):
    gpus: dict[str, str]  # each profile that it was judged for, and its model
    gpus_assumed: bool  # none was named
    readiness_percent: int | None  # None if no query is about GPUs
    counts: dict[QueryVerdict, int]
    amd_prefixes: list[str]
    unknown_labels: list[str]
    unreadable: list[FileProblem]
    without_queries: list[str]
    queries: list[QueryReport]


def report(
    judged: Sequence[tuple[QueryFile, CheckedQuery]],
    read: Sequence[QueryFile],
    gpus: Sequence[GpuProfile],
    gpus_assumed: bool,
) -> MigrationReport:
    counts = Counter(each.verdict for _, each in judged)
    ready = counts[QueryVerdict.AS_IS] + counts[QueryVerdict.MECHANICAL]
    related = ready + counts[QueryVerdict.BLOCKER]
    return MigrationReport(
        gpus={gpu.name: gpu.title.partition(" ")[2] for gpu in gpus},
        gpus_assumed=gpus_assumed,
        readiness_percent=100 * ready // related if related else None,  # so 100 means all
        counts={verdict: counts[verdict] for verdict in QueryVerdict},
        amd_prefixes=_sorted(each.outcome.prefixes for _, each in judged),
        unknown_labels=_sorted(each.outcome.unknown_labels for _, each in judged),
        unreadable=[FileProblem(str(file.path), cause) for file in read for cause in file.problems],
        without_queries=[str(file.path) for file in read if not (file.queries or file.problems)],
        queries=[_entry(file, each) for file, each in judged],
    )


def _entry(file: QueryFile, judged: CheckedQuery) -> QueryReport:
    query, outcome, verdict = judged.query, judged.outcome, judged.verdict
    scrape = f"Scrape {' and '.join(f'`{route}`' for route in sorted(outcome.routes))}."
    is_live_alert = query.setting.kind is QueryKind.ALERT and not outcome.blockers
    false_alarms = outcome.false_alarms if is_live_alert else ()
    notes = (
        *false_alarms,
        *(f"A part finds nothing: {why}" for why in outcome.idle_parts),
        *(f"If you partition: {why}" for why in outcome.if_partitioned),
        *outcome.notes,
    )
    reasons = {
        QueryVerdict.AS_IS: (scrape, *notes),
        QueryVerdict.MECHANICAL: (*outcome.changes, scrape, *notes),
        QueryVerdict.BLOCKER: outcome.blockers,
        QueryVerdict.UNRELATED: outcome.notes or ("It uses no GPU exporter's metric.",),
    }[verdict]
    return QueryReport(
        file=str(file.path),
        line=query.scalar.line,
        kind=query.setting.kind,
        name=query.setting.name,
        query=query.scalar.value,
        verdict=verdict,
        why=" ".join(reasons),
        reasons=reasons,
        routes=() if verdict is QueryVerdict.BLOCKER else tuple(sorted(outcome.routes)),
        rewritten=judged.rewritten if verdict is QueryVerdict.MECHANICAL else None,
        is_partial=bool(outcome.idle_parts),
        is_silent_on_partitions=is_live_alert and bool(outcome.if_partitioned),
        false_alarms=false_alarms,
    )


def _sorted(groups: Iterable[Iterable[str]]) -> list[str]:
    return sorted({word for group in groups for word in group})
