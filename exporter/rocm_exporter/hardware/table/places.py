"""Finds where each field lies in a table, and refuses a table that is not what it claims."""

import struct
import sys
from typing import NamedTuple

from rocm_exporter.hardware.table.layouts import (
    ATTRIBUTE_TYPES,
    ATTRIBUTES,
    LAYOUTS,
    TAGGED_VERSION,
)
from rocm_exporter.hardware.table.raw import FIELDS, TableError

PARTITION_BLOCKS = 8
_HEADER = struct.Struct("<HBB")  # size, format revision, content revision
_ATTRIBUTE_COUNT, _TAG = struct.Struct("<4xI"), struct.Struct("<Q")
_UNKNOWN_TYPES = 8 << 20
_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}


class TableField(NamedTuple):
    name: str
    offset: int
    kind: str  # as u16
    items: int

    @property
    def width(self) -> int:
        return int(self.kind[1:]) // 8

    @property
    def end(self) -> int:
        return self.offset + self.width * self.items

    @property
    def code(self) -> str:
        """For `struct`, and always unsigned."""
        return f"{self.items}{_CODES[self.width]}"

    @property
    def unset(self) -> int:
        """The least value that is no reading: all ones, or any that is below zero."""
        bits = self.width * 8
        return 1 << bits - 1 if self.kind.startswith("s") else (1 << bits) - 1


FieldGroup = tuple[TableField, ...]  # of a struct, or of one partition's block
Shape = str | tuple[int, ...]  # all that decides the places: a version, or the attributes' tags


def version_of(content: bytes) -> str | None:
    return f"{content[2]}.{content[3]}" if len(content) >= _HEADER.size else None


def shape_of(content: bytes) -> Shape:
    """Raises TableError."""
    version = version_of(content) or ""
    if version and version != TAGGED_VERSION and version not in LAYOUTS:
        raise TableError(f"the exporter does not decode table {version}")
    size = check_whole(content)
    return _tags(content[:size]) if version == TAGGED_VERSION else version


def places_of(shape: Shape) -> tuple[FieldGroup, ...]:
    """Of the members that `RawTable` has."""
    groups = members_of(shape) if isinstance(shape, str) else (_tagged(shape),)
    return tuple(tuple(place for place in group if place.name in FIELDS) for group in groups)


def check_whole(content: bytes) -> int:
    """Returns the size in the header. Bytes past it are padding."""
    if not (version := version_of(content)):
        raise TableError("the driver gives no metrics table")
    size: int = _HEADER.unpack_from(content)[0]
    check_size(version, size)
    if len(content) < size:
        raise TableError(f"table {version} is cut short, at {len(content)} of {size} bytes")
    return size


def check_size(version: str, size: int) -> None:
    """A struct of another size has its fields in other places."""
    if version in LAYOUTS and size != LAYOUTS[version].size:
        raise TableError(f"table {version} has {size} bytes, and not {LAYOUTS[version].size}")


def members_of(version: str) -> tuple[FieldGroup, ...]:
    """Those of the struct itself, and then those of each partition's block."""
    layout = LAYOUTS[version]
    groups = [_struct(layout.members, _HEADER.size)]
    for _ in range(PARTITION_BLOCKS if layout.partition_block else 0):
        groups.append(_struct(layout.partition_block, _aligned(groups[-1][-1].end, 8)))
    return tuple(groups)


def _struct(members: str, offset: int) -> FieldGroup:
    places, kind = [], ""
    for word in members.split():
        if word in ATTRIBUTE_TYPES:
            kind = word
        else:
            name, _, items = word.removesuffix("]").partition("[")
            place = TableField(sys.intern(name), offset, kind, int(items or 1))  # for keywords
            places.append(place._replace(offset=_aligned(offset, place.width)))
            offset = places[-1].end
    return tuple(places)


def _aligned(offset: int, width: int) -> int:
    return offset + -offset % width


def _tags(table: bytes) -> tuple[int, ...]:
    """A tag has the count in bits 0 to 9, the id in 10 to 19, the type in 20 to 23, and a unit."""
    tags, offset = [], _ATTRIBUTE_COUNT.size
    try:
        for _ in range(*_ATTRIBUTE_COUNT.unpack_from(table)):
            (tag,) = _TAG.unpack_from(table, offset)
            if tag & _UNKNOWN_TYPES:  # and so an unknown width
                raise TableError(f"table {TAGGED_VERSION} has the unknown type {tag >> 20 & 0xF}")
            tags.append(tag)
            offset += _TAG.size + ((tag & 0x3FF) << (tag >> 21 & 7))
    except struct.error:
        raise TableError(f"table {TAGGED_VERSION} ends before its last attribute") from None
    if offset > len(table):
        raise TableError(f"table {TAGGED_VERSION} ends within its last attribute")
    return tuple(tags)


def _tagged(tags: tuple[int, ...]) -> FieldGroup:
    places: dict[str, TableField] = {}
    offset = _ATTRIBUTE_COUNT.size
    for tag in tags:
        items, attribute, kind = tag & 0x3FF, tag >> 10 & 0x3FF, tag >> 20 & 0xF
        place = TableField(
            ATTRIBUTES.get(attribute, ""), offset + _TAG.size, ATTRIBUTE_TYPES[kind], items
        )
        if place.name and items:
            places.setdefault(place.name, place)
        offset = place.end
    return tuple(places.values())
