"""Turns a raw table into figures in base units."""

from collections.abc import Mapping, Sequence
from typing import cast

from rocm_exporter.hardware.messages import ALL_LINKS, Accumulators, Telemetry
from rocm_exporter.hardware.table.raw import Array, RawTable
from rocm_exporter.model import ANY_CAUSE, Counts, Sensors

JOULES_PER_COUNT = 2**-16  # amdsmi's own 15.3 uJ is 0.27 % high
MAX_KILOBYTES = 2**53  # no link has carried 8 EiB, and more would not fit the worker's message
_LINKS = tuple(map(str, range(1024)))  # their names. Table 1.9 can count to that many

# SMU_THROTTLER_*_BIT in the kernel's amdgpu_smu.h
_HOTSPOT_BIT = 1 << 36
_THROTTLE_BITS = {
    "power": 0xFF,
    "current": 0xFF << 16,
    "thermal": sum(1 << bit for bit in (32, 33, 35, 37, 42, 43)),
    "memory_thermal": 1 << 34,
    "vr_thermal": sum(1 << bit for bit in (38, 39, 40, 41, 44, 45)),
    "prochot": 3 << 46,
}


def figures_of(table: RawTable, partition_xccs: Sequence[int]) -> Telemetry:
    """`partition_xccs` has the number of XCCs in each partition of the GPU."""
    if table.version.startswith("3."):
        return _apu_figures(table)
    bits = table.indep_throttle_status
    loads = _by_partition(table.gfx_busy_inst, partition_xccs)
    return Telemetry(
        sensors=_sensors(table),
        accumulators=_accumulators(table, partition_xccs),
        throttling={} if bits is None else {c: bool(bits & m) for c, m in _THROTTLE_BITS.items()},
        hotspot_throttling=bits is not None and bool(bits & _HOTSPOT_BIT),
        partition_utilization={index: mean / 100 for index, mean in loads.items() if mean <= 100},
        xcc_utilization={
            xcc: ratio
            for xcc, percent in enumerate(table.gfx_busy_inst)
            if (ratio := _ratio(percent)) is not None
        },
        xcc_hertz={xcc: mhz * 1e6 for xcc, mhz in enumerate(table.current_gfxclk) if mhz},
    )


def _sensors(table: RawTable) -> Sensors:
    temperatures = {
        "edge": table.temperature_edge,
        "hotspot": table.temperature_hotspot,
        "memory": table.temperature_mem,
        "vr_gfx": table.temperature_vrgfx,
        "vr_soc": table.temperature_vrsoc,
        "vr_memory": table.temperature_vrmem,
    }
    for stack, celsius in enumerate(table.temperature_hbm):
        temperatures[f"hbm{stack}"] = celsius
    clocks = {
        "soc": table.current_socclk,
        "memory": table.current_uclk,
        "video": table.current_vclk0,
        "decoder": table.current_dclk0,
    }
    hertz = _scaled(clocks, times=10**6)
    if each_xcc := _set_items(table.current_gfxclk):
        hertz["gfx"] = _mean(each_xcc) * 1e6
    millivolts = {"gfx": table.voltage_gfx, "soc": table.voltage_soc, "memory": table.voltage_mem}
    engines = _set_items(table.vcn_busy or table.vcn_activity)
    watts = table.curr_socket_power
    if watts is None:
        watts = table.average_socket_power
    megabits = table.pcie_bandwidth_inst
    links = zip(_LINKS, table.xgmi_link_status, strict=False)
    return Sensors(
        utilization_ratio=_ratio(table.average_gfx_activity),
        memory_utilization_ratio=_ratio(table.average_umc_activity),
        video_utilization_ratio=_ratio(_mean(engines) if engines else table.average_mm_activity),
        power_watts=watts,
        temperature_celsius=_scaled(temperatures),
        clock_hertz=hertz,
        slowest_xcc_hertz=min(each_xcc) * 1e6 if len(each_xcc) > 1 else None,
        voltage_volts=_scaled(millivolts, per=1000),
        fan_rpm=table.current_fan_speed,
        pcie_lanes=table.pcie_link_width or None,
        pcie_transfers_per_second=(table.pcie_link_speed or 0) * 1e8 or None,
        pcie_bytes_per_second=None if megabits is None else megabits * 1e6 / 8,
        xgmi_lanes=table.xgmi_link_width or None,
        xgmi_bits_per_second=(table.xgmi_link_speed or 0) * 1e9 or None,
        xgmi_link_up={link: state == 1 for link, state in links if state in (0, 1)},
    )


