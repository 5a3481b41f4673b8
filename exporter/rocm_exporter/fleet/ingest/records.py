"""Decodes a batch's records one by one, and makes their text fit for a column."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from rocm_exporter._helpers.text import clean, escaped

MAX_NAME_CHARACTERS = 320  # two share an entry of an index, which PostgreSQL limits to 2,704 bytes

T = TypeVar("T")


class RecordReader:
    """Owns the reasons for which records were refused."""

    def __init__(self) -> None:
        self.refused: list[str] = []

    def each(self, records: Iterable[msgspec.Raw], kind: type[T]) -> Iterator[tuple[T, str]]:
        """Those that can be read, each with its JSON."""
        for record in records:
            try:
                found = msgspec.json.decode(record, type=kind), str(memoryview(record), "utf-8")
                if "\0" in found[1]:
                    raise ValueError("it is not JSON")
            except (msgspec.DecodeError, ValueError, RecursionError) as error:
                self.refuse(f"{kind.__name__}: {error}")
            else:
                yield found

    def refuse(self, why: str) -> None:
        self.refused.append(clean(why[:200]))


def column_text(name: str | None) -> str:
    name = name or ""
    is_plain = name.isascii() and name.isprintable() and "<" not in name
    return (name if is_plain else escaped(name))[:MAX_NAME_CHARACTERS]
