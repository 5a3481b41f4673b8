"""Takes what tells how complete a bill is: a node's counts of GPUs, and what has not come."""

import math
from collections.abc import Collection, Iterable
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.fleet.database.transaction import (
    SqlValues,
    Transaction,
    insert_into,
    overwriting,
)
from rocm_exporter.fleet.ingest.lineage import SAME_TIME_SECONDS
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun, booked_before
from rocm_exporter.fleet.protocol import Batch, key_of
from rocm_exporter.history.report import Loss
from rocm_exporter.reports.query import LAST_TIME
from rocm_exporter.store import losses
from rocm_exporter.store.backups import RESTORE
from rocm_exporter.store.runs import RunKind
from rocm_exporter.usage.clock import LONGEST_LEAD_SECONDS
from rocm_exporter.usage.hours import HOUR

LEAST_LOSS_SECONDS = 1
WHOLE_FLEET = 0  # in place of a node, for a loss of the service's own

_SAVE_COUNT = f"""{insert_into("gpu_counts", ("node", "since", "gpus"))}
    ON CONFLICT (node, since) {overwriting(["gpus"])}"""
_OF_LOSS = ("start_time", "end_time", "message", "body")
_LOSS_COLUMNS = ("key", "node", "store", "id", "time", "seen_time", *_OF_LOSS)
_SAVE_LOSS = f"""{insert_into("losses", _LOSS_COLUMNS)}
    ON CONFLICT (key) {overwriting(_OF_LOSS)},
        seen_time = coalesce(losses.seen_time, excluded.seen_time)
    WHERE losses.node = excluded.node"""
_DROP_MENDED = f"""DELETE FROM losses WHERE node = :node AND store = :store
    AND id LIKE '{losses.UNREADABLE_JOB}%' AND NOT (key IN (:keys))"""

_LAST_SENDER = """SELECT run, store, backlog_since FROM nodes JOIN runs ON runs.id = run
    WHERE nodes.id = :node AND goodbye_time IS NULL AND retired_time IS NULL"""
_MISDATED_SINCE = """SELECT coalesce(
    (SELECT min(time) FROM losses WHERE node = :node AND id = :id),
    (SELECT greatest(coalesce(last_contact, 0), :start) FROM nodes WHERE id = :node))"""
_RUNNING_JOB = """SELECT 1 FROM usage_hours JOIN tenants ON tenants.id = tenant
    WHERE hour = :hour AND run = :run AND job != '' AND last >= :last LIMIT 1"""
# The backup was made after that. A node that it does not know tells only of its own time.
_LAST_KNOWN = """SELECT coalesce((SELECT last_contact FROM nodes WHERE id = :node),
    (SELECT CAST(:start AS double precision) FROM nodes WHERE last_contact < :start LIMIT 1), 0)"""
_SAVE_RESTORE = f"""{insert_into("losses", _LOSS_COLUMNS)} ON CONFLICT (key)
    {overwriting(["time", *_OF_LOSS])} WHERE excluded.time < losses.time"""


class _GpuCount(NamedTuple):
    since: float
    gpus: Annotated[int, msgspec.Meta(ge=0, le=1 << 16)]


async def take_gaps(
    transaction: Transaction, run: KnownRun, batch: Batch, reader: RecordReader
) -> None:
    counts = (count for count, _ in reader.each(batch.gpu_counts, _GpuCount))
    await transaction.execute_many(_SAVE_COUNT, [{"node": run.node, **c._asdict()} for c in counts])
    if batch.losses is not None:
        sent = [loss for loss, _ in reader.each(batch.losses, Loss)]
        left = [await _what_is_lacking(transaction, run.node, loss) for loss in sent]
        rows = [_row(run, loss) for loss in left if loss]
        await transaction.execute_many(_SAVE_LOSS, rows)
        keys = [row["key"] for row in rows]
        await transaction.execute(_DROP_MENDED, node=run.node, store=run.store, keys=keys)


async def note_unsent_drops(transaction: Transaction, runs: Iterable[KnownRun]) -> None:
    """A store drops its oldest records whether they have come or not."""
    rows = []
    for run in runs:
        sent = run.sent
        if sent.dropped_revision > run.revision:
            since = run.booked_until or min(sent.record.start, sent.record.resumed_from or math.inf)
            periods = (_datable(since, sent.dropped_until),) if since < sent.dropped_until else ()
            what = f"usage {losses.in_words(periods)}" if periods else "some findings or events"
            loss = Loss(
                id=f"unsent-{sent.record.id}-{run.revision}",
                time=sent.record.start,
                message=f"its store dropped {what} for age or room before they were sent",
                periods=periods,
            )
            rows.append(_row(run, loss))
    await transaction.execute_many(_SAVE_LOSS, rows)


