"""Keeps each board's index as the snapshot has it, and notes when one passes to another board."""

from collections.abc import Collection, Iterable, Mapping

from rocm_exporter.history.records import BoardRecord, BootRecord, StoredHistory
from rocm_exporter.settings import DAY

AMBIGUOUS_SECONDS = DAY  # an operator may act on what a page or an alert showed this long ago


class Numbering:
    def __init__(self, stored: StoredHistory) -> None:
        self.holders = dict(stored.last_boot.index_holders) if stored.last_boot else {}
        self.holders |= {b.index: b.id for b in stored.boards if b.index is not None}

    def update(
        self,
        boards: Iterable[BoardRecord],
        indexes: Mapping[str, int],
        listed: Collection[str],
        steady: float,
    ) -> bool:
        """Returns whether anything has changed."""
        has_changed = False
        for board in boards:
            index, is_listed = indexes[board.address], board.address in listed
            has_changed |= (board.index, board.is_listed) != (index, is_listed)
            board.index, board.is_listed = index, is_listed
            if self.holders.get(index, board.id) != board.id:
                board.renumbered_steady = steady
            self.holders[index] = board.id
        return has_changed


def has_ambiguous_index(board: BoardRecord, boot: BootRecord) -> bool:
    since = board.renumbered_steady
    return since is not None and boot.saved_steady - since < AMBIGUOUS_SECONDS
