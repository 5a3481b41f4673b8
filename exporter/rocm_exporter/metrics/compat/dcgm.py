"""/metrics/dcgm: dcgm-exporter's names, units and labels, where AMD has a true equivalent."""

from collections.abc import Callable

from rocm_exporter.metrics.compat import xid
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
from rocm_exporter.metrics.metric import COUNTER, GAUGE
from rocm_exporter.model import Readings
from rocm_exporter.views.schedulable import Holder, Unit

BOARD_LABELS: dict[str, Callable[[Unit], object]] = {
    "gpu": lambda u: u.gpu.info.index,
    "UUID": lambda u: uuid_of(u.gpu.info),
    "pci_bus_id": lambda u: u.gpu.address.upper().zfill(16),  # as NVML: 00000000:C5:00.0
    "device": lambda u: u.gpu.info.card_node,
    "modelName": lambda u: u.gpu.info.model,
    "DCGM_FI_DRIVER_VERSION": lambda u: u.gpu.info.driver_version,
}
LABELS: dict[str, Callable[[Unit], object]] = BOARD_LABELS | {
    "GPU_I_ID": lambda u: u.partition and u.partition.index,  # a partition is like a MIG instance
    "pod": lambda u: u.holder.pod,
    "namespace": lambda u: u.holder.namespace,
    "container": lambda u: u.holder.container,
    "hpc_job": lambda u: u.holder.job_id,
}
_HOST_LABELS = ("Hostname", "hostname")  # its old and new spelling
_CUMULATIVE = ("_CONSUMPTION", "_COUNTER", "_VIOLATION", "_VOL_TOTAL")
_NANOSECONDS = 1e9


def dcgm_metrics() -> list[PeerMetric]:
    read = Selectors(LABELS, _HOST_LABELS, _whole_board)
    # A fault often ends the workload. If that changed the labels, the error would be the first
    # sample of a new series, which `increase()` does not see.
    faults = Selectors(BOARD_LABELS, _HOST_LABELS)
    rows = (
        ("DEV_GPU_UTIL", "Graphics and compute activity, in percent.",
         read.utilization(PERCENT)),
        ("DEV_MEM_COPY_UTIL", "Memory controller activity, in percent.",
         read.board("sensors.memory_utilization_ratio", PERCENT)),
        ("DEV_FB_USED", "VRAM in use, in MiB.", read.load("memory_used_bytes", MIB)),
        ("DEV_FB_FREE", "VRAM not in use, in MiB.", read.load("memory_free_bytes", MIB)),
        ("DEV_FB_TOTAL", "VRAM size, in MiB.", read.load("memory_size_bytes", MIB)),
        ("DEV_FB_USED_PERCENT", "VRAM in use, from 0 to 1.", read.of_unit(_memory_ratio)),
        ("DEV_POWER_USAGE", "Power of the package, in watts.", read.board("sensors.power_watts")),
        ("DEV_POWER_MGMT_LIMIT", "The power limit in force, in watts.",
         read.board("limits.power_cap_watts")),
        ("DEV_ENFORCED_POWER_LIMIT", "The power limit in force, in watts.",
         read.board("limits.power_cap_watts")),
        ("DEV_TOTAL_ENERGY_CONSUMPTION", "Energy that has been used, in millijoules.",
         read.board("counters.energy_joules", 1000)),
        ("DEV_GPU_TEMP", "The edge temperature, or without one the hotspot's, in degrees Celsius.",
         read.board(_die_temperature)),
        ("DEV_MEMORY_TEMP", "The memory's temperature, in degrees Celsius.",
         read.board(entry("sensors.temperature_celsius", "memory"))),
        ("DEV_SM_CLOCK", "The graphics and compute clock, in MHz.",
         read.board(entry("sensors.clock_hertz", "gfx"), MHZ)),
        ("DEV_MEM_CLOCK", "The memory clock, in MHz.",
         read.board(entry("sensors.clock_hertz", "memory"), MHZ)),
        ("DEV_PCIE_REPLAY_COUNTER", "PCIe replays.",
         read.board(entry("counters.pcie_errors", "replay"))),
        ("DEV_PCIE_LINK_WIDTH", "Lanes of the PCIe link.", read.board("sensors.pcie_lanes")),
        ("DEV_POWER_VIOLATION", "Time throttled by the power limit, in nanoseconds.",
         read.board(entry("counters.throttled_seconds", "power"), _NANOSECONDS)),
        ("DEV_THERMAL_VIOLATION", "Time throttled by the die's heat, in nanoseconds.",
         read.board(entry("counters.throttled_seconds", "thermal"), _NANOSECONDS)),
        ("DEV_ECC_SBE_VOL_TOTAL", "Correctable ECC errors.",
         faults.board(ecc_total("correctable"))),
        ("DEV_ECC_DBE_VOL_TOTAL", "Uncorrectable ECC errors.",
         faults.board(ecc_total("uncorrectable"))),
        ("DEV_RETIRED_PENDING", "Bad memory pages that wait to be retired.",
         faults.board(entry("retired_pages", "pending"))),
        ("PROF_GR_ENGINE_ACTIVE", "Graphics and compute activity, from 0 to 1.",
         read.utilization(1)),
        ("PROF_DRAM_ACTIVE", "Memory controller activity, from 0 to 1.",
         read.board("sensors.memory_utilization_ratio")),
    )  # fmt: skip
    theirs = [
        PeerMetric(
            f"DCGM_FI_{name}",
            "",
            words,
            selector,
            declared_kind=COUNTER if name.endswith(_CUMULATIVE) else GAUGE,
        )
        for name, words, selector in rows
    ]
    return [*theirs, PeerMetric(xid.NAME, "", xid.HELP, faults.of_gpu(xid.nearest))]


def _whole_board(unit: Unit) -> Unit:
    """A partitioned board's own readings belong to none of its partitions."""
    return unit._replace(partition=None, holder=Holder()) if unit.partition else unit


def _memory_ratio(unit: Unit) -> float | None:
    used, size = unit.load.memory_used_bytes, unit.load.memory_size_bytes
    return used / size if used is not None and size else None


def _die_temperature(readings: Readings) -> float | None:
    sensors = readings.sensors.temperature_celsius
    return sensors.get("edge", sensors.get("hotspot"))
