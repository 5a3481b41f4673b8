"""Finds the queries in a document.

Grafana and Prometheus both call a query `expr`, so one walk finds them in any layout: rows, library
panels, the API's wrapper, rule groups, Kubernetes objects and lists of them.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from rocm_exporter._helpers.yaml_loader import MAX_DEPTH, TOO_DEEP, UnreadableError, ValueBudget
from rocm_exporter.migration.documents import parse
from rocm_exporter.migration.scalars import Scalar, SourceText

MAX_QUERIES = 20_000  # in a file
DocumentNode = Mapping[str, object]
_HOLDS_QUERIES = re.compile(r"""\bexpr\\*["']?\s*:|"templating"\s*:""")
_OTHER_LANGUAGE = re.compile(r"(?i)loki|logs|sql|postgres|clickhouse|influx|elastic|tempo|graphite")
_IN_LEGEND = re.compile(r"\{\{\s*(\w+)\s*\}\}")
_IN_ANNOTATION = re.compile(r"(?:\$labels|\.Labels)\.(\w+)")
_FIXED_VARIABLES = ("custom", "constant", "textbox", "text")


class QueryKind(StrEnum):
    ALERT = "alert"
    RECORDING = "recording"
    PANEL = "panel"
    VARIABLE = "variable"
    ANNOTATION = "annotation"


@dataclass(frozen=True)
class QueryContext:
    """What the objects around a query say of it."""

    kind: QueryKind = QueryKind.PANEL
    name: str = ""
    speaks_promql: bool = True
    variables: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # those with set values
    shown_labels: frozenset[str] = frozenset()  # in its legend or its annotations
    added_labels: Mapping[str, str] = field(default_factory=dict)  # by its rule
    panel: object = None  # the same for all the queries of one panel


@dataclass(frozen=True, eq=False)
class FoundQuery:
    scalar: Scalar
    setting: QueryContext
    copies: tuple[Scalar, ...] = ()  # Grafana keeps a variable's query twice


class FoundQueries(NamedTuple):
    queries: list[FoundQuery]
    problems: list[str]  # with parts that may have had more


def find_queries(source: SourceText, name: str) -> FoundQueries:
    finder = _Finder()
    queries = list(islice(finder.in_source(source, name, depth=0), MAX_QUERIES + 1))
    if len(queries) > MAX_QUERIES:
        raise UnreadableError(f"more than {MAX_QUERIES:,} queries")
    return FoundQueries(queries, finder.problems)


class _Finder:
    def __init__(self) -> None:
        self.problems: list[str] = []
        self._seen: dict[int, object] = {}  # aliases share a node
        self._budget = ValueBudget()

    def in_source(self, source: SourceText, name: str, depth: int) -> Iterator[FoundQuery]:
        return self._walk(parse(source, name, self._budget), QueryContext(), depth - 1)

    def _walk(self, node: object, setting: QueryContext, depth: int) -> Iterator[FoundQuery]:
        if depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        if not isinstance(node, list | dict) or not self._is_new(node):
            return
        if isinstance(node, list):
            for child in node:
                yield from self._walk(child, setting, depth + 1)
            return
        setting = _within(node, setting)
        self.problems += _problems(node)
        expr = node.get("query" if "serverAddress" in node else "expr")  # the first is KEDA's
        if isinstance(expr, Scalar) and expr.value.strip():
            yield FoundQuery(expr, setting)
        for name, held in _held_documents(node):
            if self._is_new(held):
                try:
                    yield from self.in_source(SourceText(held.value, held), name, depth + 1)
                except UnreadableError as error:
                    self._budget.spend(0)  # past the limit, the whole file is refused
                    self.problems.append(f"{name}, {error}")
        for key, child in node.items():
            if key in ("templating", "variables"):
                yield from _variable_queries(node, setting)
            elif key == "annotations":
                yield from self._walk(child, replace(setting, kind=QueryKind.ANNOTATION), depth + 1)
            else:
                yield from self._walk(child, setting, depth + 1)

    def _is_new(self, node: object) -> bool:
        is_new = id(node) not in self._seen
        self._seen[id(node)] = node
        return is_new


