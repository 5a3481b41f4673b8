"""/metrics/dcgm: dcgm-exporter's names, units and labels, where AMD has a true equivalent."""

from collections.abc import Callable

from rocm_exporter.metrics.compat.table import MHZ, MIB, PERCENT, PeerMetric, Selectors, entry
from rocm_exporter.metrics.metric import COUNTER, GAUGE
from rocm_exporter.model import Readings
from rocm_exporter.views.schedulable import Holder, Unit

LABELS: dict[str, Callable[[Unit], object]] = {
    "gpu": lambda u: u.gpu.info.index,
    "UUID": lambda u: u.gpu.info.uuid,
    "pci_bus_id": lambda u: u.gpu.address.upper().zfill(16),  # as NVML: 00000000:C5:00.0
    "device": lambda u: u.gpu.info.card_node,
    "modelName": lambda u: u.gpu.info.model,
    "DCGM_FI_DRIVER_VERSION": lambda u: u.gpu.info.driver_version,
    "GPU_I_ID": lambda u: u.partition and u.partition.index,  # a partition is like a MIG instance
    "pod": lambda u: u.holder.pod,
    "namespace": lambda u: u.holder.namespace,
    "container": lambda u: u.holder.container,
    "hpc_job": lambda u: u.holder.job_id,
}
_CUMULATIVE = ("TOTAL_ENERGY_CONSUMPTION", "PCIE_REPLAY_COUNTER")


def dcgm_metrics() -> list[PeerMetric]:
    read = Selectors(LABELS, ("Hostname", "hostname"), _whole_board)  # its old and new spelling
    rows = (
        ("GPU_UTIL", "Graphics and compute activity, in percent.",
         read.utilization(PERCENT)),
        ("MEM_COPY_UTIL", "Memory controller activity, in percent.",
         read.board("sensors.memory_utilization_ratio", PERCENT)),
        ("FB_USED", "VRAM in use, in MiB.", read.load("memory_used_bytes", MIB)),
        ("FB_FREE", "VRAM not in use, in MiB.", read.load("memory_free_bytes", MIB)),
        ("FB_TOTAL", "VRAM size, in MiB.", read.load("memory_size_bytes", MIB)),
        ("POWER_USAGE", "Power of the package, in watts.", read.board("sensors.power_watts")),
        ("POWER_MGMT_LIMIT", "The power limit in force, in watts.",
         read.board("limits.power_cap_watts")),
        ("TOTAL_ENERGY_CONSUMPTION", "Energy since the exporter started, in millijoules.",
         read.board("counters.energy_joules", 1000)),
        ("GPU_TEMP", "The edge temperature, or without one the hotspot's, in degrees Celsius.",
         read.board(_die_temperature)),
        ("MEMORY_TEMP", "The memory's temperature, in degrees Celsius.",
         read.board(entry("sensors.temperature_celsius", "memory"))),
        ("SM_CLOCK", "The graphics and compute clock, in MHz.",
         read.board(entry("sensors.clock_hertz", "gfx"), MHZ)),
        ("MEM_CLOCK", "The memory clock, in MHz.",
         read.board(entry("sensors.clock_hertz", "memory"), MHZ)),
        ("PCIE_REPLAY_COUNTER", "PCIe replays.",
         read.board(entry("counters.pcie_errors", "replay"))),
    )  # fmt: skip
    return [
        PeerMetric(
            f"DCGM_FI_DEV_{name}",
            "",
            words,
            selector,
            declared_kind=COUNTER if name in _CUMULATIVE else GAUGE,
        )
        for name, words, selector in rows
    ]


def _whole_board(unit: Unit) -> Unit:
    """A partitioned board's own readings belong to none of its partitions."""
    return unit._replace(partition=None, holder=Holder()) if unit.partition else unit


def _die_temperature(readings: Readings) -> float | None:
    sensors = readings.sensors.temperature_celsius
    return sensors.get("edge", sensors.get("hotspot"))
