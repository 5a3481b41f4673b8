"""The binary gpu_metrics table, laid out as in the kernel's kgd_pp_interface.h."""

import struct
from collections.abc import Mapping, Sequence

from rocm_exporter.simulator.gpu import TICKS_PER_SECOND, SimulatedGpu

Values = Mapping[str, int | Sequence[int]]
UNSET = -1  # all ones, at any width

# By version: the size, and each field's offset and struct code. Other bytes stay all ones.
_FIXED: dict[str, tuple[int, dict[str, tuple[int, str]]]] = {
    "1.3": (120, {
        "edge": (4, "H"), "junction": (6, "H"), "mem": (8, "H"), "gfx_activity": (16, "H"),
        "umc_activity": (18, "H"), "mm_activity": (20, "H"), "power": (22, "H"),
        "energy": (24, "Q"), "system_clock": (32, "Q"), "average_gfxclk": (40, "H"),
        "gfxclk": (54, "H"), "uclk": (58, "H"), "fan": (72, "H"), "pcie_width": (74, "H"),
        "pcie_speed": (76, "H"), "gfx_activity_acc": (80, "I"), "firmware_time": (96, "Q"),
        "voltage_gfx": (106, "H"), "throttle_bits": (112, "Q"),
    }),
    "1.8": (3872, {
        "junction": (4, "H"), "mem": (6, "H"), "vrsoc": (8, "H"), "power": (10, "H"),
        "gfx_activity": (12, "H"), "umc_activity": (14, "H"), "energy": (24, "Q"),
        "system_clock": (32, "Q"), "ticks": (40, "I"), "prochot_acc": (44, "I"),
        "ppt_acc": (48, "I"), "socket_thm_acc": (52, "I"), "vr_thm_acc": (56, "I"),
        "hbm_thm_acc": (60, "I"), "pcie_width": (68, "H"), "pcie_speed": (70, "H"),
        "xgmi_width": (72, "H"), "xgmi_speed": (74, "H"), "gfx_activity_acc": (76, "I"),
        "pcie_bandwidth": (96, "Q"), "pcie_recoveries": (104, "Q"), "pcie_replays": (112, "Q"),
        "pcie_rollovers": (120, "Q"), "pcie_naks_sent": (128, "I"),
        "pcie_naks_received": (132, "I"), "xgmi_read": (136, "Q"), "xgmi_write": (200, "Q"),
        "xgmi_status": (264, "H"), "firmware_time": (288, "Q"), "gfxclks": (296, "H"),
        "socclks": (312, "H"), "uclk": (336, "H"), "partitions": (338, "H"),
    }),
    "2.1": (120, {"gfx_activity": (28, "H"), "system_clock": (32, "Q")}),
}  # fmt: skip
_XCP_OFFSET, _XCP_SIZE = 344, 440  # table 1.8 ends with one block for each partition
_XCP_FIELDS = {"xcc_busy": (0, "I"), "vcn_busy": (112, "H"), "xcc_busy_acc": (120, "Q")}

# Table 1.9 is a list of tagged attributes: each field's id and struct code.
_TAGGED = {
    "junction": (0, "H"), "mem": (1, "H"), "vrsoc": (2, "H"), "power": (3, "H"),
    "gfx_activity": (4, "H"), "umc_activity": (5, "H"), "energy": (7, "Q"),
    "system_clock": (8, "Q"), "ticks": (9, "I"), "prochot_acc": (10, "I"), "ppt_acc": (11, "I"),
    "socket_thm_acc": (12, "I"), "vr_thm_acc": (13, "I"), "hbm_thm_acc": (14, "I"),
    "xgmi_width": (18, "H"), "xgmi_speed": (19, "H"), "gfx_activity_acc": (20, "I"),
    "xgmi_read": (29, "Q"), "xgmi_write": (30, "Q"), "xgmi_status": (31, "H"),
    "firmware_time": (32, "Q"), "gfxclks": (33, "H"), "socclks": (34, "H"), "uclk": (37, "H"),
    "xcc_busy": (40, "I"), "vcn_busy": (42, "H"), "xcc_busy_acc": (43, "Q"),
}  # fmt: skip
_TYPE_CODES = {"H": 2, "I": 4, "Q": 6}


def metrics_table(gpu: SimulatedGpu, **overrides: int | Sequence[int]) -> bytes:
    """The table as the driver would give it now."""
    values = {**_values(gpu), **overrides}
    version = gpu.card.table
    table = _tagged(values) if version == "1.9" else _fixed(version, values, gpu.partitions)
    struct.pack_into("<HBB", table, 0, len(table), *map(int, version.split(".")))
    return bytes(table)


