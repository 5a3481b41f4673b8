"""The binary gpu_metrics table, laid out as in the kernel's kgd_pp_interface.h."""

import struct
from collections.abc import Mapping, Sequence

from rocm_exporter.simulator.gpu import TICKS_PER_SECOND, SimulatedGpu

Values = Mapping[str, int | Sequence[int]]
UNSET = -1  # all ones, at any width

# By version: the size, and each field's offset and struct code. Other bytes stay all ones.
_FIXED: dict[str, tuple[int, dict[str, tuple[int, str]]]] = {
    "1.3": (
        120,
        {
            "temperature_edge": (4, "H"),
            "temperature_hotspot": (6, "H"),
            "temperature_mem": (8, "H"),
            "average_gfx_activity": (16, "H"),
            "average_umc_activity": (18, "H"),
            "average_mm_activity": (20, "H"),
            "current_socket_power": (22, "H"),
            "energy_accumulator": (24, "Q"),
            "system_clock_counter": (32, "Q"),
            "average_gfxclk_frequency": (40, "H"),
            "current_gfxclk": (54, "H"),
            "current_socclk": (56, "H"),
            "current_uclk": (58, "H"),
            "current_fan_speed": (72, "H"),
            "pcie_link_width": (74, "H"),
            "pcie_link_speed": (76, "H"),
            "gfx_activity_acc": (80, "I"),
            "temperature_hbm": (88, "H"),
            "firmware_timestamp": (96, "Q"),
            "voltage_gfx": (106, "H"),
            "indep_throttle_status": (112, "Q"),
        },
    ),
    "1.8": (
        3872,
        {
            "temperature_hotspot": (4, "H"),
            "temperature_mem": (6, "H"),
            "temperature_vrsoc": (8, "H"),
            "current_socket_power": (10, "H"),
            "average_gfx_activity": (12, "H"),
            "average_umc_activity": (14, "H"),
            "energy_accumulator": (24, "Q"),
            "system_clock_counter": (32, "Q"),
            "accumulation_counter": (40, "I"),
            "prochot_residency_acc": (44, "I"),
            "ppt_residency_acc": (48, "I"),
            "socket_thm_residency_acc": (52, "I"),
            "vr_thm_residency_acc": (56, "I"),
            "hbm_thm_residency_acc": (60, "I"),
            "pcie_link_width": (68, "H"),
            "pcie_link_speed": (70, "H"),
            "xgmi_link_width": (72, "H"),
            "xgmi_link_speed": (74, "H"),
            "gfx_activity_acc": (76, "I"),
            "pcie_bandwidth_inst": (96, "Q"),
            "pcie_l0_to_recov_count_acc": (104, "Q"),
            "pcie_replay_count_acc": (112, "Q"),
            "pcie_replay_rover_count_acc": (120, "Q"),
            "pcie_nak_sent_count_acc": (128, "I"),
            "pcie_nak_rcvd_count_acc": (132, "I"),
            "xgmi_read_data_acc": (136, "Q"),
            "xgmi_write_data_acc": (200, "Q"),
            "xgmi_link_status": (264, "H"),
            "firmware_timestamp": (288, "Q"),
            "current_gfxclks": (296, "H"),
            "current_socclks": (312, "H"),
            "current_uclk": (336, "H"),
            "num_partition": (338, "H"),
        },
    ),
    "2.1": (120, {"average_gfx_activity": (28, "H"), "system_clock_counter": (32, "Q")}),
}
_XCP_OFFSET, _XCP_SIZE = 344, 440  # table 1.8 ends with one block for each partition
_XCP_FIELDS = {"gfx_busy_inst": (0, "I"), "vcn_busy": (112, "H"), "gfx_busy_acc": (120, "Q")}

# Table 1.9 is a list of tagged attributes: each field's id and struct code.
_TAGGED = {
    "temperature_hotspot": (0, "H"),
    "temperature_mem": (1, "H"),
    "temperature_vrsoc": (2, "H"),
    "current_socket_power": (3, "H"),
    "average_gfx_activity": (4, "H"),
    "average_umc_activity": (5, "H"),
    "energy_accumulator": (7, "Q"),
    "system_clock_counter": (8, "Q"),
    "accumulation_counter": (9, "I"),
    "prochot_residency_acc": (10, "I"),
    "ppt_residency_acc": (11, "I"),
    "socket_thm_residency_acc": (12, "I"),
    "vr_thm_residency_acc": (13, "I"),
    "hbm_thm_residency_acc": (14, "I"),
    "xgmi_link_width": (18, "H"),
    "xgmi_link_speed": (19, "H"),
    "gfx_activity_acc": (20, "I"),
    "xgmi_read_data_acc": (29, "Q"),
    "xgmi_write_data_acc": (30, "Q"),
    "xgmi_link_status": (31, "H"),
    "firmware_timestamp": (32, "Q"),
    "current_gfxclks": (33, "H"),
    "current_socclks": (34, "H"),
    "current_uclk": (37, "H"),
    "gfx_busy_inst": (40, "I"),
    "vcn_busy": (42, "H"),
    "gfx_busy_acc": (43, "Q"),
}
_TEMPERATURES = {
    "edge": "temperature_edge",
    "junction": "temperature_hotspot",
    "mem": "temperature_mem",
}
_TYPE_CODES = {"H": 2, "I": 4, "Q": 6}


