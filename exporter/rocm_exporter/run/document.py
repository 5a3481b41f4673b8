"""A run's report as one HTML file. It has no script, and loads nothing."""

from collections.abc import Iterator, Mapping, Sequence
from html import escape
from importlib.resources import files
from typing import NamedTuple

from rocm_exporter.model import Snapshot
from rocm_exporter.run import curves
from rocm_exporter.run.curves import RunCurves
from rocm_exporter.run.record import CommandRecord
from rocm_exporter.run.summary import RunSummary
from rocm_exporter.run.svg import PlotLimit, PlotLine, line_plot, shaded_rows
from rocm_exporter.views.names import place_name

HUES, KINDS_OF_LINE = 8, 3  # in report.css
_STYLE_SHEETS = ("outputs/http/page/page.css", "run/report.css")
_FRAME = """<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <title>{title} · rocm-exporter</title>
  <style>{style}</style>
</head>
<body><main>{body}</main></body>
</html>
"""  # noqa: E501
_SIMULATED = '<p class="notice simulated">These figures are of a simulated node.</p>'
_HOW_TO_READ = (
    "In a long run, a line is a mean, in a band from the lowest sample to the highest. "
    "A shaded column marks missing readings. Point at a name to pick out its lines."
)


class _PlotKind(NamedTuple):
    key: str
    title: str
    meaning: str
    unit: str
    limit: str = ""


_LOAD = _PlotKind(curves.LOAD, "Load", "the command's, of the GPU or partitions that it is on", "%")
_OF_GPUS = (
    _PlotKind(curves.MEMORY, "Memory", "the command's", "GiB", "the GPU's memory"),
    _PlotKind(curves.POWER, "Power", "the command's share", "W", "power cap"),
    _PlotKind(curves.CLOCK, "Clock", "the whole GPU's", "MHz"),
    _PlotKind(curves.HEAT, "Heat", "at the GPU's hotspot, where it has one", "°C", "critical"),
)
_OF_NICS = (
    _PlotKind(curves.SENT, "Network, sent", "all RDMA traffic, whoever's it is", "Gbit/s"),
    _PlotKind(curves.RECEIVED, "Network, received", "all RDMA traffic, whoever's it is", "Gbit/s"),
)


class _LineKey(NamedTuple):
    place: tuple[str, int | None]  # of its curves
    name: str
    number: int  # in its legend


def as_html(summary: RunSummary, record: CommandRecord, seconds: float) -> str:
    gpus = [row.key for row in record.rows()]
    body = [
        _SIMULATED * record.snapshot.simulated,
        f'<h1>{escape(summary.title)}</h1><p class="label">{escape(summary.period)}</p>',
        f'<pre class="command"><code>{escape(summary.command_line)}</code></pre>',
        _findings(summary.findings),
        _details(summary),
        _plots(record.curves, record.snapshot, gpus, seconds) if gpus else "",
    ]
    sheets = (files("rocm_exporter").joinpath(name).read_text("utf-8") for name in _STYLE_SHEETS)
    title = escape(summary.command_line[:80])
    return _FRAME.format(title=title, style="".join(sheets), body="\n".join(body))


def _findings(lines: Sequence[str]) -> str:
    tags = (("p" if line.startswith(" ") else "h2", escape(line.strip())) for line in lines)
    words = "".join(f"<{tag}>{text}</{tag}>" for tag, text in tags)
    return f'<div class="finding verdict">{words}</div>'


def _details(summary: RunSummary) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>"

    rows = "".join(row("td" if index else "th", cells) for index, cells in enumerate(summary.table))
    table = f'<div class="sums"><table>{rows}</table></div>' if rows else ""
    notes = "".join(f'<p class="detail">{escape(note)}</p>' for note in summary.notes)
    return f'<div class="card">{table}{notes}</div>' if table or notes else ""


