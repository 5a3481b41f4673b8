"""The parts of a generated page."""

import textwrap
from collections.abc import Iterable, Sequence


def page(source: str, *parts: str) -> str:
    note = f"<!-- Generated from {source} by `make docs`. -->"
    return "\n\n".join([note, *(textwrap.dedent(part).strip() for part in parts)]) + "\n"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in lines)


def code(*words: object) -> str:
    return ", ".join(f"`{word}`" for word in words if word not in (None, ""))
