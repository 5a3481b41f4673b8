"""Follows a query's tree, and the team's recording rules under it.

The labels that are needed go down the tree, and what was found comes back up.
"""

import functools
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import promql_parser as tree

from rocm_exporter.migration import names
from rocm_exporter.migration.flow import COMPARISONS, XID_VALUES, Flow, compared_xids, either
from rocm_exporter.migration.joins import Join
from rocm_exporter.migration.needs import Need, Needs, Purpose, dropping, less, needing, only
from rocm_exporter.migration.outcome import Outcome, blocked, total
from rocm_exporter.migration.promql import (
    UNKNOWN,
    ParsedQuery,
    ParseError,
    VectorSelector,
    parse,
    tokens_of,
)
from rocm_exporter.migration.selector_checker import SelectorChecker, is_for_nvidia_only, is_xid

MAX_RULES_FOLLOWED = 300  # for one query; rules can ask each other for ever more labels
_KEEP_SERIES = ("topk", "bottomk", "limitk", "limit_ratio")
_KEEP_VALUES = ("max", "min", *_KEEP_SERIES, "max_over_time", "min_over_time", "last_over_time")
_DROP_LABELS = ("scalar", "absent", "absent_over_time")


class RecordingRule(NamedTuple):
    query: str
    added_labels: Mapping[str, str]

    def can_match(self, needs: Needs) -> bool:
        """As far as its own labels tell."""
        for label, operator, value in filter(None, (need.matcher for need in needs)):
            choices = value.split("|") if "~" in operator else [value]
            is_plain = UNKNOWN not in value and ("~" not in operator or _is_list_of_words(value))
            is_known = label in self.added_labels and is_plain
            if is_known and (self.added_labels[label] in choices) == operator.startswith("!"):
                return False
        return True


class Tracer:
    def __init__(
        self, rules: Mapping[str, Sequence[RecordingRule]], target_labels: Collection[str]
    ) -> None:
        self._rules, self._target_labels = rules, target_labels
        self._followed: dict[tuple[str, Needs], Flow] = {}
        self._following: set[str] = set()
        self._allowance = 0

    def trace(self, query: ParsedQuery, needs: Needs) -> Outcome:
        self._allowance = MAX_RULES_FOLLOWED
        try:
            return self._flow(query, query.tree, needs).outcome
        except RecursionError:
            self._following.clear()
            return blocked("It is nested too deeply to judge, with the rules that it uses.")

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
            case tree.ParenExpr() | tree.SubqueryExpr() | tree.UnaryExpr():
                return self._flow(query, node.expr, needs)
            case tree.AggregateExpr():
                return self._aggregate(query, node, needs)
            case tree.Call():
                return self._call(query, node, needs)
            case tree.BinaryExpr():
                return self._binary(query, node, needs)
        return Flow()

    def _selector(self, query: ParsedQuery, selector: VectorSelector, needs: Needs) -> Flow:
        if is_for_nvidia_only(selector):
            return Flow()
        needs |= {Need(m.label, Purpose.SELECTS, m) for m in selector.matchers}
        if self._is_recorded(selector.name):
            return self._recorded(selector.name, needs)
        listed = [name for name in names.listed_by(selector) or () if self._is_recorded(name)]
        checker = SelectorChecker(query, needs, self._target_labels)
        outcome = checker.check(selector, but=listed)
        outcome += total(self._recorded(name, needs).outcome for name in listed)
        labels = outcome.uses[0].uneven_labels if outcome.uses else None
        return Flow(outcome, labels, XID_VALUES if is_xid(outcome) else None)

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
            query = parse(rule.query)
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
        flow = self._flow(query, node.expr, passed | needs if function in _KEEP_SERIES else passed)
        labels = flow.labels
        if labels is not None and function not in _KEEP_SERIES:
            labels = labels.difference(named) if is_without else labels.intersection(named)
        parameter = self._flow(query, node.param, frozenset()) if node.param else Flow()
        xids = flow.xids if function in _KEEP_VALUES else None
        return Flow(flow.outcome + parameter.outcome, labels, xids, flow.is_condition)

    def _call(self, query: ParsedQuery, node: tree.Call, needs: Needs) -> Flow:
        function, arguments = node.func.name, node.args
        if function in _DROP_LABELS:
            needs = frozenset()
        elif function in ("label_replace", "label_join"):
            made, _, *rest = [getattr(each, "val", "") for each in arguments[1:]]
            sources = filter(None, rest[:1] if function == "label_replace" else rest)
            wanted = [need.purpose for need in needs if need.label == made]
            needs = less(needs, [made]) | {Need(s, purpose) for s in sources for purpose in wanted}
        flows = [self._flow(query, argument, needs) for argument in arguments]
        main = next((flow for flow in flows if flow.labels is not None), Flow())
        return Flow(
            total(flow.outcome for flow in flows),
            None if function in _DROP_LABELS else main.labels,
            main.xids if function in _KEEP_VALUES else None,
            function.startswith("absent") or any(flow.is_condition for flow in flows),
        )

    def _binary(self, query: ParsedQuery, node: tree.BinaryExpr, needs: Needs) -> Flow:
        sign, join = str(node.op), Join.of(node)
        left_needs, right_needs = join.needs_of_sides(sign, needs)
        left = self._flow(query, node.lhs, left_needs)
        right = self._flow(query, node.rhs, right_needs)
        if sign == "or":
            return either(left, right)
        if sign == "unless":
            right = right.excluding_nothing()
        compared, pairing = (
            compared_xids(node, left, right),
            join.check(sign, left.labels, right.labels),
        )
        labels = right.labels if left.labels is None else left.labels
        return Flow(
            left.outcome + right.outcome + pairing + compared.outcome,
            labels if join == Join() else None,  # which are left after a named join is not followed
            compared.xids,
            sign in COMPARISONS or left.is_condition or right.is_condition,
        )


def _is_list_of_words(pattern: str) -> bool:
    return bool(re.fullmatch(r"[\w|-]*", pattern))
