"""How scores and codebook use change with the value of each key, as in the paper's Figure 2."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

from markupsafe import Markup

from novadist.reports.charts import Plot, linear_scale, name_scale, value_scale
from novadist.reports.markup import tag

TITLES = {"model.curvature": "curvature c", "adapt.epsilon": "ε_OT", "model.codebook_size": "codebook size K"}


class Point(NamedTuple):
    value: Any
    """Of the key."""
    figures: dict[str, float | None]
    """By the title of the chart that shows each."""
    series: str
    whole: bool
    """False for a trial that was stopped early. It is drawn hollow."""
    hint: str


def _chart(key: str, title: str, points: Sequence[Point], names: list[str]) -> Markup:
    values = list(dict.fromkeys(str(point.value) for point in sorted(points, key=lambda point: str(point.value))))
    numeric = all(type(point.value) in (int, float) for point in points)
    places = [point.value if numeric else values.index(str(point.value)) for point in points]
    shown = [(x, y, p) for x, p in zip(places, points, strict=True) if (y := p.figures.get(title)) is not None]
    if not shown:
        return Markup()
    plot = Plot(value_scale(places) if numeric else name_scale(values), linear_scale([y for _, y, _ in shown]))
    marks, groups = [], defaultdict[str, dict[float, list[float]]](lambda: defaultdict(list))
    for x, y, point in shown:
        marks.append(plot.dot(x, y, names.index(point.series), point.whole, point.hint))
        if numeric:
            groups[point.series][x].append(y)
    means = [plot.line([(x, fmean(at[x])) for x in sorted(at)], names.index(name)) for name, at in groups.items()]
    return plot.drawn(title, TITLES.get(key, key), means + marks, names)


def sensitivity(points_by_key: dict[str, list[Point]]) -> list[Markup]:
    """A row of charts for each key that took several values."""
    rows = []
    for key, points in points_by_key.items():
        if len({str(point.value) for point in points}) > 1:
            names = sorted({point.series for point in points})
            charts = [_chart(key, title, points, names) for title in points[0].figures]
            rows.append(tag("h3", key) + tag("div", charts, class_="row"))
    return rows
