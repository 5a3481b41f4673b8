"""A metrics table as plain numbers, whoever decoded it.

Names and units are those of the kernel's kgd_pp_interface.h. A field that the table lacks, or that
the firmware left unset, is None or empty. Both decoders fill every field that is declared here.
"""

from collections.abc import Sequence

from rocm_exporter.model import Frozen

Array = tuple[int | None, ...]  # it ends with its last item that is set


class TableError(Exception):
    """The table cannot be used. The message says why."""


class RawTable(Frozen, frozen=True, kw_only=True):
    version: str  # as 1.8
    system_clock_counter: int | None = None  # ns, by the driver's clock
    firmware_timestamp: int | None = None  # 10 ns
    accumulation_counter: int | None = None  # ticks, which every `_acc` below is counted in

    # Percent
    average_gfx_activity: int | None = None
    average_umc_activity: int | None = None
    average_mm_activity: int | None = None
    vcn_activity: Array = ()
    gfx_activity_acc: int | None = None

    # Watts, but an APU's average is in milliwatts
    average_socket_power: int | None = None
    curr_socket_power: int | None = None
    energy_accumulator: int | None = None  # 2^-16 J

    # Degrees Celsius
    temperature_edge: int | None = None
    temperature_hotspot: int | None = None
    temperature_mem: int | None = None
    temperature_vrgfx: int | None = None
    temperature_vrsoc: int | None = None
    temperature_vrmem: int | None = None
    temperature_hbm: Array = ()

    # MHz. Where the table has several of the last four, this is the first.
    current_gfxclk: Array = ()
    current_socclk: int | None = None
    current_uclk: int | None = None
    current_vclk0: int | None = None
    current_dclk0: int | None = None

    # Millivolts
    voltage_gfx: int | None = None
    voltage_soc: int | None = None
    voltage_mem: int | None = None

    current_fan_speed: int | None = None  # rpm

    indep_throttle_status: int | None = None
    prochot_residency_acc: int | None = None
    ppt_residency_acc: int | None = None
    socket_thm_residency_acc: int | None = None
    vr_thm_residency_acc: int | None = None
    hbm_thm_residency_acc: int | None = None

    pcie_link_width: int | None = None
    pcie_link_speed: int | None = None  # 0.1 GT/s
    pcie_bandwidth_inst: int | None = None  # Mb/s by amdsmi.h; the kernel's comment says GB/s
    pcie_l0_to_recov_count_acc: int | None = None
    pcie_replay_count_acc: int | None = None
    pcie_replay_rover_count_acc: int | None = None
    pcie_nak_sent_count_acc: int | None = None
    pcie_nak_rcvd_count_acc: int | None = None

    xgmi_link_width: int | None = None
    xgmi_link_speed: int | None = None  # Gb/s
    xgmi_link_status: Array = ()
    xgmi_read_data_acc: Array = ()  # KiB
    xgmi_write_data_acc: Array = ()

    # For each XCC or video engine of the board. Tables up to 1.8 have a block for each partition.
    gfx_busy_inst: Array = ()
    gfx_busy_acc: Array = ()
    vcn_busy: Array = ()
    gfx_below_host_limit_ppt_acc: Array = ()
    gfx_below_host_limit_thm_acc: Array = ()
    gfx_low_utilization_acc: Array = ()
    gfx_below_host_limit_total_acc: Array = ()

    # An APU's
    temperature_gfx: int | None = None  # 0.01 C
    temperature_soc: int | None = None
    average_vcn_activity: int | None = None
    average_gfxclk_frequency: int | None = None
    average_socclk_frequency: int | None = None
    average_uclk_frequency: int | None = None
    throttle_residency_prochot: int | None = None
    throttle_residency_spl: int | None = None
    throttle_residency_fppt: int | None = None
    throttle_residency_sppt: int | None = None
    throttle_residency_thm_gfx: int | None = None
    throttle_residency_thm_soc: int | None = None


FIELDS = frozenset(RawTable.__struct_fields__)
ARRAYS = frozenset(name for name, kind in RawTable.__annotations__.items() if kind == Array)
PARTITION_FIELDS = (
    "gfx_busy_inst",
    "gfx_busy_acc",
    "vcn_busy",
    "gfx_below_host_limit_ppt_acc",
    "gfx_below_host_limit_thm_acc",
    "gfx_low_utilization_acc",
    "gfx_below_host_limit_total_acc",
)


def array_of(items: Sequence[int], unset: int) -> Array:
    """An item of `unset` or more is not set. That is all ones, so 255 W is a reading."""
    if not items or max(items) < unset:
        return tuple(items)
    if min(items) >= unset:
        return ()
    known = [item if item < unset else None for item in items]
    while known[-1] is None:
        known.pop()
    return tuple(known)
