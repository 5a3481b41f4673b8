"""Writes acknowledgements. The exporter sees them in the file, so it needs no route that writes."""

from collections.abc import Collection, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.history.numbering import has_ambiguous_index
from rocm_exporter.history.records import BoardRecord, BootRecord, HistoryEntry
from rocm_exporter.history.report import Acknowledgement, HistoryError, board_named, is_in_force
from rocm_exporter.store import queries
from rocm_exporter.store.database import FILE_NAME, reading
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
    path = folder / FILE_NAME
    with reading(path) as database:
        boards, open_entries = queries.load_boards(database), queries.load_open_entries(database)
        board = board_named(gpu, boards)
        if gpu.strip() == str(board.index) and (boot := queries.last_boot(database)):
            _check_index(board, boot, boot_id)
            if not boot.simulated:  # a simulated node has a bus of its own
                _check_index_without_store(board, boards, open_entries, on_bus)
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
        database.executemany("INSERT INTO acknowledgements (entry, body) VALUES (?, ?)", rows)
    return [replace(entry, gpu=board.address) for entry in chosen]


def _check_index(board: BoardRecord, boot: BootRecord, boot_id: str) -> None:
    """Refuses an index that the operator may have seen on another board."""
    if has_ambiguous_index(board, boot):
        doubt = f"GPU {board.index} is now {board.address}, and was lately another board"
    elif boot.id != boot_id and not boot.simulated:  # a simulated node has boots of its own
        doubt = f"GPU {board.index} was {board.address} before the reboot, and may not be now"
    else:
        return
    raise HistoryError(f"{doubt}; name the GPU by its address or serial")


def _check_index_without_store(
    board: BoardRecord,
    boards: Sequence[BoardRecord],
    open_entries: Sequence[HistoryEntry],
    on_bus: Collection[str],
) -> None:
    """A `status` that cannot read the store leaves out missing GPUs, and so numbers differently."""
    present = [each for each in boards if not each.replaced and each.address in on_bus]
    other = dict(enumerate(sorted(present, key=lambda each: each.address))).get(board.index or 0)
    if other and other is not board and any(entry.board == other.id for entry in open_entries):
        raise HistoryError(
            f"GPU {board.index} is {board.address}, but {other.address} where missing GPUs are not "
            "counted; name the GPU by its address or serial"
        )
