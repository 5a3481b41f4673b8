"""Lines for a terminal or a pipe. Text from the node is never taken for markup or control codes."""

from collections.abc import Iterable, Iterator

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from rocm_exporter._helpers.text import clean

NARROWEST, WIDEST = 60, 120


def plain(text: str, style: str = "") -> Text:
    return Text.assemble((clean(text), style))


def hanging(console: Console, start: Text | str, body: Text) -> Iterator[Text]:
    """`start` and then `body`, whose further lines go under its first."""
    indent = cell_len(str(start))
    width = min(max(console.width, NARROWEST), WIDEST)
    for number, line in enumerate(body.wrap(console, max(width - indent, 10))):
        whole = Text.assemble(" " * indent if number else start, line)
        whole.rstrip()
        yield whole


def show(console: Console, lines: Iterable[Text]) -> None:
    console.print(Text("\n").join(lines), soft_wrap=True)
