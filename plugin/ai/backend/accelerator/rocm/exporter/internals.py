"""All that the plugin does with parts of the agent that its contract does not promise.

Each use is best-effort, and imports what it needs inside its guard: an error at the import of a
plugin would stop the whole agent.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from ai.backend.accelerator.rocm.exporter.allocation import ids_of
from ai.backend.common.types import DeviceName

from rocm_exporter_backendai.best_effort import BestEffort
from rocm_exporter_backendai.figures import CapacityFigure, FigureTable


class Internals:
    """Owns the guards, so that each loss is logged once. `ctx` is the agent's StatContext."""

    def __init__(self, key: DeviceName) -> None:
        self._key = key
        self.steering = BestEffort("partitions may be spread over boards, and slots change late")
        self._resource_files = BestEffort("running sessions are restored by their render nodes")
        self._kernels = BestEffort("what a new session holds is taken from Docker")
        self._tables = BestEffort(
            "a device's or process's last figures stay when it cannot be read"
        )
        self._gauges = BestEffort("the agent's Prometheus series stay when a device cannot be read")

    async def ids_in_resource_file(self, container: Mapping[str, Any]) -> list[str] | None:
        """None for a session that was given no slot of ours. Empty if its ids cannot be told."""
        with self._resource_files.attempt():
            from ai.backend.agent.docker.resources import get_resource_spec_from_container

            try:
                spec = await get_resource_spec_from_container(container)
            except FileNotFoundError:  # it is being removed, and has its devices until then
                return []
            if not spec or self._key not in spec.allocations:
                return None
            return ids_of(spec.allocations[self._key])
        return []

    def ids_by_container(self, ctx: Any) -> dict[str, list[str]]:
        with self._kernels.attempt():
            return {
                kernel.get("container_id"): ids_of(spec.allocations.get(self._key, {}))
                for kernel in ctx.agent.kernel_registry.values()
                if (spec := kernel.resource_spec)
            }
        return {}

    # The agent would publish a figure's last value for ever. That suits containers alone.

    def forget_devices(
        self, ctx: Any, node: Mapping[str, CapacityFigure], table: FigureTable[str]
    ) -> None:
        """Remove the figures that the agent has, and these lack."""
        gone = set()
        with self._tables.attempt():
            for key, figures in table.items():
                if key not in node:
                    ctx.node_metrics.pop(key, None)
                stored = ctx.device_metrics.get(key, {})
                for device in stored.keys() - (figures.keys() if key in node else ()):
                    del stored[device]
                    gone.add((key, str(ctx.agent.id), str(device)))
                if not stored:
                    ctx.device_metrics.pop(key, None)
        self._remove_series("device", ("agent_id", "device_id"), gone)

    def forget_processes(self, ctx: Any, table: FigureTable[int]) -> None:
        gone = set()
        with self._tables.attempt():
            for container, processes in ctx.process_metrics.items():
                for pid, stored in processes.items():
                    for key in [key for key in table if key in stored and pid not in table[key]]:
                        del stored[key]
                        gone.add((key, str(container), str(pid)))
        self._remove_series("process", ("container_id", "pid"), gone)

    def _remove_series(
        self, level: str, labels: Iterable[str], gone: set[tuple[str, str, str]]
    ) -> None:
        """`gone` has tuples of a key and the values of those labels."""
        if not gone:
            return
        with self._gauges.attempt():
            from ai.backend.agent.metrics.metric import UtilizationMetricObserver

            observer = UtilizationMetricObserver.instance()
            if level == "process" and not hasattr(observer, "observe_process_metric"):
                return  # 25.15 has no such series
            gauge = getattr(observer, f"_{level}_metric")
            for sample in gauge.collect()[0].samples:
                if tuple(sample.labels[name] for name in (f"{level}_metric_name", *labels)) in gone:
                    gauge.remove(*sample.labels.values())
