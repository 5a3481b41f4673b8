"""Parses a query that may hold Grafana's variables, and finds where its selectors stand.

promql-parser knows neither variables nor places in the text. So a scan finds the selectors and
gives each a numbered name, and the parser's tree refers back to them by that.
"""

import functools
import json
import re
from dataclasses import dataclass, field
from typing import NamedTuple

import promql_parser

from rocm_exporter.migration.grafana import STRING, VARIABLE
from rocm_exporter.migration.scalars import Edit, edited

MAX_LENGTH = 20_000
MAX_OPERATIONS = 300  # calls, brackets and operators; the parser's time grows with their square
UNKNOWN = "__variable__"  # stands for a variable in a name or a string

_VARIABLE = re.compile(VARIABLE)
_TOKEN = re.compile(
    rf"(?P<comment>#[^\n]*)|(?P<string>{STRING})|(?P<word>(?:{VARIABLE}|[\w:.])+)"
    rf"|(?P<range>\[(?:\[\[[\w:]+\]\]|[^\[\]])*\])|(?P<sign>=~|!~|[=!<>]=|\S)"
)
_LABEL_LISTS = ("by", "without", "on", "ignoring", "group_left", "group_right")
_SET_OPERATORS = ("and", "or", "unless", "atan2")
_KEYWORDS = (*_LABEL_LISTS, *_SET_OPERATORS, "bool", "offset", "inf", "nan")
_OPERATIONS = (*_SET_OPERATORS, *"(+-*/%^<>", "==", "!=", "<=", ">=")
_MATCHES = ("=", "!=", "=~", "!~")
_MATCH_OF = {
    "MatchOp.Equal": "=",
    "MatchOp.NotEqual": "!=",
    "MatchOp.Re": "=~",
    "MatchOp.NotRe": "!~",
}

# Prometheus 3 renamed it, and the parser knows only the new name.
promql_parser.register_extra_functions(
    [
        promql_parser.Function(
            "holt_winters",
            [promql_parser.ValueType.Matrix, *[promql_parser.ValueType.Scalar] * 2],
            promql_parser.ValueType.Vector,
        )
    ]
)


class ParseError(Exception):
    """Its message is the cause, for people."""


class OnlyVariablesError(ParseError):
    """A variable stands where a selector should."""


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Matcher(NamedTuple):
    label: str
    operator: str
    value: str

    def accepts(self, value: str) -> bool:
        """True unless it plainly does not. A pattern is never run, as that can take for ever."""
        is_pattern = "~" in self.operator
        text = re.sub(r"^\((.*)\)$", r"\1", self.value.strip("^$")) if is_pattern else self.value
        if UNKNOWN in text or (is_pattern and not re.fullmatch(r"[\w|-]*", text)):
            return True
        return (value in (text.split("|") if is_pattern else [text])) != self.operator.startswith(
            "!"
        )


@dataclass(eq=False)
class FunctionCall:
    function: str
    start: int
    end: int = 0


@dataclass(eq=False)
class VectorSelector:
    tokens: list[Token]  # its name and its braces
    end: int  # with any range, `offset` and `@`
    has_range: bool
    call: FunctionCall | None  # the nearest around it
    name: str = ""  # empty if it has none, or a pattern
    matchers: list[Matcher] = field(default_factory=list)

    @property
    def name_pattern(self) -> str:
        return next((m.value for m in self.matchers if m[:2] == ("__name__", "=~")), "")


class ParsedQuery(NamedTuple):
    text: str
    tree: promql_parser.Expr
    selectors: dict[str, VectorSelector]  # by their names in the tree
    sensors_beside: frozenset[str] = frozenset()  # in its panel, or in rules for the same series


def tokens_of(text: str) -> list[Token]:
    found = (Token(str(m.lastgroup), m[0], m.start(), m.end()) for m in _TOKEN.finditer(text))
    return [token for token in found if token.kind != "comment"]


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> ParsedQuery:
    if len(text) > MAX_LENGTH:
        raise ParseError(f"it is longer than {MAX_LENGTH:,} characters")
    scan = _Scan(tokens_of(text))
    scan.run()
    has_variable = re.search(r"\$\{?(?!__)[A-Za-z_]|\[\[", text)  # not one of Grafana's own
    if has_variable and not scan.selectors:
        raise OnlyVariablesError
    for selector in scan.selectors.values():
        _read_matchers(selector)
    try:
        return ParsedQuery(text, _tree(edited(text, scan.edits)), scan.selectors)
    except ParseError as error:
        if has_variable and str(error).endswith("got scalar"):
            raise OnlyVariablesError from None
        raise


def _tree(text: str) -> promql_parser.Expr:
    try:
        return promql_parser.parse(text)
    except ValueError as error:  # a lone surrogate's UnicodeEncodeError too
        raise ParseError(str(error).splitlines()[0]) from None


