"""Recording rules: each tenant's use, and sums that keep the fleet view quick."""

from typing import Any

from dashboards.source import hints, outages, use
from dashboards.source.promql import OF_NODE, other_labels, query_of

# By the name of the sum: how it is made of GPUs, then of nodes.
_SUMS = {
    "gpus:count": ("count", "amdgpu_up", "sum"),
    "busy_gpus:sum": ("sum", "rate(amdgpu_busy_seconds_total[3m])", "sum"),
    "measured_gpus:count": ("count", "rate(amdgpu_busy_seconds_total[3m])", "sum"),
    "memory_used_bytes:sum": ("sum", "amdgpu_memory_used_bytes", "sum"),
    "memory_size_bytes:sum": ("sum", "amdgpu_memory_size_bytes", "sum"),
    "power_watts:sum": ("sum", "rate(amdgpu_energy_joules_total[3m])", "sum"),
    "unattributed_watts:sum": ("sum", "rate(amdgpu_unattributed_energy_joules_total[3m])", "sum"),
    "temperature_celsius:max": ("max", "amdgpu_temperature_celsius", "max"),
    "health_state:sum": ("sum", "amdgpu_health_state", "sum"),
}


def _fleet() -> dict[str, str]:
    rules = {}
    for name, (of_gpus, expression, of_nodes) in _SUMS.items():
        rules[f"instance:amdgpu_{name}"] = f"{of_gpus} without (gpu, sensor) ({expression})"
        rules[f"job:amdgpu_{name}"] = f"{of_nodes} without ({OF_NODE}) (instance:amdgpu_{name})"
    of_one_gpu = other_labels("info", "model, driver_version")
    return rules | {
        "job:amdgpu_gpus_by_model:count": f"count without ({OF_NODE}, {of_one_gpu}) (amdgpu_info)"
    }


def groups() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "interval": "1m",  # each of the tenants' samples stands for one minute
            "rules": [{"record": record, "expr": query_of(text)} for record, text in rules.items()],
        }
        for name, rules in (
            ("amdgpu-tenants", use.rules()),
            ("amdgpu-fleet", _fleet()),
            ("amdgpu-comparisons", hints.rules()),
            ("amdgpu-outages", outages.rules()),
        )
    ]