def metrics_table(gpu: SimulatedGpu, **overrides: int | Sequence[int]) -> bytes:
    """The table as the driver would give it now."""
    values = {**table_values(gpu), **overrides}
    version = gpu.card.table
    table = _tagged(values) if version == "1.9" else _fixed(version, values, gpu.partitions)
    struct.pack_into("<HBB", table, 0, len(table), *map(int, version.split(".")))
    return bytes(table)


def table_fields(version: str) -> list[str]:
    if version == "1.9":
        return list(_TAGGED)
    return [*_FIXED[version][1], *(_XCP_FIELDS if version == "1.8" else ())]


def table_values(gpu: SimulatedGpu) -> Values:
    """By the names that libamd_smi gives the fields."""
    card = gpu.card
    xccs = range(card.xccs)
    busy_acc = [round(gpu.busy_seconds[xcc] * TICKS_PER_SECOND * 100) for xcc in xccs]
    kilobytes = sum(busy_acc) * 20
    links = range(8 if gpu.hive else 0)  # port 0 of each GPU is wired to nothing
    return {
        **{_TEMPERATURES[label]: gpu.celsius(label) for label, _, _ in card.sensors.values()},
        "temperature_vrsoc": gpu.celsius("edge"),
        "temperature_hbm": [gpu.celsius("mem") - stack for stack in range(4 * card.is_instinct)],
        "average_gfx_activity": round(gpu.load * 100),
        "average_umc_activity": round(gpu.load * 55),
        "average_mm_activity": UNSET if card.is_instinct else round(gpu.video_load * 100),
        "vcn_busy": [round(gpu.video_load * 100)] * 4,
        "current_socket_power": round(gpu.watts),
        "energy_accumulator": round(gpu.joules * 65536)
        if card.is_instinct and not gpu.first_die
        else 0,
        "system_clock_counter": round(gpu.seconds * 1e9) + 1,
        "firmware_timestamp": round(gpu.seconds * 1e8) if card.is_instinct else UNSET,
        "accumulation_counter": round(gpu.seconds * TICKS_PER_SECOND),
        "gfx_activity_acc": sum(busy_acc) // card.xccs if card.is_instinct else UNSET,
        "gfx_busy_inst": [round(gpu.xcc_load(xcc) * 100) for xcc in xccs],
        "gfx_busy_acc": busy_acc,
        "num_partition": gpu.partitions,
        "average_gfxclk_frequency": gpu.clock_mhz(gpu.load),
        "current_gfxclk": gpu.clock_mhz(gpu.load),
        "current_gfxclks": [gpu.clock_mhz(gpu.xcc_load(xcc)) for xcc in xccs],
        "current_socclks": [1143] * 4,
        "current_socclk": 1143,
        "current_uclk": 1300 if gpu.load else 900,
        "current_fan_speed": fan_rpm(gpu) if card.has_fan else 0,
        "voltage_gfx": UNSET if card.is_instinct else millivolts(gpu),
        "indep_throttle_status": (gpu.load > 0.97) | gpu.thermally_throttled << 36,
        "ppt_residency_acc": round(gpu.capped_seconds * TICKS_PER_SECOND),
        "socket_thm_residency_acc": round(gpu.hot_seconds * TICKS_PER_SECOND),
        **dict.fromkeys(
            ("prochot_residency_acc", "vr_thm_residency_acc", "hbm_thm_residency_acc"), 0
        ),
        "pcie_link_width": gpu.pcie_lanes,
        "pcie_link_speed": round(link_gts(gpu) * 10),
        "pcie_bandwidth_inst": 192 + round(gpu.load * 40_000),
        "pcie_replay_count_acc": int(gpu.pcie_replays),
        "pcie_l0_to_recov_count_acc": 1,
        **dict.fromkeys(
            ("pcie_replay_rover_count_acc", "pcie_nak_sent_count_acc", "pcie_nak_rcvd_count_acc"), 0
        ),
        "xgmi_link_width": 16,
        "xgmi_link_speed": 32,
        "xgmi_link_status": [int(link > 0 and link not in gpu.xgmi_links_down) for link in links],
        "xgmi_read_data_acc": [kilobytes * (link > 0) for link in links],
        "xgmi_write_data_acc": [kilobytes * (link > 0) for link in links],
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
