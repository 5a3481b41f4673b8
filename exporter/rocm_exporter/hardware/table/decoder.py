"""Decodes the bytes of a gpu_metrics file, with no library."""

import functools
import struct
from typing import Any

from rocm_exporter.hardware.table.places import FieldGroup, Shape, places_of, shape_of, version_of
from rocm_exporter.hardware.table.raw import ARRAYS, RawTable, TableError, array_of


class _Unpacker:
    """Takes one group's fields out of a table, in one call of `struct`."""

    def __init__(self, group: FieldGroup) -> None:
        self._scalars: list[tuple[str, int, int]] = []  # with the index, and the unset value
        self._arrays: list[tuple[str, slice, int]] = []
        self._start = end = group[0].offset if group else 0
        codes, index = "<", 0
        for place in group:
            codes += f"{place.offset - end}x{place.code}"
            if place.name in ARRAYS:
                self._arrays.append((place.name, slice(index, index + place.items), place.unset))
            elif place.items == 1 or place.name.startswith("current_"):  # of clocks, the first
                self._scalars.append((place.name, index, place.unset))
            end, index = place.end, index + place.items
        self._struct = struct.Struct(codes)
        self._blank = b"\xff" * self._struct.size

    def is_blank(self, content: bytes) -> bool:
        return content.startswith(self._blank, self._start)

    def add(self, content: bytes, fields: dict[str, Any]) -> None:
        """A partition's items go after those of the partitions before it."""
        values = self._struct.unpack_from(content, self._start)
        for name, at, unset in self._scalars:
            if values[at] < unset:
                fields[name] = values[at]
        for name, items, unset in self._arrays:
            fields[name] = fields.get(name, ()) + array_of(values[items], unset)


def decode(content: bytes) -> RawTable:
    """Raises TableError, and nothing else, whatever the bytes are."""
    fields: dict[str, Any] = {"version": version_of(content)}
    for unpacker in _unpackers(shape_of(content)):
        if unpacker.is_blank(content):  # as are the blocks past the last partition's
            break
        unpacker.add(content, fields)
    table = RawTable(**fields)
    if table.system_clock_counter == 0:  # the driver sets it at every read
        raise TableError(f"table {table.version} was not filled in")
    return table


@functools.lru_cache(maxsize=8)
def _unpackers(shape: Shape) -> list[_Unpacker]:
    return [_Unpacker(group) for group in places_of(shape)]
