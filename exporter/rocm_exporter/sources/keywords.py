"""`Sampler`'s keywords, for type checkers. A test holds them to the settings in settings.py.

A type checker cannot derive them from those, since a user gives `health` as a dict.
"""

from collections.abc import Sequence
from typing import Literal, TypedDict


class HealthKeywords(TypedDict, total=False):
    """The health thresholds."""

    unhealthy: Sequence[str]
    uncorrectable_errors: int
    deferred_errors: int
    correctable_errors_per_hour: int
    retired_pages: int
    pcie_replays_per_hour: int
    nic_flaps_per_hour: int
    nic_errors_per_hour: int
    nic_bring_up_seconds: float
    apu_critical_celsius: float
    temperature_margin_celsius: float
    temperature_hysteresis_celsius: float
    throttled_ratio: float
    sustain_seconds: float
    recovery_seconds: float
    event_seconds: float
    incident_seconds: float
    recurring_faults: int
    recurring_faults_seconds: float
    recurring_resets: int
    recurring_resets_seconds: float


class SamplerKeywords(TypedDict, total=False):
    """The sampling settings. Durations are in seconds."""

    interval: float
    deadline: float
    sysfs: str
    procfs: str
    source: Literal["auto", "sysfs"]
    rocm_path: str | None
    kmsg: str
    expect_gpus: int | None
    nics: bool
    docker_socket: str
    kubelet_logs: str
    kubelet_socket: str
    container_labels: Sequence[str]
    pod_metadata: bool
    pod_labels: Sequence[str]
    namespace_labels: Sequence[str]
    cgroup_patterns: Sequence[str]
    max_containers: int
    occupancy: Literal["containers", "processes", "off"]
    cluster: str
    ignore_holders: Sequence[str]
    state_dir: str
    simulated: bool
    health: HealthKeywords
