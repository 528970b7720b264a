"""One table as Markdown, CSV and LaTeX."""

import io
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath
from novadist.text import markdown_table, markdown_text, printable, write_csv

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    # At the start of a row, these two would be read as options of the line break before it.
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "−": "$-$",
    "Δ": r"$\Delta$",
}


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    left: int
    """How many of the first columns are text."""
    caption: str
    records: list[dict[str, Any]]
    """The same rows for programs: one number to a cell, in full precision."""


def latex_text(text: str) -> str:
    return re.sub("|".join(map(re.escape, _LATEX)), lambda found: _LATEX[found[0]], printable(text))


def as_latex(table: Table) -> str:
    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(latex_text, cells)) + r" \\"

    columns = "l" * table.left + "r" * (len(table.header) - table.left)
    lines = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table*}",
        r"\centering\small",
        rf"\begin{{tabular}}{{{columns}}}",
    ]
    lines += [r"\toprule", line(table.header), r"\midrule", *map(line, table.rows), r"\bottomrule", r"\end{tabular}"]
    return "\n".join([*lines, rf"\caption{{{latex_text(table.caption)}}}", r"\end{table*}", ""])


def as_markdown(table: Table) -> str:
    return f"{markdown_table(table.header, table.rows)}\n\n{markdown_text(table.caption)}\n"


def as_csv(table: Table) -> str:
    text = io.StringIO()
    write_csv(text, list(table.records[0]), (record.values() for record in table.records))
    return text.getvalue()


def write_text(place: AnyPath, text: str) -> None:
    """A file that already has this text is not touched."""
    if not place.exists() or place.read_bytes() != text.encode():
        with atomic(place) as draft:
            draft.write_bytes(text.encode())


def table_files(table: Table) -> dict[str, str]:
    return {"results.md": as_markdown(table), "results.csv": as_csv(table), "results.tex": as_latex(table)}
