"""/metrics/amd: the names, units and labels of AMD's device-metrics-exporter 1.5."""

from collections.abc import Callable, Iterator

from rocm_exporter.metrics.compat.table import (
    MHZ,
    MIB,
    PERCENT,
    PeerMetric,
    Selectors,
    ecc_total,
    entry,
    uuid_of,
)
from rocm_exporter.metrics.metric import SeriesSelector
from rocm_exporter.model import ANY_CAUSE, UNHEALTHY, UNKNOWN, Gpu, Readings, Snapshot
from rocm_exporter.views.schedulable import Load, Unit

AmdMetricRow = tuple[str, str, SeriesSelector]  # name, help, selector

LABELS: dict[str, Callable[[Unit], object]] = {
    "gpu_id": lambda u: u.number,
    "gpu_uuid": lambda u: uuid_of(u.gpu.info),
    "card_model": lambda u: u.gpu.info.part_number,
    "card_series": lambda u: u.gpu.info.model,
    "serial_number": lambda u: u.gpu.info.serial,
    "driver_version": lambda u: u.gpu.info.driver_version,
    "vbios_version": lambda u: u.gpu.info.vbios_version,
    "gpu_partition_id": lambda u: (
        u.partition.index if u.partition else 0 if u.gpu.info.compute_partition else "NA"
    ),
    "gpu_compute_partition_type": lambda u: (u.gpu.info.compute_partition or "none").lower(),
    "gpu_memory_partition_type": lambda u: (u.gpu.info.memory_partition or "none").lower(),
    "deployment_mode": lambda u: "vm_vf" if u.gpu.info.virtual_function else "baremetal",
    "pod": lambda u: u.holder.pod,
    "pod_uuid": lambda u: u.holder.pod_uid,
    "namespace": lambda u: u.holder.namespace,
    "container": lambda u: u.holder.container,
    "job_id": lambda u: u.holder.job_id,
    "job_user": lambda u: u.holder.job_user,
    "job_partition": lambda u: u.holder.job_partition,
}
# Each of these maps our word to AMD's.
_SENSORS = {"edge": "edge", "hotspot": "junction", "memory": "memory"}
_RAILS = {"soc": "gpu_voltage", "gfx": "gpu_gfx_voltage", "memory": "gpu_memory_voltage"}
_CLOCKS = {"gfx": "system", "memory": "memory", "soc": "soc", "video": "video", "decoder": "data"}
_PCIE_ERRORS = {
    "replay": "replay",
    "replay_rollover": "replay_rollover",
    "recovery": "recovery",
    "nak_sent": "nack_sent",
    "nak_received": "nack_received",
}
_VIOLATIONS = {
    "prochot": "processor_hot",
    "power": "ppt",
    "thermal": "socket_thermal",
    "vr_thermal": "vr_thermal",
    "memory_thermal": "hbm_thermal",
}
_BELOW_LIMIT = {
    "power": "gfx_clock_below_host_limit_power",
    "thermal": "gfx_clock_below_host_limit_thermal",
    "low_utilization": "low_utilization",
    ANY_CAUSE: "gfx_clock_below_host_limit_total",
}
_TICKS = 1000  # in a second
_ERROR_TYPES = {"correctable": "correct", "uncorrectable": "uncorrect", "deferred": "deferred"}
_ECC_BLOCKS = (
    "umc", "sdma", "gfx", "mmhub", "athub", "pcie_bif", "hdp", "xgmi_wafl", "df", "smn", "sem",
    "mp0", "mp1", "fuse", "mca", "vcn", "jpeg", "ih", "mpio",
)  # fmt: skip


def amd_metrics(prefix: str) -> list[PeerMetric]:
    """AMD types them all as gauges, the cumulative ones too."""
    read = Selectors(LABELS, ("hostname",))
    sections = (_load_rows, _sensor_rows, _violation_rows, _link_rows, _ecc_rows)
    rows = [row for section in sections for row in section(read)]
    return [PeerMetric(prefix + name, "", words, selector) for name, words, selector in rows]


