"""The one reader of YAML. Every value stays text, and no file can take much time or memory."""

import json
from collections.abc import Callable, Iterator
from os import PathLike
from typing import Any

import yaml

MAX_DEPTH = 100
MAX_VALUES = 500_000
CHARACTERS_PER_VALUE = 100  # a long text counts as several values
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"

# Makes a value of its event. The flag says whether it stands between brackets or braces.
MakeValue = Callable[[yaml.ScalarEvent, bool], object]


class UnreadableError(Exception):
    """Its message is the cause, for people."""


class ValueBudget:
    """What a file has used of its limit, with any documents that its strings hold."""

    def __init__(self) -> None:
        self.spent = 0

    def spend(self, values: int) -> None:
        self.spent += values
        if self.spent > MAX_VALUES:
            raise UnreadableError(f"more than {MAX_VALUES:,} values, with any aliases written out")


def read_text(path: str | PathLike[str], max_bytes: int) -> tuple[str, str]:
    """Gives the text and its encoding."""
    try:
        with open(path, "rb") as file:
            content = file.read(max_bytes + 1)
        if len(content) > max_bytes:
            raise UnreadableError(f"larger than {max_bytes >> 20} MiB")
        encoding = json.detect_encoding(content)  # JSON and YAML allow the same three
        return content.decode(encoding), encoding
    except OSError as error:
        raise UnreadableError(error.strerror) from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UnreadableError(
            f"line {line}: not {error.encoding.upper()} text; save it as UTF-8"
        ) from None


class YamlLoader:
    """Builds from the parser's events, so that a file is refused as soon as it passes a limit.

    No message quotes a value, since one may be a password.
    """

    def __init__(
        self,
        text: str,
        make_value: MakeValue,
        budget: ValueBudget,
        line_of: Callable[[Any], int] = lambda mark: mark.line + 1,
    ) -> None:
        self._text = text
        self._events: Iterator[yaml.Event] = yaml.parse(text, yaml.CBaseLoader)
        self._make_value, self._budget, self._line_of = make_value, budget, line_of
        self._anchors: dict[str | None, tuple[object, int]] = {}  # each with its size in values

    def documents(self) -> Iterator[tuple[Any, object]]:
        """Each with the parser's mark of its start."""
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._budget.spend(1)
                    document = self._node(next(self._events), depth=0, in_braces=False)
                    yield event.start_mark, document
        except yaml.MarkedYAMLError as error:
            found = self._text[error.problem_mark.index :][:1] if error.problem_mark else ""
            unseen = "" if found.isprintable() else f" at {found!r}"
            cause = f"not YAML{unseen}: {error.problem}"
            if error.context and error.context_mark:  # the mistake is often there
                cause += f", {error.context} from line {self._line_of(error.context_mark)}"
            raise self._error(error.problem_mark, cause) from None
        except (yaml.YAMLError, UnicodeError) as error:
            raise UnreadableError(f"not YAML: {str(error).splitlines()[0]}") from None

    def _node(self, event: yaml.Event, depth: int, in_braces: bool) -> object:
        if depth > MAX_DEPTH:
            raise UnreadableError(TOO_DEEP)
        spent_before = self._budget.spent
        match event:
            case yaml.ScalarEvent():
                self._budget.spend(1 + len(event.value) // CHARACTERS_PER_VALUE)
                node = self._make_value(event, in_braces)
            case yaml.SequenceStartEvent():
                node = [self._node(e, depth + 1, bool(event.flow_style)) for e in self._members()]
            case yaml.MappingStartEvent():
                node = self._mapping(depth, bool(event.flow_style))
            case yaml.AliasEvent() if event.anchor in self._anchors:
                node, size = self._anchors[event.anchor]
                self._budget.spend(size)
                return node
            case _:
                raise self._error(event.start_mark, "an alias has no anchor before it")
        if event.anchor:
            self._anchors[event.anchor] = node, self._budget.spent - spent_before
        return node

    def _members(self) -> Iterator[yaml.Event]:
        """The first event of each member of the collection that has just started."""
        self._budget.spend(1)
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _mapping(self, depth: int, in_braces: bool) -> dict[str, object]:
        own: dict[str, object] = {}
        for key in self._members():
            if not isinstance(key, yaml.ScalarEvent):
                raise self._error(key.start_mark, "a key is not text")
            if key.value in own:  # as when files are joined with no `---`
                raise self._error(key.start_mark, f"{key.value!r:.80} is set twice")
            self._node(key, depth, in_braces)  # it counts too, and may have an anchor
            own[key.value] = self._node(next(self._events), depth + 1, in_braces)
            if key.value == "<<":
                own["<<"] = self._merged(own["<<"], key)
        merged = own.pop("<<", None)
        return merged | own if isinstance(merged, dict) else own

    def _merged(self, value: object, key: yaml.Event) -> dict[str, object]:
        merged: dict[str, object] = {}
        for base in reversed(value) if isinstance(value, list) else [value]:  # the first wins
            if not isinstance(base, dict):
                raise self._error(key.start_mark, "`<<` takes only mappings")
            merged |= base
        return merged

    def _error(self, mark: object, cause: str) -> UnreadableError:
        return UnreadableError(f"line {self._line_of(mark)}: {cause}")