def _accumulators(table: RawTable, partition_xccs: Sequence[int]) -> Accumulators:
    throttlers = {
        "power": table.ppt_residency_acc,
        "thermal": table.socket_thm_residency_acc,
        "memory_thermal": table.hbm_thm_residency_acc,
        "vr_thermal": table.vr_thm_residency_acc,
        "prochot": table.prochot_residency_acc,
    }
    below_limit = {
        "power": table.gfx_below_host_limit_ppt_acc,
        "thermal": table.gfx_below_host_limit_thm_acc,
        "low_utilization": table.gfx_low_utilization_acc,
        ANY_CAUSE: table.gfx_below_host_limit_total_acc,
    }
    pcie_errors = {
        "replay": table.pcie_replay_count_acc,
        "replay_rollover": table.pcie_replay_rover_count_acc,
        "recovery": table.pcie_l0_to_recov_count_acc,
        "nak_sent": table.pcie_nak_sent_count_acc,
        "nak_received": table.pcie_nak_rcvd_count_acc,
    }
    return Accumulators(
        energy_joules=(table.energy_accumulator or 0) * JOULES_PER_COUNT or None,
        firmware_time=table.firmware_timestamp or None,
        ticks=table.accumulation_counter,
        busy_percent_ticks=table.gfx_activity_acc or None,
        partition_busy_percent_ticks=_by_partition(table.gfx_busy_acc, partition_xccs),
        throttled_ticks={cause: (n,) for cause, n in throttlers.items() if n is not None},
        below_limit_ticks={cause: _set_items(xccs) for cause, xccs in below_limit.items() if xccs},
        pcie_errors={kind: count for kind, count in pcie_errors.items() if count is not None},
        counts=Counts(
            xgmi_read_bytes=_link_bytes(table.xgmi_read_data_acc),
            xgmi_written_bytes=_link_bytes(table.xgmi_write_data_acc),
        ),
    )


def _apu_figures(table: RawTable) -> Telemetry:
    # hwmon calls the graphics sensor "edge".
    temperatures = {"edge": table.temperature_gfx, "soc": table.temperature_soc}
    clocks = {
        "gfx": table.average_gfxclk_frequency,
        "soc": table.average_socclk_frequency,
        "memory": table.average_uclk_frequency,
    }
    milliwatts = table.average_socket_power
    sensors = Sensors(
        utilization_ratio=_ratio(table.average_gfx_activity),
        video_utilization_ratio=_ratio(table.average_vcn_activity),
        power_watts=None if milliwatts is None else milliwatts / 1000,
        temperature_celsius=_scaled(temperatures, per=100),
        clock_hertz=_scaled(clocks, times=10**6),
    )
    # Its CPU cores have a throttler too, which says nothing of its GPU.
    throttlers = {
        "power": (
            table.throttle_residency_spl,
            table.throttle_residency_fppt,
            table.throttle_residency_sppt,
        ),
        "thermal": (table.throttle_residency_thm_gfx, table.throttle_residency_thm_soc),
        "prochot": (table.throttle_residency_prochot,),
    }
    ticks = {cause: own for cause, each in throttlers.items() if (own := _set_items(each))}
    return Telemetry(sensors=sensors, accumulators=Accumulators(throttled_ticks=ticks))


def _link_bytes(kilobytes: Array) -> dict[str, int]:
    """Firmware after MI350's counts all the links together (smu_v15_0_8_ppt.h)."""
    links = zip(_LINKS if len(kilobytes) > 1 else (ALL_LINKS,), kilobytes, strict=False)
    return {link: n * 1024 for link, n in links if n is not None and n < MAX_KILOBYTES}


def _by_partition(each_xcc: Array, partition_xccs: Sequence[int]) -> dict[int, float]:
    """The mean of each partition's XCCs. With one missing, we cannot tell whose the others are."""
    if len(partition_xccs) < 2 or None in each_xcc or len(each_xcc) < sum(partition_xccs):
        return {}
    values, means, start = _set_items(each_xcc), {}, 0
    for index, count in enumerate(partition_xccs):
        means[index] = _mean(values[start : start + count])
        start += count
    return means


def _scaled(values: Mapping[str, int | None], *, times: int = 1, per: int = 1) -> dict[str, float]:
    """Firmware leaves 0 for a sensor, clock or rail that the card does not have."""
    return {key: value * times / per for key, value in values.items() if value}


def _set_items(array: Array) -> tuple[int, ...]:
    if None not in array:
        return cast("tuple[int, ...]", array)
    return tuple(item for item in array if item is not None)


def _ratio(percent: float | None) -> float | None:
    return percent / 100 if percent is not None and percent <= 100 else None


def _mean(values: Sequence[int]) -> float:
    return sum(values) / len(values)
