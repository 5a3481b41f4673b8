"""Keeps, over a restart, which hours' rows wait in memory.

They are in the name of an empty file, since a disk that is full can still rename one.
"""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

NAME = "unwritten"

HourRange = tuple[int, int]  # the first and the last


def marked_hours(folder: Path) -> HourRange | None:
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if found := re.fullmatch(rf"{NAME}-([0-9]{{1,7}})-([0-9]{{1,7}})", name):
                return int(found[1]), int(found[2])
    return None


class UnwrittenMark:
    """For the exporter that has the folder's lock."""

    def __init__(self, folder: Path) -> None:
        self.lost = marked_hours(folder)  # by earlier runs, until the store has a note of that
        self._folder, self._marked, self._exists = folder, self.lost, bool(self.lost)

    def set(self, waiting: Collection[int]) -> None:
        hours = [*waiting, *(self.lost or ())]
        wanted = (min(hours), max(hours)) if hours else None
        with contextlib.suppress(OSError):  # the next call tries again
            if not self._exists:
                self._path(self._marked).touch()
            if wanted != self._marked:
                self._exists = False
                self._path(self._marked).rename(self._path(wanted))
            self._marked, self._exists = wanted, True

    def _path(self, hours: HourRange | None) -> Path:
        return self._folder / "-".join([NAME, *map(str, hours or ())])
