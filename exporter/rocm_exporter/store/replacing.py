"""The folder's lock, and how a new file takes the store's place so that a kill loses neither."""

import contextlib
import fcntl
import os
import shutil
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path

from rocm_exporter.history.report import HistoryError
from rocm_exporter.store.database import (
    UnreadableStoreError,
    connect,
    create_private,
    explaining,
    open_for_writing,
    transaction,
)

_PARTIAL = ".partial"  # being written, and worthless after a kill
_SUCCESSOR = ".successor"  # whole; the rest of its name is what the old file is to be called


def lock_folder(folder: Path) -> int:
    """Returns the descriptor that holds the lock. Raises BlockingIOError if another has it."""
    if not folder.exists():
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def check_room(path: Path, purpose: str) -> None:
    """A copy that filled the disk would harm all else on the node."""
    needed, free = path.stat().st_size, shutil.disk_usage(path.parent).free
    if free < needed:
        raise UnreadableStoreError(
            f"{path}: {purpose} needs {(needed >> 20) + 1} MiB of room, and has {free >> 20}"
        )


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[sqlite3.Connection]:
    """An empty database, which gets that name only once it is whole and on the disk."""
    partial = Path(f"{path}{_PARTIAL}")
    partial.unlink(missing_ok=True)
    create_private(partial)
    try:
        with contextlib.closing(connect(partial.as_uri())) as database:
            database.execute("PRAGMA journal_mode = OFF")
            yield database
            database.execute("PRAGMA journal_mode = DELETE")  # a copy has its original's mode
        _sync(partial)
        partial.rename(path)
        _sync(path.parent)
    finally:
        partial.unlink(missing_ok=True)


def name_for_old(path: Path, why: str) -> Path:
    return path.with_name(f"{path.name}.{why}-{time.time_ns()}")


@contextlib.contextmanager
def replacement(path: Path, kept: Path) -> Iterator[sqlite3.Connection]:
    """An empty database that becomes the store, as the old file becomes `kept`. Hold the lock."""
    successor = Path(f"{kept}{_SUCCESSOR}")
    with new_file(successor) as database:
        yield database
        owner = (path if path.exists() else path.parent).stat()
        with contextlib.suppress(PermissionError):  # root may act for an exporter that is not root
            os.chown(f"{successor}{_PARTIAL}", owner.st_uid, owner.st_gid, follow_symlinks=False)
    finish_replacement(path)


def finish_replacement(path: Path) -> None:
    """Each step can be taken again, and at no moment would a reader find no store."""
    for partial in path.parent.glob(f"{path.name}.*{_PARTIAL}*"):
        with contextlib.suppress(OSError):  # a read-only store still tells what it has
            partial.unlink()
    for successor in path.parent.glob(f"{path.name}.*{_SUCCESSOR}"):
        kept = successor.with_suffix("")
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            os.link(path, kept)
        for suffix in ("-wal", "-shm"):
            with contextlib.suppress(FileNotFoundError):
                os.rename(f"{path}{suffix}", f"{kept}{suffix}")
        _sync(path.parent)  # the old journal must never meet the new file
        successor.rename(path)
        _sync(path.parent)


@contextlib.contextmanager
def changing(path: Path) -> Iterator[sqlite3.Connection]:
    """A command's transaction. It converts nothing, since an older exporter may be running."""
    with explaining(path):
        before = path.stat()
        database = open_for_writing(path, migrates=False)
        with contextlib.closing(database), transaction(database):
            yield database
        is_being_replaced = any(path.parent.glob(f"{path.name}.*{_SUCCESSOR}*"))
        if is_being_replaced or not os.path.samestat(before, path.stat()):
            raise HistoryError(f"{path} is being repaired; try again when the exporter has done so")


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
