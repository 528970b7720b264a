"""HTML and SVG in which every plain string is escaped. Only what `tag` returns is taken as markup."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

from markupsafe import Markup, escape

from novadist.text import printable

LONGEST_UNBROKEN = 40
# Okabe and Ito's colours, which people with a colour deficiency can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#e69f00", "#cc79a7", "#56b4e9", "#7a6a00", "#444444")
_HEAD = Markup(
    '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)


def colour(number: int) -> str:
    return _COLOURS[number] if number < len(_COLOURS) else f"hsl({number * 137 % 360} 60% 45%)"


def _safe(content: object) -> Markup:
    if isinstance(content, Markup):
        return content
    if isinstance(content, Iterable) and not isinstance(content, str):
        return Markup().join(map(_safe, content))
    return escape(printable(f"{content:.1f}" if isinstance(content, float) else str(content)))


def tag(name: str, *children: object, **attributes: object) -> Markup:
    """`stroke_width` gives stroke-width and `class_` class. An attribute that is None is left out."""
    stated = [(key.rstrip("_").replace("_", "-"), value) for key, value in attributes.items() if value is not None]
    opening = name + "".join(f' {key}="{_safe(value)}"' for key, value in stated)
    return Markup(f"<{opening}>{_safe(children)}</{name}>")


def page(title: str, *content: object) -> str:
    style = Markup(Path(__file__).with_name("style.css").read_text(encoding="utf-8"))
    return str(_HEAD + tag("title", title) + tag("style", style) + tag("body", tag("h1", title), content)) + "</html>\n"


def section(title: str, explanation: str, *figures: object) -> Markup:
    return tag("h2", title) + tag("p", explanation) + tag("div", figures, class_="row")


def figure(caption: str, *content: object) -> Markup:
    return tag("figure", tag("figcaption", caption), content)


def cards(entries: Iterable[tuple[str, str]]) -> Markup:
    """Each entry is a figure and what it is."""
    return tag("div", (tag("div", tag("b", value), what, class_="card") for value, what in entries), class_="cards")


def legend(names: Iterable[str], wide: bool = False) -> Markup:
    keys = (tag("span", tag("i", style=f"background:{colour(i)}"), name) for i, name in enumerate(names))
    return tag("div", keys, class_="legend wide" if wide else "legend")


def table(
    header: Sequence[object], rows: Iterable[Sequence[object]], left: int = 1, styles: Sequence[str | None] = ()
) -> Markup:
    """The first `left` columns are text. `styles` has a class for each row."""

    def line(cells: Sequence[object], kind: str, style: str | None) -> Markup:
        looks = [("text long" if len(str(cell)) > LONGEST_UNBROKEN else "text") for cell in cells[:left]]
        return tag("tr", (tag(kind, cell, class_=look) for cell, look in zip_longest(cells, looks)), class_=style)

    body = (line(row, "td", styles[place] if styles else None) for place, row in enumerate(rows))
    return tag("div", tag("table", line(header, "th", None), body), class_="scroll")


def settings(title: str, values: Mapping[str, Any]) -> Markup:
    rows = [(key, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for key, v in values.items()]
    return tag("details", tag("summary", title), table(["Key", "Value"], rows, left=2))


def percent(share: float | None) -> str:
    return "–" if share is None else f"{100 * share:.1f}"
