"""Turns short descriptions of panels into Grafana's JSON."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dashboards.source.promql import JOB, query_of

Json = dict[str, Any]
WIDTH = 24
TAG = "rocm-exporter"
_SOURCE = {"type": "prometheus", "uid": "${datasource}"}
_KEPT = "${__url_time_range}&${datasource:queryparam}&${job:queryparam}&${cluster:queryparam}"
# $__rate_interval is at least four of these steps. With the default, a slow scrape gives no rate.
_SLOWEST_SCRAPE = "1m"


class Link(NamedTuple):
    """To another dashboard, with these labels of the clicked series or row as its variables."""

    title: str
    board: str
    labels: tuple[str, ...]


class Column(NamedTuple):
    expression: str
    unit: str = "short"


@dataclass(frozen=True)
class Panel:
    kind: str
    title: str
    description: str
    expressions: Sequence[str]
    height: int
    targets: Sequence[Json]  # what each expression's target has besides
    defaults: Json = field(default_factory=dict)
    overrides: Sequence[Json] = ()
    options: Json = field(default_factory=dict)
    transformations: Sequence[Json] = ()
    matchers: str = ""  # in place of its dashboard's


def _link(link: Link, label: str) -> Json:
    """`label` is how this kind of panel spells a label's value."""
    values = "".join(f"&var-{name}=${{{label}.{name}:percentencode}}" for name in link.labels)
    return {"title": link.title, "url": f"/d/{TAG}-{link.board}?{_KEPT}{values}"}


def _override(name: str, key: str, value: object) -> Json:
    matcher = {"id": "byName", "options": name}
    return {"matcher": matcher, "properties": [{"id": key, "value": value}]}


def stat(title: str, description: str, unit: str, expression: str, alarm: str = "") -> Panel:
    """`alarm` is its colour from 1 up."""
    steps: list[Json] = [{"color": "text", "value": None}]
    if alarm:
        steps.append({"color": alarm, "value": 1})
    return Panel(
        *("stat", title, description, [expression], 4, [{"instant": True}]),
        defaults={"unit": unit, "thresholds": {"mode": "absolute", "steps": steps}},
        options={"graphMode": "none", "reduceOptions": {"calcs": ["lastNotNull"]}},
    )


def graph(
    title: str,
    description: str,
    unit: str,
    series: Mapping[str, str],
    link: Link | None = None,
    *,
    stacked: bool = False,
) -> Panel:
    """`series` maps legends to expressions."""
    stacking = {"mode": "normal" if stacked else "none"}
    return Panel(
        *("timeseries", title, description, list(series.values()), 8),
        targets=[
            {"legendFormat": legend, "range": True, "interval": _SLOWEST_SCRAPE}
            for legend in series
        ],
        defaults={
            "unit": unit,
            "links": [_link(link, "__field.labels")] if link else [],
            "custom": {"fillOpacity": 30 * stacked, "stacking": stacking, "axisSoftMin": 0},
        },
        options={
            "legend": {"showLegend": True, "displayMode": "list", "placement": "bottom"},
            "tooltip": {"mode": "multi", "sort": "desc"},
        },
    )


def table(
    title: str,
    description: str,
    labels: Sequence[str],
    columns: Mapping[str, Column],
    links: Mapping[str, Link] | None = None,
) -> Panel:
    """A row for each set of `labels`, sorted by the first column. A column named "" is hidden."""
    labels = ["cluster", *labels] if "instance" in labels else labels  # two may share a name
    # Grafana numbers the value fields only when there are several.
    fields = [f"Value #{_ref(i)}" if len(columns) > 1 else "Value" for i in range(len(columns))]
    names = {old: new for old, new in zip(fields, columns, strict=True) if new}
    shown = [*labels, *names]
    order = {name: index for index, name in enumerate(shown)}
    return Panel(
        "table",
        title,
        description,
        [_keyed(column.expression, labels) for column in columns.values()],
        height=9,
        targets=[{"instant": True, "format": "table"}] * len(columns),
        overrides=[
            *(_override(name, "unit", columns[name].unit) for name in names.values()),
            *(
                _override(label, "links", [_link(link, "__data.fields")])
                for label, link in (links or {}).items()
            ),
        ],
        defaults={"custom": {"filterable": True}},
        options={"sortBy": [{"displayName": name, "desc": True} for name in names.values()][:1]},
        transformations=[
            {"id": "merge", "options": {}},
            {"id": "filterFieldsByName", "options": {"include": {"names": shown}}},
            {"id": "organize", "options": {"indexByName": order, "renameByName": names}},
        ],
    )


