"""The structs of the kernel's kgd_pp_interface.h, as data. They are alike in Linux 6.1 to 7.2.

A struct is its members in order, each after its type, and aligned as in C. Only those that are
fields of `RawTable` are decoded. Tables 2.x are not here, because one version has different units
on different APUs.
"""

from typing import NamedTuple


class TableLayout(NamedTuple):
    size: int
    members: str  # after the header
    partition_block: str = ""  # eight of these follow the members


_MI300_START = """
    u16 temperature_hotspot temperature_mem temperature_vrsoc curr_socket_power
        average_gfx_activity average_umc_activity"""
_ENERGY = "u64 energy_accumulator system_clock_counter"
_RESIDENCIES = """
    u32 accumulation_counter prochot_residency_acc ppt_residency_acc socket_thm_residency_acc
        vr_thm_residency_acc hbm_thm_residency_acc"""
_LINKS = """
    u32 gfxclk_lock_status
    u16 pcie_link_width pcie_link_speed xgmi_link_width xgmi_link_speed
    u32 gfx_activity_acc mem_activity_acc
    u64 pcie_bandwidth_acc pcie_bandwidth_inst pcie_l0_to_recov_count_acc pcie_replay_count_acc
        pcie_replay_rover_count_acc"""
_NAKS = "u32 pcie_nak_sent_count_acc pcie_nak_rcvd_count_acc"
_TRAFFIC = "u64 xgmi_read_data_acc[8] xgmi_write_data_acc[8]"
_CLOCKS = """
    u64 firmware_timestamp
    u16 current_gfxclk[8] current_socclk[4] current_vclk0[4] current_dclk0[4] current_uclk"""
_SINCE_1_7 = f"""
    {_MI300_START} u64 mem_max_bandwidth {_ENERGY} {_RESIDENCIES} {_LINKS} {_NAKS} {_TRAFFIC}
    u16 xgmi_link_status[8] padding {_CLOCKS} num_partition"""

APU_VERSION = "3.0"
LAYOUTS = {
    "1.3": TableLayout(
        120,
        """
        u16 temperature_edge temperature_hotspot temperature_mem temperature_vrgfx
            temperature_vrsoc temperature_vrmem average_gfx_activity average_umc_activity
            average_mm_activity average_socket_power
        u64 energy_accumulator system_clock_counter
        u16 average_gfxclk_frequency average_socclk_frequency average_uclk_frequency
            average_vclk0_frequency average_dclk0_frequency average_vclk1_frequency
            average_dclk1_frequency current_gfxclk current_socclk current_uclk current_vclk0
            current_dclk0 current_vclk1 current_dclk1
        u32 throttle_status
        u16 current_fan_speed pcie_link_width pcie_link_speed padding
        u32 gfx_activity_acc mem_activity_acc
        u16 temperature_hbm[4]
        u64 firmware_timestamp
        u16 voltage_soc voltage_gfx voltage_mem padding1
        u64 indep_throttle_status
        """,
    ),
    "1.4": TableLayout(
        288,
        f"""{_MI300_START} vcn_activity[4] {_ENERGY} u32 throttle_status
        {_LINKS} {_TRAFFIC} {_CLOCKS}""",
    ),
    "1.5": TableLayout(
        360,
        f"""{_MI300_START} vcn_activity[4] jpeg_activity[32] {_ENERGY} u32 throttle_status
        {_LINKS} {_NAKS} {_TRAFFIC} {_CLOCKS}""",
    ),
    "1.6": TableLayout(
        1664,
        f"""{_MI300_START} {_ENERGY} {_RESIDENCIES}
        {_LINKS} {_NAKS} {_TRAFFIC} {_CLOCKS} num_partition""",
        "u32 gfx_busy_inst[8] u16 jpeg_busy[32] vcn_busy[4] u64 gfx_busy_acc[8]",
    ),
    "1.7": TableLayout(
        2208,
        _SINCE_1_7,
        # The header calls the last gfx_below_host_limit_acc.
        """u32 gfx_busy_inst[8] u16 jpeg_busy[32] vcn_busy[4]
        u64 gfx_busy_acc[8] gfx_below_host_limit_total_acc[8]""",
    ),
    "1.8": TableLayout(
        3872,
        _SINCE_1_7,
        """u32 gfx_busy_inst[8] u16 jpeg_busy[40] vcn_busy[4]
        u64 gfx_busy_acc[8] gfx_below_host_limit_ppt_acc[8] gfx_below_host_limit_thm_acc[8]
            gfx_low_utilization_acc[8] gfx_below_host_limit_total_acc[8]""",
    ),
    APU_VERSION: TableLayout(
        264,
        """
        u16 temperature_gfx temperature_soc temperature_core[16] temperature_skin
            average_gfx_activity average_vcn_activity average_ipu_activity[8]
            average_core_c0_activity[16] average_dram_reads average_dram_writes
            average_ipu_reads average_ipu_writes
        u64 system_clock_counter
        u32 average_socket_power
        u16 average_ipu_power
        u32 average_apu_power average_gfx_power average_dgpu_power average_all_core_power
        u16 average_core_power[16] average_sys_power stapm_power_limit current_stapm_power_limit
            average_gfxclk_frequency average_socclk_frequency average_vpeclk_frequency
            average_ipuclk_frequency average_fclk_frequency average_vclk_frequency
            average_uclk_frequency average_mpipu_frequency current_coreclk[16]
            current_core_maxfreq current_gfx_maxfreq
        u32 throttle_residency_prochot throttle_residency_spl throttle_residency_fppt
            throttle_residency_sppt throttle_residency_thm_core throttle_residency_thm_gfx
            throttle_residency_thm_soc time_filter_alphavalue
        """,
    ),
}

