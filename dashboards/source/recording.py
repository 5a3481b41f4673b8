"""Recording rules: sums that keep the fleet view quick, and each tenant's use by the minute."""

from typing import Any

from dashboards.source.promql import CONTAINER, GPU, NODE, UNIT, scoped

_GAP = "10m"  # the longest gap in a counter that is bridged


def _last_minute(counter: str) -> str:
    """A counter's exact rise in one minute. increase() would guess, and miss its first value.

    The minute ended a minute ago, so no scrape of it is still under way. A counter that has
    restarted counts in full. So does a new one, provided that its GPU was being scraped before, and
    that it is not an old one that the exporter was withholding.
    """
    now, before = (f"last_over_time({counter}[{_GAP}] offset {age})" for age in ("1m", "2m"))
    new = f"""{now} and on ({GPU}) (amdgpu_up offset 2m == 1)
        unless amdgpu_container_memory_used_bytes offset 2m
        unless on ({NODE}) (amdgpu_exporter_feature_up{{feature="processes"}} offset 2m == 0)"""
    return f"({now} - {before} >= 0 or {now} < {before} or {new})"


def _in_gpus(expression: str) -> str:
    """Count a partition as its part of the board."""
    partitions = f"last_over_time(gpu:amdgpu_partitions:count[{_GAP}])"
    return f"{expression} / on ({GPU}) group_left () {partitions}"


HOLDERS = "holder:amdgpu_held:info"
_SLURM_JOBS = f"""group by ({NODE}, container_id, slurm_job_id) (
    last_over_time(amdgpu_container_info{{slurm_job_id!=""}}[{_GAP}]))"""

_HOLDING = {
    "gpu:amdgpu_partitions:count":
        f"count by ({GPU}) (amdgpu_partition_info) or group by ({GPU}) (amdgpu_up)",
    # Those who were given a GPU hold it. Where nobody was, those who keep memory on it do.
    HOLDERS: f"""group by ({CONTAINER}, gpu, partition) (amdgpu_container_allocated
        or on ({UNIT}) amdgpu_container_memory_used_bytes{{container_id!="host"}} > 0)""",
}  # fmt: skip

_HELD = _in_gpus(f"{HOLDERS} / on ({UNIT}) group_left () count by ({UNIT}) ({HOLDERS})") + " / 60"
# The part of the time that a GPU or partition is busy. One that cannot be read has none.
BUSY = """(rate(amdgpu_partition_busy_seconds_total[3m]) or rate(amdgpu_busy_seconds_total[3m])
    or 0 * (amdgpu_asleep == 1))"""

_USE = {
    "held_gpu_hours": _HELD,
    "idle_gpu_hours": f"{_HELD} * on ({UNIT}) group_left () clamp_min(1 - {BUSY}, 0)",
    "busy_gpu_hours": _in_gpus(_last_minute("amdgpu_container_busy_seconds_total")) + " / 3600",
    "energy_joules": _last_minute("amdgpu_container_energy_joules_total"),
}  # fmt: skip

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
}


def _tenants() -> dict[str, str]:
    rules = dict(_HOLDING)
    for name, expression in _USE.items():
        use = f"amdgpu_{name}:increase1m"
        rules[f"container:{use}"] = f"sum by ({CONTAINER}) ({expression})"
        rules[f"namespace:{use}"] = f"sum by (job, namespace) (container:{use})"
        rules[f"slurm_job:{use}"] = f"""sum by (job, slurm_job_id) (container:{use}
            * on ({NODE}, container_id) group_left (slurm_job_id) {_SLURM_JOBS})"""
    return rules


def _fleet() -> dict[str, str]:
    rules = {}
    for name, (of_gpus, expression, of_nodes) in _SUMS.items():
        rules[f"instance:amdgpu_{name}"] = f"{of_gpus} by ({NODE}) ({expression})"
        rules[f"job:amdgpu_{name}"] = f"{of_nodes} by (job) (instance:amdgpu_{name})"
    return rules | {
        "instance:amdgpu_health_state:sum": f"sum by ({NODE}, state) (amdgpu_health_state)",
        "job:amdgpu_health_state:sum": "sum by (job, state) (instance:amdgpu_health_state:sum)",
        "job:amdgpu_gpus_by_model:count":
            "count by (job, model, driver_version) (amdgpu_info)",
    }  # fmt: skip


def groups() -> list[dict[str, Any]]:
    return [
        {
            "name": name,
            "interval": "1m",  # each of the tenants' samples stands for one minute
            "rules": [{"record": record, "expr": scoped(text)} for record, text in rules.items()],
        }
        for name, rules in (("amdgpu-tenants", _tenants()), ("amdgpu-fleet", _fleet()))
    ]
