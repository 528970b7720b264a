"""The reports' charts, drawn by matplotlib as SVG that goes inline in a page."""

import colorsys
import io
import re
import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple, cast

import numpy as np
from markupsafe import Markup, escape
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from novadist.reports.disk import Cloud
from novadist.reports.scores import Point
from novadist.text import printable

# In pixels. The margins are fixed, because a layout engine would draw each chart twice.
CHART_SIZE, CHART_MARGINS = (340, 200), {"left": 0.16, "right": 0.95, "bottom": 0.19, "top": 0.95}
DISK_SIZE, DISK_MARGINS = (440, 440), {"left": 0, "right": 1, "bottom": 0, "top": 1}
MAX_STEPS, MAX_CLIPS, MAX_TICKS, MAX_NAME_LENGTH = 150, 600, 7, 18
AXIS_NAMES = {"model.curvature": "curvature c", "adapt.epsilon": "ε_OT", "model.codebook_size": "codebook size K"}
# Okabe and Ito's colours, which people with a colour deficiency can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444")
INK, FAINT, RIM = "#1d2433", "#5b6577", "#8792a5"
STYLE: list[str | dict[str, Any]] = [
    "default",  # and not the user's matplotlibrc
    {
        "text.parse_math": False,  # a $ in a name is no formula
        "svg.fonttype": "none",  # text stays text, in the browser's fonts
        "svg.hashsalt": "novadist",  # the same run gives the same bytes
        "font.size": 11,
        "axes.autolimit_mode": "round_numbers",
        "axes.xmargin": 0,
        "axes.ymargin": 0,
        "axes.labelcolor": FAINT,
        "axes.axisbelow": True,
        "grid.color": "#e3e7ee",
    },
]


class Chart(NamedTuple):
    title: str
    description: str
    """For a screen reader."""
    size: tuple[int, int]
    shapes: Markup
    """The content of the `svg` element."""
    legend: dict[str, str]
    """The page sets it as HTML, which wraps on a phone."""


def colour(number: int) -> str:
    return COLOURS[number] if number < len(COLOURS) else to_hex(colorsys.hls_to_rgb(number * 0.38 % 1, 0.45, 0.6))


def legend(names: Iterable[str]) -> dict[str, str]:
    return {name: colour(number) for number, name in enumerate(names)}


def _new_axes(size: tuple[int, int], margins: Mapping[str, float]) -> Axes:
    """A point of matplotlib's, 1/72 inch, is a pixel of the page."""
    return Figure(figsize=(size[0] / 72, size[1] / 72), frameon=False).subplots(gridspec_kw=dict(margins))


def _svg_shapes(axes: Axes, tooltips: Sequence[str] = ()) -> Markup:
    """A mark whose url is a number gets that one of the `tooltips`, which matplotlib cannot write itself."""
    for artist in axes.findobj():
        artist.set_clip_on(False)  # so that marks on the edge are whole
    file, no_metadata = io.StringIO(), dict.fromkeys(["Creator", "Date", "Format", "Type"])
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # missing glyphs, which the browser has
        cast(Figure, axes.figure).savefig(file, format="svg", metadata=no_metadata)
    shapes = file.getvalue().partition("<svg")[2].partition(">")[2].rpartition("</svg>")[0]
    shapes = re.sub(r'<g id="[^"]*"', "<g", shapes)  # each chart of a page would have the same ids

    def with_tooltip(link: re.Match[str]) -> str:
        return f"<g><title>{escape(printable(tooltips[int(link[1])]))}</title>"

    return Markup(re.sub(r'<a xlink:href="(\d+)"[^>]*>', with_tooltip, shapes).replace("</a>", "</g>"))


def _chart(axes: Axes, title: str, x_name: str, series: Sequence[str], tooltips: Sequence[str] = ()) -> Chart:
    low, high = axes.dataLim.intervaly
    if high - low <= 1e-5 * abs(high):  # a constant, but for rounding
        axes.set_ylim((low - abs(low) / 10, high + abs(high) / 10) if low else (0, 1))
    axes.locator_params("y", nbins=5, steps=[1, 2, 5, 10])
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel=printable(x_name), frame_on=False)
    axes.tick_params(left=False, bottom=False, labelcolor=FAINT, pad=2)
    axes.grid(axis="y")
    shapes = _svg_shapes(axes, tooltips)
    return Chart(title, f"{title} by {x_name}", CHART_SIZE, shapes, legend(series) if len(series) > 1 else {})


@style.context(STYLE)
def curves(title: str, series: Mapping[str, Sequence[tuple[float, float]]], include: Sequence[float]) -> Chart:
    """Values over steps, a long series as means of consecutive steps. The y axis also covers the values `include`."""
    axes = _new_axes(CHART_SIZE, CHART_MARGINS)
    for number, points in enumerate(series.values()):
        means = [part.mean(0) for part in np.array_split(np.array(points), min(len(points), MAX_STEPS))]
        axes.plot(*np.transpose(means), "-" if len(means) > 1 else "o", color=colour(number))
    axes.update_datalim([(0, value) for value in include])
    axes.set_xlim(0, max(4, axes.dataLim.x1))
    axes.locator_params("x", nbins=5, steps=[1, 2, 5, 10])
    return _chart(axes, title, "step", list(series))


