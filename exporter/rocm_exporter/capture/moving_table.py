"""A captured metrics table whose accumulators go on rising, or the firmware would seem frozen."""

import struct

from rocm_exporter.capture.files import PAUSE_SECONDS
from rocm_exporter.hardware.table.decoder import decode
from rocm_exporter.hardware.table.places import TableField, places_of, shape_of
from rocm_exporter.hardware.table.raw import TableError

DRIVERS_CLOCK = "system_clock_counter"


def table_after(seconds: float, table: bytes, earlier: bytes | None) -> bytes:
    """A capture with no earlier table has no rates, so its accumulators are left unset."""
    moved = bytearray(table)
    places = _accumulators(table)
    if not earlier or _accumulators(earlier) != places:
        for place in places:
            if place.name != DRIVERS_CLOCK:
                moved[place.offset : place.end] = b"\xff" * (place.end - place.offset)
    elif places:
        steps = seconds / _seconds_between(earlier, table)
        for place in places:
            before, after = (_items(each, place) for each in (earlier, table))
            items = [_risen(*pair, steps, place) for pair in zip(before, after, strict=True)]
            struct.pack_into(f"<{place.code}", moved, place.offset, *items)
    return bytes(moved)


def _accumulators(table: bytes) -> list[TableField]:
    """None, of a table that cannot be decoded. It is replayed as it is."""
    try:
        decode(table)
    except TableError:
        return []
    return [
        place
        for group in places_of(shape_of(table))
        for place in group
        if place.name.endswith(("_acc", "_accumulator", "_counter", "_timestamp"))
        or place.name.startswith("throttle_residency_")
    ]


def _seconds_between(earlier: bytes, table: bytes) -> float:
    before, after = (decode(each).system_clock_counter or 0 for each in (earlier, table))
    return (after - before) / 1e9 if after > before else PAUSE_SECONDS


def _items(table: bytes, place: TableField) -> tuple[int, ...]:
    return struct.unpack_from(f"<{place.code}", table, place.offset)


def _risen(before: int, after: int, steps: float, place: TableField) -> int:
    if not before < after < place.unset:
        return after
    return (after + round((after - before) * steps)) % (place.unset + 1)
