"""The binary gpu_metrics table, laid out as in the kernel's kgd_pp_interface.h."""

import struct
from collections.abc import Sequence

from rocm_exporter.simulator.gpu import SimulatedGpu
from rocm_exporter.simulator.table_values import UNSET, Values, table_values

# By version: the size, and each field's offset and struct code. Other bytes stay all ones.
_FIXED: dict[str, tuple[int, dict[str, tuple[int, str]]]] = {
    "1.3": (
        120,
        {
            "temperature_edge": (4, "H"),
            "temperature_hotspot": (6, "H"),
            "temperature_mem": (8, "H"),
            "temperature_vrgfx": (10, "H"),
            "temperature_vrsoc": (12, "H"),
            "temperature_vrmem": (14, "H"),
            "average_gfx_activity": (16, "H"),
            "average_umc_activity": (18, "H"),
            "average_mm_activity": (20, "H"),
            "current_socket_power": (22, "H"),
            "energy_accumulator": (24, "Q"),
            "system_clock_counter": (32, "Q"),
            "average_gfxclk_frequency": (40, "H"),
            "average_socclk_frequency": (42, "H"),
            "average_uclk_frequency": (44, "H"),
            "current_gfxclk": (54, "H"),
            "current_socclk": (56, "H"),
            "current_uclk": (58, "H"),
            "current_vclk0": (60, "H"),
            "current_dclk0": (62, "H"),
            "current_fan_speed": (72, "H"),
            "pcie_link_width": (74, "H"),
            "pcie_link_speed": (76, "H"),
            "gfx_activity_acc": (80, "I"),
            "mem_activity_acc": (84, "I"),
            "temperature_hbm": (88, "H"),
            "firmware_timestamp": (96, "Q"),
            "voltage_soc": (104, "H"),
            "voltage_gfx": (106, "H"),
            "voltage_mem": (108, "H"),
            "indep_throttle_status": (112, "Q"),
        },
    ),
    "1.5": (
        360,
        {
            "temperature_hotspot": (4, "H"),
            "temperature_mem": (6, "H"),
            "temperature_vrsoc": (8, "H"),
            "current_socket_power": (10, "H"),
            "average_gfx_activity": (12, "H"),
            "average_umc_activity": (14, "H"),
            "vcn_activity": (16, "H"),
            "energy_accumulator": (88, "Q"),
            "system_clock_counter": (96, "Q"),
            "throttle_status": (104, "I"),
            "pcie_link_width": (112, "H"),
            "pcie_link_speed": (114, "H"),
            "xgmi_link_width": (116, "H"),
            "xgmi_link_speed": (118, "H"),
            "gfx_activity_acc": (120, "I"),
            "mem_activity_acc": (124, "I"),
            "pcie_bandwidth_acc": (128, "Q"),
            "pcie_bandwidth_inst": (136, "Q"),
            "pcie_l0_to_recov_count_acc": (144, "Q"),
            "pcie_replay_count_acc": (152, "Q"),
            "pcie_replay_rover_count_acc": (160, "Q"),
            "pcie_nak_sent_count_acc": (168, "I"),
            "pcie_nak_rcvd_count_acc": (172, "I"),
            "xgmi_read_data_acc": (176, "Q"),
            "xgmi_write_data_acc": (240, "Q"),
            "firmware_timestamp": (304, "Q"),
            "current_gfxclks": (312, "H"),
            "current_socclks": (328, "H"),
            "current_vclk0s": (336, "H"),
            "current_dclk0s": (344, "H"),
            "current_uclk": (352, "H"),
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
            "mem_activity_acc": (80, "I"),
            "pcie_bandwidth_acc": (88, "Q"),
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
            "current_vclk0s": (320, "H"),
            "current_dclk0s": (328, "H"),
            "current_uclk": (336, "H"),
            "num_partition": (338, "H"),
        },
    ),
    "2.1": (120, {"average_gfx_activity": (28, "H"), "system_clock_counter": (32, "Q")}),
    "3.0": (
        264,
        {
            "temperature_gfx": (4, "H"),
            "temperature_soc": (6, "H"),
            "average_gfx_activity": (42, "H"),
            "average_vcn_activity": (44, "H"),
            "system_clock_counter": (104, "Q"),
            "socket_milliwatts": (112, "I"),
            "average_gfxclk_frequency": (174, "H"),
            "average_socclk_frequency": (176, "H"),
            "average_uclk_frequency": (186, "H"),
            "prochot_residency_acc": (228, "I"),
            "spl_residency_acc": (232, "I"),
            "ppt_residency_acc": (236, "I"),
            "sppt_residency_acc": (240, "I"),
            "core_residency_acc": (244, "I"),
            "socket_thm_residency_acc": (248, "I"),
            "soc_residency_acc": (252, "I"),
        },
    ),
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
    "pcie_link_width": (16, "H"),
    "pcie_link_speed": (17, "H"),
    "xgmi_link_width": (18, "H"),
    "xgmi_link_speed": (19, "H"),
    "gfx_activity_acc": (20, "I"),
    "mem_activity_acc": (21, "I"),
    "pcie_bandwidth_acc": (22, "Q"),
    "pcie_bandwidth_inst": (23, "Q"),
    "pcie_l0_to_recov_count_acc": (24, "Q"),
    "pcie_replay_count_acc": (25, "Q"),
    "pcie_replay_rover_count_acc": (26, "Q"),
    "pcie_nak_sent_count_acc": (27, "I"),
    "pcie_nak_rcvd_count_acc": (28, "I"),
    "xgmi_read_data_acc": (29, "Q"),
    "xgmi_write_data_acc": (30, "Q"),
    "xgmi_link_status": (31, "H"),
    "firmware_timestamp": (32, "Q"),
    "current_gfxclks": (33, "H"),
    "current_socclks": (34, "H"),
    "current_vclk0s": (35, "H"),
    "current_dclk0s": (36, "H"),
    "current_uclk": (37, "H"),
    "gfx_busy_inst": (40, "I"),
    "vcn_busy": (42, "H"),
    "gfx_busy_acc": (43, "Q"),
}
_TYPE_CODES = {"H": 2, "I": 4, "Q": 6}


def metrics_table(gpu: SimulatedGpu, **overrides: int | Sequence[int]) -> bytes:
    """The table as the driver would give it now."""
    values = {**table_values(gpu), **overrides}
    version = gpu.table
    table = _tagged(values) if version == "1.9" else _fixed(version, values, gpu.partitions)
    struct.pack_into("<HBB", table, 0, len(table), *map(int, version.split(".")))
    return bytes(table)


def table_fields(version: str) -> list[str]:
    if version == "1.9":
        return list(_TAGGED)
    return [*_FIXED[version][1], *(_XCP_FIELDS if version == "1.8" else ())]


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
        if packed := _pack(code, values.get(name, UNSET)):
            count = len(packed) // struct.calcsize(code)
            tag = count | attribute << 10 | _TYPE_CODES[code] << 20
            entries.append(struct.pack("<Q", tag) + packed)
    return bytearray(struct.pack("<4xi", len(entries)) + b"".join(entries))
