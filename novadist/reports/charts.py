"""Small SVG charts: curves over steps, and scores over the values of a key."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup

from novadist.reports.markup import colour, figure, legend, tag

WIDTH, HEIGHT = 340, 200
LEFT, RIGHT, TOP, BOTTOM = 48, 16, 8, 36
MOST_POINTS = 150
MOST_LABELS = 7


class Scale(NamedTuple):
    """Takes the values from `low` to `high` to 0 to 1."""

    low: float
    high: float
    ticks: dict[float, str]
    log: bool = False

    def __call__(self, value: float) -> float:
        low, high, value = (math.log(v) if self.log else v for v in (self.low, self.high, value))
        return (value - low) / (high - low)


def linear_scale(values: Sequence[float]) -> Scale:
    """Ends and ticks at round numbers."""
    low, high = min(values), max(values)
    if high - low <= 1e-5 * max(abs(low), abs(high)):  # a constant, but for rounding
        low, high = (low - abs(low) / 10, high + abs(high) / 10) if low else (0, 1)
    unit = 10 ** math.floor(math.log10((high - low) / 4))
    step = next(unit * factor for factor in (1, 2, 5, 10) if (high - low) / (unit * factor) <= 5)
    ticks = [step * k for k in range(math.floor(low / step + 1e-9), math.ceil(high / step - 1e-9) + 1)]
    return Scale(ticks[0], ticks[-1], {tick: f"{tick:g}" for tick in ticks})


def value_scale(values: Sequence[float]) -> Scale:
    """For the values that a key was given: logarithmic if they span much, and with a tick at each if they are few."""
    distinct = sorted(set(values))
    low, high = distinct[0], distinct[-1]
    ticks = {value: f"{value:.4g}" for value in distinct}
    if low > 0 and high >= 4 * low:
        spread = {value: f"{value:.2g}" for value in np.geomspace(low, high, 5).tolist()}
        margin = (high / low) ** 0.08
        return Scale(low / margin, high * margin, ticks if len(ticks) <= MOST_LABELS else spread, log=True)
    margin = max(0.08 * (high - low), 1e-6 * abs(high)) or 1
    return Scale(low - margin, high + margin, ticks) if len(ticks) <= MOST_LABELS else linear_scale(distinct)


def name_scale(names: Sequence[str]) -> Scale:
    """Puts the names at 0, 1, 2 and so on. A long one keeps its end, where paths and Hub ids differ."""
    room = max(3, 46 // len(names))
    short = [name if len(name) <= room else "…" + name[1 - room :] for name in names]
    return Scale(-0.5, len(names) - 0.5, dict(enumerate(short)))


class Plot(NamedTuple):
    across: Scale
    up: Scale

    def at(self, x: float, y: float) -> tuple[float, float]:
        return LEFT + self.across(x) * (WIDTH - LEFT - RIGHT), HEIGHT - BOTTOM - self.up(y) * (HEIGHT - TOP - BOTTOM)

    def line(self, points: Sequence[tuple[float, float]], number: int) -> Markup:
        path = " ".join("{:.1f},{:.1f}".format(*self.at(x, y)) for x, y in points)
        return tag("polyline", points=path, fill="none", stroke=colour(number), stroke_width=1.6)

    def dot(self, x: float, y: float, number: int, filled: bool = True, hint: str = "") -> Markup:
        (cx, cy), paint = self.at(x, y), colour(number)
        looks = {"fill": paint if filled else "none", "stroke": paint, "opacity": "0.75"}
        return tag("circle", tag("title", hint) if hint else "", cx=cx, cy=cy, r=3, **looks)

    def drawn(self, title: str, across_name: str, marks: Sequence[Markup], names: Sequence[str] = ()) -> Markup:
        axes = [tag("text", across_name, x=(WIDTH + LEFT - RIGHT) // 2, y=HEIGHT - 4, text_anchor="middle")]
        for value, text in self.up.ticks.items():
            y = self.at(self.across.low, value)[1]
            axes.append(tag("line", x1=LEFT, x2=WIDTH - RIGHT, y1=y, y2=y, stroke="#e3e7ee"))
            axes.append(tag("text", text, x=LEFT - 6, y=y + 4, text_anchor="end"))
        for value, text in self.across.ticks.items():
            x = self.at(value, self.up.low)[0]
            axes.append(tag("text", text, x=x, y=HEIGHT - BOTTOM + 15, text_anchor="middle"))
        picture = svg(WIDTH, HEIGHT, f"{title} by {across_name}", axes, marks)
        return figure(title, picture, legend(names) if len(names) > 1 else "")


def svg(width: int, height: int, description: str, *content: object) -> Markup:
    return tag("svg", content, width=width, viewBox=f"0 0 {width} {height}", role="img", aria_label=description)


def curves(title: str, series: Mapping[str, Sequence[tuple[float, float]]], spans: Sequence[float] = ()) -> Markup:
    """Values over steps; a long series as the means of runs of steps. The vertical axis takes in `spans` too."""
    thinned = {
        name: [tuple(run.mean(0)) for run in np.array_split(np.array(points), min(len(points), MOST_POINTS))]
        for name, points in series.items()
        if points
    }
    if not thinned:
        return Markup()
    steps, values = zip(*(point for points in thinned.values() for point in points), strict=True)
    last = max(4, *steps)
    ticks = {step: text for step, text in linear_scale([0, last]).ticks.items() if step <= last}
    plot = Plot(Scale(0, last, ticks), linear_scale([*values, *spans]))
    marks = [
        plot.line(points, number) if len(points) > 1 else plot.dot(points[0][0], points[0][1], number)
        for number, points in enumerate(thinned.values())
    ]
    return plot.drawn(title, "step", marks, list(thinned))
