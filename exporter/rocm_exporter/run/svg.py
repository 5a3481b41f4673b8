"""Draws curves as SVG. It fills any width, and its text keeps its size."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

from rocm_exporter.run.curve import Curve, CurvePoint

SIDE = 1000  # of the square that curves are drawn in, before it is stretched
MOST_TICKS = 5
SHADES = 10
_TIME_UNITS = (("days", 86400), ("hours", 3600), ("minutes", 60), ("seconds", 1))


class PlotLine(NamedTuple):
    name: str
    style: str  # a class
    curve: Curve


class PlotLimit(NamedTuple):
    name: str
    value: float


def line_plot(
    lines: Sequence[PlotLine], limits: Sequence[PlotLimit], unit: str, seconds: float
) -> str:
    """The axis starts at 0, and reaches to every reading and limit."""
    highs = [point.high for line in lines for point in line.curve.points]
    highest = max([*highs, *(limit.value for limit in limits)]) or 1
    step = _round_step(highest)
    ticks = [step * number for number in range(math.ceil(highest / step - 1e-9) + 1)]
    top = ticks[-1]
    parts = [f'<text class="unit" x="-6" y="-14">{unit}</text>', *_time_axis(seconds)]
    for tick in ticks:
        y = f"{1 - tick / top:.2%}"
        parts.append(f'<line class="grid" x2="100%" y1="{y}" y2="{y}"/>')
        parts.append(f'<text class="tick" x="-6" y="{y}">{tick:g}</text>')
    parts.append(_stretched("".join(_drawn(line, seconds, top) for line in lines), SIDE))
    for limit in limits:
        y = f"{1 - limit.value / top:.2%}"
        if limit.name:
            parts.append(f'<line class="limit" x2="100%" y1="{y}" y2="{y}"/>')
            parts.append(f'<text class="bound" x="100%" y="{y}" dy="-4">{limit.name}</text>')
    return f'<svg class="chart">{"".join(parts)}</svg>'


def shaded_rows(groups: Mapping[str, Sequence[PlotLine]], seconds: float) -> str:
    """A row for each curve of percentages, under its group's name. Higher ones are stronger."""
    rows = sum(len(group) + 1 for group in groups.values()) - 1
    parts, shapes, row = list(_time_axis(seconds)), [], 0
    for name, group in groups.items():
        y = f"{(row + len(group) / 2) / rows:.2%}"
        parts.append(f'<text class="tick" x="-6" y="{y}">{escape(name)}</text>')
        shapes += [_shaded(line, row + index, seconds) for index, line in enumerate(group)]
        row += len(group) + 1
    parts.append(_stretched("".join(shapes), rows))
    height = rows * (6 if rows > 24 else 14)
    return f'<svg class="chart" style="height: {height}px">{"".join(parts)}</svg>'


def _stretched(shapes: str, height: int) -> str:
    return f'<svg viewBox="0 0 {SIDE} {height}" preserveAspectRatio="none">{shapes}</svg>'


def _round_step(highest: float) -> float:
    power = 10.0 ** math.floor(math.log10(highest / MOST_TICKS))
    return next(power * n for n in (1, 2, 2.5, 5, 10) if power * n * MOST_TICKS >= highest - 1e-9)


def _time_axis(seconds: float) -> Iterator[str]:
    unit, length = next((each for each in _TIME_UNITS if seconds >= 3 * each[1]), _TIME_UNITS[-1])
    end = seconds / length
    step = _round_step(end * 0.8)
    for number in range(int(end / step) + 1):
        x = f"{number * step / end:.2%}"
        yield f'<line class="grid" x1="{x}" x2="{x}" y2="100%"/>'
        yield f'<text class="time" x="{x}" y="100%" dy="15">{number * step:g}</text>'
    yield f'<text class="time" x="50%" y="100%" dy="31">{unit} since the start</text>'


def _drawn(line: PlotLine, seconds: float, top: float) -> str:
    def path(points: Iterable[tuple[CurvePoint, float]]) -> str:
        return "M" + " ".join(
            f"{_x(point.middle, seconds):g},{SIDE * (1 - value / top):.0f}"
            for point, value in points
        )

    means, ranges = "", ""
    for points in line.curve.stretches():
        means += path((point, point.mean) for point in points) + "h0"  # so that one point shows
        if any(point.low < point.high for point in points):
            highs, lows = [(p, p.high) for p in points], [(p, p.low) for p in reversed(points)]
            ranges += path(highs + lows) + "Z"
    # Where GPUs agree, another's line would fill the break.
    spans = ((_x(start, seconds), _x(end, seconds)) for start, end in line.curve.gaps(seconds))
    gaps = "".join(f"M{start:g},0V{SIDE}H{end:g}V0Z" for start, end in spans)
    return (
        f'<g class="curve {line.style}"><title>{escape(line.name)}</title>'
        f'<path class="gap" d="{gaps}"/>'
        f'<path class="range" d="{ranges}"/><path class="line" d="{means}"/></g>'
    )


def _shaded(line: PlotLine, row: int, seconds: float) -> str:
    paths: dict[int, str] = defaultdict(str)  # by shade
    for points in line.curve.stretches():
        start = _x(points[0].first_at, seconds)
        for shade, alike in itertools.groupby(points, lambda p: round(p.mean / 100 * SHADES)):
            end = _x(list(alike)[-1].last_at, seconds)
            paths[shade] += f"M{start:g},{row + 0.5}H{end:g}"
            start = end
    shapes = (
        f'<path opacity="{0.2 + 0.8 * shade / SHADES:.2f}" d="{path}"/>'
        for shade, path in paths.items()
    )
    return f'<g class="shades"><title>{escape(line.name)}</title>{"".join(shapes)}</g>'


def _x(at: float, seconds: float) -> float:
    return round(SIDE * min(max(at / seconds, 0), 1), 1)
