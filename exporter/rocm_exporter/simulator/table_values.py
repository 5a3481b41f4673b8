"""What a GPU's firmware puts in its metrics table. No two fields are alike, so a swap shows."""

from collections.abc import Mapping, Sequence

from rocm_exporter.simulator.gpu import TICKS_PER_SECOND, SimulatedGpu

TableValues = Mapping[str, int | Sequence[int]]  # by the names that libamd_smi gives the fields
UNSET = -1  # all ones, at any width
LINK_DOWN, LINK_UP, LINK_NOT_AVAILABLE = range(3)

_TEMPERATURES = {
    "edge": "temperature_edge",
    "junction": "temperature_hotspot",
    "mem": "temperature_mem",
}
# SMU_THROTTLER_*_BIT in the kernel's amdgpu_smu.h
_THROTTLE_BITS = {"ppt": 0, "hbm_thm": 34, "socket_thm": 36, "vr_thm": 38, "prochot": 47}
_BELOW_LIMIT_FIELDS = {
    "ppt": "gfx_below_host_limit_ppt_acc",
    "thm": "gfx_below_host_limit_thm_acc",
    "idle": "gfx_low_utilization_acc",
    "total": "gfx_below_host_limit_total_acc",
}


def table_values(gpu: SimulatedGpu) -> TableValues:
    return {
        **_load(gpu),
        **_heat_and_power(gpu),
        **_clocks(gpu),
        **_throttling(gpu),
        **_below_clock_limit(gpu),
        **_pcie(gpu),
        **_xgmi(gpu),
    }


def fan_rpm(gpu: SimulatedGpu) -> int:
    return round(gpu.heat * 1900) if gpu.heat > 0.1 else 0


def millivolts(gpu: SimulatedGpu) -> int:
    return round(700 + 350 * gpu.load)


def link_gts(gpu: SimulatedGpu) -> float:
    """A Radeon slows its link when idle."""
    return gpu.card.pcie_gts if gpu.load or gpu.card.is_instinct else 2.5


def _load(gpu: SimulatedGpu) -> TableValues:
    card, video = gpu.card, round(gpu.video_load * 100)
    per_second = TICKS_PER_SECOND * 100 * gpu.busy_ticks_scale
    busy_acc = [round(gpu.busy_seconds[xcc] * per_second) for xcc in range(card.xccs)]
    mean_acc = sum(busy_acc) // card.xccs
    return {
        "average_gfx_activity": gpu.busy_percent(gpu.load),
        "average_umc_activity": round(gpu.load * 55),
        "average_mm_activity": UNSET if card.is_instinct else video,
        "average_vcn_activity": video,
        "vcn_activity": [video] * 4,
        "vcn_busy": [video] * 4,
        "gfx_activity_acc": mean_acc if card.is_instinct else UNSET,
        "mem_activity_acc": mean_acc * 55 // 100 if card.is_instinct else UNSET,
        "gfx_busy_inst": [gpu.busy_percent(gpu.xcc_load(xcc)) for xcc in range(card.xccs)],
        "gfx_busy_acc": busy_acc,
        "num_partition": gpu.partitions,
    }


def _heat_and_power(gpu: SimulatedGpu) -> TableValues:
    card, edge = gpu.card, gpu.celsius("edge")
    counts_energy = card.is_instinct and not gpu.first_die
    stacks = range(4 if card.is_instinct else 0)
    return {
        **{_TEMPERATURES[label]: gpu.celsius(label) for label, _, _ in card.sensors.values()},
        "temperature_vrgfx": edge + 3,
        "temperature_vrsoc": edge + 1,
        "temperature_vrmem": edge + 2,
        "temperature_hbm": [gpu.celsius("mem") - 1 - stack for stack in stacks],
        "temperature_gfx": edge * 100,  # an APU counts hundredths
        "temperature_soc": edge * 100 - 250,
        # Vega 20's table has the average power, which only one release of its firmware works out.
        "current_socket_power": 0 if gpu.table == "1.0" else round(gpu.watts),
        "socket_milliwatts": round(gpu.watts * 1000),
        "energy_accumulator": round(gpu.joules * 65536) if counts_energy else 0,
        "current_fan_speed": fan_rpm(gpu) if card.has_fan else 0,
        "voltage_gfx": UNSET if card.is_instinct else millivolts(gpu),
        "voltage_soc": UNSET if card.is_instinct else 815,
        "voltage_mem": UNSET if card.is_instinct else 1350,
    }


