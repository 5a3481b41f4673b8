"""Grafana's additions to PromQL: variables, and the functions that fill a variable."""

import re
from collections.abc import Mapping
from typing import NamedTuple

VARIABLE = r"\$\{[^{}$]*\}|\$[A-Za-z_]\w*|\[\[\w+(?::\w+)?\]\]"
STRING = r""""(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'|`[^`]*`"""
MAX_EXPANSIONS = 200
_STRING_OR_VARIABLE = re.compile(f"#[^\n]*|{STRING}|(?P<variable>{VARIABLE})")
_FUNCTION = re.compile(r"\s*(label_values|label_names|metrics|query_result)\s*\((.*)\)\s*", re.S)


class Unwrapped(NamedTuple):
    """The PromQL in a variable's query."""

    promql: str
    offset: int = 0
    listed_label: str = ""
    is_selector: bool = False  # it goes to an API that takes nothing else


def unwrap(query: str) -> Unwrapped:
    call = _FUNCTION.fullmatch(query)
    if not call:
        return Unwrapped(query, is_selector=True)
    function, inner = call.groups()
    if function == "metrics":
        return Unwrapped(f"{{__name__=~`.*{inner.strip().lstrip('^').rstrip('$')}.*`}}")
    if function != "label_values":
        return Unwrapped(inner or "0", call.start(2), is_selector=function == "label_names")
    selector, _, label = inner.rpartition(",")
    label = label.strip().strip('"')
    return Unwrapped(selector or f'{{{label}!=""}}', call.start(2), label, is_selector=True)


def expansions(query: str, variables: Mapping[str, tuple[str, ...]]) -> list[str]:
    """The query with each value of the variables that shape it, such as a metric's name.

    One varies at a time. Those in strings stay, as do those whose values come from a query.
    """
    used = {
        name: variables[name]
        for match in _STRING_OR_VARIABLE.finditer(query)
        if (name := _name(match)) in variables
    }
    firsts = {name: values[0] for name, values in used.items()}
    choices = [firsts | {name: value} for name, values in used.items() for value in values[1:]]

    def expanded(choice: Mapping[str, str]) -> str:
        return _STRING_OR_VARIABLE.sub(lambda match: choice.get(_name(match), match[0]), query)

    return [expanded(choice) for choice in [firsts, *choices][: MAX_EXPANSIONS + 1]]


def _name(match: re.Match[str]) -> str:
    name = re.search(r"\w+", match["variable"] or "")
    return name[0] if name else ""
