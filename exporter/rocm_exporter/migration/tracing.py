"""Follows a query's tree, and the team's recording rules under it.

The labels that are needed go down the tree, and what was found comes back up.
"""

import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import promql_parser as tree

from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.xid import XIDS
from rocm_exporter.migration import names
from rocm_exporter.migration.labels import Need, Purpose
from rocm_exporter.migration.outcome import Outcome, blocked, total
from rocm_exporter.migration.promql import Parsed, ParseError, Selector, parse, tokens_of
from rocm_exporter.migration.selector_judge import SelectorJudge, is_for_nvidia_only, is_xid

Needs = frozenset[Need]
_COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge, "<": operator.lt,
    "<=": operator.le,
}  # fmt: skip
_KEEP_SERIES = ("topk", "bottomk", "limitk", "limit_ratio")
_KEEP_VALUES = ("max", "min", *_KEEP_SERIES, "max_over_time", "min_over_time", "last_over_time")
_DROP_LABELS = ("scalar", "absent", "absent_over_time")
_XID_VALUES = frozenset((0, *(xid.code for xid in XIDS)))
_NO_SUCH_XID = (
    "No fault has the XID that it looks for. Those that stand in are "
    f"{', '.join(map(str, sorted(_XID_VALUES - {0})))}."
)
_UNEQUAL_LABELS = (
    "One side has the workload's labels and the other has not, so no series pair up. "
    "Name the labels with `on(...)`."
)


class RecordingRule(NamedTuple):
    query: str
    added_labels: frozenset[str]


class Flow(NamedTuple):
    """The series that a part of a query gives."""

    outcome: Outcome = Outcome()
    has_pod: bool | None = None  # None unless they are ours
    xids: frozenset[int] | None = None  # the values that they can have, if those are XIDs
    is_condition: bool = False


class Tracer:
    def __init__(
        self, rules: Mapping[str, Sequence[RecordingRule]], target_labels: Collection[str]
    ) -> None:
        self._rules, self._target_labels = rules, target_labels
        self._followed: dict[tuple[str, Needs], Flow] = {}
        self._following: set[str] = set()

    def trace(self, query: Parsed, needs: Needs) -> Outcome:
        try:
            return self._flow(query, query.tree, needs).outcome
        except RecursionError:
            self._following.clear()
            return blocked("It is nested too deeply to judge, with the rules that it uses.")

    def may_be_about_gpus(self, text: str) -> bool:
        """For a query that cannot be parsed."""
        words = {word for token in tokens_of(text) for word in re.findall(r"[\w:]+", token.text)}
        return any(
            self._recorded(word, frozenset()).outcome != Outcome()
            if word in self._rules and word not in self._following
            else names.meaning(word)
            for word in words
        )

    def _flow(self, query: Parsed, node: tree.Expr, needs: Needs) -> Flow:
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

    def _selector(self, query: Parsed, selector: Selector, needs: Needs) -> Flow:
        if is_for_nvidia_only(selector):
            return Flow()
        needs |= {Need(m.label, Purpose.SELECTS, m) for m in selector.matchers}
        name = selector.name
        is_recorded = name in self._rules and name not in self._following
        if is_recorded and not isinstance(names.meaning(name), names.Served):
            return self._recorded(name, needs)
        outcome = SelectorJudge(query, needs, self._target_labels).judge(selector)
        has_pod = "pod" in outcome.uses[0].served.metric.selector.labels if outcome.uses else None
        return Flow(outcome, has_pod, _XID_VALUES if is_xid(outcome) else None)

    def _recorded(self, name: str, needs: Needs) -> Flow:
        """Several rules may record one name, as one for each make of GPU."""
        if (name, needs) not in self._followed:
            self._following.add(name)
            flows = [self._rule(name, rule, needs) for rule in self._rules[name]]
            self._following.remove(name)
            working = [flow for flow in flows if flow.outcome.finds_series]
            chosen = working or flows
            outcome = total(flow.outcome for flow in chosen)
            self._followed[name, needs] = chosen[0]._replace(outcome=outcome, is_condition=False)
        return self._followed[name, needs]

    def _rule(self, name: str, rule: RecordingRule, needs: Needs) -> Flow:
        try:
            query = parse(rule.query)
        except ParseError:
            is_gpu = self.may_be_about_gpus(rule.query)
            return Flow(
                blocked(f"The rule for `{name}` cannot be parsed.") if is_gpu else Outcome()
            )
        alone = self._flow(query, query.tree, frozenset()).outcome
        flow = self._flow(query, query.tree, _less(needs, rule.added_labels))
        found = flow.outcome.in_another_query()
        if alone.blockers:
            found = blocked(f"It uses the rule for `{name}`, which is blocked.") + found
        elif unnamed := sorted({*flow.outcome.renamed_labels} - {*alone.renamed_labels}):
            found += blocked(f"The rule for `{name}` must first be made to give `{unnamed[0]}`.")
        elif found.changes:
            found = replace(found, changes=(f"It works once the rule for `{name}` is rewritten.",))
        return flow._replace(outcome=found)

    def _aggregate(self, query: Parsed, node: tree.AggregateExpr, needs: Needs) -> Flow:
        function, labels = str(node.op), node.modifier.labels if node.modifier else []
        is_without = bool(node.modifier and node.modifier.type == tree.AggModifierType.Without)
        if is_without:
            passed, keeps_pod = _less(needs, labels), "pod" not in labels
        else:
            passed, keeps_pod = (
                _only(needs, labels) | _needs(labels, Purpose.GROUPS),
                "pod" in labels,
            )
        if function in _KEEP_SERIES:
            passed, keeps_pod = passed | needs, True
        flow = self._flow(query, node.expr, passed)
        parameter = self._flow(query, node.param, frozenset()) if node.param else Flow()
        return Flow(
            flow.outcome + parameter.outcome,
            None if flow.has_pod is None else flow.has_pod and keeps_pod,
            flow.xids if function in _KEEP_VALUES else None,
            flow.is_condition,
        )

    def _call(self, query: Parsed, node: tree.Call, needs: Needs) -> Flow:
        function, arguments = node.func.name, node.args
        if function in _DROP_LABELS:
            needs = frozenset()
        elif function in ("label_replace", "label_join"):
            made, _, *rest = [getattr(each, "val", "") for each in arguments[1:]]
            sources = filter(None, rest[:1] if function == "label_replace" else rest)
            wanted = [need.purpose for need in needs if need.label == made]
            needs = _less(needs, [made]) | {Need(s, purpose) for s in sources for purpose in wanted}
        flows = [self._flow(query, argument, needs) for argument in arguments]
        main = next((flow for flow in flows if flow.has_pod is not None), Flow())
        return Flow(
            total(flow.outcome for flow in flows),
            None if function in _DROP_LABELS else main.has_pod,
            main.xids if function in _KEEP_VALUES else None,
            function.startswith("absent") or any(flow.is_condition for flow in flows),
        )

    def _binary(self, query: Parsed, node: tree.BinaryExpr, needs: Needs) -> Flow:
        sign, join = str(node.op), _Join.of(node)
        left_needs, right_needs = join.needs_of_sides(sign, needs)
        left = self._flow(query, node.lhs, left_needs)
        right = self._flow(query, node.rhs, right_needs)
        if sign == "or":
            return _either(left, right)
        outcome, xids = left.outcome + right.outcome, None
        pods = {left.has_pod, right.has_pod}
        if join.on is None and "pod" not in join.ignoring and pods == {True, False}:
            outcome += blocked(_UNEQUAL_LABELS)
        if (
            sign in _COMPARISONS
            and left.xids
            and isinstance(number := node.rhs, tree.NumberLiteral)
        ):
            xids = frozenset(code for code in left.xids if _COMPARISONS[sign](code, number.val))
            outcome += Outcome() if xids else blocked(_NO_SUCH_XID)
        is_condition = sign in _COMPARISONS or left.is_condition or right.is_condition
        # After a join by named labels, which others are left is not followed.
        has_pod = right.has_pod if left.has_pod is None else left.has_pod
        return Flow(outcome, has_pod if join == _Join() else None, xids, is_condition)