def _clocks(gpu: SimulatedGpu) -> TableValues:
    memory_mhz = 1300 if gpu.load else 900
    return {
        "system_clock_counter": round(gpu.seconds * 1e9) + 1,
        "firmware_timestamp": round(gpu.seconds * 1e8) if gpu.card.is_instinct else UNSET,
        "accumulation_counter": round(gpu.seconds * TICKS_PER_SECOND),
        "average_gfxclk_frequency": gpu.gfx_clock_mhz - 9,
        "average_socclk_frequency": 1120,
        "average_uclk_frequency": memory_mhz - 7,
        "current_gfxclk": gpu.gfx_clock_mhz,
        "current_gfxclks": [gpu.xcc_clock_mhz(xcc) for xcc in range(gpu.card.xccs)],
        "current_socclk": 1143,
        "current_socclks": [1143] * 4,
        "current_uclk": memory_mhz,
        "current_vclk0": 29,
        "current_vclk0s": [29] * 4,
        "current_dclk0": 22,
        "current_dclk0s": [22] * 4,
    }


def _throttling(gpu: SimulatedGpu) -> TableValues:
    bits = {bit for throttler, bit in _THROTTLE_BITS.items() if throttler in gpu.throttlers}
    if gpu.card.gfx_target_version >= 110000:  # RDNA3 and RDNA4 never clear the hotspot's bit
        bits.add(_THROTTLE_BITS["socket_thm"])
    return {
        "throttle_status": 0,  # table 1.5 has the field, and the driver never sets it
        "indep_throttle_status": sum(1 << bit for bit in bits),
        **{
            f"{throttler}_residency_acc": round(seconds * TICKS_PER_SECOND)
            for throttler, seconds in gpu.throttled_seconds.items()
        },
    }


def _below_clock_limit(gpu: SimulatedGpu) -> TableValues:
    return {
        field: [
            round(s * TICKS_PER_SECOND) for s in gpu.below_limit_seconds[cause][: gpu.card.xccs]
        ]
        for cause, field in _BELOW_LIMIT_FIELDS.items()
    }


def _pcie(gpu: SimulatedGpu) -> TableValues:
    if gpu.card.is_apu:
        return {}
    return {
        "pcie_link_width": gpu.link_lanes,
        "pcie_link_speed": round(link_gts(gpu) * 10),
        "pcie_bandwidth_inst": 192 + round(gpu.load * 40_000),
        "pcie_bandwidth_acc": round(gpu.seconds * 192_000),
        "pcie_replay_count_acc": int(gpu.pcie_replays),
        "pcie_l0_to_recov_count_acc": 1,
        "pcie_replay_rover_count_acc": 3,
        "pcie_nak_sent_count_acc": 5,
        "pcie_nak_rcvd_count_acc": 11,
    }


def _xgmi(gpu: SimulatedGpu) -> TableValues:
    links = range(8 if gpu.hive else 0)
    busy_seconds = sum(gpu.busy_seconds[: gpu.card.xccs])

    def kilobytes(link: int, per_second: int) -> int:
        carries = link != 0 and link not in gpu.xgmi_links_dead
        return round(busy_seconds * (per_second + link * 1000)) if carries else 0

    return {
        "xgmi_link_width": 16,
        "xgmi_link_speed": 32,
        "xgmi_link_status": [_link_status(gpu, link) for link in links],
        "xgmi_read_data_acc": [kilobytes(link, 2_000_000) for link in links],
        "xgmi_write_data_acc": [kilobytes(link, 1_500_000) for link in links],
    }


def _link_status(gpu: SimulatedGpu, link: int) -> int:
    """amdgpu_get_xgmi_link_status"""
    if gpu.card.is_virtual_function:
        return LINK_NOT_AVAILABLE if gpu.kernel.hides_vf_links else LINK_DOWN
    if link == 0:  # wired to nothing, and so disabled
        return UNSET
    return LINK_DOWN if link in gpu.xgmi_links_down | gpu.xgmi_links_dead else LINK_UP