def _plots(run: RunCurves, snapshot: Snapshot, gpus: Sequence[str], seconds: float) -> str:
    of_gpus = [
        _LineKey((gpu, None), f"{place_name(snapshot, gpu)} · {gpu}", number)
        for number, gpu in enumerate(gpus)
    ]
    of_nics = [
        _LineKey((nic, port), nic if port == 1 else f"{nic}:{port}", number)
        for number, (nic, port) in enumerate(_ports(run, snapshot, gpus))
    ]
    cards = [
        _plot(_LOAD, run, of_gpus, seconds, "wide"),
        _partitions(run, snapshot, gpus, seconds),
        *(_plot(kind, run, of_gpus, seconds) for kind in _OF_GPUS),
    ]
    network = '<p class="legend">No RDMA network was found, so none is plotted.</p>'
    if of_nics:
        network = _group(of_nics, [_plot(kind, run, of_nics, seconds) for kind in _OF_NICS])
    return f'<p class="legend">{_HOW_TO_READ}</p>{_group(of_gpus, cards)}{network}'


def _ports(run: RunCurves, snapshot: Snapshot, gpus: Sequence[str]) -> list[tuple[str, int | None]]:
    """Those nearest to its GPUs, or all if that is not known."""
    near = {(nic.name, nic.port) for nic in snapshot.nics if nic.gpus.keys() & gpus}
    return [port for port in sorted(run.plots[curves.SENT]) if port in near or not near]


def _group(keys: Sequence[_LineKey], cards: Sequence[str]) -> str:
    names = "".join(f'<li tabindex="0" class="{_style(k)}">{escape(k.name)}</li>' for k in keys)
    picking = "".join(
        f"section:has(li.line{key.number}:is(:hover, :focus)) .curve:not(.line{key.number}) "
        "{ opacity: 0.1; }"
        for key in keys
    )
    return (
        f'<section><style>{picking}</style><ul class="keys">{names}</ul>'
        f'<div class="plots">{"".join(cards)}</div></section>'
    )


def _style(key: _LineKey) -> str:
    rounds, hue = divmod(key.number, HUES)
    return f"line{key.number} hue{hue} round{rounds % KINDS_OF_LINE}"


def _plot(
    kind: _PlotKind, run: RunCurves, keys: Sequence[_LineKey], seconds: float, style: str = ""
) -> str:
    lines = [PlotLine(key.name, _style(key), run.plots[kind.key][key.place]) for key in keys]
    plot = '<p class="detail">Not measured.</p>'
    if any(line.curve.points for line in lines):
        plot = line_plot(lines, [*_limits(kind, run.limits[kind.key], keys)], kind.unit, seconds)
    return _card(kind.title, kind.meaning, plot, style)


def _limits(
    kind: _PlotKind, by_gpu: Mapping[str, float], keys: Sequence[_LineKey]
) -> Iterator[PlotLimit]:
    if kind is _LOAD:
        yield PlotLimit("", 100)
    for value in sorted({round(by_gpu[key.place[0]]) for key in keys if key.place[0] in by_gpu}):
        yield PlotLimit(f"{kind.limit}, {value} {kind.unit}", value)


def _partitions(run: RunCurves, snapshot: Snapshot, gpus: Sequence[str], seconds: float) -> str:
    """So many lines could not be told apart."""
    groups: dict[str, list[PlotLine]] = {}
    for (gpu, partition), curve in sorted(run.plots[curves.PARTITION_LOAD].items()):
        if gpu in gpus and (gpu, partition) in run.used_partitions:
            line = PlotLine(place_name(snapshot, gpu, partition), "", curve)
            groups.setdefault(place_name(snapshot, gpu), []).append(line)
    meaning = "a row for each that the command used, from faint at 0 % to strong at 100 %"
    if not groups:
        return ""
    return _card("Load by partition", meaning, shaded_rows(groups, seconds), "wide")


def _card(title: str, meaning: str, plot: str, style: str) -> str:
    caption = f"<figcaption><b>{title}</b> <small>{escape(meaning)}</small></figcaption>"
    return f'<figure class="card {style}">{caption}{plot}</figure>'