def _either(left: Flow, right: Flow) -> Flow:
    """A part that we lack does no harm if it is a fallback, or is there for the other exporter."""
    is_condition = left.is_condition or right.is_condition
    for working, other in ((left, right), (right, left)):
        is_for_another = {*other.outcome.routes} - {*working.outcome.routes} == {DCGM.route}
        is_for_nvidia = is_for_another or other.outcome.blockers == (_NO_SUCH_XID,)
        is_missed = other.is_condition and not is_for_nvidia
        if working.outcome.finds_series and other.outcome.blockers and not is_missed:
            outcome = working.outcome + other.outcome.as_unused_choice()
            return Flow(outcome, working.has_pod, None, is_condition)
    pods = {left.has_pod, right.has_pod} - {None}
    has_pod = pods.pop() if len(pods) == 1 else None
    return Flow(left.outcome + right.outcome, has_pod, None, is_condition)


class _Join(NamedTuple):
    """How an operator pairs the series of its two sides."""

    on: tuple[str, ...] | None = None
    ignoring: tuple[str, ...] = ()
    many: str = ""  # "left" or "right", with `group_left` or `group_right`
    copied: tuple[str, ...] = ()  # from the other side

    @classmethod
    def of(cls, node: tree.BinaryExpr) -> "_Join":
        modifier = node.modifier
        if not modifier or not modifier.matching:
            return cls()
        labels, card = tuple(modifier.matching.labels), tree.VectorMatchCardinality
        many = ""
        if modifier.card in (card.ManyToOne, card.OneToMany):
            many = "left" if modifier.card == card.ManyToOne else "right"
        copied = tuple(modifier.group_labels or ())
        if modifier.matching.type == tree.LabelModifierType.Include:
            return cls(labels, (), many, copied)
        return cls(None, labels, many, copied)

    def needs_of_sides(self, sign: str, needs: Needs) -> tuple[Needs, Needs]:
        keys = _needs(self.on or (), Purpose.JOINS)
        if self.many:
            many, one = keys | _less(needs, self.copied), keys | _only(needs, self.copied)
            return (many, one) if self.many == "left" else (one, many)
        if sign == "or":
            return keys | needs, keys | needs
        paired = _less(needs, self.ignoring) if self.on is None else keys | _only(needs, self.on)
        return (paired | needs if sign in ("and", "unless") else paired), paired


def _needs(labels: Iterable[str], purpose: Purpose) -> Needs:
    return frozenset(Need(label, purpose) for label in labels)


def _only(needs: Needs, labels: Collection[str]) -> Needs:
    return frozenset(need for need in needs if need.label in labels)


def _less(needs: Needs, labels: Collection[str]) -> Needs:
    return needs - _only(needs, labels)
