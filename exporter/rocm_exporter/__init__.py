"""AMD GPU metrics and health. The library is what `__all__` names; all else is private."""

import importlib
from typing import TYPE_CHECKING

from rocm_exporter.model import (
    Acknowledged,
    Allocation,
    Container,
    Cordon,
    Counters,
    Event,
    ExporterState,
    Feature,
    Finding,
    Gpu,
    GpuInfo,
    Health,
    Hold,
    Limits,
    Memory,
    Nic,
    NicInfo,
    NicReadings,
    Occupant,
    PartitionInfo,
    PartitionReadings,
    Process,
    Pushes,
    Readings,
    Reduction,
    Sensors,
    Snapshot,
    Usage,
)

if TYPE_CHECKING:
    from rocm_exporter.settings import SettingsError
    from rocm_exporter.sources.keywords import HealthKeywords, SamplerKeywords
    from rocm_exporter.sources.sampler import Sampler

__all__ = [
    "Acknowledged",
    "Allocation",
    "Container",
    "Cordon",
    "Counters",
    "Event",
    "ExporterState",
    "Feature",
    "Finding",
    "Gpu",
    "GpuInfo",
    "Health",
    "HealthKeywords",
    "Hold",
    "Limits",
    "Memory",
    "Nic",
    "NicInfo",
    "NicReadings",
    "Occupant",
    "PartitionInfo",
    "PartitionReadings",
    "Process",
    "Pushes",
    "Readings",
    "Reduction",
    "Sampler",
    "SamplerKeywords",
    "Sensors",
    "SettingsError",
    "Snapshot",
    "Usage",
]
__version__ = "0.3.0"

# The worker process imports this package too, and must not pay for asyncio and aiohttp.
_LAZY_MODULES = {
    "HealthKeywords": "sources.keywords",
    "Sampler": "sources.sampler",
    "SamplerKeywords": "sources.keywords",
    "SettingsError": "settings",
}

if not TYPE_CHECKING:  # a type checker would take it to supply any misspelt name

    def __getattr__(name: str) -> object:
        if module := _LAZY_MODULES.get(name):
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
