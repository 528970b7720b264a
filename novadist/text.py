"""Users' text, written so that it stays text in a table, a spreadsheet and a terminal."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import IO

FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
# Control characters, marks that reverse the direction of text, and bytes of a file name that are not UTF-8.
UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def write_csv(file: IO[str], header: Sequence[str], rows: Iterable[Iterable[object]], delimiter: str = ",") -> None:
    """Write to an open text file. Text that a spreadsheet would run as a formula gets an apostrophe in front."""
    writer = csv.writer(file, delimiter=delimiter, lineterminator="\n")
    writer.writerow(map(_inert, header))
    writer.writerows(map(_inert, row) for row in rows)


def _inert(cell: object) -> object:
    if not isinstance(cell, str):
        return cell
    return ("'" if FORMULA.match(cell) else "") + printable(cell)


def printable(text: str) -> str:
    """The text on one line, with whatever a terminal would obey spelled out as an escape."""
    return UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tally(counts: Counter[str], most: int = 12) -> str:
    """The largest counts on one line: `neutral 79, boredom 12`."""
    ranked = sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    rest = [f"and {len(ranked) - most:,} more"] if len(ranked) > most else []
    return ", ".join([f"{name} {count:,}" for name, count in ranked[:most]] + rest)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def markdown_text(text: object) -> str:
    """Users' text, which Markdown and HTML then show as it is."""
    return re.sub(r"([\\`*_{}\[\]()<>#|!&~$:@])", r"\\\1", printable(str(text)))


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [[markdown_text(cell) for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(header))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
