"""`--write`: copies of the files, with the mechanical changes made."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocm_exporter._helpers.yaml_loader import UnreadableError
from rocm_exporter.migration.files import QueryFile
from rocm_exporter.migration.queries import FoundQuery, find_queries
from rocm_exporter.migration.query_checker import CheckedQuery
from rocm_exporter.migration.scalars import SourceText, edited


class WriteError(Exception):
    """Its message is the cause, for people."""


def write_copies(
    files: Sequence[QueryFile],
    judged: Mapping[FoundQuery, CheckedQuery],
    given: Sequence[Path],
    folder: Path,
) -> None:
    """They keep the originals' folders. Nothing is written unless all may be."""
    tops = [os.path.abspath(path if path.is_dir() else path.parent) for path in given]
    top = os.path.commonpath(tops)
    copies = {
        folder / os.path.relpath(file.path, top): _changed(file, judged).encode(file.encoding)
        for file in files
    }
    for path, content in copies.items():
        if os.path.lexists(path) and not (path.is_file() and path.read_bytes() == content):
            raise WriteError(f"{path} exists already, and differs; give another folder")
    for path, content in copies.items():
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)


def _changed(file: QueryFile, judged: Mapping[FoundQuery, CheckedQuery]) -> str:
    by_scalar = {  # rules may share one, through an alias
        scalar: list(judged[query].edits)
        for query in file.queries
        if judged[query].edits
        for scalar in (query.scalar, *query.copies)
    }
    if not by_scalar:
        return file.text
    edits = [edit for scalar, own in by_scalar.items() for edit in scalar.file_edits(own)]
    text = edited(file.text, edits)
    try:
        read_back = find_queries(SourceText(text), file.path.name).queries
    except UnreadableError:
        read_back = []
    if [query.scalar.value for query in read_back] != [
        judged[query].rewritten for query in file.queries
    ]:
        raise WriteError(f"a copy of {file.path} would not read back; make its changes by hand")
    return text
