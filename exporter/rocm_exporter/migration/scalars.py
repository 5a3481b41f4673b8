"""A string of a JSON or YAML document that knows its place, so that it can be edited in place."""

import json
import re
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import NamedTuple

_ANCHOR_AND_TAG = re.compile(r"(?:[&!]\S*\s+)*")
_VISIBLE = re.compile(r"\S")
_VISIBLE_IN_SINGLE_QUOTES = re.compile(r"''|\S")
_VISIBLE_IN_DOUBLE_QUOTES = re.compile(
    r"\\u[dD][89abAB]..\\u[dD][c-fC-F].."  # a surrogate pair is one character
    r"|\\(?P<number>x..|u.{4}|U.{8})|\\(?P<blank>[ntrfvNLP_\s])|\\.|\S"
)


class Edit(NamedTuple):
    """It adds no line, and begins and ends at a visible character or next to one."""

    start: int
    end: int
    text: str


def edited(text: str, edits: Iterable[Edit]) -> str:
    """Insertions at one place keep their order."""
    parts, done = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end)):
        parts += [text[done : edit.start], edit.text]
        done = edit.end
    return "".join([*parts, text[done:]])


def shifted(edits: Iterable[Edit], by: int) -> list[Edit]:
    return [Edit(edit.start + by, edit.end + by, edit.text) for edit in edits]


class Style(Enum):
    PLAIN = auto()
    PLAIN_IN_BRACES = auto()  # YAML's flow style, where a comma or a brace would end it
    SINGLE_QUOTED = auto()
    DOUBLE_QUOTED = auto()  # JSON's too
    BLOCK = auto()


@dataclass(eq=False)
class SourceText:
    """A document's text: a file's, or that of a string in another, as in a ConfigMap."""

    text: str
    holder: "Scalar | None" = None

    def line_at(self, offset: int) -> int:
        """In the file."""
        if self.holder:
            return self.holder.line_at(offset)
        return bisect_right(self._line_starts, offset)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(r"\r\n|\n|\r", self.text))]


@dataclass(eq=False)
class Scalar:
    value: str
    source: SourceText
    start: int
    end: int
    style: Style

    @property
    def line(self) -> int:
        return self.source.line_at(self.start)

    def line_at(self, offset: int) -> int:
        """The file's line for a place in the value."""
        visible = _VISIBLE.search(self.value, offset)
        return self.source.line_at(self._places[0][visible.start()] if visible else self.end - 1)

    def file_edits(self, edits: list[Edit]) -> list[Edit]:
        """What makes these edits of the value in the file."""
        starts_with_brace = edited(self.value, edits).startswith("{")
        is_plain = self.style is Style.PLAIN
        if self.style is Style.PLAIN_IN_BRACES or (is_plain and starts_with_brace):
            moved = self._moved(self._quoting(edits), Style.PLAIN)
        else:
            moved = self._moved(edits, self.style)
        return self.source.holder.file_edits(moved) if self.source.holder else moved

    def _quoting(self, edits: list[Edit]) -> list[Edit]:
        size = len(self.value)
        doubled = [
            Edit(quote.start(), quote.end(), "''")
            for quote in re.finditer("'", self.value)
            if not any(edit.start <= quote.start() < edit.end for edit in edits)
        ]
        escaped = [edit._replace(text=_escaped(edit.text, Style.SINGLE_QUOTED)) for edit in edits]
        return [Edit(0, 0, "'"), *escaped, *doubled, Edit(size, size, "'")]

    def _moved(self, edits: list[Edit], style: Style) -> list[Edit]:
        starts, ends = self._places
        moved = []
        for start, end, text in edits:
            if start < end:
                span = starts[start], ends[end - 1]
            elif start and not self.value[start - 1].isspace():
                span = ends[start - 1], ends[start - 1]
            else:
                span = starts[start], starts[start]
            moved.append(Edit(*span, _escaped(text, style)))
        return moved

    @cached_property
    def _places(self) -> tuple["array[int]", "array[int]"]:
        """Where each visible character of the value starts and ends in the source.

        Folding and indenting change only blanks, so the visible characters pair up in order.
        """
        starts, ends = array("l", [0]) * len(self.value), array("l", [0]) * len(self.value)
        for character, written in zip(_VISIBLE.finditer(self.value), self._written(), strict=False):
            starts[character.start()], ends[character.start()] = written.span()
        return starts, ends

    def _written(self) -> Iterator[re.Match[str]]:
        text = self.source.text
        prefix = _ANCHOR_AND_TAG.match(text, self.start)
        start = prefix.end() if prefix else self.start
        if self.style is Style.DOUBLE_QUOTED:
            return filter(
                _is_visible, _VISIBLE_IN_DOUBLE_QUOTES.finditer(text, start + 1, self.end)
            )
        if self.style is Style.SINGLE_QUOTED:
            return _VISIBLE_IN_SINGLE_QUOTES.finditer(text, start + 1, self.end)
        if self.style is Style.BLOCK and (header := re.compile(r"[\r\n]").search(text, start)):
            start = header.end()
        return _VISIBLE.finditer(text, start, self.end)


def _is_visible(written: re.Match[str]) -> bool:
    if number := written["number"]:
        return not chr(int(number[1:], 16)).isspace()
    return not written["blank"]


def _escaped(text: str, style: Style) -> str:
    if style is Style.DOUBLE_QUOTED:
        return json.dumps(text, ensure_ascii=False)[1:-1]
    return text.replace("'", "''") if style is Style.SINGLE_QUOTED else text
