"""Text and tables for the terminal, CSV, Markdown and LaTeX. In each, users' names and labels stay plain text."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Control characters, marks that reverse the direction of text, and bytes of a file name that are not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
LATEX_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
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


def printable(text: str) -> str:
    """The text on one line, with whatever a terminal would obey spelled out as an escape."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines(*texts: object) -> str:
    """Each text on a line of its own, and printable but for its line breaks."""
    return "\n".join(printable(line) for text in texts for line in str(text).split("\n"))


def markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_{}\[\]()<>#|!&~$:@])", r"\\\1", printable(str(text)))


def latex_text(text: str) -> str:
    return printable(text).translate(str.maketrans(LATEX_ESCAPES))


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{100 * fraction:.1f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def tally(counts: Counter[str], most: int = 12) -> str:
    """The largest counts on one line: `neutral 79, boredom 12`."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    rest = [f"and {len(ranked) - most:,} more"] if len(ranked) > most else []
    return ", ".join([f"{name} {count:,}" for name, count in ranked[:most]] + rest)


def table(rows: Sequence[Sequence[object]], left: int = 1) -> str:
    """For the terminal. The first `left` columns are aligned to the left, and the rest to the right."""
    from tabulate import tabulate

    cells = [[printable(str(cell)) for cell in row] for row in rows]
    alignments = ["left"] * left + ["right"] * (len(rows[0]) - left)
    return tabulate(cells, tablefmt="plain", colalign=alignments, disable_numparse=True)


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    from tabulate import tabulate

    names, *cells = ([markdown_text(cell) for cell in row] for row in (header, *rows))
    return tabulate(cells, names, tablefmt="github", stralign=None, disable_numparse=True)


def latex_table(header: Sequence[str], rows: Iterable[Sequence[str]], left: int, caption: str) -> str:
    # Not tabulate's booktabs format: it takes no escapes of ours, and its own miss a row that starts with [ or *.
    names, *body = (" & ".join(map(latex_text, row)) + r" \\" for row in (header, *rows))
    columns = "l" * left + "r" * (len(header) - left)
    tabular = [rf"\begin{{tabular}}{{{columns}}}", r"\toprule", names, r"\midrule", *body, r"\bottomrule"]
    opening = [r"% Needs \usepackage{booktabs}.", r"\begin{table*}", r"\centering\small"]
    closing = [r"\end{tabular}", rf"\caption{{{latex_text(caption)}}}", r"\end{table*}"]
    return "\n".join([*opening, *tabular, *closing]) + "\n"


def write_csv(file: IO[str], header: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> None:
    """Write to an open text file. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_csv_cell, header))
    writer.writerows(map(_csv_cell, row) for row in rows)


def _csv_cell(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return ("'" if FORMULA.match(cell) else "") + printable(cell)
