"""Parses JSON and YAML into dicts and lists whose strings know their place."""

import json
import json.scanner
import re
from collections.abc import Iterator

import yaml

from rocm_exporter.migration.scalars import Scalar, SourceText, Style

MAX_DEPTH = 100
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
_STYLES = {"'": Style.SINGLE_QUOTED, '"': Style.DOUBLE_QUOTED, "|": Style.BLOCK, ">": Style.BLOCK}
_VISIBLE = re.compile(r"\S")
# What looks right and is not. YAML blames a later line for it, or names no cause.
_PITFALLS = (
    (r"^[ -]*\{\{|: +\{\{", "it looks like a template: give what `helm template` makes of it"),
    (r"^ *\t", "a line is indented with a tab, where YAML needs spaces"),
    ("\N{NO-BREAK SPACE}", "it has a no-break space, where YAML needs a plain one"),
)


class UnreadableError(Exception):
    """Its message is the cause, for people."""


def parse(source: SourceText, name: str) -> list[object]:
    """A text may hold several documents."""
    first = _VISIBLE.search(source.text)
    suffix = name.lower().rpartition(".")[2]
    if suffix == "json" or (first and first[0] in "{[" and suffix not in ("yaml", "yml")):
        return list(_json_documents(source))
    try:
        return _YamlReader(source).documents()
    except UnreadableError as error:
        hints = [hint for mark, hint in _PITFALLS if re.search(mark, source.text, re.MULTILINE)]
        raise UnreadableError("; ".join([str(error), *hints[:1]])) from None


def _json_documents(source: SourceText) -> Iterator[object]:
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
        try:
            document, end = decoder.raw_decode(source.text, first.start())
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at")
            raise UnreadableError(f"line {source.line_at(error.pos)}: not JSON: {cause}") from None
        except RecursionError:
            raise UnreadableError(TOO_DEEP) from None
        yield document


class _YamlReader:
    """Builds from events, so that depth is refused as it comes, and an alias is never expanded."""

    def __init__(self, source: SourceText) -> None:
        self._source = source
        self._events: Iterator[yaml.Event] = yaml.parse(source.text, yaml.CBaseLoader)
        self._anchors: dict[str | None, object] = {}

    def documents(self) -> list[object]:
        try:
            return [
                self._node(next(self._events), depth=0, in_braces=False)
                for event in self._events
                if isinstance(event, yaml.DocumentStartEvent)
            ]
        except yaml.MarkedYAMLError as error:
            raise self._error(error.problem_mark, f"not YAML: {error.problem}") from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise UnreadableError(f"not YAML: {str(error).splitlines()[0]}") from None

    def _node(self, event: yaml.Event, depth: int, in_braces: bool) -> object:
        if depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        node: object
        match event:
            case yaml.ScalarEvent():
                plain = Style.PLAIN_IN_BRACES if in_braces else Style.PLAIN
                span = _offset(event.start_mark), _offset(event.end_mark)
                node = Scalar(
                    event.value, self._source, *span, _STYLES.get(event.style or "", plain)
                )
            case yaml.SequenceStartEvent():
                node = self._children(event, depth)
            case yaml.MappingStartEvent():
                node = self._mapping(event, self._children(event, depth))
            case yaml.AliasEvent() if event.anchor in self._anchors:
                return self._anchors[event.anchor]
            case _:
                raise self._error(event.start_mark, "an alias has no anchor before it")
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _children(self, start: yaml.CollectionStartEvent, depth: int) -> list[object]:
        children = []
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            children.append(self._node(event, depth + 1, bool(start.flow_style)))
        return children

    def _mapping(self, start: yaml.Event, children: list[object]) -> dict[str, object]:
        own: dict[str, object] = {}
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                raise self._error(start.start_mark, "a key is not text")
            if key.value in own:  # as when files are joined with no `---`
                raise UnreadableError(f"line {key.line}: `{key.value}` is set twice")
            own[key.value] = value
        merged = own.pop("<<", [])
        for base in merged if isinstance(merged, list) else [merged]:
            own = base | own if isinstance(base, dict) else own
        return own

    def _error(self, mark: object, cause: str) -> UnreadableError:
        return UnreadableError(f"line {self._source.line_at(_offset(mark))}: {cause}")


def _offset(mark: object) -> int:
    """libyaml's marks have a class of their own, with no types."""
    return int(mark.index)  # type: ignore[attr-defined]
