"""Gives a query its verdict."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from enum import StrEnum
from typing import NamedTuple

from rocm_exporter.metrics.compat.amd_peer import AMD
from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.migration import grafana
from rocm_exporter.migration.labels import TARGET_LABELS
from rocm_exporter.migration.needs import Need, Needs, Purpose, needing
from rocm_exporter.migration.outcome import Outcome, blocked, noted, total
from rocm_exporter.migration.presence import selects_gpus, sensors_in
from rocm_exporter.migration.profiles import PARTITIONED, GpuProfile, profiles_named
from rocm_exporter.migration.promql import (
    MAX_LENGTH,
    OnlyVariablesError,
    ParsedQuery,
    ParseError,
    parse,
)
from rocm_exporter.migration.queries import FoundQuery, QueryKind
from rocm_exporter.migration.rewrite import NotMechanicalError, rewrite
from rocm_exporter.migration.scalars import Edit, edited, shifted
from rocm_exporter.migration.tracing import RecordingRule, Tracer

_COUNTED_TWICE = "It has both exporters' names. Scrape only one route, or a GPU may count twice."
_COVERED = "Another query of its panel is for your GPUs."


class QueryVerdict(StrEnum):
    AS_IS = "as_is"
    MECHANICAL = "mechanical"
    BLOCKER = "blocker"
    UNRELATED = "unrelated"


class CheckedQuery(NamedTuple):
    query: FoundQuery
    outcome: Outcome
    edits: tuple[Edit, ...] = ()  # of its text; none if it only waits for a rule to be rewritten

    @property
    def verdict(self) -> QueryVerdict:
        if self.outcome.blockers:
            return QueryVerdict.BLOCKER
        if self.outcome.changes:
            return QueryVerdict.MECHANICAL
        return QueryVerdict.AS_IS if self.outcome.routes else QueryVerdict.UNRELATED

    @property
    def rewritten(self) -> str:
        return edited(self.query.scalar.value, self.edits)


def check_queries(
    queries: Sequence[FoundQuery], gpus: Sequence[GpuProfile], target_labels: Collection[str]
) -> dict[FoundQuery, CheckedQuery]:
    """A panel may have a query for each model, as AMD's own do. Then one that works is enough."""
    checker = _QueryChecker(queries, gpus, target_labels)
    checked = {query: checker.check(query) for query in queries}
    covered = {
        _group_of(query)
        for query, each in checked.items()
        if query.setting.kind is QueryKind.PANEL
        and each.outcome.finds_series
        and selects_gpus(query.scalar.value)
    }
    return checked | {
        query: CheckedQuery(query, noted(*each.outcome.other_gpus, _COVERED))
        for query, each in checked.items()
        if each.outcome.other_gpus and _group_of(query) in covered
    }


