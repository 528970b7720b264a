"""Rows of text from CSV, TSV, JSON Lines and Parquet files, as people and spreadsheets save them."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from novadist.errors import NovadistError

MAX_TABLE_BYTES = 2**30
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER, MAX_HEADER_LENGTH = 30, 100_000
# A cell of tab-separated text that starts with a quote, and is not quoted as a whole.
LOOSE_QUOTE = re.compile(r'(?<![^\t])(?! *"(?:[^"\t]|"")*"(?:\t|$)) *"[^\t\n]*')
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

Aliases = Mapping[str, tuple[str, ...]]
"""Other names that a column may have, the preferred first."""


class Row(dict[str, str]):
    """Cells by lower-case column name. `place` names the file and line, for messages."""

    def __init__(self, cells: Mapping[str, str], place: str) -> None:
        super().__init__(cells)
        self.place = place


def read_table(path: Path, required: set[str], aliases: Aliases | None = None) -> Iterator[Row]:
    """The rows that are not empty, with their cells stripped. Each has all the `required` columns."""
    aliases = aliases or {}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise NovadistError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if suffix in WORKBOOK_SUFFIXES:
        raise NovadistError(f'{path} is a workbook. Save the sheet as "CSV UTF-8" and pass that file.')
    if suffix == ".parquet":
        # Imported here so that reading a CSV does not wait for pyarrow.
        from novadist.corpora.parquet import parquet_rows

        rows = parquet_rows(path)
    elif suffix in JSON_SUFFIXES:
        rows = _json_rows(path)
    else:
        rows = _delimited_rows(path, required, aliases)

    for place, cells in rows:
        row = make_row(cells, place, aliases)
        if any(row.values()):
            if missing := required - row.keys():
                raise NovadistError(f"{place} has no {_listed(missing)}. It has: {', '.join(row)}.")
            yield row


def make_row(cells: Mapping[str, Any], place: str, aliases: Aliases) -> Row:
    names = _column_names(list(cells), aliases)
    return Row({name: _cell_text(value) for name, value in zip(names, cells.values(), strict=True) if name}, place)


def _column_names(header: list[str], aliases: Aliases) -> list[str]:
    names = [re.sub(r"[\W_]+", "_", name.lower()).strip("_") for name in header]
    for name, others in aliases.items():
        found = next((other for other in (name, *others) if other in names), name)
        names = [name if each == found else each for each in names]
    return names


def _cell_text(value: Any) -> str:
    if isinstance(value, dict):  # Hugging Face's audio column
        value = value.get("path")
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None or value != value:
        return ""
    # pandas turns whole numbers into floats when a column has a gap.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return text.encode(errors="backslashreplace").decode()  # JSON can hold half a character, and Parquet cannot


def _listed(columns: set[str]) -> str:
    return " and ".join(f"{name!r} column" for name in sorted(columns))


def _read_text(path: Path) -> str:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise NovadistError(f"{path} is over the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table. Split it.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise NovadistError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from error


def _json_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Objects one after another, on one line or several, or in one array."""
    text, decoder, gap = _read_text(path), json.JSONDecoder(), re.compile(r"\S")
    line, counted_to, position = 1, 0, 0
    while found := gap.search(text, position):
        line, counted_to = line + text.count("\n", counted_to, found.start()), found.start()
        try:
            value, position = decoder.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            raise NovadistError(f"{path}, line {line}, is not valid JSON: {error}.") from error
        for number, item in enumerate(value if isinstance(value, list) else [value], start=1):
            place = f"{path}, item {number}" if isinstance(value, list) else f"{path}, line {line}"
            if not isinstance(item, dict):
                raise NovadistError(f'{place} is not a JSON object such as {{"path": "a.wav"}}.')
            yield place, item


def _delimited_rows(path: Path, required: set[str], aliases: Aliases) -> Iterator[tuple[str, dict[str, Any]]]:
    lines = io.StringIO(_read_text(path)).readlines()
    above, delimiter, header = _find_header(path, lines, required, aliases)
    if repeated := {name for name in (*required, *aliases) if header.count(name) > 1}:
        raise NovadistError(f"{path} has more than one {_listed(repeated)}. Keep one.")

    header_line, body = lines[above].strip(), lines[above + 1 :]
    if delimiter == "\t" and all(line.count("\t") == len(header) - 1 for line in body if line.strip()):
        # Programs write tab-separated text without quoting it, so a quote there may be only a quote.
        body = [LOOSE_QUOTE.sub(lambda cell: '"' + cell[0].replace('"', '""') + '"', line) for line in body]
    # Strict, because a quote that is never closed would otherwise swallow the rows below it.
    reader = csv.reader(body, delimiter=delimiter, skipinitialspace=True, strict=True)
    place = f"{path}, line {above + 2}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise NovadistError(
                    f"{place} has {len(cells)} cells, and the header has {len(header)}. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            if body[reader.line_num - 1].strip().lstrip("\ufeff") != header_line:  # joined files repeat it
                yield place, dict(itertools.zip_longest(header, cells[: len(header)]))
            place = f"{path}, line {above + 2 + reader.line_num}"
    except csv.Error as error:
        raise NovadistError(f'{place} cannot be read ({error}). Check its quotes: a " in a cell is "".') from error


def _find_header(path: Path, lines: list[str], required: set[str], aliases: Aliases) -> tuple[int, str, list[str]]:
    """The line that names the most columns that we know: how many lines are above it, its delimiter, its names."""
    readings = [
        (above, delimiter, _column_names(cells, aliases))
        for above, line in enumerate(lines[:LINES_BEFORE_HEADER])
        for delimiter in DELIMITERS
        for cells in csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True)
    ]
    if fitting := [found for found in readings if any(found[2]) and required <= set(found[2])]:
        known = required | aliases.keys()
        return max(fitting, key=lambda found: (len(known.intersection(found[2])), -found[0], len(found[2])))
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise NovadistError(f"{path} is empty.")
    raise NovadistError(f"{path} has no header row with a {_listed(required)}. It starts with {first[:80]!r}.")
