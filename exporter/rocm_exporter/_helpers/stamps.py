"""Tells that a file or folder is as it was, without reading it."""

import os
import time

# File times are coarse, so one that has just changed can change again and keep its time.
SETTLED_SECONDS = 2

Stamp = tuple[int, int, int]


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_mode


def settled_stamp(status: os.stat_result) -> Stamp | None:
    """None while the next change might leave it the same."""
    return stamp_of(status) if abs(time.time() - status.st_mtime) > SETTLED_SECONDS else None