def _values(gpu: SimulatedGpu) -> Values:
    card = gpu.card
    xccs = range(card.xccs)
    busy_acc = [round(gpu.busy_seconds[xcc] * TICKS_PER_SECOND * 100) for xcc in xccs]
    kilobytes = sum(busy_acc) * 20
    links = range(8 if gpu.hive else 0)  # port 0 of each GPU is wired to nothing
    return {
        **{label: gpu.celsius(label) for label, _, _ in card.sensors.values()},
        "vrsoc": gpu.celsius("edge"),
        "gfx_activity": round(gpu.load * 100),
        "umc_activity": round(gpu.load * 55),
        "mm_activity": UNSET if card.is_instinct else round(gpu.video_load * 100),
        "vcn_busy": [round(gpu.video_load * 100)],
        "power": round(gpu.watts),
        "energy": round(gpu.joules * 65536) if card.is_instinct and not gpu.first_die else 0,
        "system_clock": round(gpu.seconds * 1e9) + 1,
        "firmware_time": round(gpu.seconds * 1e8) if card.is_instinct else UNSET,
        "ticks": round(gpu.seconds * TICKS_PER_SECOND),
        "gfx_activity_acc": sum(busy_acc) // card.xccs if card.is_instinct else UNSET,
        "xcc_busy": [round(gpu.xcc_load(xcc) * 100) for xcc in xccs],
        "xcc_busy_acc": busy_acc,
        "partitions": gpu.partitions,
        "average_gfxclk": gpu.clock_mhz(gpu.load),
        "gfxclk": gpu.clock_mhz(gpu.load),
        "gfxclks": [gpu.clock_mhz(gpu.xcc_load(xcc)) for xcc in xccs],
        "socclks": [1143] * 4,
        "uclk": 1300 if gpu.load else 900,
        "fan": fan_rpm(gpu) if card.has_fan else 0,
        "voltage_gfx": UNSET if card.is_instinct else millivolts(gpu),
        "throttle_bits": (gpu.load > 0.97) | gpu.thermally_throttled << 36,
        "ppt_acc": round(gpu.capped_seconds * TICKS_PER_SECOND),
        "socket_thm_acc": round(gpu.hot_seconds * TICKS_PER_SECOND),
        **dict.fromkeys(("prochot_acc", "vr_thm_acc", "hbm_thm_acc"), 0),
        "pcie_width": gpu.pcie_lanes,
        "pcie_speed": round(link_gts(gpu) * 10),
        "pcie_bandwidth": 192 + round(gpu.load * 40_000),
        "pcie_replays": int(gpu.pcie_replays),
        "pcie_recoveries": 1,
        **dict.fromkeys(("pcie_rollovers", "pcie_naks_sent", "pcie_naks_received"), 0),
        "xgmi_width": 16,
        "xgmi_speed": 32,
        "xgmi_status": [int(link > 0 and link not in gpu.xgmi_links_down) for link in links],
        "xgmi_read": [kilobytes * (link > 0) for link in links],
        "xgmi_write": [kilobytes * (link > 0) for link in links],
    }


def fan_rpm(gpu: SimulatedGpu) -> int:
    return round(gpu.heat * 1900) if gpu.heat > 0.1 else 0


def millivolts(gpu: SimulatedGpu) -> int:
    return round(700 + 350 * gpu.load)


def link_gts(gpu: SimulatedGpu) -> float:
    """A Radeon slows its link when idle."""
    return gpu.card.pcie_gts if gpu.load or gpu.card.is_instinct else 2.5


def _pack(code: str, value: int | Sequence[int]) -> bytes:
    items = [value] if isinstance(value, int) else value
    wrap = 1 << 8 * struct.calcsize(code)
    return struct.pack(f"<{len(items)}{code}", *(item % wrap for item in items))


def _fixed(version: str, values: Values, partitions: int) -> bytearray:
    size, layout = _FIXED[version]
    table = bytearray(b"\xff" * size)

    def put(offset: int, code: str, value: int | Sequence[int]) -> None:
        packed = _pack(code, value)
        table[offset : offset + len(packed)] = packed

    for name, (offset, code) in layout.items():
        put(offset, code, values.get(name, UNSET))
    if version == "1.8":
        for name, (offset, code) in _XCP_FIELDS.items():
            items = values[name]
            assert not isinstance(items, int)
            each = max(1, len(items) // partitions)
            for index in range(partitions):
                own = items[index * each : (index + 1) * each]
                put(_XCP_OFFSET + index * _XCP_SIZE + offset, code, own)
    return table


def _tagged(values: Values) -> bytearray:
    entries = []
    for name, (attribute, code) in _TAGGED.items():
        if packed := _pack(code, values[name]):
            count = len(packed) // struct.calcsize(code)
            tag = count | attribute << 10 | _TYPE_CODES[code] << 20
            entries.append(struct.pack("<Q", tag) + packed)
    return bytearray(struct.pack("<4xi", len(entries)) + b"".join(entries))