# Table 1.9 is a list of attributes, each with a tag. These are its enum amdgpu_metrics_attr_id.
TAGGED_VERSION = "1.9"
ATTRIBUTES = {
    0: "temperature_hotspot",
    1: "temperature_mem",
    2: "temperature_vrsoc",
    3: "curr_socket_power",
    4: "average_gfx_activity",
    5: "average_umc_activity",
    6: "mem_max_bandwidth",
    7: "energy_accumulator",
    8: "system_clock_counter",
    9: "accumulation_counter",
    10: "prochot_residency_acc",
    11: "ppt_residency_acc",
    12: "socket_thm_residency_acc",
    13: "vr_thm_residency_acc",
    14: "hbm_thm_residency_acc",
    15: "gfxclk_lock_status",
    16: "pcie_link_width",
    17: "pcie_link_speed",
    18: "xgmi_link_width",
    19: "xgmi_link_speed",
    20: "gfx_activity_acc",
    21: "mem_activity_acc",
    22: "pcie_bandwidth_acc",
    23: "pcie_bandwidth_inst",
    24: "pcie_l0_to_recov_count_acc",
    25: "pcie_replay_count_acc",
    26: "pcie_replay_rover_count_acc",
    27: "pcie_nak_sent_count_acc",
    28: "pcie_nak_rcvd_count_acc",
    29: "xgmi_read_data_acc",
    30: "xgmi_write_data_acc",
    31: "xgmi_link_status",
    32: "firmware_timestamp",
    33: "current_gfxclk",
    34: "current_socclk",
    35: "current_vclk0",
    36: "current_dclk0",
    37: "current_uclk",
    38: "num_partition",
    39: "pcie_lc_perf_other_end_recovery",
    40: "gfx_busy_inst",
    41: "jpeg_busy",
    42: "vcn_busy",
    43: "gfx_busy_acc",
    44: "gfx_below_host_limit_ppt_acc",
    45: "gfx_below_host_limit_thm_acc",
    46: "gfx_low_utilization_acc",
    47: "gfx_below_host_limit_total_acc",
    48: "temperature_hbm",
    49: "temperature_mid",
    50: "temperature_aid",
    51: "temperature_xcd",
}
ATTRIBUTE_TYPES = ("u8", "s8", "u16", "s16", "u32", "s32", "u64", "s64")
