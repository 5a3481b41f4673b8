"""Counts each stored row once, where several addresses lead to it.

One node may have two addresses, its sidecars may show the same tenant, and the clones of an image
all have the rows that the image had. All of those answer with the same store's id.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from msgspec.structs import astuple, replace

from rocm_exporter.reports.keys import UNATTRIBUTED
from rocm_exporter.reports.query import NodeUsage, UsageQuery, UsageRow
from rocm_exporter.reports.rows import total_of

Answers = Mapping[str, NodeUsage]  # by address


@dataclass(frozen=True)
class Overlap:
    apart: list[str]  # the addresses whose answers can be added up as they are
    to_compare: list[str]  # those that are to be asked again, with the key RECORD


def find_overlap(answers: Answers, query: UsageQuery) -> Overlap:
    """An address that is in neither list has nothing that the others lack."""
    overlap = Overlap([], [])
    for copies in _stores(answers):
        needed = [_needed(addresses, answers, query) for addresses in copies]
        firsts = Counter(answers[addresses[0]].first_record for addresses in needed)
        for addresses in needed:
            may_have_inherited = firsts[answers[addresses[0]].first_record] > 1 or "" in firsts
            is_in_doubt = len(addresses) > 1 or (len(needed) > 1 and may_have_inherited)
            (overlap.to_compare if is_in_doubt else overlap.apart).extend(addresses)
    return overlap


def without_overlap(answers: Answers) -> Iterator[NodeUsage]:
    """Takes answers whose last key is RECORD, and gives one without that key for each node."""
    for copies in _stores(answers):
        earlier: set[tuple[object, ...]] = set()
        found = [{r.keys: r for each in copy for r in answers[each].rows} for copy in copies]
        for addresses, rows in zip(copies, _without_beginnings(found), strict=True):
            node = answers[addresses[0]]
            own = _not_inherited(rows, earlier)
            earlier.update(map(_figures, rows))
            nobodys = (row for row in own if row.keys[-1].split("/")[1:2] == ["0"])
            yield replace(
                node,
                rows=[replace(row, keys=row.keys[:-1]) for row in own],
                unattributed=node.unattributed and total_of(UNATTRIBUTED, nobodys),
            )


def _stores(answers: Answers) -> Iterator[list[list[str]]]:
    """For each store, the addresses of each node that has a copy of it."""
    without_boot = {(each.store_id, each.node) for each in answers.values() if not each.boot}
    stores: dict[str, dict[tuple[str, str], list[str]]] = defaultdict(lambda: defaultdict(list))
    for address, answer in answers.items():
        boot = "" if (answer.store_id, answer.node) in without_boot else answer.boot
        stores[answer.store_id][answer.node, boot].append(address)
    return (list(copies.values()) for copies in stores.values())


def _needed(addresses: list[str], answers: Answers, query: UsageQuery) -> list[str]:
    """Of one node's addresses: one that shows all that was asked for, or else one for each part."""
    by_filters: dict[object, str] = {}
    for address in addresses:
        answer = answers[address]
        if answer.is_whole_node or answer.filters == query.filters:
            return [address]
        by_filters.setdefault(address if answer.filters is None else tuple(answer.filters), address)
    return list(by_filters.values())


def _without_beginnings(copies: list[dict[tuple[str, ...], UsageRow]]) -> list[list[UsageRow]]:
    """A tenant that ran as the image was made has only the beginning of that row in a clone.

    Of the rows whose runs all wrote to another copy's as well, the fullest is kept.
    """
    kept: list[list[UsageRow]] = [[] for _ in copies]
    by_record = defaultdict(list)
    for own, rows in zip(kept, copies, strict=True):
        for row in rows.values():
            parts = re.split("[/+]", row.keys[-1])  # the hour, the tenant, the GPU, and its runs
            by_record[tuple(parts[:3])].append((set(parts[3:]) - {""}, row, own))
    for alike in by_record.values():
        fuller: list[set[str]] = []
        alike.sort(key=lambda each: (-len(each[0]), -each[1].energy_kwh, -each[1].held_gpu_hours))
        for runs, row, own in alike:
            if not runs or not any(runs <= other for other in fuller):
                own.append(row)
                fuller.append(runs)
    return kept


def _not_inherited(rows: list[UsageRow], earlier: set[tuple[object, ...]]) -> list[UsageRow]:
    """Two nodes never measure the very same energy, so such a row is from before they parted.

    After that, a job on both may well have equal rows with no energy, and each counts.
    """

    def hour_of(row: UsageRow) -> int:
        return int(row.keys[-1].partition("/")[0])

    same = [row for row in rows if _figures(row) in earlier]
    last_hour = max((hour_of(row) for row in same if row.energy_kwh), default=-1)
    inherited = {row.keys for row in same if hour_of(row) <= last_hour}
    return [row for row in rows if row.keys not in inherited]


def _figures(row: UsageRow) -> tuple[object, ...]:
    """With its record, and no other key: a clone has a name of its own."""
    return astuple(replace(row, key="", keys=row.keys[-1:], job=None))
