"""Answers a node that asks what the fleet remembers of its boards."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.fleet.database.transaction import Transaction, insert_into, overwriting
from rocm_exporter.fleet.faults.boards import (
    boards_of_node,
    chip_of,
    faults_of,
)
from rocm_exporter.fleet.faults.lineup import Slot, lineup
from rocm_exporter.fleet.faults.sharing import find_sharing
from rocm_exporter.fleet.ingest.runs import KnownRun
from rocm_exporter.fleet.protocol import Recall, key_of
from rocm_exporter.hardware.messages import GpuDescription
from rocm_exporter.health.nics import KnownPort
from rocm_exporter.health.rules import RECURRING
from rocm_exporter.history.blame import RESET
from rocm_exporter.history.heard import FleetMemory, HeardBoard, names_of
from rocm_exporter.history.records import CountedFault, HistoryEntry
from rocm_exporter.history.report import CLOCK_SLACK_SECONDS, Acknowledgement, CordonRecord
from rocm_exporter.settings import MAX_OCCASIONS

MAX_FINDINGS = 32  # of a board

_MARK_SHARED = "UPDATE boards SET is_shared = true WHERE node = :node AND chip IN (:chips)"
_SAME_MACHINE = """SELECT earlier.id FROM runs AS earlier JOIN runs AS own ON own.id = :run
    WHERE earlier.id IN (:runs) AND (earlier.boot = own.boot AND own.boot != ''
        OR earlier.machine = own.machine AND own.machine != '')"""
_CORDONS = """SELECT node, body FROM cordons
    WHERE node = :node OR serial IN (:names) OR unique_id IN (:names)
    ORDER BY time DESC LIMIT 2000"""
_FINDINGS = f"""SELECT node, board, end_time, entries.body, (
        SELECT body FROM acknowledgements WHERE entry = entries.key ORDER BY time DESC LIMIT 1)
    FROM entries WHERE key IN (
        SELECT key FROM entries WHERE node = :node AND end_time IS NULL
        UNION SELECT key FROM entries WHERE board IN (:keys) AND name = '{RECURRING.reason}')
    ORDER BY start_time, key"""
_REOPEN = """UPDATE entries SET end_time = NULL
    WHERE key IN (:keys) AND node = :node AND end_time IS NOT NULL RETURNING key"""
_END_FORGOTTEN = """UPDATE entries SET end_time = greatest(start_time, :start)
    WHERE node = :node AND end_time IS NULL AND run != :run AND NOT (key IN (:keys))
    RETURNING key"""
# What this run found anew, and ended when it heard of the finding that had lasted all along.
_DROP_REPEATS = """DELETE FROM entries WHERE key IN (
        SELECT again.key FROM entries AS first JOIN entries AS again ON again.node = first.node
            AND again.end_time > first.start_time AND again.start_time > first.start_time - 60
            AND again.kind = first.kind AND again.name = first.name AND again.gpu = first.gpu
            AND again.nic = first.nic AND again.serial IN (first.serial, '')
        WHERE first.key IN (:keys) AND first.node = :node AND first.start_time < :start
            AND again.run = :run AND again.end_time >= :start)
    RETURNING key"""
_PORTS = """SELECT body FROM known_ports
    WHERE node = :node AND store IN (SELECT store FROM runs WHERE id IN (:runs))"""
_SAVE_PORTS = f"""{insert_into("known_ports", ("node", "store", "body"))}
    ON CONFLICT (node) {overwriting(["store", "body"])}
    WHERE known_ports.store != excluded.store OR known_ports.body != excluded.body"""


class _StoredFinding(NamedTuple):
    record: tuple[int, int | None]  # the node and the key of its board
    is_open_here: bool  # in the node that asks
    entry: HistoryEntry  # as if it lasted, with its latest `ack`


async def recall(transaction: Transaction, run: KnownRun, asked: Recall, now: float) -> FleetMemory:
    """The service must have all of the node's records. It also sets right which findings last."""
    values = {"node": run.node, "run": run.id, "keys": list(asked.open_findings)}
    if asked.open_findings:  # a restored store may have one that was ended
        run.has_new_faults |= bool(await transaction.fetch(_REOPEN, **values))
    rows = await boards_of_node(transaction, run.node)
    sharing = await find_sharing(transaction, rows, run.node, now)
    if any(r.node == run.node and r.chip in sharing.shared and not r.is_shared for r in rows):
        await transaction.execute(_MARK_SHARED, node=run.node, chips=list(sharing.shared))
        rows, run.has_new_faults = await boards_of_node(transaction, run.node), True
    same_machine = set()
    if earlier := list({row.run for row in rows if row.node == run.node} - {run.id}):
        found = await transaction.fetch(_SAME_MACHINE, run=run.id, runs=earlier)
        same_machine = {number for (number,) in found}
    slots = lineup(rows, run.node, run.id, same_machine, sharing.in_doubt)
    keys = [row.key for slot in slots for row in slot.records]
    entries = await _stored_findings(transaction, run.node, keys)
    boards = await _heard_boards(transaction, run.node, slots, entries)
    memory = FleetMemory(
        digest=key_of(msgspec.json.encode(boards)), is_provisional=bool(sharing.in_doubt)
    )
    if not asked.heard:
        ports = await _known_ports(transaction, run.node, slots)
        findings = (e.entry for e in entries if e.is_open_here and e.entry.port_key in ports)
        return replace(memory, boards=boards, ports=ports, port_findings=tuple(findings))
    body = msgspec.json.encode(asked.ports).decode()
    await transaction.execute(_SAVE_PORTS, node=run.node, store=run.store, body=body)
    if memory.digest != asked.heard:
        return replace(memory, boards=boards)
    # The node has taken back what it wanted, so the rest of what a lost store left open is over.
    for sql in (_END_FORGOTTEN, _DROP_REPEATS) if asked.open_findings else (_END_FORGOTTEN,):
        changed = await transaction.fetch(sql, **values, start=run.sent.record.start)
        run.has_new_faults |= bool(changed)
    return memory


