"""Says which of a node's earlier records are of which of its boards, and which boards it lacks.

When in doubt it says nothing, since a false alarm drains a node. No I/O.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from rocm_exporter.fleet.faults.boards import BoardRow
from rocm_exporter.history.boards import is_named


class Slot(NamedTuple):
    """A board that the node has, or should have."""

    own: BoardRow | None  # its record in the node's store; None if it is missing
    known: BoardRow  # the record that says what it is
    records: list[BoardRow]  # all of it that can be trusted
    is_followed: bool  # by its name, through other nodes


def lineup(
    rows: Sequence[BoardRow],
    node: int,
    run: int,
    same_machine: Collection[int],
    in_doubt: Collection[str],
) -> list[Slot]:
    """`run` is the node's present one. `same_machine` has the runs of its boot or machine id."""
    here = [row for row in rows if row.node == node]
    seated = [row for row in here if row.run == run and not row.record.replaced]

    def is_followed(row: BoardRow) -> bool:
        return bool(row.chip) and not row.is_shared and row.chip not in in_doubt

    # A virtual machine may keep its id on another host, so named boards have the last word.
    names = {row.chip for row in seated if row.chip and not row.is_shared}
    proven = {run, *(row.run for row in here if row.chip in names and not row.record.replaced)}
    trusted = [row for row in here if row.run in proven or (row.run in same_machine and not names)]

    def slot(own: BoardRow | None, known: BoardRow) -> Slot:
        alike = [row for row in (rows if is_followed(known) else trusted) if row.id == known.id]
        return Slot(
            own, known, alike if not own or own in alike else [*alike, own], is_followed(known)
        )

    former = _former_boards([row for row in trusted if row.run != run], rows, run)
    slots = []
    for row in seated:
        last, info = former.pop(row.record.address, None), row.record.info
        if last and not is_named(info) and is_named(last.record.info):
            is_alike = info.device_id in (None, last.record.info.device_id)
            slots.append(slot(row, last if is_alike and not info.virtual_function else row))
        else:
            slots.append(slot(row, row))
    # A new board in another slot stands in for an old one, as when the bus is numbered anew.
    sizes = Counter(row.run for row in trusted if not row.record.replaced)
    missing = sorted(
        former.values(), key=lambda row: (not row.record.is_listed, row.record.address)
    )
    room = max(sizes.values(), default=0) - len(seated)
    return slots + [slot(None, row) for row in missing[:room]]


def _former_boards(
    forgotten: Sequence[BoardRow], rows: Sequence[BoardRow], run: int
) -> dict[str, BoardRow]:
    """By address, the last board of each slot, unless it has been seen elsewhere since."""
    last: dict[str, BoardRow] = {}
    for row in sorted(forgotten, key=lambda row: (is_named(row.record.info), row.run)):
        if not row.record.replaced:
            last[row.record.address] = row

    def is_superseded(row: BoardRow) -> bool:
        alike = [other for other in rows if other.id == row.id and other is not row]
        worked = max(each.record.last_seen or 0 for each in (row, *alike) if each.node == row.node)
        return any(
            other.run > row.run or other.run == run
            if other.node == row.node
            else (other.record.last_seen or 0) > worked
            for other in alike
        )

    return {address: row for address, row in last.items() if not is_superseded(row)}
