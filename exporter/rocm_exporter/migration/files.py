"""Reads the files and folders that `migrate` is given."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from rocm_exporter._helpers.yaml_loader import UnreadableError, read_text
from rocm_exporter.migration.queries import FoundQuery, find_queries
from rocm_exporter.migration.scalars import SourceText

MAX_BYTES = 16 << 20
SUFFIXES = (".json", ".yaml", ".yml", ".rules")


class QueryFile(NamedTuple):
    path: Path
    text: str = ""
    encoding: str = ""
    queries: Sequence[FoundQuery] = ()
    problems: Sequence[str] = ()  # why it, or a part of it, could not be read


def _unreadable(path: Path, cause: str) -> QueryFile:
    return QueryFile(path, problems=[cause])


def read_all(paths: Sequence[Path], but: Path | None = None) -> Iterator[QueryFile]:
    """Each file once. Folders are searched, less the folder `but`."""
    seen = set()
    for path in paths:
        for found in _in_folder(path, but) if os.path.isdir(path) else [path]:
            if isinstance(found, QueryFile):
                yield found
            elif (real := os.path.realpath(found)) not in seen:
                seen.add(real)
                yield _read(found)


def _in_folder(top: Path, but: Path | None) -> Iterator[Path | QueryFile]:
    errors: list[OSError] = []
    visited = {os.path.realpath(but)} if but else set()
    for folder, folders, names in os.walk(top, onerror=errors.append, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        # Hidden ones are git's, an editor's, or the second copy in a mounted ConfigMap.
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                path = Path(folder, name)
                yield path if os.path.isfile(path) else _unreadable(path, "not a regular file")
    yield from (_unreadable(Path(error.filename), str(error.strerror)) for error in errors)


def _read(path: Path) -> QueryFile:
    try:
        text, encoding = read_text(path, MAX_BYTES)
        return QueryFile(path, text, encoding, *find_queries(SourceText(text), path.name))
    except UnreadableError as error:
        return _unreadable(path, str(error))
