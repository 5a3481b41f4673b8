"""The binary gpu_metrics table."""

import struct
from collections.abc import Mapping, Sequence

from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.table_offsets import BLOCKS, FIXED, TAGGED
from rocm_exporter.simulator.table_values import UNSET, TableValues, table_values

_TYPE_CODES = {"B": 0, "H": 2, "I": 4, "Q": 6}


def metrics_table(gpu: SimulatedGpu, **overrides: int | Sequence[int]) -> bytes:
    """The table as the driver would give it now."""
    values = {**table_values(gpu), **overrides}
    if gpu.table == "1.9":
        return tagged_table(values, TAGGED)
    return _with_header(_fixed(gpu.table, values, gpu.partitions), gpu.table)


def tagged_table(values: TableValues, attributes: Mapping[str, tuple[int, str]]) -> bytes:
    entries = []
    for name, (attribute, code) in attributes.items():
        if packed := _pack(code, values.get(name, UNSET)):
            count = len(packed) // struct.calcsize(code)
            tag = count | attribute << 10 | _TYPE_CODES[code] << 20
            entries.append(struct.pack("<Q", tag) + packed)
    return _with_header(bytearray(struct.pack("<4xi", len(entries)) + b"".join(entries)), "1.9")


def _with_header(table: bytearray, version: str) -> bytes:
    struct.pack_into("<HBB", table, 0, len(table), *map(int, version.split(".")))
    return bytes(table)


def _pack(code: str, value: int | Sequence[int]) -> bytes:
    items = [value] if isinstance(value, int) else value
    wrap = 1 << 8 * struct.calcsize(code)
    return struct.pack(f"<{len(items)}{code}", *(item % wrap for item in items))


def _fixed(version: str, values: TableValues, partitions: int) -> bytearray:
    size, layout = FIXED[version]
    table = bytearray(b"\xff" * size)

    def put(offset: int, code: str, value: int | Sequence[int]) -> None:
        packed = _pack(code, value)
        table[offset : offset + len(packed)] = packed

    for name, (offset, code) in layout.items():
        put(offset, code, values.get(name, UNSET))
    if version in BLOCKS:
        first, block_size, fields = BLOCKS[version]
        for name, (offset, code) in fields.items():
            items = values[name]
            assert not isinstance(items, int)
            each = max(1, len(items) // partitions)
            for index in range(partitions):
                own = items[index * each : (index + 1) * each]
                put(first + index * block_size + offset, code, own)
    return table
