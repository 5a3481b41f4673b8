"""Takes the figures out of libamd_smi's struct of the metrics table.

An unset field is all ones at its own width, so 255 W is a reading and 65535 W is not. Older
wrappers lack the newer fields. Units are those of the kernel's kgd_pp_interface.h.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from rocm_exporter.hardware.library import LibraryError
from rocm_exporter.hardware.messages import Accumulators, Telemetry
from rocm_exporter.model import Sensors

U16, U32, U64 = 2**16 - 1, 2**32 - 1, 2**64 - 1
JOULES_PER_COUNT = 2**-16  # amdsmi's own 15.3 uJ is 0.27 % high

_TEMPERATURES = {
    "edge": "temperature_edge",
    "hotspot": "temperature_hotspot",
    "memory": "temperature_mem",
    "vr_gfx": "temperature_vrgfx",
    "vr_soc": "temperature_vrsoc",
    "vr_memory": "temperature_vrmem",
}
_CLOCKS = {
    "soc": "current_socclk",
    "memory": "current_uclk",
    "video": "current_vclk0",
    "decoder": "current_dclk0",
}
_VOLTAGES = {"gfx": "voltage_gfx", "soc": "voltage_soc", "memory": "voltage_mem"}
_RESIDENCIES = {
    "power": "ppt_residency_acc",
    "thermal": "socket_thm_residency_acc",
    "memory_thermal": "hbm_thm_residency_acc",
    "vr_thermal": "vr_thm_residency_acc",
    "prochot": "prochot_residency_acc",
}
# An APU's CPU cores have a throttler too, which says nothing of its GPU.
_APU_RESIDENCIES = {
    "power": ("spl", "fppt", "sppt"),
    "thermal": ("thm_gfx", "thm_soc"),
    "prochot": ("prochot",),
}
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
_PCIE_ERRORS = {
    "replay": "pcie_replay_count_acc",
    "replay_rollover": "pcie_replay_rover_count_acc",
    "recovery": "pcie_l0_to_recov_count_acc",
    "nak_sent": "pcie_nak_sent_count_acc",
    "nak_received": "pcie_nak_rcvd_count_acc",
}


def read_table(table: Any, partition_xccs: list[int]) -> Telemetry:
    """`partition_xccs` has the number of XCCs in each partition of the GPU."""
    header = table.common_header
    if header.format_revision == 3:
        return _read_apu_table(table)
    if header.format_revision != 1:
        raise LibraryError("the units of table 2 differ from one APU to the next")
    blocks = list(getattr(table, "xcp_stats", ())[: max(1, len(partition_xccs))])
    if header.content_revision == 8 and _is_misaligned(blocks):
        blocks = blocks[:1]
    busy: dict[int, float] = {}
    busy_ticks: dict[int, float] = {}
    if len(partition_xccs) > 1:
        busy = _by_partition((block.gfx_busy_inst for block in blocks), U32, partition_xccs)
        busy_ticks = _by_partition((block.gfx_busy_acc for block in blocks), U64, partition_xccs)
    bits = getattr(table, "indep_throttle_status", U64)
    return Telemetry(
        sensors=_sensors(table, blocks),
        accumulators=_accumulators(table, busy_ticks),
        throttling={} if bits == U64 else {c: bool(bits & m) for c, m in _THROTTLE_BITS.items()},
        hotspot_throttling=bits != U64 and bool(bits & _HOTSPOT_BIT),
        partition_utilization={index: mean / 100 for index, mean in busy.items() if mean <= 100},
    )


def _sensors(table: Any, blocks: list[Any]) -> Sensors:
    temperatures = _scaled(table, _TEMPERATURES)
    for name in ("temperature_hbm", "temperature_hbm_stacks"):
        stacks = enumerate(_array(table, name))
        temperatures |= {f"hbm{n}": float(celsius) for n, celsius in stacks if 0 < celsius < U16}
    clocks = _scaled(table, _CLOCKS, times=10**6)
    each_xcc = [mhz for mhz in _array(table, "current_gfxclks") if mhz != U16]
    if (gfx := _mean(each_xcc) if each_xcc else _short(table, "current_gfxclk")) is not None:
        clocks["gfx"] = gfx * 1e6
    engines = [percent for block in blocks for percent in block.vcn_busy[:] if percent != U16]
    # On table 1.3 the library copies average_mm_activity into vcn_activity.
    engines = engines or [p for p in _array(table, "vcn_activity") if p != U16]
    watts = _short(table, "current_socket_power")
    megabits = _count(table, "pcie_bandwidth_inst")  # amdsmi.h; the kernel's comment says GB/s
    links = enumerate(_array(table, "xgmi_link_status"))
    return Sensors(
        utilization_ratio=_ratio(table.average_gfx_activity),
        memory_utilization_ratio=_ratio(table.average_umc_activity),
        video_utilization_ratio=_ratio(_mean(engines) if engines else table.average_mm_activity),
        power_watts=_short(table, "average_socket_power") if watts is None else watts,
        temperature_celsius=temperatures,
        clock_hertz=clocks,
        voltage_volts=_scaled(table, _VOLTAGES, per=1000),
        fan_rpm=_short(table, "current_fan_speed"),
        pcie_lanes=_short(table, "pcie_link_width") or None,
        pcie_transfers_per_second=(_short(table, "pcie_link_speed") or 0) * 1e8 or None,
        pcie_bytes_per_second=None if megabits is None else megabits * 1e6 / 8,
        xgmi_lanes=_short(table, "xgmi_link_width") or None,
        xgmi_bits_per_second=(_short(table, "xgmi_link_speed") or 0) * 1e9 or None,
        xgmi_link_up={str(link): state == 1 for link, state in links if state in (0, 1)},
    )


def _accumulators(table: Any, partition_busy: Mapping[int, float]) -> Accumulators:
    def counts(fields: Mapping[str, str]) -> dict[str, int]:
        return {key: n for key, name in fields.items() if (n := _count(table, name)) is not None}

    def link_bytes(name: str) -> dict[str, int]:
        kilobytes = enumerate(_array(table, name))
        return {str(link): count * 1024 for link, count in kilobytes if count != U64}

    return Accumulators(
        energy_joules=(_count(table, "energy_accumulator") or 0) * JOULES_PER_COUNT or None,
        firmware_time=_count(table, "firmware_timestamp") or None,
        ticks=_count(table, "accumulation_counter"),
        busy_percent_ticks=_count(table, "gfx_activity_acc") or None,
        partition_busy_percent_ticks=partition_busy,
        throttled_ticks={cause: (ticks,) for cause, ticks in counts(_RESIDENCIES).items()},
        pcie_errors=counts(_PCIE_ERRORS),
        xgmi_read_bytes=link_bytes("xgmi_read_data_acc"),
        xgmi_written_bytes=link_bytes("xgmi_write_data_acc"),
    )


def _read_apu_table(table: Any) -> Telemetry:
    if not getattr(table, "apu_metrics", None):
        raise LibraryError("this libamd_smi has no fields for an APU's metrics table")
    apu = table.apu_metrics.contents
    clocks = {
        "gfx": "average_gfxclk_frequency",
        "soc": "average_socclk_frequency",
        "memory": "average_uclk_frequency",
    }
    milliwatts = _count(apu, "average_socket_power")
    sensors = Sensors(
        utilization_ratio=_ratio(apu.average_gfx_activity),
        video_utilization_ratio=_ratio(apu.average_vcn_activity),
        power_watts=None if milliwatts is None else milliwatts / 1000,
        # hwmon calls the graphics sensor "edge".
        temperature_celsius=_scaled(
            apu, {"edge": "temperature_gfx", "soc": "temperature_soc"}, per=100
        ),
        clock_hertz=_scaled(apu, clocks, times=10**6),
    )
    residencies = {
        cause: tuple(
            ticks
            for name in throttlers
            if (ticks := _count(apu, f"throttle_residency_{name}")) is not None
        )
        for cause, throttlers in _APU_RESIDENCIES.items()
    }
    throttled_ticks = {cause: ticks for cause, ticks in residencies.items() if ticks}
    return Telemetry(sensors=sensors, accumulators=Accumulators(throttled_ticks=throttled_ticks))


def _is_misaligned(blocks: list[Any]) -> bool:
    """libamd_smi 27.1 takes table 1.8's partition blocks for 16 bytes longer than they are.

    The start of the second block then shows in a field that 1.8 does not have, and every block
    after the first holds other fields' values.
    """
    return len(blocks) > 1 and any(value != U16 for value in _array(blocks[0], "temperature_xcd"))


def _by_partition(arrays: Iterable[Any], unset: int, xccs: list[int]) -> dict[int, float]:
    """Tables up to 1.8 list XCCs in one block a partition, and 1.9 lists all in the first."""
    values = [value for array in arrays for value in array[:] if value != unset]
    means, start = {}, 0
    for index, count in enumerate(xccs):
        if len(values) >= start + count:
            means[index] = _mean(values[start : start + count])
        start += count
    return means


def _array(table: Any, name: str) -> list[int]:
    return getattr(table, name, [])[:]


def _short(table: Any, name: str) -> int | None:
    value: int = getattr(table, name, U16)
    return None if value == U16 else value


def _count(table: Any, name: str) -> int | None:
    """The library widens 32-bit fields, and multiplies timestamps by 10, unset or not."""
    value: int = getattr(table, name, U64)
    return None if value == U32 or value >= U64 - 9 else value


def _scaled(
    table: Any, fields: Mapping[str, str], *, times: int = 1, per: int = 1
) -> dict[str, float]:
    """Firmware leaves 0 for a sensor, clock or rail that the card does not have."""
    return {
        key: value * times / per
        for key, name in fields.items()
        if 0 < (value := getattr(table, name, U16)) < U16
    }


def _ratio(percent: float) -> float | None:
    return percent / 100 if percent <= 100 else None


def _mean(values: list[int]) -> float:
    return sum(values) / len(values)
