"""Finds the driver's calls that write to the kernel log."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

DRIVER = "drivers/gpu/drm/amd"
# They log on amdgpu's behalf. Their other lines are about any device, so none needs a decision.
CORE_FILES = ("drivers/pci/pcie/aer.c", "drivers/gpu/drm/drm_drv.c")

_STRING = r'"(?:[^"\\\n]|\\.|\\\n)*"'
_LITERAL = rf"{_STRING}|'(?:[^'\\\n]|\\.)+'"
_COMMENT = re.compile(rf"({_LITERAL})|/\*.*?\*/|//[^\n]*", re.DOTALL)
_TOKEN = re.compile(rf"{_LITERAL}|[(),]")
_LEVEL = "emerg|alert|crit|err|error|warn|notice|note|info"
_CALL = re.compile(
    rf"\b((?:dev|pr|pci|drm|drm_file|drm_dev|ras_dev|ras)_(?:{_LEVEL})(?:_once|_ratelimited)?"
    r"|(?:dev_|pci_|aer_)?printk(?:_once|_ratelimited)?|(?:dev_|drm_)?WARN(?:_ONCE)?"
    r"|RAS_EVENT_LOG|PP_ASSERT(?:_WITH_CODE)?)\s*\(",
    re.IGNORECASE,
)
_FUNCTION = re.compile(r"^(?:\w[^\n;(]*?)?\b(\w+)\([^;{}]*\)\s*\{", re.MULTILINE)
_INFORMATIVE = re.compile(r"_(?:info|notice|note)(?:_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class LogCall:
    file: str  # under the driver's folder, or else from the top of the tree
    line: int
    function: str
    macro: str
    format: str
    arguments: tuple[str, ...]  # as C expressions

    @property
    def is_informative(self) -> bool:
        """Below a warning."""
        return bool(_INFORMATIVE.search(self.macro))


def find_log_calls(tree: Path) -> Iterator[LogCall]:
    driver = tree / DRIVER
    for path in sorted(driver.rglob("*.[ch]")):
        if "asic_reg" not in path.parts:  # 400 MB of register addresses
            yield from _calls_in(path.read_text(errors="replace"), str(path.relative_to(driver)))
    for file in CORE_FILES:
        yield from _calls_in((tree / file).read_text(errors="replace"), file)


def literals(expression: str) -> list[str]:
    """The strings in a C expression, with those that stand side by side joined."""
    runs = re.findall(rf"(?:{_STRING}[\s\\]*)+", expression)
    joined = ("".join(part[1:-1] for part in re.findall(_STRING, run)) for run in runs)
    return [text.replace("\\\n", "").encode().decode("unicode_escape") for text in joined]


def _calls_in(source: str, file: str) -> Iterator[LogCall]:
    source = _COMMENT.sub(lambda found: found[1] or "\n" * found[0].count("\n"), source)
    source = re.sub(r"\b(?:RAS_)?HW_ERR\b", '"[Hardware Error]: "', source)
    calls = list(_CALL.finditer(source))
    functions = list(_FUNCTION.finditer(source)) if calls else []
    for call in calls:
        arguments = _arguments(source, call.end())
        while arguments and not literals(arguments[0]):  # the device, the level or a condition
            del arguments[0]
        if not arguments:
            continue
        above = [found[1] for found in functions if found.start() < call.start()]
        for text in literals(arguments[0]):
            yield LogCall(
                file=file,
                line=source.count("\n", 0, call.start()) + 1,
                function=above[-1] if above else "",
                macro=call[1],
                format=text.rstrip("\n"),
                arguments=tuple(arguments[1:]),
            )


def _arguments(source: str, start: int) -> list[str]:
    arguments, depth = [], 1
    for token in _TOKEN.finditer(source, start):
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if depth == 0 or (depth == 1 and token[0] == ","):
            arguments.append(source[start : token.start()].strip())
            start = token.end()
        if depth == 0:
            break
    return arguments
