"""Writes cordons, and says what keeps a board out of service."""

import sqlite3
from collections.abc import Collection
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_exporter.health.rules import CORDONED
from rocm_exporter.history.records import BoardRecord
from rocm_exporter.history.report import (
    CordonRecord,
    HistoryError,
    boards_named,
    cordons_in_force,
    is_in_force,
    time_after,
)
from rocm_exporter.model import UNHEALTHY
from rocm_exporter.store import queries
from rocm_exporter.store.database import FILE_NAME, reading
from rocm_exporter.store.operator_checks import check_format, check_named_by_index
from rocm_exporter.store.replacing import changing


def record_cordon(
    folder: Path, gpu: str, given: CordonRecord, boot_id: str, on_bus: Collection[str]
) -> list[BoardRecord]:
    """Cordons the GPUs of that name, or undoes that. Returns those."""
    path = folder / FILE_NAME
    with reading(path) as database:
        boards = queries.load_boards(database)
        chosen = boards_named(gpu, boards)
        if gpu.strip() == str(chosen[0].index):
            every = {board.id for board in boards}
            check_named_by_index(database, chosen[0], boards, every, boot_id, on_bus)
        cordons = cordons_in_force(queries.load_cordons(database), boards, given.time)
    if given.is_undo:
        if not any(board.id in cordons for board in chosen):
            raise HistoryError(f"{chosen[0].address} is not cordoned")
        chosen = [board for board in chosen if board.id in cordons]
    given = replace(given, time=time_after((b.heard_cordon for b in chosen), given.time))
    records = [
        replace(given, board=b.id, gpu=b.address, serial=b.info.serial, unique_id=b.info.unique_id)
        for b in chosen
    ]
    with changing(path) as database:
        check_format(database, path, "knows no cordons")
        rows = [(msgspec.json.encode(record).decode(),) for record in records]
        database.executemany("INSERT INTO cordons (body) VALUES (?)", rows)
    return chosen


def reasons_out_of_service(folder: Path, board: int | None, wall: float) -> list[str]:
    """What the store has that keeps the board out of service."""
    with reading(folder / FILE_NAME) as database:
        return _reasons(database, board, wall)


def reasons_by_address(database: sqlite3.Connection, wall: float) -> dict[str, list[str]]:
    """The same, for each board of the node that has any."""
    boards = (board for board in queries.load_boards(database) if not board.replaced)
    return {b.address: found for b in boards if (found := _reasons(database, b.id, wall))}


def _reasons(database: sqlite3.Connection, board: int | None, wall: float) -> list[str]:
    boards, entries = queries.load_boards(database), queries.load_open_entries(database)
    given = queries.load_operator_records(database)
    reasons = [CORDONED.reason] if board in cordons_in_force(given.cordons, boards, wall) else []
    for entry in entries:
        latest = given.acknowledgements.get(entry.id)
        is_waived = latest and latest.in_service and is_in_force(latest, entry, wall)
        if entry.board == board and entry.state == UNHEALTHY and not is_waived:
            reasons.append(entry.name)
    return reasons


def cordoned_boards(folder: Path, wall: float) -> list[BoardRecord]:
    with reading(folder / FILE_NAME) as database:
        boards, given = queries.load_boards(database), queries.load_operator_records(database)
    cordons = cordons_in_force(given.cordons, boards, wall)
    return [board for board in boards if board.id in cordons]