async def _stored_findings(
    transaction: Transaction, node: int, keys: list[int]
) -> list[_StoredFinding]:
    """The node's open ones, and each `recurring` of the boards with those keys."""
    found = []
    for where, key, end, body, ack in await transaction.fetch(_FINDINGS, node=node, keys=keys):
        given = (msgspec.json.decode(ack, type=Acknowledgement),) if ack else ()
        entry = replace(
            msgspec.json.decode(body, type=HistoryEntry), end=None, acknowledgements=given
        )
        found.append(_StoredFinding((where, key), where == node and end is None, entry))
    return found


async def _known_ports(
    transaction: Transaction, node: int, slots: Sequence[Slot]
) -> dict[str, KnownPort]:
    """Only from a store that has had these boards, since another machine may have had the name."""
    runs = list({row.run for slot in slots for row in slot.records if row.node == node})
    body = await transaction.fetch_value(_PORTS, node=node, runs=runs)
    return msgspec.json.decode(body or "{}", type=dict[str, KnownPort])


async def _heard_boards(
    transaction: Transaction, node: int, slots: Sequence[Slot], entries: Sequence[_StoredFinding]
) -> tuple[HeardBoard, ...]:
    records = [row for slot in slots for row in slot.records]
    faults = await faults_of(transaction, records)
    names = {name for s in slots if s.is_followed for name in names_of(s.known.record) if name}
    cordons = [
        (where, msgspec.json.decode(body, type=CordonRecord))
        for where, body in await transaction.fetch(_CORDONS, node=node, names=list(names))
    ]
    boards = []
    for slot in sorted(slots, key=lambda slot: slot.known.record.address):
        keys, known = {(row.node, row.key) for row in slot.records}, slot.known.record
        own = [each for each in entries if each.record in keys]
        findings = [each.entry for each in own if each.is_open_here]
        recurrences = (each.entry for each in own if each.entry.name == RECURRING.reason)
        waivers = [given for entry in recurrences for given in entry.acknowledgements]
        device = GpuDescription(
            address=known.address,
            info=known.info,
            partitions=known.partitions,
            firmware=known.firmware,
        )
        of_board = (faults[board] for board in {row.id for row in slot.records})
        boards.append(
            HeardBoard(
                id=slot.own.record.id if slot.own else None,
                sent_as=names_of(slot.own.record) if slot.own else (None, None),
                device=None if slot.own is slot.known else device,
                is_shared=bool(slot.known.is_shared),
                faults=_latest(
                    f for each in of_board for f, row in each.items() if (row.node, row.key) in keys
                ),
                waiver=max(waivers, key=lambda given: given.time, default=None),
                cordon=next((c for where, c in cordons if _is_about(c, where, slot)), None),
                findings=tuple(findings[-MAX_FINDINGS:]),
            )
        )
    return tuple(boards)


def _latest(faults: Iterable[CountedFault]) -> tuple[CountedFault, ...]:
    ordered = sorted(faults, key=lambda fault: (fault.time, fault.name))
    resets = [fault for fault in ordered if fault.name == RESET]
    others = [fault for fault in ordered if fault.name != RESET]
    return *others[-MAX_OCCASIONS:], *resets[-MAX_OCCASIONS:]


def _is_about(cordon: CordonRecord, node: int, slot: Slot) -> bool:
    """`node` is where it was given."""
    info = replace(slot.known.record.info, serial=cordon.serial, unique_id=cordon.unique_id)
    if slot.is_followed and chip_of(info) == chip_of(slot.known.record.info):
        return True
    return any(
        (node, cordon.board, cordon.gpu) == (row.node, row.record.id, row.record.address)
        and cordon.serial in (None, row.record.info.serial)
        and cordon.unique_id in (None, row.record.info.unique_id)
        and cordon.time >= row.record.first_seen - CLOCK_SLACK_SECONDS
        for row in slot.records
    )
