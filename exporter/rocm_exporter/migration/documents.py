"""Parses JSON and YAML into dicts and lists whose strings know their place."""

import json
import json.scanner
import re
from collections.abc import Iterator
from typing import Any

from rocm_exporter._helpers.yaml_loader import TOO_DEEP, UnreadableError, ValueBudget, YamlLoader
from rocm_exporter.migration.scalars import Scalar, SourceText, Style

_STYLES = {"'": Style.SINGLE_QUOTED, '"': Style.DOUBLE_QUOTED, "|": Style.BLOCK, ">": Style.BLOCK}
_VISIBLE = re.compile(r"\S")
_HELM = re.compile(r"\{\{-|\{\{ ?(include|template) |\.(Values|Release|Chart)\b")


def parse(source: SourceText, name: str, budget: ValueBudget) -> list[object]:
    """A text may hold several documents."""
    first = _VISIBLE.search(source.text)
    suffix = name.lower().rpartition(".")[2]
    if suffix == "json" or (first and first[0] in "{[" and suffix not in ("yaml", "yml")):
        return list(_json_documents(source, budget))
    try:
        return _yaml_documents(source, budget)
    except UnreadableError as error:
        if _HELM.search(source.text):
            raise UnreadableError(f"{error}; give what `helm template` makes of it") from None
        raise


def _yaml_documents(source: SourceText, budget: ValueBudget) -> list[object]:
    def scalar(event: Any, in_braces: bool) -> Scalar:  # libyaml's marks have no types
        style = _STYLES.get(event.style, Style.PLAIN_IN_BRACES if in_braces else Style.PLAIN)
        return Scalar(event.value, source, event.start_mark.index, event.end_mark.index, style)

    loader = YamlLoader(source.text, scalar, budget, lambda mark: source.line_at(mark.index))
    return [document for _, document in loader.documents()]


def _json_documents(source: SourceText, budget: ValueBudget) -> Iterator[object]:
    budget.spend(sum(map(source.text.count, ",[{")))  # one of these comes before each member
    plain = json.JSONDecoder()

    def read_string(text: str, start: int, _strict: bool) -> tuple[Scalar, int]:
        value, end = plain.raw_decode(text, start - 1)
        return Scalar(value, source, start - 1, end, Style.DOUBLE_QUOTED), end

    # Only the scanner that is written in Python lets its strings be read by another function.
    decoder = json.JSONDecoder(parse_int=float)
    vars(decoder)["parse_string"] = read_string
    vars(decoder)["scan_once"] = vars(json.scanner)["py_make_scanner"](decoder)
    end = 0
    while first := _VISIBLE.search(source.text, end):
        budget.spend(1)
        try:
            document, end = decoder.raw_decode(source.text, first.start())
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at")
            raise UnreadableError(f"line {source.line_at(error.pos)}: not JSON: {cause}") from None
        except RecursionError:
            raise UnreadableError(TOO_DEEP) from None
        yield document
