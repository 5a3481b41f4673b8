"""Hands figures to the agent, and takes back those that are no longer known.

The agent publishes a figure's last value for ever, and offers no way to withdraw one. A 0 that
outlived its sampler would have the manager end a busy session as idle, so we remove it from the
agent's tables and from its Prometheus gauges.
"""

import asyncio
import logging
from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ai.backend.agent.metrics.metric import UtilizationMetricObserver
from ai.backend.agent.stats import (
    ContainerMeasurement,
    Measurement,
    MetricTypes,
    NodeMeasurement,
    ProcessMeasurement,
    StatContext,
)
from ai.backend.common import msgpack
from ai.backend.common.types import MetricKey

from rocm_exporter_backendai.figures import (
    MEMORY,
    POWER,
    TEMPERATURE,
    UTILIZATION,
    Figure,
    Table,
    of_node,
)

log = logging.getLogger(__name__)

UNITS = {MEMORY: "bytes", UTILIZATION: "percent", POWER: "W", TEMPERATURE: "Celsius"}

_writes: set[asyncio.Task[None]] = set()  # the loop keeps only weak references to tasks


class _Unscaled(Measurement):
    """Agents that split a node each report their part of a figure. Heat has no parts."""

    def apply_scale_factor(self, scale_factor: Decimal) -> Measurement:
        return self


def report_node(ctx: StatContext, table: Table[str]) -> list[NodeMeasurement]:
    gone = set()
    for key, figures in table.items():
        if not figures:
            ctx.node_metrics.pop(MetricKey(key), None)
        stored = ctx.device_metrics.get(MetricKey(key), {})
        for device in stored.keys() - figures.keys():
            del stored[device]
            gone.add((key, str(ctx.agent.id), str(device)))
        if not stored:
            ctx.device_metrics.pop(MetricKey(key), None)
    _remove_series("device", ("agent_id", "device_id"), gone)
    return [
        NodeMeasurement(
            per_node=_measurement(key, of_node(key, figures.values())),
            per_device=_measurements(key, figures),
            **_description(key),
        )
        for key, figures in table.items()
        if figures
    ]


def report_containers(
    ctx: StatContext, table: Table[str], kernel_ids: Mapping[str, Any]
) -> list[ContainerMeasurement]:
    gone, changed = set(), set()
    for container, kernel in kernel_ids.items():
        for key in _withdraw(ctx.kernel_metrics.get(kernel, {}), table, container):
            gone.add((key, str(kernel)))
            changed.add(kernel)
    _remove_series("container", ("kernel_id",), gone)
    if changed:
        _writes.add(write := asyncio.create_task(_store(ctx, changed)))
        write.add_done_callback(_writes.discard)
    return [
        ContainerMeasurement(per_container=_measurements(key, figures), **_description(key))
        for key, figures in table.items()
        if figures
    ]


def report_processes(ctx: StatContext, table: Table[int]) -> list[ProcessMeasurement]:
    gone = {
        (key, str(container), str(pid))
        for container, processes in ctx.process_metrics.items()
        for pid, stored in processes.items()
        for key in _withdraw(stored, table, pid)
    }
    _remove_series("process", ("container_id", "pid"), gone)
    return [
        ProcessMeasurement(per_process=_measurements(key, figures), **_description(key))
        for key, figures in table.items()
        if figures
    ]


def _description(key: str) -> dict[str, Any]:
    return {
        "key": MetricKey(key),
        "type": MetricTypes.GAUGE,
        "unit_hint": UNITS[key],
        "stats_filter": frozenset({"max"} if key == MEMORY else {"avg", "max"}),
    }


def _measurements(key: str, figures: Mapping[Any, Figure]) -> dict[Any, Measurement]:
    return {owner: _measurement(key, figure) for owner, figure in figures.items()}


def _measurement(key: str, figure: Figure) -> Measurement:
    kind = _Unscaled if key == TEMPERATURE else Measurement
    capacity = None if figure.capacity is None else Decimal(f"{figure.capacity:.2f}")
    return kind(Decimal(f"{figure.value:.2f}"), capacity)


def _withdraw(stored: dict[MetricKey, Any], table: Table[Any], owner: object) -> list[str]:
    """Returns the keys that it removed."""
    keys = [key for key, figures in table.items() if key in stored and owner not in figures]
    for key in keys:
        del stored[MetricKey(key)]
    return keys


def _remove_series(level: str, labels: tuple[str, ...], gone: set[Any]) -> None:
    """`gone` has tuples of a key and the values of those labels."""
    # 25.15 has no gauge for processes.
    gauge = getattr(UtilizationMetricObserver.instance(), f"_{level}_metric", None)
    if not gone or not gauge:
        return
    for sample in gauge.collect()[0].samples:
        if tuple(sample.labels[name] for name in (f"{level}_metric_name", *labels)) in gone:
            gauge.remove(*sample.labels.values())


async def _store(ctx: StatContext, kernels: set[Any]) -> None:
    """The agent rewrites a kernel's record only if some plugin has a figure for it."""
    try:
        records = {
            str(kernel): msgpack.packb({key: m.to_serializable_dict() for key, m in own.items()})
            for kernel, own in ctx.kernel_metrics.items()
            if kernel in kernels
        }
        await ctx.agent.valkey_stat_client.set_multiple_keys(records)
    except Exception:
        log.exception("could not take old ROCm figures out of Valkey")
