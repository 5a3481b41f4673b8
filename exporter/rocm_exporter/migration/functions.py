"""What PromQL's functions and aggregations do to the values of series."""

import math
from collections.abc import Collection

import promql_parser as tree

from rocm_exporter.migration.labels import TARGET_LABELS
from rocm_exporter.migration.values import Bounds, HealthyState, Values

KEEP_SERIES = ("topk", "bottomk", "limitk", "limit_ratio")
_KEEP_VALUES = (
    *KEEP_SERIES, "max", "min", "last", "label_replace", "label_join", "sort", "sort_desc",
)  # fmt: skip
_AVERAGES = ("avg", "quantile")
_NODE_LABELS = {"instance", "node", "Hostname", "hostname"}


def applied(function: str, values: Values) -> Values:
    """For one that needs nothing but its series. An aggregation over time is like any other."""
    function = function.removesuffix("_over_time")
    if function in _KEEP_VALUES:
        return values
    if function in _AVERAGES:
        return values._replace(is_blend=True)
    if function == "count":
        return counted(at_least=1)
    return values.summed() if function == "sum" else Values()


def counted(at_least: int) -> Values:
    bounds = Bounds(at_least, math.inf)
    return Values(bounds, dict.fromkeys(HealthyState, bounds), is_use=True)


def called(call: tree.Call, values: Values) -> Values:
    """`values` are those of its argument that has series."""
    match call.func.name, call.args:
        case "rate" | "irate" | "deriv", _:
            return values.rise(1)
        case "increase" | "delta", [tree.MatrixSelector() | tree.SubqueryExpr() as window]:
            return values.rise(window.range.total_seconds()) if window.range else Values()
        case "vector", [tree.NumberLiteral() as number]:
            return Values.of_number(number.val)
        case "round", [_]:
            return values if values.possible.high >= 100 else Values()  # not a ratio
    return applied(call.func.name, values)


def names_one_gpu(labels: Collection[str]) -> bool:
    found = set(labels)
    return bool(
        found & {"UUID", "gpu_uuid"} or (found & {"gpu", "gpu_id"} and found & _NODE_LABELS)
    )


def keeps_nodes_whole(labels: Collection[str]) -> bool:
    """Whether they are the same on all of a node's GPUs."""
    return set(labels) <= {*_NODE_LABELS, *TARGET_LABELS, "modelName"}
