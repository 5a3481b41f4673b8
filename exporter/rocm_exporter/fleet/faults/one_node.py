"""Answers for one node's store, by putting its history through a service's database."""

import tempfile
from pathlib import Path

import msgspec
from msgspec import Raw

from rocm_exporter._helpers.text import escaped
from rocm_exporter.fleet.database.opening import opened
from rocm_exporter.fleet.faults.chains import CHAINED_REASONS
from rocm_exporter.fleet.faults.reliability import ReliabilityQuery, reliability
from rocm_exporter.fleet.ingest.batches import take_batch
from rocm_exporter.fleet.protocol import (
    Batch,
    RunChanges,
    SentAcknowledgement,
    SentEntry,
    SentRun,
    board_key,
    entry_key,
)
from rocm_exporter.history.records import HistoryEntry
from rocm_exporter.history.report import FINDING
from rocm_exporter.history.stays import MAX_STAYS
from rocm_exporter.reports.reliability import Reliability
from rocm_exporter.store import losses, queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.runs import RunKind, RunRecord
from rocm_exporter.views.figures import date

_RUN = "only"
_FINDINGS = f"""FROM entries LEFT JOIN acknowledgements AS given ON entry = entries.id
    WHERE kind = '{FINDING}' AND name IN {tuple(CHAINED_REASONS)}"""


def read_faults(folder: Path, since: float) -> tuple[Batch, list[str]]:
    """With what the store lacks since then. Raises HistoryError."""
    with reading(folder / FILE_NAME) as database:
        boot, boards = queries.last_boot(database), queries.load_boards(database)
        rows = database.execute(f"SELECT board, entries.body, given.body {_FINDINGS}").fetchall()
        lost = [loss for loss in losses.unseen(database, folder) if loss.time >= since]
    record = RunRecord(
        id=_RUN,
        kind=RunKind.LIVE,
        start=0.0,
        hostname=boot.hostname if boot else "",
        simulated=bool(boot and boot.simulated),
    )
    run = SentRun(record=record, revision=1, until=boot.saved_time if boot else 0.0)
    changes = RunChanges(run=_RUN, after=0, revision=1)
    batch = Batch(store="", run=_RUN, sequence=1, runs=[run], changes=[changes])
    keys = {board.id: board_key(board) for board in boards}
    batch.boards = [_raw(board) for board in boards]
    for board, body, given in rows:
        changes.entries.append(_raw(SentEntry(keys.get(board), Raw(body))))
        if given:
            key = entry_key(msgspec.json.decode(body, type=HistoryEntry))
            batch.acknowledgements.append(_raw(SentAcknowledgement(key, Raw(given))))
    gaps = [loss.message for loss in lost if "findings" in loss.message]
    firsts = [board.stays[0].start for board in boards if len(board.stays) == MAX_STAYS]
    if firsts and max(firsts) > since:
        gaps.append(f"the store no longer has all GPU-days before {date(max(firsts))}")
    return batch, escaped(gaps)


async def reliability_of(batch: Batch, gaps: list[str], query: ReliabilityQuery) -> Reliability:
    """Raises FleetDatabaseError and NoSuchNodeError."""
    batch.status = msgspec.structs.replace(batch.status, is_stopping=True)  # so it is not silent
    with tempfile.TemporaryDirectory(prefix="rocm-exporter-") as folder:
        async with opened(f"{folder}/{FILE_NAME}") as database, database.writing() as transaction:
            await take_batch(transaction, batch, query.until)
            report = await reliability(transaction, query, query.until)
    report.missing += gaps
    report.complete = not report.missing
    return report


def _raw(record: object) -> Raw:
    return Raw(msgspec.json.encode(record))