async def note_unsent_end(
    transaction: Transaction, own: KnownRun, runs: Iterable[KnownRun], batch: Batch
) -> None:
    """At a run's first batch. A store that was wiped or rolled back, with no goodbye before, may
    have recorded until the next one began."""
    last = await transaction.fetch(_LAST_SENDER, node=own.node)
    noted = [loss for loss, _ in RecordReader().each(batch.losses or (), Loss)]
    for run in runs if last else ():
        record, (last_run, store, backlog) = run.sent.record, last[0]
        if record.kind is not RunKind.LIVE or run.node != own.node or run.id <= last_run:
            continue
        booked = await booked_before(transaction, own.node, record.start)
        is_new = not record.parent and store != run.store
        if not is_new and booked <= record.resumed_from + SAME_TIME_SECONDS:
            continue
        period = _datable(booked if backlog is None else backlog, record.start)
        is_noted = any(n.id.startswith(RESTORE) and losses.touches(n, period) for n in noted)
        if period[1] - period[0] >= LEAST_LOSS_SECONDS and not is_noted:
            message = (
                f"its store was replaced, and had not sent its records {losses.in_words((period,))}"
            )
            loss = Loss(
                id=f"end-{record.id}", time=record.start, message=message, periods=(period,)
            )
            await transaction.execute(_SAVE_LOSS, **_row(own, loss))
        return


async def note_wrong_clock(transaction: Transaction, run: KnownRun, now: float) -> None:
    """When a running node sends new use. Other days' bills get it, so today's is short."""
    record, until = run.sent.record, run.sent.until
    if abs(until - now) <= LONGEST_LEAD_SECONDS:
        return
    name, start = column_text(f"clock-{record.id}"), now - abs(until - record.start)
    since = await transaction.fetch_value(_MISDATED_SINCE, node=run.node, id=name, start=start)
    periods = (_datable(since, now),)
    message = (
        f"its clock was wrong, so its use {losses.in_words(periods)} "
        f"is billed at other times, up to {losses.utc_minute(_datable(until, until)[1])} UTC"
    )
    loss = Loss(id=name, time=since, message=message, periods=periods)
    await transaction.execute(_SAVE_LOSS, **_row(run, loss))


async def note_restored_database(transaction: Transaction, run: KnownRun, now: float) -> None:
    """The nodes send again what they have, but one that came and went meanwhile cannot. All that
    notice it within an hour make one loss."""
    since = await transaction.fetch_value(_LAST_KNOWN, node=run.node, start=run.sent.record.start)
    periods = (_datable(since, now),)
    message = (
        f"it was restored or replaced, and lacks any node that left {losses.in_words(periods)}"
    )
    loss = Loss(id="restored", time=since, message=message, periods=periods)
    place = {"key": key_of(loss.id, now // HOUR), "node": WHOLE_FLEET, "store": ""}
    await transaction.execute(_SAVE_RESTORE, **{**_row(run, loss), **place})


def backlog_since(runs: Collection[KnownRun], batch: Batch) -> float | None:
    """The earliest time that what is still to come may be of, or None if all has come."""

    def complete_until(run: KnownRun) -> float:
        record = run.sent.record
        if record.kind is RunKind.CATCH_UP:
            return record.resumed_from or record.boot_time
        return max(record.start, run.booked_until - HOUR)  # an hour's rows come in any order

    lacking = [run for run in runs if run.revision < run.sent.revision]
    if not lacking and not batch.status.has_backlog:
        return None
    return min(map(complete_until, lacking or runs))


async def has_running_job(transaction: Transaction, run: KnownRun) -> bool:
    """Slurm's hooks go on recording it with the exporter down, so such a stop is no goodbye."""
    hour, last = divmod(run.booked_until - SAME_TIME_SECONDS, HOUR)
    return bool(await transaction.fetch(_RUNNING_JOB, hour=int(hour), run=run.id, last=last))


async def _what_is_lacking(transaction: Transaction, node: int, loss: Loss) -> Loss | None:
    """What a restore took from a store, the service still has, as far as it was sent."""
    if loss.id.startswith(losses.UNSENT_DAMAGE):  # only the fleet's bills lack anything
        return replace(loss, may_touch_any_period=True)
    if not loss.id.startswith(RESTORE) or len(loss.periods) != 1:
        return loss
    [(since, until)] = loss.periods
    since = max(since, await booked_before(transaction, node, until))
    if until - since < LEAST_LOSS_SECONDS:
        return None
    periods = (_datable(since, until),)
    message = f"its store was restored, and had not sent its records {losses.in_words(periods)}"
    return replace(loss, periods=periods, message=message)


def _datable(since: float, until: float) -> losses.Period:
    return min(max(since, 0), LAST_TIME), min(max(until, 0), LAST_TIME)


def _row(run: KnownRun, loss: Loss) -> SqlValues:
    periods = [_datable(*period) for period in loss.periods]
    if loss.may_touch_any_period and loss.seen_time is None:
        periods.append(_datable(0, loss.time))
    return {
        "key": key_of(loss.id, loss.time),
        "node": run.node,
        "store": run.store,
        "id": column_text(loss.id),
        "time": loss.time,
        "seen_time": loss.seen_time,
        "start_time": min((since for since, _ in periods), default=None),
        "end_time": max((until for _, until in periods), default=None),
        "message": column_text(loss.message),
        "body": msgspec.json.encode(replace(loss, seen_time=None)).decode(),
    }
