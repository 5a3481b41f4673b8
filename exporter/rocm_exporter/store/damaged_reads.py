"""Gets an answer from a store that turns out to be damaged. The answer says what it lacks."""

import contextlib
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from rocm_exporter.history.report import HistoryError
from rocm_exporter.slurm.job_files import DROPPED
from rocm_exporter.store.checks import is_check_requested, request_check, twice
from rocm_exporter.store.database import FILE_NAME, DamagedStoreError, explaining, reading
from rocm_exporter.store.replacing import new_file
from rocm_exporter.store.salvage import salvage

POLL_SECONDS = 0.1

T = TypeVar("T")


def read_or_salvage(folder: Path, read: Callable[[Path], T]) -> T:
    """For a command. `read` is given the folder, or a temporary one with all that can be read."""
    with contextlib.suppress(DamagedStoreError):
        return twice(lambda: read(folder))
    path = folder / FILE_NAME
    with explaining(path), tempfile.TemporaryDirectory(prefix="rocm-exporter-") as name:
        with contextlib.ExitStack() as stack:
            with contextlib.suppress(HistoryError):
                stack.enter_context(reading(path))  # while it lasts, no writer changes the pages
            salvage(path, stack.enter_context(new_file(Path(name, FILE_NAME))))
        with contextlib.suppress(FileNotFoundError):
            shutil.copy(folder / DROPPED, name)
        request_check(folder)
        return read(Path(name))


def read_after_repair(folder: Path, read: Callable[[], T], seconds: float) -> T:
    """For the exporter, whose store's thread makes the repair. It waits that long at most."""
    give_up_at = time.monotonic() + seconds
    try:
        return twice(read)
    except DamagedStoreError as error:
        if not request_check(folder):
            raise
        while is_check_requested(folder):
            if time.monotonic() > give_up_at:
                raise HistoryError(f"{error}; ask again when it has been repaired") from None
            time.sleep(POLL_SECONDS)
    return twice(read)
