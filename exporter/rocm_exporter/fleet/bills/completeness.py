"""Says what a report lacks, and lets an operator accept that it will never come."""

import fnmatch
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import msgspec

from rocm_exporter._helpers.text import clean, escaped
from rocm_exporter.fleet.bills.nodes import BilledNode, load_nodes
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.database.views import NodeState
from rocm_exporter.fleet.ingest.gaps import WHOLE_FLEET
from rocm_exporter.history.report import Loss
from rocm_exporter.reports.retirement import Retired, Retirement
from rocm_exporter.store.losses import Period, touches, utc_minute

DATABASE = "(database)"  # stands for a node's name, for a loss of the service's own

_LOSSES = """SELECT node, seen_time, accepted_time, body FROM losses
    WHERE node IN (:nodes) ORDER BY time"""
_WHY = {
    NodeState.SILENT: "it has not reported since {} UTC, and said no goodbye",
    NodeState.SENDING: "it has yet to send its records since {} UTC",
    NodeState.STALLED: "it has recorded nothing since {} UTC; check its store and its clock",
}


class Completeness(NamedTuple):
    missing: list[str]  # in words
    retired: list[str]  # the nodes whose lack an operator has accepted
    lag_seconds: float  # at the period's end, which a reporting node has yet to send


async def completeness_of(
    transaction: Transaction, nodes: Mapping[int, BilledNode], period: Period, now: float
) -> Completeness:
    missing, retired, lag = [], set(), 0.0
    for node in nodes.values():
        if node.complete_until >= period[1]:
            continue
        if why := _WHY.get(NodeState(node.state)):
            missing.append(
                f"{node.full_label}: {why.format(utc_minute(max(0, node.complete_until)))}"
            )
        elif node.state == NodeState.RETIRED and node.present_until(now) > period[0]:
            retired.add(node.full_label)
        elif node.state == NodeState.REPORTING:
            lag = max(lag, min(period[1], now) - node.complete_until)
    rows = await transaction.fetch(_LOSSES, nodes=[WHOLE_FLEET, *nodes])
    for number, seen_time, accepted_time, body in rows:
        loss = msgspec.structs.replace(msgspec.json.decode(body, type=Loss), seen_time=seen_time)
        label = nodes[number].full_label if number in nodes else DATABASE
        if not touches(loss, period):
            continue
        if accepted_time is None:
            missing.append(f"{label}: {escaped(loss.message)}")
        else:
            retired.add(label)
    return Completeness(sorted(missing), sorted(retired), lag)


async def retire(transaction: Transaction, order: Retirement, now: float) -> Retired:
    """A node that reports is never retired, so one pattern can stand for a whole pool."""
    nodes = await load_nodes(transaction, 0, now)
    names = {number: node.spellings for number, node in nodes.items()} | {WHOLE_FLEET: (DATABASE,)}
    chosen, unknown = _matching(names, clean(order.nodes))
    state, time = (NodeState.RETIRED, None) if order.undo else (NodeState.SILENT, now)
    # A node that has returned meanwhile fails the test of its last contact.
    changed = await transaction.fetch(
        "UPDATE nodes SET retired_time = :time WHERE id IN (:nodes) AND last_contact < :before "
        "RETURNING id",
        time=time,
        nodes=[number for number in chosen & nodes.keys() if nodes[number].state == state],
        before=now - order.silent_seconds,
    )
    accepted = await transaction.fetch(
        "UPDATE losses SET accepted_time = :time WHERE node IN (:nodes) "
        f"AND accepted_time IS {'NOT' * order.undo} NULL RETURNING node, body",
        time=time,
        nodes=[] if order.silent_seconds else list(chosen),
    )
    losses = (
        f"{nodes[number].full_label if number in nodes else DATABASE}: "
        + escaped(msgspec.json.decode(body, type=Loss).message)
        for number, body in accepted
    )
    return Retired(
        nodes=sorted(nodes[number].full_label for (number,) in changed),
        losses=sorted(losses),
        unknown=unknown,
    )


def _matching(
    names: Mapping[int, tuple[str, ...]], patterns: list[str]
) -> tuple[set[int], list[str]]:
    """The nodes that any pattern names, and the patterns that name none."""
    by_name: dict[str, list[int]] = {}
    for number, spellings in names.items():
        for name in spellings:
            by_name.setdefault(name, []).append(number)

    def named_by(pattern: str) -> Iterator[int]:
        if not re.search(r"[*?]", pattern):
            return iter(by_name.get(pattern, ()))
        # A node's number is no part of its name, unless the pattern asks for one.
        found = (n for n in fnmatch.filter(by_name, pattern) if ("#" in n) <= ("#" in pattern))
        return (number for name in found for number in by_name[name])

    found = {pattern: set(named_by(pattern)) for pattern in patterns}
    return set[int]().union(*found.values()), [each for each in found if not found[each]]
