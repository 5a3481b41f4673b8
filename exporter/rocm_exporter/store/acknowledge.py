"""Writes acknowledgements. The exporter sees them in the file, so it needs no route that writes."""

from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.health.rules import CORDONED
from rocm_exporter.history.records import HistoryEntry
from rocm_exporter.history.report import (
    Acknowledgement,
    HistoryError,
    board_named,
    is_in_force,
)
from rocm_exporter.store import queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.operator_checks import check_format, check_named_by_index
from rocm_exporter.store.replacing import changing


def acknowledge(
    folder: Path,
    gpu: str,
    reason: str | None,
    given: Acknowledgement,
    boot_id: str,
    on_bus: Collection[str],
) -> list[HistoryEntry]:
    """Applies it to the GPU's finding of that reason, or to each that it has. Returns those."""
    if reason == CORDONED.reason:
        raise HistoryError("a cordon raises no alert; to end it, use `cordon --undo`")
    path = folder / FILE_NAME
    with reading(path) as database:
        boards, open_entries = queries.load_boards(database), queries.load_open_entries(database)
        board = board_named(gpu, boards)
        if gpu.strip() == str(board.index):
            sick = {entry.board for entry in open_entries if entry.board}
            check_named_by_index(database, board, boards, sick, boot_id, on_bus)
        entries = [e for e in open_entries if e.board == board.id]
        latest = queries.load_acknowledgements(database)
    if given.is_undo:
        entries = [
            e for e in entries if e.id in latest and is_in_force(latest[e.id], e, given.time)
        ]
    what = "acknowledged finding" if given.is_undo else "finding"
    if not entries:
        raise HistoryError(f"{board.address} has no {what}")
    chosen = [entry for entry in entries if reason in (None, entry.name)]
    if not chosen:
        names = ", ".join(entry.name for entry in entries)
        raise HistoryError(f"{board.address} has no {what} {reason!r:.80}; it has {names}")
    rows = [(e.id, msgspec.json.encode(replace(given, count=e.count)).decode()) for e in chosen]
    with changing(path) as database:
        if not given.in_service and not given.is_undo:
            check_format(database, path, "would put the GPU back in service")
        database.executemany("INSERT INTO acknowledgements (entry, body) VALUES (?, ?)", rows)
    return [replace(entry, gpu=board.address) for entry in chosen]
