"""What is known of the series that a part of a query gives."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import promql_parser as tree

from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.metrics.compat.xid import XIDS
from rocm_exporter.migration.outcome import Outcome, blocked

COMPARISONS: dict[str, Callable[[float, float], bool]] = {
    "==": operator.eq, "!=": operator.ne, ">": operator.gt, ">=": operator.ge, "<": operator.lt,
    "<=": operator.le,
}  # fmt: skip
XID_VALUES = frozenset((0, *(xid.code for xid in XIDS)))
_NO_SUCH_XID = (
    "No fault has the XID that it looks for. Those that stand in are "
    f"{', '.join(map(str, sorted(XID_VALUES - {0})))}."
)


class Flow(NamedTuple):
    outcome: Outcome = Outcome()
    labels: frozenset[str] | None = None  # their uneven ones; None unless the series are ours
    xids: frozenset[int] | None = None  # the values that they can have, if those are XIDs
    is_condition: bool = False

    @property
    def seeks_absent_xid(self) -> bool:
        return self.outcome.blockers == (_NO_SUCH_XID,)

    def excluding_nothing(self) -> "Flow":
        """On the right of `unless`, an XID that never comes does no harm."""
        outcome = replace(self.outcome, blockers=()) if self.seeks_absent_xid else self.outcome
        return self._replace(outcome=outcome)


def compared_xids(node: tree.BinaryExpr, left: Flow, right: Flow) -> Flow:
    """The XIDs that pass a comparison with a number."""
    compare = COMPARISONS.get(str(node.op))
    if compare and left.xids and isinstance(number := node.rhs, tree.NumberLiteral):
        xids = frozenset(code for code in left.xids if compare(code, number.val))
    elif compare and right.xids and isinstance(number := node.lhs, tree.NumberLiteral):
        xids = frozenset(code for code in right.xids if compare(number.val, code))
    else:
        return Flow()
    return Flow(Outcome() if xids else blocked(_NO_SUCH_XID), xids=xids)


def either(left: Flow, right: Flow) -> Flow:
    """A part that we lack does no harm if it is a fallback, or is there for the NVIDIA nodes."""
    is_condition = left.is_condition or right.is_condition
    for working, other in ((left, right), (right, left)):
        if not (working.outcome.finds_series and other.outcome.blockers):
            continue
        if {*other.outcome.routes} - {*working.outcome.routes} == {DCGM.route}:
            return Flow(working.outcome, working.labels, None, is_condition)
        if other.seeks_absent_xid or not other.is_condition:
            outcome = working.outcome + Outcome(idle_parts=other.outcome.blockers)
            return Flow(outcome, working.labels, None, is_condition)
    labels = {left.labels, right.labels} - {None}
    agreed = labels.pop() if len(labels) == 1 else None
    xids = left.xids if left.xids == right.xids else None
    return Flow(left.outcome + right.outcome, agreed, xids, is_condition)