def _numeric_x_axis(axes: Axes, values: Sequence[float]) -> None:
    """Logarithmic if the values span much, and with a tick at each if they are few."""
    distinct = sorted(set(values))
    low, high = distinct[0], distinct[-1]
    if low > 0 and high >= 4 * low:
        margin = (high / low) ** 0.08
        axes.set(xscale="log", xlim=(low / margin, high * margin))
        axes.minorticks_off()
        ticks = {tick: f"{tick:.2g}" for tick in np.geomspace(low, high, 5)}
    else:
        margin = max(0.08 * (high - low), 1e-6 * abs(high)) or 1
        axes.set_xlim(low - margin, high + margin)
        ticks = {tick: f"{tick:.3g}" for tick in np.linspace(low, high, 5)}
    if len(distinct) <= MAX_TICKS:
        ticks = {value: f"{value:.4g}" for value in distinct}
    axes.set_xticks(list(ticks), list(ticks.values()))


def _categorical_x_axis(axes: Axes, names: Sequence[str]) -> None:
    """The names at 0, 1, 2 and so on. A long one keeps its end, where paths and Hub ids differ."""
    room = max(3, 46 // len(names))
    short = [name if len(name) <= room else "…" + name[1 - room :] for name in map(printable, names)]
    axes.set_xticks(range(len(names)), short)
    axes.set_xlim(-0.5, len(names) - 0.5)


@style.context(STYLE)
def _sensitivity_chart(key: str, title: str, points: Sequence[Point]) -> Chart:
    shown = [(point, y) for point in points if (y := point.metrics[title]) is not None]
    axes, series = _new_axes(CHART_SIZE, CHART_MARGINS), legend(sorted({point.series for point in points}))
    if all(type(point.value) in (int, float) for point in points):
        _numeric_x_axis(axes, [point.value for point in points])
        xs = [point.value for point, _ in shown]
        groups = defaultdict[str, dict[float, list[float]]](lambda: defaultdict(list))
        for point, y in shown:
            groups[point.series][point.value].append(y)
        for name, ys in groups.items():
            axes.plot(sorted(ys), [fmean(ys[x]) for x in sorted(ys)], color=series[name])
    else:
        names = sorted({str(point.value) for point in points})
        _categorical_x_axis(axes, names)
        xs = [names.index(str(point.value)) for point, _ in shown]
    edges = [series[point.series] for point, _ in shown]
    faces = [(series[point.series], 0.75 if point.finished else 0) for point, _ in shown]
    dots = axes.scatter(xs, [y for _, y in shown], facecolors=faces, edgecolors=edges, linewidths=1)
    dots.set_urls([str(number) for number in range(len(shown))])
    return _chart(axes, title, AXIS_NAMES.get(key, key), list(series), [point.tooltip for point, _ in shown])


def sensitivity(key: str, points: Sequence[Point]) -> list[Chart]:
    """Each metric that the points have, over the values of `key`, as in the paper's Figure 2."""
    titles = [title for title in points[0].metrics if any(point.metrics[title] is not None for point in points)]
    return [_sensitivity_chart(key, title, points) for title in titles]


@style.context(STYLE)
def disk(title: str, source: Cloud, target: Cloud, prototypes: Cloud, classes: Sequence[str]) -> Chart:
    """Points of the unit disk. At a low curvature they all lie near the centre, which is then enlarged."""
    farthest = max(float(cloud.points.norm(dim=1).max()) for cloud in (source, target) if len(cloud.points))
    zoom = next((factor for factor in (100, 50, 20, 10, 5, 3, 2) if factor * farthest < 1), 1)

    def sample(cloud: Cloud) -> tuple[np.ndarray, np.ndarray, list[str]]:
        rows = np.random.default_rng(0).permutation(len(cloud.points))[:MAX_CLIPS]
        x, y = zoom * cloud.points.numpy()[rows].T
        return x, y, [colour(number) for number in cloud.classes[rows]]

    axes = _new_axes(DISK_SIZE, DISK_MARGINS)
    axes.set(xlim=(-1.06, 1.06), ylim=(-1.06, 1.06))
    axes.set_axis_off()
    axes.add_patch(Circle((0, 0), 1, facecolor="#f8fafc", edgecolor=RIM, linestyle="--" if zoom > 1 else "-", zorder=0))
    axes.plot(0, 0, "+", color=RIM, markersize=10)
    if zoom > 1:
        axes.text(-1.05, -1.04, f"the centre, enlarged {zoom}×", color=FAINT)
    x, y, colours = sample(source)
    axes.scatter(x, y, s=23, facecolors="none", edgecolors=colours, linewidths=1, alpha=0.35)
    x, y, colours = sample(target)
    axes.scatter(x, y, s=31, facecolors=colours, linewidths=0, alpha=0.8)
    for (x, y), number in zip(zoom * prototypes.points.numpy(), prototypes.classes, strict=True):
        name = printable(classes[number])
        name = name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 1] + "…"
        axes.plot(x, y, "D", color=colour(number), markersize=13, markeredgecolor="#111", markeredgewidth=1.5)
        axes.text(x, y + (0.07 if y > 0 else -0.11), name, ha="center", color=INK, size=12, weight="bold")
    return Chart(title, title, DISK_SIZE, _svg_shapes(axes), {})
