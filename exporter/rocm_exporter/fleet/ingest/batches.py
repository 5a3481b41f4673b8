"""Takes one batch, within one transaction, and makes its receipt."""

import msgspec

from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.fleet.faults.counting import count_faults
from rocm_exporter.fleet.faults.memory import recall
from rocm_exporter.fleet.ingest import gaps, history
from rocm_exporter.fleet.ingest.late_runs import make_way_for
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun, lock_runs, save_runs
from rocm_exporter.fleet.ingest.usage import take_usage
from rocm_exporter.fleet.protocol import Batch, Receipt, RunChanges

# A batch of an earlier run may come late, and must not say goodbye for the present one.
_NOTE_CONTACT = """UPDATE nodes SET run = :run, name = :name, cluster = :cluster,
        simulated = :simulated, version = :version, send_interval = :interval,
        has_backlog = :has_backlog, backlog_since = :backlog_since,
        last_contact = :now, goodbye_time = :goodbye_time,
        retired_time = NULL, booked_until = coalesce(:booked_until, booked_until)
    WHERE id = :node AND coalesce(run, 0) <= :run RETURNING id"""
_NOTE_BOOKED = "UPDATE nodes SET booked_until = :until WHERE id = :node AND booked_until < :until"


async def take_batch(transaction: Transaction, batch: Batch, now: float) -> Receipt:
    """Taking it twice changes nothing. `now` is the service's time."""
    runs, reader = await lock_runs(transaction, batch, now), RecordReader()
    own, changed, memory = runs[batch.run], {}, None
    await gaps.note_unsent_drops(transaction, runs.values())
    for changes in batch.changes:
        if (run := runs[changes.run]).revision == changes.after <= changes.revision:
            await _take_changes(transaction, run, changes, reader)
            changed[run.id] = run
    for run in changed.values():
        await make_way_for(transaction, run)
    has_forgotten = own.sequence < batch.follows
    if has_forgotten:
        await gaps.note_restored_database(transaction, own, now)
    elif batch.sequence > own.sequence:
        if not own.sequence:
            await gaps.note_unsent_end(transaction, own, runs.values(), batch)
        if changed:
            await gaps.note_wrong_clock(transaction, own, now)
        own.sequence, changed[own.id] = batch.sequence, own
        await history.take_boards(transaction, own, batch, reader)
        await history.take_open_findings(transaction, own, batch, reader)
        await history.take_operator_records(transaction, own, batch, reader)
        await gaps.take_gaps(transaction, own, batch, reader)
        backlog_since = gaps.backlog_since(runs.values(), batch)
        is_current = await _note_contact(transaction, own, batch, now, backlog_since)
        if batch.recall and is_current and backlog_since is None:
            memory = await recall(transaction, own, batch.recall, now)
    for node in sorted({run.node for run in changed.values() if run.has_new_faults}):
        await count_faults(transaction, node)
    await save_runs(transaction, list(changed.values()))
    await transaction.execute_many(
        _NOTE_BOOKED,
        [
            {"node": run.node, "until": run.booked_until}
            for run in changed.values()
            if run is not own
        ],
    )
    return Receipt(
        revisions={key: run.revision for key, run in runs.items()},
        has_forgotten=has_forgotten,
        refused=reader.refused,
        memory=msgspec.Raw(msgspec.json.encode(memory)),
    )


async def _take_changes(
    transaction: Transaction, run: KnownRun, changes: RunChanges, reader: RecordReader
) -> None:
    await take_usage(transaction, run, changes, reader)
    await history.take_entries(transaction, run, changes, reader)
    run.revision = changes.revision
    if run.revision >= run.sent.revision:
        run.booked_until = run.sent.until


async def _note_contact(
    transaction: Transaction, run: KnownRun, batch: Batch, now: float, backlog_since: float | None
) -> bool:
    """Returns whether that is the node's latest run."""
    record, status = run.sent.record, batch.status
    has_left = status.is_stopping and not status.runs_slurmd and backlog_since is None
    has_left = has_left and not await gaps.has_running_job(transaction, run)
    noted = await transaction.fetch(
        _NOTE_CONTACT,
        node=run.node,
        run=run.id,
        name=column_text(record.hostname),
        cluster=column_text(record.cluster),
        simulated=record.simulated,
        version=column_text(status.version),
        interval=status.interval,
        has_backlog=backlog_since is not None,
        backlog_since=backlog_since,
        now=now,
        goodbye_time=now if has_left else None,
        booked_until=run.booked_until or None,
    )
    return bool(noted)
