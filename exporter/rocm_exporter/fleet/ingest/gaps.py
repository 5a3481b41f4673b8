"""Takes what tells how complete a bill is: a node's counts of GPUs, and its losses."""

import math
from collections.abc import Iterable
from typing import Annotated, NamedTuple

import msgspec
from msgspec.structs import replace

from rocm_exporter.fleet.database.transaction import (
    SqlValues,
    Transaction,
    insert_into,
    overwriting,
)
from rocm_exporter.fleet.ingest.records import RecordReader, column_text
from rocm_exporter.fleet.ingest.runs import KnownRun, booked_before
from rocm_exporter.fleet.protocol import Batch, key_of
from rocm_exporter.history.report import Loss
from rocm_exporter.reports.query import LAST_TIME
from rocm_exporter.store import losses
from rocm_exporter.store.backups import RESTORE

LEAST_LOSS_SECONDS = 1

_SAVE_COUNT = f"""{insert_into("gpu_counts", ("node", "since", "gpus"))}
    ON CONFLICT (node, since) {overwriting(["gpus"])}"""
_LOSS_COLUMNS = ("key", "node", "store", "id", "time", "seen_time", "body")
_SAVE_LOSS = f"""{insert_into("losses", _LOSS_COLUMNS)}
    ON CONFLICT (key) DO UPDATE SET
        seen_time = coalesce(losses.seen_time, excluded.seen_time), body = excluded.body
    WHERE losses.node = excluded.node"""
_DROP_MENDED = f"""DELETE FROM losses WHERE node = :node AND store = :store
    AND id LIKE '{losses.UNREADABLE_JOB}%' AND NOT (key IN (:keys))"""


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


async def _what_is_lacking(transaction: Transaction, node: int, loss: Loss) -> Loss | None:
    """What a restore took from a store, the service still has, as far as it was sent."""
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
    return {
        "key": key_of(loss.id, loss.time),
        "node": run.node,
        "store": run.store,
        "id": column_text(loss.id),
        "time": loss.time,
        "seen_time": loss.seen_time,
        "body": msgspec.json.encode(replace(loss, seen_time=None)).decode(),
    }