class _QueryChecker:
    def __init__(
        self,
        queries: Sequence[FoundQuery],
        gpus: Sequence[GpuProfile],
        target_labels: Collection[str],
    ) -> None:
        """`queries` are all of the team's, since any may use another file's recording rule."""
        self._sensors: dict[object, frozenset[str]] = defaultdict(frozenset)
        for query in queries:
            self._sensors[_group_of(query)] |= sensors_in(query.scalar.value[:MAX_LENGTH])
        rules: dict[str, list[RecordingRule]] = {}
        for query in queries:
            if query.setting.kind is QueryKind.RECORDING:
                beside = self._sensors[_group_of(query)]
                rule = RecordingRule(query.scalar.value, query.setting.added_labels, beside)
                rules.setdefault(query.setting.name, []).append(rule)
        labels = (*TARGET_LABELS, *target_labels)
        self._tracers = [Tracer(rules, labels, gpu) for gpu in gpus]
        unnamed = {PARTITIONED.get(gpu.name, gpu.name) for gpu in gpus} - {g.name for g in gpus}
        self._if_partitioned = [Tracer(rules, labels, gpu) for gpu in profiles_named(unnamed)]

    def check(self, query: FoundQuery) -> CheckedQuery:
        setting, text = query.setting, query.scalar.value
        if not setting.speaks_promql:
            return CheckedQuery(query, noted("Its data source is not Prometheus."))
        if len(text) > MAX_LENGTH:
            return CheckedQuery(query, blocked(f"It is longer than {MAX_LENGTH:,} characters."))
        inner = (
            grafana.unwrap(text) if setting.kind is QueryKind.VARIABLE else grafana.Unwrapped(text)
        )
        needs = needing(setting.shown_labels, Purpose.SHOWS)
        if inner.listed_label:
            needs |= {Need(inner.listed_label, Purpose.LISTS)}
        outcome = self._with_each_value(inner.promql, query, needs)
        if outcome.blockers or not outcome.changes:
            return CheckedQuery(query, outcome)
        try:
            edits = self._edits(inner, query, needs)
        except NotMechanicalError as error:
            return CheckedQuery(query, Outcome(blockers=(*outcome.changes, str(error))) + outcome)
        return CheckedQuery(query, outcome, tuple(shifted(edits, inner.offset)))

    def _with_each_value(self, promql: str, query: FoundQuery, needs: Needs) -> Outcome:
        expansions = grafana.expansions(promql, query.setting.variables)
        if len(expansions) > grafana.MAX_EXPANSIONS:
            return blocked(f"Its variables have more than {grafana.MAX_EXPANSIONS} values.")
        return total(self._outcome(expansion, query, needs) for expansion in expansions)

    def _outcome(self, promql: str, query: FoundQuery, needs: Needs) -> Outcome:
        try:
            parsed = parse(promql)
        except OnlyVariablesError:
            return blocked("Its metric is in a variable with no set values.")
        except ParseError as error:
            why = f"It cannot be parsed as PromQL: {error}."
            return blocked(why) if self._tracers[0].may_be_about_gpus(promql) else noted(why)
        outcome = self._trace(parsed, query, needs)
        return outcome + noted(_COUNTED_TWICE) if _has_both_routes(outcome) else outcome

    def _trace(self, parsed: ParsedQuery, query: FoundQuery, needs: Needs) -> Outcome:
        """It must work on each of the team's GPUs that it is meant for, and on at least one."""
        parsed = parsed._replace(sensors_beside=self._sensors[_group_of(query)])
        outcomes = [tracer.trace(parsed, needs) for tracer in self._tracers]
        outcome = total([each for each in outcomes if not each.other_gpus] or outcomes)
        for tracer in self._if_partitioned if outcome.finds_series else ():
            if not (found := tracer.trace(parsed, needs)).other_gpus:
                outcome += Outcome(if_partitioned=found.blockers)
        return outcome

    def _edits(self, inner: grafana.Unwrapped, query: FoundQuery, needs: Needs) -> list[Edit]:
        """They are made in the text as it was typed, and count only if they leave nothing to do."""
        try:
            parsed = parse(inner.promql)
            edits = rewrite(parsed, self._trace(parsed, query, needs), inner.is_selector)
        except ParseError:
            edits = []
        left = self._with_each_value(edited(inner.promql, edits), query, needs)
        if left.blockers or left.renamed_labels or any(use.is_changed for use in left.uses):
            raise NotMechanicalError("It must be changed by hand, in the query or in a variable.")
        return edits


def _group_of(query: FoundQuery) -> object:
    """Queries that make up one picture, or one recorded series, may each be for one model."""
    setting = query.setting
    if setting.kind is QueryKind.RECORDING:
        return setting.name, frozenset(setting.added_labels.items())
    is_picture = setting.panel and setting.kind is QueryKind.PANEL  # an alert may use only one
    return setting.panel if is_picture else query


def _has_both_routes(outcome: Outcome) -> bool:
    return AMD.route in outcome.routes and DCGM.route in outcome.routes
