"""Fills the raw table from libamd_smi's struct, which has the fields of every version.

It asks for each field of `RawTable`, and takes its width from the kernel's layouts. Older wrappers
lack the newer fields. A test holds each name to the newest wrapper.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from rocm_exporter.hardware.table.layouts import APU_VERSION, LAYOUTS
from rocm_exporter.hardware.table.places import TableField, check_size, places_of
from rocm_exporter.hardware.table.raw import ARRAYS, RawTable, TableError, array_of

U16, U32, U64 = 2**16 - 1, 2**32 - 1, 2**64 - 1

# Where they differ from the kernel's. Of two that are both set, the later one stands.
_LIBRARYS_NAMES = {
    "curr_socket_power": ("current_socket_power",),
    "current_gfxclk": ("current_gfxclks",),
    "temperature_hbm": ("temperature_hbm", "temperature_hbm_stacks"),
    "gfx_below_host_limit_total_acc": (
        "gfx_below_host_limit_total_acc",
        "gfx_below_host_limit_acc",
    ),
}


class WantedFields(NamedTuple):
    """What we ask of one of the library's structs, by the library's names."""

    shorts: list[str]
    counts: list[str]
    arrays: dict[str, int]  # each with the value that means unset


def _wanted(places: Iterable[TableField]) -> WantedFields:
    wanted = WantedFields([], [], {})
    for place in {place.name: place for place in places}.values():
        for name in _LIBRARYS_NAMES.get(place.name, (place.name,)):
            if place.name in ARRAYS:
                wanted.arrays[name] = place.unset
            elif place.unset == U16:
                wanted.shorts.append(name)
            else:
                wanted.counts.append(name)
    return wanted


_OF_CARDS = [places_of(version) for version in LAYOUTS if version != APU_VERSION]
OF_BOARD = _wanted(place for own, *_ in _OF_CARDS for place in own)
OF_BLOCK = _wanted(place for _, *blocks in _OF_CARDS for block in blocks for place in block)
# The library keeps an APU's clock in the outer struct.
OF_APU = _wanted(p for p in places_of(APU_VERSION)[0] if p.name != "system_clock_counter")

_TIMESTAMP_IN_NANOSECONDS = ("1.3", "1.4", "1.5", "1.6", "1.7")
# libamd_smi 27.1 takes this table's partition blocks for 16 bytes longer than they are, so every
# block after the first holds other fields' values.
MISREAD_BLOCKS_VERSION = "1.8"


def from_library(struct: Any, partitions: int) -> RawTable:
    """Raises TableError."""
    header = struct.common_header
    version = f"{header.format_revision}.{header.content_revision}"
    if "structure_size" in _names(header):
        check_size(version, header.structure_size)
    if header.format_revision == 3:
        return _apu_table(struct, version)
    if header.format_revision != 1:
        raise TableError("the units of table 2 differ from one APU to the next")
    fields = _fields(struct, OF_BOARD)
    if "current_gfxclk" in _names(struct):  # table 1.3 has one clock, and no array of them
        fields["current_gfxclk"] = array_of([struct.current_gfxclk], U16)
    if "firmware_timestamp" in fields and version in _TIMESTAMP_IN_NANOSECONDS:
        fields["firmware_timestamp"] //= 10
    if "xcp_stats" in _names(struct):
        _check_last_block(struct.xcp_stats[-1], version)
        blocks = 1 if version == MISREAD_BLOCKS_VERSION else max(1, partitions)
        for block in struct.xcp_stats[:blocks]:
            for name, array in _fields(block, OF_BLOCK).items():
                fields[name] = fields.get(name, ()) + array
    for ours, theirs in _LIBRARYS_NAMES.items():
        for name in theirs:
            if name in fields:
                fields[ours] = fields.pop(name)
    return RawTable(version=version, **fields)


def _check_last_block(block: Any, version: str) -> None:
    """No eighth partition has an eighth XCC. The library gives zeros for what it could not read."""
    if block.gfx_busy_acc[-1] == 0:
        raise TableError(f"table {version} is cut short")


def _apu_table(struct: Any, version: str) -> RawTable:
    if "apu_metrics" not in _names(struct) or not struct.apu_metrics:
        raise TableError("this libamd_smi has no fields for an APU's metrics table")
    fields = _fields(struct.apu_metrics.contents, OF_APU)
    return RawTable(version=version, system_clock_counter=struct.system_clock_counter, **fields)


def _fields(struct: Any, wanted: WantedFields) -> dict[str, Any]:
    """Those that are set."""
    has, fields = _names(struct), dict[str, Any]()
    for name in wanted.shorts:
        if name in has and (value := getattr(struct, name)) != U16:
            fields[name] = value
    for name in wanted.counts:
        # The library widens 32-bit fields, and multiplies timestamps by 10, unset or not.
        if name in has and (value := getattr(struct, name)) != U32 and value < U64 - 9:
            fields[name] = value
    for name, unset in wanted.arrays.items():
        if name in has and (array := array_of(getattr(struct, name)[:], unset)):
            fields[name] = array
    return fields


def _names(struct: Any) -> Mapping[str, object]:
    """A ctypes struct has its fields on its class, and a replay's has them on itself."""
    names: Mapping[str, object] = vars(struct) or vars(type(struct))
    return names
