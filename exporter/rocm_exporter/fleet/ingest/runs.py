"""Finds the node of each run, and the time from which a run's catching up counts."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from rocm_exporter.fleet.database.transaction import FetchedRow, Transaction, insert_into
from rocm_exporter.fleet.ingest.lineage import SAME_TIME_SECONDS, Lineage
from rocm_exporter.fleet.ingest.records import column_text
from rocm_exporter.fleet.protocol import Batch, SentRun
from rocm_exporter.store.runs import RunKind, RunRecord
from rocm_exporter.usage.clock import EARLIEST_TIME

_KNOWN = "id, node, store, counts_from, booked_until, revision, sequence"
# In one order, so that two batches cannot each wait for the other.
_LOCK_RUNS = f"SELECT key, {_KNOWN} FROM runs WHERE key IN (:keys) ORDER BY id FOR UPDATE"
_RELATED_RUNS = """SELECT node, key, name, cluster, boot, machine, boards FROM runs WHERE id IN (
        SELECT id FROM runs WHERE key = :parent
        UNION SELECT max(id) FROM runs WHERE boot = :boot AND boot != '' GROUP BY node
        UNION SELECT max(id) FROM runs WHERE name = :name GROUP BY node, boards = '[]')
    ORDER BY id DESC"""
_ADD_NODE = """INSERT INTO nodes (name, cluster, simulated, cloned_from, first_time, booked_until)
    VALUES (:name, :cluster, :simulated, :origin, :first_time, 0) RETURNING id"""
_NOTE_FIRST_TIME = "UPDATE nodes SET first_time = :time WHERE id = :node AND first_time > :time"
# Of the latest run, and not the greatest of all, which a clock that was once wrong would set.
_BOOKED_BEFORE = f"""SELECT booked_until FROM runs WHERE node = :node AND booked_until > 0
    AND kind != '{RunKind.CATCH_UP}' AND start_time < :time ORDER BY start_time DESC LIMIT 1"""
_PARENT_COUNTS_FROM = """SELECT max(catch_up.counts_from) FROM runs JOIN runs AS catch_up
    ON catch_up.node = runs.node AND catch_up.start_time = runs.start_time
    WHERE runs.key = :parent"""
_SAVE_RUN = """UPDATE runs SET booked_until = :booked_until, revision = :revision,
    sequence = :sequence WHERE id = :id"""


@dataclass
class KnownRun:
    """A run's row, which this transaction has locked."""

    sent: SentRun
    id: int
    node: int
    store: str
    counts_from: float | None
    booked_until: float
    revision: int
    sequence: int
    has_new_faults: bool = False  # this batch may change its node's `counted_faults`


class _Kinship(NamedTuple):
    """The signs that two runs were on one node, the surest first."""

    same_boot: bool
    same_hardware: bool
    same_store: bool
    same_name: bool


async def lock_runs(transaction: Transaction, batch: Batch, now: float) -> dict[str, KnownRun]:
    """By key. It adds those that are new."""
    sent = {column_text(each.record.id): each for each in batch.runs}
    rows = {key: rest for key, *rest in await transaction.fetch(_LOCK_RUNS, keys=list(sent))}
    for key, each in sent.items():
        if key not in rows:
            rows[key] = list(
                await _add_run(transaction, each.record, column_text(batch.store), now)
            )
    return {each.record.id: KnownRun(each, *rows[key]) for key, each in sent.items()}


async def save_runs(transaction: Transaction, runs: Sequence[KnownRun]) -> None:
    await transaction.execute_many(_SAVE_RUN, [vars(run) for run in runs])


async def booked_before(transaction: Transaction, node: int, time: float) -> float:
    """Until when the service has the usage of the node's runs that began before that time."""
    return await transaction.fetch_value(_BOOKED_BEFORE, node=node, time=time) or 0.0


async def _add_run(transaction: Transaction, run: RunRecord, store: str, now: float) -> FetchedRow:
    row = {
        "key": column_text(run.id),
        "parent": column_text(run.parent),
        "store": store,
        "kind": run.kind.value,
        "name": column_text(run.hostname),
        "cluster": column_text(run.cluster),
        "boot": column_text(run.boot),
        "machine": column_text(run.machine),
        "boards": json.dumps(sorted(run.boards)),
        "start_time": run.start,
        "resumed_from": run.resumed_from,
    }
    related = await transaction.fetch(_RELATED_RUNS, **row)
    alike = _alike(run, related)
    origin = next((each["node"] for each in related if each["key"] == row["parent"]), None)
    first_time = run.start if run.start > EARLIEST_TIME else now
    if alike:
        node = max(alike, key=alike.__getitem__)
        await transaction.execute(_NOTE_FIRST_TIME, node=node, time=first_time)
    else:
        new = {"simulated": run.simulated, "origin": origin, "first_time": first_time}
        node = await transaction.fetch_value(_ADD_NODE, **row, **new)
    counts_from = None
    if run.kind is RunKind.CATCH_UP:
        counts_from = await _counts_from(
            transaction, run, node, is_clone=origin not in (None, node)
        )
    values = row | {"node": node, "counts_from": counts_from}
    values |= {"booked_until": 0.0, "revision": 0, "sequence": 0}
    added = await transaction.fetch(
        f"{insert_into('runs', list(values))} RETURNING {_KNOWN}", **values
    )
    return added[0]


def _alike(run: RunRecord, others: Sequence[FetchedRow]) -> dict[int, _Kinship]:
    """The nodes that it may be on, the latest first. No one sign will do, unless there is no other.

    Names repeat, clones share a store, boards move, and some firmware gives every machine one id.
    """
    alike = {}
    for node in dict.fromkeys(each["node"] for each in others):
        own = [each for each in others if each["node"] == node]
        boards = {serial for each in own for serial in json.loads(each["boards"])}
        machines = {each["machine"] for each in own} - {""}
        name = column_text(run.hostname), column_text(run.cluster)
        signs = _Kinship(
            same_boot=bool(run.boot) and any(column_text(run.boot) == e["boot"] for e in own),
            same_hardware=bool(run.boards & boards) or column_text(run.machine) in machines,
            same_store=any(column_text(run.parent) == each["key"] for each in own),
            same_name=any(name == (each["name"], each["cluster"]) for each in own),
        )
        if signs.same_boot or signs.same_hardware:
            is_alike = sum(signs) > 1
        else:
            is_alike = signs.same_name and not (
                (run.machine and machines) or (run.boards and boards)
            )
        if is_alike:
            alike[node] = signs
    return alike


async def _counts_from(
    transaction: Transaction, run: RunRecord, node: int, is_clone: bool
) -> float | None:
    """None if its store knew all that had been booked, as after a plain restart.

    A store that was restored or wiped books again what the service has from the runs that it has
    forgotten, and may do so many runs later, as when a long job's epilog comes. A clone books the
    end of what ran on the machine that it was copied from.
    """
    booked = await booked_before(transaction, node, run.start)
    if is_clone:  # if it was up before the copy was made, its own time cannot be told apart
        return max(booked, run.boot_time) if run.boot_time > run.resumed_from else run.start
    if booked > run.resumed_from + SAME_TIME_SECONDS:
        booked = (await Lineage.of(transaction, node)).forgotten_until(run)
    if booked > run.resumed_from + SAME_TIME_SECONDS:
        return min(booked, run.start)  # later runs inherit it, so no clock may put it years ahead
    inherited: float | None = await transaction.fetch_value(
        _PARENT_COUNTS_FROM, parent=column_text(run.parent)
    )
    return inherited
