"""Follows a board through the records that nodes have of it."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import msgspec

from rocm_exporter.fleet.database.fault_views import BOARD_ID
from rocm_exporter.fleet.database.transaction import Transaction
from rocm_exporter.hardware.models import TWO_DIE_PACKAGES
from rocm_exporter.history.records import BoardRecord, CountedFault
from rocm_exporter.history.report import Stay
from rocm_exporter.model import GpuInfo

MAX_RECORDS = 2000  # that one question reads; the latest come first
# What a maker leaves in a field that it does not fill in.
_PLACEHOLDER = re.compile(r"(?i)(0x)?(.)\2*|\D*|0?123456789?0?")
_TWO_DIES = {f"{device:#06x}" for device in TWO_DIE_PACKAGES}
_RECORDS = f"""SELECT {BOARD_ID}, node, key, run, chip, is_shared, body FROM boards
    WHERE {{}} ORDER BY run DESC, key LIMIT {MAX_RECORDS}"""
_STRIKES = """SELECT node, board, body FROM strikes WHERE board IN (:keys)
    ORDER BY time DESC LIMIT 20000"""
_STAYS = """SELECT stays.node, board, start_time, end_time, address, firmware, driver, name, cluster
    FROM stays JOIN setups ON setups.key = setup JOIN nodes ON nodes.id = stays.node
    WHERE board IN (:keys) ORDER BY start_time DESC LIMIT 20000"""


class BoardRow(NamedTuple):
    """One store's record of a board."""

    id: str  # of the board, in each of its records
    node: int
    key: int
    run: int
    chip: str
    is_shared: bool
    record: BoardRecord

    @property
    def seen(self) -> float:
        return self.record.last_seen or self.record.first_seen


def chip_of(info: GpuInfo) -> str:
    """The name that follows a GPU to another node, or '' if it has none that can be trusted.

    A virtual function has its host's names or none, and the dies of one board share a serial.
    """
    serial, unique_id = (
        "" if not name or _PLACEHOLDER.fullmatch(name) else name
        for name in (info.serial, info.unique_id)
    )
    if info.virtual_function:
        return ""
    if serial and info.device_id in _TWO_DIES:
        return unique_id and f"{serial}/{unique_id}"
    return serial or unique_id


async def boards_where(
    transaction: Transaction, condition: str, **values: object
) -> list[BoardRow]:
    rows = await transaction.fetch(_RECORDS.format(condition), **values)
    return [
        BoardRow._make((*row, msgspec.json.decode(body, type=BoardRecord))) for *row, body in rows
    ]


async def boards_of_node(transaction: Transaction, node: int) -> list[BoardRow]:
    """Its own records, then those that other nodes have under the same names."""
    own = await boards_where(transaction, "node = :node", node=node)
    chips = list({row.chip for row in own if row.chip and not row.is_shared})
    others = "chip IN (:chips) AND node != :node"
    return own + await boards_where(transaction, others, chips=chips, node=node)


async def faults_of(
    transaction: Transaction, boards: Iterable[BoardRow]
) -> dict[str, dict[CountedFault, BoardRow]]:
    """By board, each with the record that it is from. Repeats are among them."""
    by_key = {(row.node, row.key): row for row in boards}
    found: dict[str, dict[CountedFault, BoardRow]] = defaultdict(dict)
    for node, key, body in await transaction.fetch(_STRIKES, keys=[key for _, key in by_key]):
        if row := by_key.get((node, key)):
            found[row.id][msgspec.json.decode(body, type=CountedFault)] = row
    return found


async def stays_by_record(
    transaction: Transaction, boards: Iterable[BoardRow]
) -> dict[tuple[int, int], list[Stay]]:
    """By node and key, the latest first. Their text is escaped."""
    found: dict[tuple[int, int], list[Stay]] = {(row.node, row.key): [] for row in boards}
    for node, key, *values in await transaction.fetch(_STAYS, keys=[key for _, key in found]):
        if (node, key) in found:
            found[node, key].append(Stay(**dict(zip(Stay.__struct_fields__, values, strict=True))))
    return found
