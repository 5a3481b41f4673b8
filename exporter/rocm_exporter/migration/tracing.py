"""Follows a query's tree, and the team's recording rules under it.

The labels that are needed go down the tree, and what was found comes back up.
"""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import promql_parser as tree

from rocm_exporter.metrics.compat.dcgm_peer import DCGM, PARTITION, WORKLOAD
from rocm_exporter.migration import functions, names, presence
from rocm_exporter.migration.flow import Flow, both, compared, either, unless
from rocm_exporter.migration.joins import Join
from rocm_exporter.migration.needs import Need, Needs, Purpose, dropping, less, needing, only
from rocm_exporter.migration.outcome import Outcome, blocked, total
from rocm_exporter.migration.profiles import PARTITIONS, SUBJECT_LABELS, GpuProfile
from rocm_exporter.migration.promql import (
    ParsedQuery,
    ParseError,
    VectorSelector,
    parse,
    tokens_of,
)
from rocm_exporter.migration.selector_checker import SelectorChecker, is_for_nvidia_only
from rocm_exporter.migration.values import COMPARISONS, Values

MAX_RULES_FOLLOWED = 300  # for one query; rules can ask each other for ever more labels
_DROP_LABELS = ("scalar", "absent", "absent_over_time")


class RecordingRule(NamedTuple):
    query: str
    added_labels: Mapping[str, str]
    sensors_beside: frozenset[str]

    def can_match(self, needs: Needs) -> bool:
        """As far as its own labels tell."""
        matchers, labels = filter(None, (need.matcher for need in needs)), self.added_labels
        return all(m.accepts(labels[m.label]) for m in matchers if m.label in labels)