def _read_matchers(selector: VectorSelector) -> None:
    tree = _tree(" ".join(map(_without_variables, selector.tokens)))
    if not isinstance(tree, promql_parser.VectorSelector) or tree.matchers.or_matchers:
        raise ParseError("a selector is not PromQL's")
    selector.name = tree.name or ""
    for parsed in tree.matchers.matchers:
        matcher = Matcher(parsed.name, _MATCH_OF[str(parsed.op)], parsed.value)
        if matcher[:2] == ("__name__", "="):
            selector.name = matcher.value
        else:
            selector.matchers.append(matcher)


def _without_variables(token: Token) -> str:
    text = _VARIABLE.sub(UNKNOWN, token.text)
    # The parser takes a backslash between backticks for an escape, which Prometheus does not.
    return json.dumps(text[1:-1], ensure_ascii=False) if text.startswith("`") else text


class _Scan:
    """Finds the selectors, and the edits that leave plain PromQL."""

    def __init__(self, tokens: list[Token]) -> None:
        self.selectors: dict[str, VectorSelector] = {}
        self.edits: list[Edit] = []
        self._tokens, self._next = tokens, 0
        self._open: list[FunctionCall | None] = []  # one for each open bracket
        self._named: FunctionCall | None = None  # a function whose bracket is yet to open
        self._operations = 0

    def run(self) -> None:
        while self._next < len(self._tokens):
            token = self._take()
            self._operations += token.text.lower() in _OPERATIONS
            if self._operations > MAX_OPERATIONS:
                raise ParseError(f"it has more than {MAX_OPERATIONS} operations")
            if token.kind == "word":
                self._word(token)
            elif token.text == "@":
                self._time()
            elif token.text == "{":
                self._selector([token, *self._through("}")])
            elif token.text == "(":
                self._open.append(self._named)
                self._named = None
            elif token.text == ")" and self._open and (call := self._open.pop()):
                call.end = token.end
            elif token.kind == "range":
                self._range(token)
            elif token.kind == "string":
                self._replace(token, _without_variables(token))

    def _word(self, token: Token) -> None:
        word, following = token.text.lower(), self._peek()
        is_selected = following[:1] in ("{", "[")
        if word in _LABEL_LISTS and following == "(":
            for label in self._through(")"):
                self._replace(label, _without_variables(label))
        elif word == "offset":
            self._offset()
        elif word in _KEYWORDS:
            pass
        elif following in ("(", "by", "without"):
            self._named = FunctionCall(word, token.start)
        elif word[0] in "0123456789." or (_VARIABLE.fullmatch(token.text) and not is_selected):
            # NaN is a number of which nothing is known, so no threshold is judged.
            self._replace(token, "NaN" if _VARIABLE.search(token.text) else token.text)
        else:
            self._selector([token, *(self._through("}") if following == "{" else ())])

    def _selector(self, tokens: list[Token]) -> None:
        name = f"selector{len(self.selectors)}"
        self.edits.append(Edit(tokens[0].start, tokens[-1].end, f" {name} "))
        has_range = self._peek().startswith("[") and ":" not in _VARIABLE.sub("", self._peek())
        if has_range:
            self._range(self._take())
        while self._peek() in ("offset", "@"):
            if self._take().text == "@":
                self._time()
            else:
                self._offset()
        call = next((call for call in reversed(self._open) if call), None)
        self.selectors[name] = VectorSelector(
            tokens, self._tokens[self._next - 1].end, has_range, call
        )

    def _range(self, token: Token) -> None:
        parts = _VARIABLE.sub("$", token.text[1:-1]).split(":")
        self._replace(token, f"[{':'.join('5m' if '$' in part else part for part in parts)}]")

    def _offset(self) -> None:
        if self._peek() in ("-", "+"):
            self._take()
        if _VARIABLE.search((duration := self._take()).text):
            self._replace(duration, "5m")

    def _time(self) -> None:
        time = self._take()
        self._replace(time, _VARIABLE.sub("1", time.text))
        if self._peek() == "(":
            self._through(")")

    def _replace(self, token: Token, text: str) -> None:
        self.edits.append(Edit(token.start, token.end, text))

    def _peek(self) -> str:
        return self._tokens[self._next].text.lower() if self._next < len(self._tokens) else ""

    def _take(self) -> Token:
        if self._next == len(self._tokens):
            raise ParseError("it ends too early")
        self._next += 1
        return self._tokens[self._next - 1]

    def _through(self, closing: str) -> list[Token]:
        tokens = [self._take()]
        while tokens[-1].text != closing:
            tokens.append(self._take())
        return tokens


def label_tokens(selector: VectorSelector) -> list[Token]:
    """The tokens that name a label in the selector's braces."""
    pairs = zip(selector.tokens, selector.tokens[1:], strict=False)
    return [token for token, following in pairs if following.text in _MATCHES]