def _load_rows(read: Selectors) -> list[AmdMetricRow]:
    return [
        ("gpu_nodes_total", "GPUs and partitions on the node.", read.of_node(_count)),
        ("gpu_health", "0 if unhealthy, and 1 if healthy or degraded.", read.of_unit(_health)),
        ("gpu_gfx_activity", "Graphics and compute activity of the board, in percent.",
         read.board("sensors.utilization_ratio", PERCENT)),
        ("gpu_gfx_busy_instantaneous", "Mean activity of the GPU or partition, in percent.",
         read.load("utilization_ratio", PERCENT)),
        ("gpu_umc_activity", "Memory controller activity, in percent.",
         read.board("sensors.memory_utilization_ratio", PERCENT)),
        ("gpu_mma_activity", "Video activity, in percent.",
         read.board("sensors.video_utilization_ratio", PERCENT, _is_before_mi300)),
        ("gpu_vcn_busy_instantaneous", "Mean activity of the video engines, in percent.",
         read.board("sensors.video_utilization_ratio", PERCENT, _is_since_mi300)),
        ("gpu_total_vram", "VRAM size, in MiB.", read.load("memory_size_bytes", MIB)),
        ("gpu_used_vram", "VRAM in use, in MiB.", read.load("memory_used_bytes", MIB)),
        ("gpu_free_vram", "VRAM not in use, in MiB.", read.load("memory_free_bytes", MIB)),
        ("gpu_total_gtt", "GTT size, in MiB.", read.board("memory.gtt_size_bytes", MIB)),
        ("gpu_used_gtt", "GTT in use, in MiB.", read.board("memory.gtt_used_bytes", MIB)),
        ("gpu_free_gtt", "GTT not in use, in MiB.", read.board(_free_gtt, MIB)),
    ]  # fmt: skip


def _sensor_rows(read: Selectors) -> Iterator[AmdMetricRow]:
    # AMD's dashboards add these two up, so a board must have only one of them.
    yield from (
        ("gpu_package_power", "Power of the package, in watts.",
         read.board("sensors.power_watts", only=_is_since_mi300)),
        ("gpu_average_package_power", "Power of the package, in watts.",
         read.board("sensors.power_watts", only=_is_before_mi300)),
        ("gpu_power_usage", "Power of the package, in watts.", read.board("sensors.power_watts")),
        ("gpu_energy_consumed", "Energy that the exporter has counted, in microjoules.",
         read.board("counters.energy_joules", 1e6)),
        ("gpu_hbm_temperature", "Temperature of a memory stack, in degrees Celsius.",
         read.board_by("hbm_index", _stack_temperatures)),
        ("gpu_clock", "Clock, in MHz.", read.board_by("clock_type", _clocks, MHZ)),
    )  # fmt: skip
    for ours, theirs in _SENSORS.items():
        selector = read.board(entry("sensors.temperature_celsius", ours))
        yield (
            f"gpu_{theirs}_temperature",
            f"The {theirs} temperature, in degrees Celsius.",
            selector,
        )
    for ours, name in _RAILS.items():
        selector = read.board(entry("sensors.voltage_volts", ours), 1000)
        yield name, f"The {ours} voltage, in millivolts.", selector


