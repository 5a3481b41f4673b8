"""Writes acknowledgements. The exporter sees them in the file, so it needs no route that writes."""

import sqlite3
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.health.rules import CORDONED
from rocm_exporter.history.records import HistoryEntry
from rocm_exporter.history.report import (
    Acknowledgement,
    HistoryError,
    NoSuchGpuError,
    board_named,
    is_in_force,
    time_after,
)
from rocm_exporter.store import queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.operator_checks import check_format, check_named_by_index
from rocm_exporter.store.replacing import changing


def acknowledge(
    folder: Path,
    name: str,
    reason: str | None,
    given: Acknowledgement,
    boot_id: str,
    on_bus: Collection[str],
) -> list[HistoryEntry]:
    """Applies it to the GPU's or NIC's finding of that reason, or to each. Returns those."""
    if reason == CORDONED.reason:
        raise HistoryError("a cordon raises no alert; to end it, use `cordon --undo`")
    path = folder / FILE_NAME
    with reading(path) as database:
        subject, entries = _findings_of(database, name, boot_id, on_bus)
        latest = queries.load_acknowledgements(database)
    if given.is_undo:
        entries = [
            e for e in entries if e.id in latest and is_in_force(latest[e.id], e, given.time)
        ]
    what = "acknowledged finding" if given.is_undo else "finding"
    if not entries:
        raise HistoryError(f"{subject} has no {what}")
    chosen = [entry for entry in entries if reason in (None, entry.name)]
    if not chosen:
        names = ", ".join(entry.name for entry in entries)
        raise HistoryError(f"{subject} has no {what} {reason!r:.80}; it has {names}")
    heard = (each for entry in chosen for each in entry.acknowledgements)
    given = replace(given, time=time_after(heard, given.time))
    rows = [(e.id, msgspec.json.encode(replace(given, count=e.count)).decode()) for e in chosen]
    with changing(path) as database:
        if not given.in_service and not given.is_undo:
            check_format(database, path, "would put the GPU back in service")
        database.executemany("INSERT INTO acknowledgements (entry, body) VALUES (?, ?)", rows)
    return chosen


def _findings_of(
    database: sqlite3.Connection, name: str, boot_id: str, on_bus: Collection[str]
) -> tuple[str, list[HistoryEntry]]:
    """What to call the GPU or NIC of that name, and its open entries."""
    boards, entries = queries.load_boards(database), queries.load_open_entries(database)
    try:
        board = board_named(name, boards)
    except NoSuchGpuError:
        own = [entry for entry in entries if entry.nic and entry.nic.is_named(name)]
        if not (own or queries.has_nic(database, name)):
            raise
        return name.strip(), own
    if name.strip() == str(board.index):
        sick = {entry.board for entry in entries if entry.board}
        check_named_by_index(database, board, boards, sick, boot_id, on_bus)
    return board.address, [replace(e, gpu=board.address) for e in entries if e.board == board.id]