def _keyed(expression: str, labels: Sequence[str]) -> str:
    """Grafana merges columns by the labels that all of them have, and a blank label is none.

    So each row gets the label `row`. It ends with the separator, and so is never blank.
    """
    sources = ", ".join(f'"{label}"' for label in (*labels, "row"))
    return f'label_join(max by ({", ".join(labels)}) ({expression}), "row", "/", {sources})'


def _ref(index: int) -> str:
    return chr(ord("A") + index)


def variable(label: str, title: str, metric: str, *, many: bool = True) -> Json:
    """With `many`, "All" also matches a series that lacks the label, as on bare metal."""
    choice = {"includeAll": True, "multi": True, "allValue": ".*"} if many else {}
    return {
        "type": "query",
        "name": label,
        "label": title,
        "datasource": _SOURCE,
        "query": f"label_values({metric}, {label})",
        "refresh": 2,  # when the time range changes
        "sort": 1,
        **choice,
        **({"current": {"text": "All", "value": "$__all"}} if many else {}),
    }


def _panel(panel: Panel, source: Json, query: Callable[[Panel, str], Json]) -> Json:
    targets = zip(panel.expressions, panel.targets, strict=True)
    return {
        "type": panel.kind,
        "title": panel.title,
        "description": panel.description,
        "datasource": source,
        "targets": [
            {"refId": _ref(index), **query(panel, expression), **target}
            for index, (expression, target) in enumerate(targets)
        ],
        "fieldConfig": {"defaults": panel.defaults, "overrides": panel.overrides},
        "options": panel.options,
        "transformations": panel.transformations,
    }


def dashboard(
    name: str,
    title: str,
    description: str,
    variables: Sequence[Json],
    matchers: str,
    lines: Sequence[Sequence[Panel]],
) -> Json:
    """On Prometheus. `matchers` are added to each metric."""
    source = {"type": "datasource", "name": "datasource", "label": "Data source"}
    job = variable("job", "Job", "amdgpu_exporter_info", many=False)
    variables = [
        source | {"query": "prometheus"},
        job | {"current": {"text": JOB, "value": JOB}},
        variable("cluster", "Cluster", 'amdgpu_exporter_info{job="$job"}'),
        *variables,
    ]

    def query(panel: Panel, expression: str) -> Json:
        return {"expr": query_of(expression, panel.matchers or matchers)}

    return framed(name, title, description, variables, lines, _SOURCE, query)


def framed(
    name: str,
    title: str,
    description: str,
    variables: Sequence[Json],
    lines: Sequence[Sequence[Panel]],
    source: Json,
    query: Callable[[Panel, str], Json],
) -> Json:
    """The panels of a line share its width. `query` puts an expression as `source` takes it."""
    panels: list[Json] = []
    top = 0
    for line in lines:
        width, height = WIDTH // len(line), max(panel.height for panel in line)
        for index, panel in enumerate(line):
            place = {"x": index * width, "y": top, "w": width, "h": height}
            panels.append({"id": len(panels) + 1, "gridPos": place} | _panel(panel, source, query))
        top += height
    return {
        "uid": f"{TAG}-{name}",
        "title": f"AMD GPUs / {title}",
        "description": description,
        "tags": [TAG],
        "schemaVersion": 39,
        "graphTooltip": 1,
        "refresh": "1m",
        "time": {"from": "now-6h", "to": "now"},
        "links": [
            {"type": "dashboards", "title": "AMD GPUs", "tags": [TAG], "keepTime": True},
        ],
        "templating": {"list": variables},
        "panels": panels,
    }
