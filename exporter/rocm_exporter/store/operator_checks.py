"""Refuses an `ack` or a `cordon` that might not do what the operator means."""

import sqlite3
from collections.abc import Collection, Sequence
from pathlib import Path

from rocm_exporter.history.numbering import has_ambiguous_index
from rocm_exporter.history.records import BoardRecord, BootRecord
from rocm_exporter.history.report import (
    HistoryError,
)
from rocm_exporter.store import queries
from rocm_exporter.store.database import format_of

_FIRST_FORMAT_WITH_CORDONS = 3


def check_format(database: sqlite3.Connection, path: Path, harm: str) -> None:
    """An exporter converts the file as it starts, so an older file has an older exporter."""
    if format_of(database, path) < _FIRST_FORMAT_WITH_CORDONS:
        raise HistoryError(
            f"{path} is kept by an older exporter, which {harm}; restart the exporter first"
        )


def check_named_by_index(
    database: sqlite3.Connection,
    board: BoardRecord,
    boards: Sequence[BoardRecord],
    likely: Collection[int],
    boot_id: str,
    on_bus: Collection[str],
) -> None:
    """`likely` has the boards that the operator may have meant."""
    if boot := queries.last_boot(database):
        _check_index(board, boot, boot_id)
        if not boot.simulated:  # a simulated node has a bus of its own
            _check_index_without_store(board, boards, likely, on_bus)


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
    likely: Collection[int],
    on_bus: Collection[str],
) -> None:
    """A `status` that cannot read the store leaves out missing GPUs, and so numbers differently."""
    present = [each for each in boards if not each.replaced and each.address in on_bus]
    other = dict(enumerate(sorted(present, key=lambda each: each.address))).get(board.index or 0)
    if other and other is not board and other.id in likely:
        raise HistoryError(
            f"GPU {board.index} is {board.address}, but {other.address} where missing GPUs are not "
            "counted; name the GPU by its address or serial"
        )