class Tracer:
    """Judges for one model of GPU."""

    def __init__(
        self,
        rules: Mapping[str, Sequence[RecordingRule]],
        target_labels: Collection[str],
        gpu: GpuProfile,
    ) -> None:
        self._rules, self._target_labels, self._gpu = rules, target_labels, gpu
        self._followed: dict[tuple[str, Needs], Flow] = {}
        self._following: set[str] = set()
        self._allowance = 0

    def trace(self, query: ParsedQuery, needs: Needs) -> Outcome:
        self._allowance = MAX_RULES_FOLLOWED
        try:
            flow = self._flow(query, query.tree, needs)
        except RecursionError:
            self._following.clear()
            return blocked("It is nested too deeply to judge, with the rules that it uses.")
        return flow.outcome + Outcome(false_alarms=flow.false_alarms)

    def may_be_about_gpus(self, text: str) -> bool:
        """For a query that cannot be parsed."""
        waiting, seen = [text], set[str]()
        while waiting:
            tokens = tokens_of(waiting.pop())
            words = {word for token in tokens for word in re.findall(r"[\w:]+", token.text)} - seen
            seen |= words
            if any(names.meaning(word) for word in words if word not in self._rules):
                return True
            waiting += [rule.query for word in words for rule in self._rules.get(word, ())]
        return False

    def _flow(self, query: ParsedQuery, node: tree.Expr, needs: Needs) -> Flow:
        match node:
            case tree.VectorSelector() if node.name in query.selectors:  # else a keyword, as `by`
                return self._selector(query, query.selectors[node.name], needs)
            case tree.MatrixSelector():
                return self._flow(query, node.vector_selector, needs)
            case tree.NumberLiteral():
                return Flow(values=Values.of_number(node.val))
            case tree.ParenExpr() | tree.SubqueryExpr():
                return self._flow(query, node.expr, needs)
            case tree.UnaryExpr():
                flow = self._flow(query, node.expr, needs)
                return flow._replace(values=flow.values.combined("*", Values.of_number(-1)))
            case tree.AggregateExpr():
                return self._aggregate(query, node, needs)
            case tree.Call():
                return self._call(query, node, needs)
            case tree.BinaryExpr():
                return self._binary(query, node, needs)
        return Flow()

    def _selector(self, query: ParsedQuery, selector: VectorSelector, needs: Needs) -> Flow:
        if is_for_nvidia_only(selector):
            return Flow(is_nvidias=True)
        needs |= {Need(m.label, Purpose.SELECTS, m) for m in selector.matchers}
        if self._is_recorded(selector.name):
            return self._recorded(selector.name, needs)
        listed = [name for name in names.listed_by(selector) or () if self._is_recorded(name)]
        checker = SelectorChecker(query, needs, self._target_labels, self._gpu)
        outcome = checker.check(selector, but=listed)
        outcome += total(self._recorded(name, needs).outcome for name in listed)
        is_info = selector.name.endswith(("_info", "_labels"))  # always 1, for joins to multiply by
        unrecorded = Values.of_number(1) if is_info else Values()
        if not outcome.uses:
            return Flow(outcome, values=unrecorded)
        use = outcome.uses[0]
        series = [each.values for each in presence.series_of(use.served, needs, self._gpu)]
        is_one_metric = not (listed or outcome.uses[1:] or "." in selector.name_pattern)
        values = functools.reduce(Values.united, series) if series and is_one_metric else unrecorded
        labels = presence.uneven_labels(use.served, self._gpu)
        return Flow(outcome, labels, Values.of_number(0) if use.is_zero else values)

    def _is_recorded(self, name: str) -> bool:
        is_free = name in self._rules and name not in self._following
        return is_free and not isinstance(names.meaning(name), names.ServedMetric)

    def _recorded(self, name: str, needs: Needs) -> Flow:
        """Several rules may record one name: one for each make of GPU, or each kind of fault."""
        if (name, needs) not in self._followed:
            self._allowance -= 1
            if self._allowance < 0:
                raise RecursionError
            rules = [rule for rule in self._rules[name] if rule.can_match(needs)]
            are_alike = all(rule.added_labels == rules[0].added_labels for rule in rules)
            self._following.add(name)
            flows = [self._rule(name, rule, needs) for rule in rules or self._rules[name]]
            self._following.remove(name)
            choices = (flow._replace(is_condition=not are_alike) for flow in flows)
            self._followed[name, needs] = functools.reduce(either, choices)
        return self._followed[name, needs]

    def _rule(self, name: str, rule: RecordingRule, needs: Needs) -> Flow:
        try:
            query = parse(rule.query)._replace(sensors_beside=rule.sensors_beside)
        except ParseError:
            why = f"The rule for `{name}` cannot be parsed."
            return Flow(blocked(why) if self.may_be_about_gpus(rule.query) else Outcome())
        alone = self._flow(query, query.tree, frozenset()).outcome
        flow = self._flow(query, query.tree, less(needs, rule.added_labels))
        found = flow.outcome.in_another_query()
        if alone.blockers:
            found = blocked(f"It uses the rule for `{name}`, which is blocked.") + found
        elif unnamed := sorted({*flow.outcome.renamed_labels} - {*alone.renamed_labels}):
            found += blocked(f"The rule for `{name}` must first be made to give `{unnamed[0]}`.")
        elif found.changes:
            found = replace(found, changes=(f"It works once the rule for `{name}` is rewritten.",))
        return flow._replace(outcome=found)

    def _aggregate(self, query: ParsedQuery, node: tree.AggregateExpr, needs: Needs) -> Flow:
        function, named = str(node.op), node.modifier.labels if node.modifier else []
        is_without = bool(node.modifier and node.modifier.type == tree.AggModifierType.Without)
        if is_without:
            passed = less(needs, named) | dropping(named)
        else:
            passed = only(needs, named) | needing(named, Purpose.GROUPS)
        flow = self._flow(
            query, node.expr, passed | needs if function in functions.KEEP_SERIES else passed
        )
        labels = flow.labels
        if labels is not None and function not in functions.KEEP_SERIES:
            labels = labels.difference(named) if is_without else labels.intersection(named)
        parameter = self._flow(query, node.param, frozenset()) if node.param else Flow()
        merges_none = flow.labels is not None and flow.labels - WORKLOAD <= {*named}
        is_per_gpu = merges_none and not is_without and functions.names_one_gpu(named)
        is_plain = function == "sum" and is_per_gpu
        values = flow.values if is_plain else functions.applied(function, flow.values)
        is_count = function == "count" and not is_without
        if is_count and self._counts_partitions(query, node.expr, named):
            values = functions.counted(at_least=PARTITIONS)  # where the team meant to count GPUs
        return flow._replace(outcome=flow.outcome + parameter.outcome, labels=labels, values=values)

    def _counts_partitions(self, query: ParsedQuery, node: tree.Expr, by: Sequence[str]) -> bool:
        """Whether each group has a series for every partition of its nodes."""
        match node:
            case tree.Call(args=[tree.MatrixSelector() as window]):
                return self._counts_partitions(query, window.vector_selector, by)
            case tree.VectorSelector() if self._gpu.is_partitioned and node.name in query.selectors:
                selector = query.selectors[node.name]
                labels = [*by, *(matcher.label for matcher in selector.matchers)]
                return selector.name in DCGM.by_partition and functions.keeps_nodes_whole(labels)
        return False

    def _call(self, query: ParsedQuery, node: tree.Call, needs: Needs) -> Flow:
        function, arguments = node.func.name, node.args
        keeps_labels = function not in _DROP_LABELS
        if not keeps_labels:
            needs = frozenset()
        elif function in ("label_replace", "label_join"):
            made, _, *rest = [getattr(each, "val", "") for each in arguments[1:]]
            keeps_labels = made not in (*WORKLOAD, PARTITION, *SUBJECT_LABELS)
            sources = filter(None, rest[:1] if function == "label_replace" else rest)
            wanted = [need.purpose for need in needs if need.label == made]
            needs = less(needs, [made]) | {Need(s, purpose) for s in sources for purpose in wanted}
        flows = [self._flow(query, argument, needs) for argument in arguments]
        main = next((flow for flow in flows if flow.outcome.routes or flow.is_nvidias), Flow())
        is_absent = function.startswith("absent")
        return main._replace(
            outcome=total(flow.outcome for flow in flows),
            labels=main.labels if keeps_labels else None,
            values=functions.called(node, main.values),
            is_condition=is_absent or any(flow.is_condition for flow in flows),
            true_when=frozenset() if is_absent else main.true_when,
        )

    def _binary(self, query: ParsedQuery, node: tree.BinaryExpr, needs: Needs) -> Flow:
        sign, join = str(node.op), Join.of(node)
        left_needs, right_needs = join.needs_of_sides(sign, needs)
        left = self._flow(query, node.lhs, left_needs)
        right = self._flow(query, node.rhs, right_needs)
        if sign == "or":
            return either(left, right)
        labels = right.labels if left.labels is None else left.labels
        if join != Join():  # which are left after a named join is followed only where it is plain
            labels = left.labels if sign in ("and", "unless") else None
        if sign in COMPARISONS:
            gives_bool = bool(node.modifier and node.modifier.return_bool)
            flow = compared(sign, left, right, gives_bool, self._gpu)
        elif sign == "unless":
            flow = unless(left, right)
        else:
            flow = both(left, right)
            if sign != "and":
                flow = flow._replace(values=left.values.combined(sign, right.values))
        pairing = join.check(sign, left.labels, right.labels)
        return flow._replace(
            outcome=flow.outcome + pairing,
            labels=labels,
            is_nvidias=left.is_nvidias and not right.outcome.routes,
        )
