"""What is known of the series that a part of a query gives, and how operators change that."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from rocm_exporter.metrics.compat.dcgm_peer import DCGM
from rocm_exporter.migration.outcome import Outcome
from rocm_exporter.migration.profiles import XID_VALUES, GpuProfile
from rocm_exporter.migration.values import Bounds, HealthyState, Values

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_OPPOSITE = {"<": ">=", ">": "<="}
_NO_SUCH_XID = (
    "No fault has the XID that it looks for. Those that stand in are "
    f"{', '.join(map(str, sorted(XID_VALUES - {0})))}."
)


class Flow(NamedTuple):
    outcome: Outcome = Outcome()
    labels: frozenset[str] | None = None  # their uneven ones; None unless the series are ours
    values: Values = Values()
    is_condition: bool = False
    true_when: frozenset[HealthyState] = frozenset(HealthyState)  # as far as is known
    crossings: Mapping[HealthyState, str] = {}  # the threshold that a healthy GPU crosses then
    is_nvidias: bool = False  # its selector leaves out our series

    @property
    def is_for_others(self) -> bool:
        return self.is_nvidias or bool(self.outcome.other_gpus)

    @property
    def false_alarms(self) -> tuple[str, ...]:
        return tuple(self.crossings[s] for s in sorted(self.true_when & self.crossings.keys()))

    @property
    def is_never_true(self) -> bool:
        return self.outcome.is_blocked_only_by(self.outcome.never_true)

    @property
    def seeks_idle_gpus(self) -> bool:
        is_low = HealthyState.IDLE in self.true_when and HealthyState.BUSY not in self.true_when
        return is_low and self.values.is_use and not self.crossings


def compared(sign: str, left: Flow, right: Flow, gives_bool: bool, gpu: GpuProfile) -> Flow:
    if not left.outcome.routes and left.values.number is not None:
        sign, left, right = _MIRRORED.get(sign, sign), right, left
    outcome, passing = left.outcome + right.outcome, left.values.passing(sign, right.values)
    if not outcome.finds_series:
        return Flow(outcome, is_condition=True, true_when=frozenset())
    if passing is None and not gives_bool:
        why = _why_never(sign, left.values, right.values, gpu)
        never = Outcome(blockers=(why,), never_true=(why,))
        return Flow(outcome + never, is_condition=True, true_when=frozenset())
    states = frozenset(passing.healthy if passing else ())
    crossings = {**_crossings(sign, left.values, right.values, states, gpu), **left.crossings}
    true_when = left.true_when & right.true_when
    if passing and not gives_bool:
        return Flow(outcome, None, passing, True, true_when & states, crossings)
    known = left.values.healthy.keys() & right.values.healthy.keys()
    flags = {state: Bounds(state in states, state in states) for state in known}
    values = Values(Bounds(0, passing is not None), flags, is_use=True)
    return Flow(outcome, None, values, True, true_when, crossings)


def _why_never(sign: str, left: Values, right: Values, gpu: GpuProfile) -> str:
    if left.xids:
        return _NO_SUCH_XID
    return f"On {gpu.title}, `{sign} {right.possible}` is never true: the value is {left.possible}."


def _crossings(
    sign: str, left: Values, right: Values, states: frozenset[HealthyState], gpu: GpuProfile
) -> dict[HealthyState, str]:
    if right.is_use or (left.is_use and not _is_always_true(sign, left, right)):
        return {}
    return {
        state: f"On {gpu.title} that is healthy, `{sign} {limit}` is true {state}: the value is "
        f"about {left.healthy[state]}."
        for state in states
        if (limit := right.healthy[state]).low == limit.high
    }


def _is_always_true(sign: str, left: Values, right: Values) -> bool:
    """An alert on use is meant to fire on a healthy GPU, but not whatever that does."""
    if sign not in _OPPOSITE or not left.possible.is_finite:
        return False
    return not any(each.may_be(_OPPOSITE[sign], right.possible) for each in left.healthy.values())


def both(left: Flow, right: Flow) -> Flow:
    true_when = left.true_when & right.true_when
    if left.seeks_idle_gpus or right.seeks_idle_gpus:
        true_when = frozenset()
    return left._replace(
        outcome=left.outcome + right.outcome,
        is_condition=left.is_condition or right.is_condition,
        true_when=true_when,
        crossings={**right.crossings, **left.crossings},
    )


def unless(left: Flow, right: Flow) -> Flow:
    """An exception that never applies does no harm."""
    excepted = right.outcome
    if right.is_never_true or right.is_for_others:
        excepted = replace(excepted, blockers=(), other_gpus=())
    return left._replace(
        outcome=left.outcome + excepted,
        is_condition=left.is_condition or right.is_condition,
        true_when=left.true_when - right.true_when if right.is_condition else left.true_when,
    )


def either(left: Flow, right: Flow) -> Flow:
    """A part that we lack does no harm if it is a fallback, or is there for other GPUs."""
    is_condition = left.is_condition or right.is_condition
    for working, other in ((left, right), (right, left)):
        if (outcome := _without(other, working)) is not None:
            return working._replace(outcome=outcome, is_condition=is_condition)
    labels = {left.labels, right.labels} - {None}
    crossings = {
        s: why for f in (right, left) for s, why in f.crossings.items() if s in f.true_when
    }
    values = left.values.united(right.values)
    if left.outcome.finds_series and not (left.is_condition or right.outcome.routes):
        values = values._replace(healthy=left.values.healthy)  # a healthy GPU needs no fallback
    return Flow(
        left.outcome + right.outcome,
        labels.pop() if len(labels) == 1 else None,
        values,
        is_condition,
        left.true_when | right.true_when,
        crossings,
    )


def _without(other: Flow, working: Flow) -> Outcome | None:
    """The outcome of an `or`, if it can do without the side `other`."""
    kept, lost = working.outcome, other.outcome
    if lost.is_blocked_only_by(lost.has_other_sensor) and not kept.blockers:
        return kept + Outcome(routes=lost.routes, idle_parts=lost.blockers * other.is_condition)
    if other.is_nvidias or (lost.other_gpus and kept.routes and not kept.other_gpus):
        return kept
    if not (kept.finds_series and lost.blockers):
        return None
    if {*lost.routes} - {*kept.routes} == {DCGM.route}:
        return kept
    if other.is_never_true or not other.is_condition:
        return kept + Outcome(idle_parts=lost.blockers)
    return None
