"""How an operator pairs the series of its two sides."""

from collections.abc import Collection
from enum import Enum, auto
from typing import NamedTuple

import promql_parser as tree

from rocm_exporter.metrics.compat.dcgm_peer import PARTITION, WORKLOAD
from rocm_exporter.migration.needs import Needs, Purpose, dropping, less, needing, only
from rocm_exporter.migration.outcome import Outcome, blocked

_KEEP_LEFT = ("and", "unless")
_PARTITION_AND_BOARD = (
    "One side is each partition's and one is the board's, so no series pair up on a partitioned "
    "GPU. Join with `on (instance, gpu)`."
)
_SEVERAL_PARTITIONS = (
    f"A partitioned GPU has several series, so the join fails unless it is also on `{PARTITION}`, "
    "or has `group_left` or `group_right`."
)


class Many(Enum):
    NEITHER = auto()
    LEFT = auto()
    RIGHT = auto()


class Join(NamedTuple):
    on: tuple[str, ...] | None = None
    ignoring: tuple[str, ...] = ()
    many: Many = Many.NEITHER
    copied: tuple[str, ...] = ()  # from the side that has one

    @classmethod
    def of(cls, node: tree.BinaryExpr) -> "Join":
        modifier, card = node.modifier, tree.VectorMatchCardinality
        if not modifier or not modifier.matching:
            return cls()
        many = Many.NEITHER
        if modifier.card in (card.ManyToOne, card.OneToMany):
            many = Many.LEFT if modifier.card == card.ManyToOne else Many.RIGHT
        labels, copied = tuple(modifier.matching.labels), tuple(modifier.group_labels or ())
        if modifier.matching.type == tree.LabelModifierType.Include:
            return cls(labels, (), many, copied)
        return cls(None, labels, many, copied)

    def needs_of_sides(self, sign: str, needs: Needs) -> tuple[Needs, Needs]:
        keys = needing(self.on or (), Purpose.JOINS) | dropping(self.ignoring)
        if self.many is not Many.NEITHER:
            many, one = keys | less(needs, self.copied), keys | only(needs, self.copied)
            return (many, one) if self.many is Many.LEFT else (one, many)
        if sign == "or":
            return keys | needs, keys | needs
        paired = keys | (less(needs, self.ignoring) if self.on is None else only(needs, self.on))
        return (paired | needs if sign in _KEEP_LEFT else paired), paired

    def check(
        self, sign: str, left: Collection[str] | None, right: Collection[str] | None
    ) -> Outcome:
        """Each side is given by its uneven labels, or by None if its series are not ours."""
        if left is not None and right is not None:
            unequal = {*left} ^ {*right}
            keys = unequal - {*self.ignoring} if self.on is None else unequal & {*self.on}
            if PARTITION in keys:
                return blocked(_PARTITION_AND_BOARD)
            if keys and self.on is None:
                has = "the workload's labels" if keys & WORKLOAD else f"the label `{min(keys)}`"
                return blocked(
                    f"One side has {has} and the other has not, so no series pair up. "
                    "Name the labels with `on(...)`."
                )
        ones = {Many.NEITHER: (left, right), Many.LEFT: (right,), Many.RIGHT: (left,)}[self.many]
        is_left_out = PARTITION in self.ignoring if self.on is None else PARTITION not in self.on
        if is_left_out and sign not in _KEEP_LEFT and any(PARTITION in (s or ()) for s in ones):
            return blocked(_SEVERAL_PARTITIONS)
        return Outcome()
