"""Figures as the measurements of the agent's plugin contract."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from ai.backend.agent.stats import (
    ContainerMeasurement,
    Measurement,
    MetricTypes,
    NodeMeasurement,
    ProcessMeasurement,
)
from ai.backend.common.types import MetricKey

from rocm_exporter_backendai.figures import (
    CONTAINER_POWER,
    MEMORY,
    POWER,
    TEMPERATURE,
    UTILIZATION,
    CapacityFigure,
    FigureTable,
    in_percent,
)

UNITS = {
    MEMORY: "bytes",
    UTILIZATION: "percent",
    POWER: "W",
    CONTAINER_POWER: "percent",
    TEMPERATURE: "Celsius",
}


class _Unscaled(Measurement):
    """Agents that split a node each report their part of a figure. Heat has no parts."""

    def apply_scale_factor(self, scale_factor: Decimal) -> Measurement:
        return self


def of_node(node: Mapping[str, CapacityFigure], devices: FigureTable[str]) -> list[NodeMeasurement]:
    return [
        NodeMeasurement(
            per_node=_measurement(key, figure),
            per_device=_measurements(key, devices[key]),
            **_description(key),
        )
        for key, figure in node.items()
    ]


def of_containers(table: FigureTable[str]) -> list[ContainerMeasurement]:
    table = {**table, CONTAINER_POWER: in_percent(table.get(POWER, {}))}
    return [
        ContainerMeasurement(per_container=_measurements(key, figures), **_description(key))
        for key, figures in table.items()
        if figures and key != POWER
    ]


def of_processes(table: FigureTable[int]) -> list[ProcessMeasurement]:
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


def _measurements(key: str, figures: Mapping[Any, CapacityFigure]) -> dict[Any, Measurement]:
    return {owner: _measurement(key, figure) for owner, figure in figures.items()}


def _measurement(key: str, figure: CapacityFigure) -> Measurement:
    kind = _Unscaled if key == TEMPERATURE else Measurement
    capacity = None if figure.capacity is None else Decimal(f"{figure.capacity:.2f}")
    return kind(Decimal(f"{figure.value:.2f}"), capacity)