def _within(node: DocumentNode, outer: QueryContext) -> QueryContext:
    setting = outer
    if name := _text(node, "alert"):
        setting = QueryContext(QueryKind.ALERT, name)
    elif name := _text(node, "record"):
        setting = QueryContext(QueryKind.RECORDING, name, added_labels=_texts(node, "labels"))
    elif name := _text(node, "name" if outer.kind is QueryKind.ANNOTATION else "title"):
        # One of Grafana's own alerts: a rule, or before Grafana 9 a part of a panel.
        is_alert = "condition" in node or bool(_part(node, "alert"))
        setting = replace(outer, name=name, kind=QueryKind.ALERT if is_alert else outer.kind)
    if setting.kind is QueryKind.ALERT and ("annotations" in node or "labels" in node):
        texts = [*_texts(node, "annotations").values(), *_texts(node, "labels").values()]
        shown = _IN_ANNOTATION.findall(" ".join(texts))
        setting = replace(setting, shown_labels=frozenset(shown))
    if "targets" in node or "queries" in node:
        setting = replace(setting, panel=object())
    if legend := _text(node, "legendFormat"):
        setting = replace(setting, shown_labels=frozenset(_IN_LEGEND.findall(legend)))
    if plugin := _plugin(node):
        setting = replace(setting, speaks_promql=not _OTHER_LANGUAGE.search(plugin))
    if variables := _variables(node):
        setting = replace(setting, variables=_set_values(variables))
    return setting


def _problems(node: DocumentNode) -> Iterator[str]:
    rule, is_rule = node.get("alert") or node.get("record"), {"expr", "for", "labels"} & node.keys()
    if isinstance(rule, Scalar) and is_rule and not _text(node, "expr").strip():
        yield f"line {rule.line}: the rule {rule.value} has no text as its `expr`"
    packed = [value for name, value in _part(node, "binaryData").items() if ".json" in name]
    for value in (*packed, node.get("gzipJson")):
        if isinstance(value, Scalar):
            yield f"line {value.line}: a dashboard is encoded; give its JSON instead"


def _held_documents(node: DocumentNode) -> Iterator[tuple[str, Scalar]]:
    """Those of a ConfigMap, and the `json` of Grafana's operator and of its chart's values."""
    held = _part(node, "data") if _text(node, "kind") == "ConfigMap" else {"json": node.get("json")}
    for name, value in held.items():
        if isinstance(value, Scalar) and _HOLDS_QUERIES.search(value.value):
            yield name, value


def _variables(dashboard: DocumentNode) -> list[tuple[str, DocumentNode]]:
    """Each with its type. Grafana's second schema wraps them in `kind` and `spec`."""
    listed = _part(dashboard, "templating").get("list") or dashboard.get("variables")
    nodes = [node for node in listed if isinstance(node, dict)] if isinstance(listed, list) else []
    return [
        (_text(node, "type") or _text(node, "kind").removesuffix("Variable").lower(), own)
        for node in nodes
        if _text(own := _part(node, "spec") or node, "name")
    ]


def _set_values(variables: list[tuple[str, DocumentNode]]) -> dict[str, tuple[str, ...]]:
    values = {}
    for kind, variable in variables:
        if kind in _FIXED_VARIABLES:
            text = _text(variable, "query")
            choices = re.split(r"(?<!\\),", text) if kind == "custom" else [text]
            values[_text(variable, "name")] = tuple(
                choice.split(" : ")[-1].strip().replace("\\,", ",") for choice in choices
            )
    return values


def _variable_queries(dashboard: DocumentNode, outer: QueryContext) -> Iterator[FoundQuery]:
    for kind, variable in _variables(dashboard):
        wrapper = _part(variable, "query")
        inner = _part(wrapper, "spec") or wrapper
        places = (variable.get("query"), inner.get("query"), inner.get("__legacyStringValue"))
        found = [place for place in places if isinstance(place, Scalar) and place.value.strip()]
        if kind == "query" and found:
            setting = _within(wrapper, _within(variable, outer))
            setting = replace(setting, kind=QueryKind.VARIABLE, name=_text(variable, "name"))
            copy = variable.get("definition")
            copies = (copy,) if isinstance(copy, Scalar) and copy.value == found[0].value else ()
            yield FoundQuery(found[0], setting, copies)


def _plugin(node: DocumentNode) -> str:
    """The type of the data source, or in an old dashboard its name, where the node has one."""
    if _text(node, "kind") == "DataQuery":  # Grafana's second schema
        return _text(node, "group")
    return _text(_part(node, "datasource"), "type") or _text(node, "datasource")


def _text(node: DocumentNode, key: str) -> str:
    value = node.get(key)
    return value.value if isinstance(value, Scalar) else ""


def _texts(node: DocumentNode, key: str) -> dict[str, str]:
    return {name: _text(_part(node, key), name) for name in _part(node, key)}


def _part(node: DocumentNode, key: str) -> DocumentNode:
    value = node.get(key)
    return value if isinstance(value, dict) else {}