def _violation_rows(read: Selectors) -> Iterator[AmdMetricRow]:
    """AMD's accumulators are the firmware's own. Ours start with the exporter, and never fall."""
    selector = read.board("counters.throttling_watched_seconds", _TICKS, _is_since_mi300)
    words = "Milliseconds that the accumulated violations are a part of."
    yield "gpu_violation_current_accumulated_counter", words, selector
    for ours, theirs in _VIOLATIONS.items():
        # Earlier cards have status bits, which are no part of the time.
        selector = read.board(entry("throttled_ratio", ours), PERCENT, _is_since_mi300)
        words = f"Percent of the last interval spent throttled ({ours})."
        yield f"gpu_violation_{theirs}_residency_percentage", words, selector
        selector = read.board(entry("counters.throttled_seconds", ours), _TICKS, _is_since_mi300)
        words = f"Milliseconds spent throttled ({ours})."
        yield f"gpu_violation_{theirs}_residency_accumulated", words, selector
    for ours, theirs in _BELOW_LIMIT.items():
        selector = read.board(entry("below_clock_limit_ratio", ours), PERCENT)
        words = f"Percent of the last interval with the clock below its limit ({ours})."
        yield f"gpu_violation_{theirs}_percentage", words, selector
        selector = read.board(entry("counters.below_clock_limit_seconds", ours), _TICKS)
        words = f"Milliseconds with the clock below its limit ({ours})."
        yield f"gpu_violation_{theirs}_accumulated", words, selector


def _link_rows(read: Selectors) -> Iterator[AmdMetricRow]:
    yield from (
        ("pcie_speed", "Speed of a PCIe lane, in GT/s.",
         read.board("sensors.pcie_transfers_per_second", 1e-9)),
        ("pcie_max_speed", "The highest lane speed that both card and slot have, in GT/s.",
         read.board("limits.pcie_transfers_per_second", 1e-9)),
        ("pcie_bandwidth", "PCIe traffic, in Mb/s.",
         read.board("sensors.pcie_bytes_per_second", 8e-6)),
        ("gpu_xgmi_link_rx", "Data read over an XGMI link, in KiB.",
         read.board_by("link_index", lambda r: r.counters.xgmi_read_bytes, 1 / 1024)),
        ("gpu_xgmi_link_tx", "Data written over an XGMI link, in KiB.",
         read.board_by("link_index", lambda r: r.counters.xgmi_written_bytes, 1 / 1024)),
    )  # fmt: skip
    for ours, theirs in _PCIE_ERRORS.items():
        selector = read.board(entry("counters.pcie_errors", ours))
        yield f"pcie_{theirs}_count", f"PCIe errors of the kind {ours}.", selector


def _ecc_rows(read: Selectors) -> Iterator[AmdMetricRow]:
    for ours, theirs in _ERROR_TYPES.items():
        yield f"gpu_ecc_{theirs}_total", f"All {ours} ECC errors.", read.board(ecc_total(ours))
        for block in _ECC_BLOCKS:
            name = f"gpu_ecc_{theirs}_{block.removeprefix('pcie_')}"
            yield name, f"The {ours} ECC errors of {block}.", read.board(ecc_total(ours, block))


def _count(snapshot: Snapshot) -> int | None:
    known = snapshot.exporter.last_success_time is not None
    return sum(len(gpu.partitions) or 1 for gpu in snapshot.gpus) if known else None


def _health(unit: Unit) -> bool | None:
    state = unit.gpu.health.state
    return None if state == UNKNOWN else state != UNHEALTHY


def _is_since_mi300(gpu: Gpu) -> bool:
    """Only those boards have partition modes, or a table from 1.4 on."""
    major, _, minor = (gpu.table_version or "").partition(".")
    return bool(gpu.info.compute_partition) or (major == "1" and minor not in ("0", "1", "2", "3"))


def _is_before_mi300(gpu: Gpu) -> bool:
    return not _is_since_mi300(gpu)


def _free_gtt(readings: Readings) -> int | None:
    return Load(
        None, readings.memory.gtt_used_bytes, readings.memory.gtt_size_bytes
    ).memory_free_bytes


def _stack_temperatures(readings: Readings) -> dict[str, float]:
    sensors = readings.sensors.temperature_celsius.items()
    return {name.removeprefix("hbm"): value for name, value in sensors if name.startswith("hbm")}


def _clocks(readings: Readings) -> dict[str, float]:
    clocks = readings.sensors.clock_hertz
    return {theirs: clocks[ours] for ours, theirs in _CLOCKS.items() if ours in clocks}
