"""Rows of text from CSV, TSV, JSON Lines and Parquet files, as people and spreadsheets save them."""

import csv
import functools
import itertools
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from novadist.errors import NovadistError
from novadist.preparation.sources.json_rows import JsonRows
from novadist.preparation.sources.records import MAX_RECORDS, NoColumnError, check_count

MAX_TABLE_BYTES, MAX_LINE_LENGTH = 2**30, 2**24
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER, MAX_HEADER_LENGTH = 30, 100_000
# A cell of tab-separated text that starts with a quote, and is not quoted as a whole.
LOOSE_QUOTE = re.compile(r'(?<![^\t])(?! *"(?:[^"\t]|"")*"(?:\t|$)) *"[^\t\n]*')
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
SPAN_KEYS = {"start": "start", "stop": "end"}
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")

Aliases = Mapping[str, tuple[str, ...]]
"""Other names that a column may have, the preferred first."""


class Row(dict[str, str]):
    """Cells by lower-case column name. `place` names the file and line, for messages."""

    def __init__(self, cells: Mapping[str, str], place: str) -> None:
        super().__init__(cells)
        self.place = place


def read_table(path: Path, required: set[str], aliases: Aliases | None = None) -> Iterator[Row]:
    """The rows that are not empty, one at a time, with their cells stripped. Each has all the `required` columns."""
    aliases = aliases or {}
    suffix = path.suffix.lower()
    if not path.is_file():
        raise NovadistError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if suffix in WORKBOOK_SUFFIXES:
        raise NovadistError(f'{path} is a workbook. Save the sheet as "CSV UTF-8" and pass that file.')
    if suffix == ".parquet":
        # Imported here so that reading a CSV does not wait for pyarrow.
        from novadist.preparation.sources.parquet import parquet_rows

        rows = parquet_rows(path, aliases)
    elif suffix in JSON_SUFFIXES:
        rows = _json_rows(path, required, aliases)
    else:
        rows = _delimited_rows(path, required, aliases)

    count = 0
    for place, cells in rows:
        row = make_row(cells, place, aliases)
        if any(row.values()):
            if missing := required - row.keys():
                raise NoColumnError(f"{place} has no {_listed(missing)}. It has: {', '.join(list(row)[:20])}.")
            check_count(count := count + 1, path)
            yield row


def make_row(cells: Mapping[str, Any], place: str, aliases: Aliases) -> Row:
    row = Row({}, place)
    for name, value in zip(column_names(cells, aliases), cells.values(), strict=True):
        if name == "path" and isinstance(value, dict):
            # Hugging Face's audio column, or SpeechBrain's, whose span is in samples.
            row.update({f"{new}_sample": _cell_text(value[old]) for old, new in SPAN_KEYS.items() if old in value})
            value = value.get("path", value.get("file"))
        if name:
            row[name] = _cell_text(value)
    return row


def column_names(header: Iterable[str], aliases: Aliases) -> tuple[str, ...]:
    return _column_names(tuple(header), tuple(aliases.items()))


@functools.lru_cache(maxsize=256)
def _column_names(header: tuple[str, ...], aliases: tuple[tuple[str, tuple[str, ...]], ...]) -> tuple[str, ...]:
    names = [re.sub(r"[\W_]+", "_", name.lower()).strip("_") for name in header]
    for name, others in aliases:
        found = next((other for other in (name, *others) if other in names), name)
        names = [name if each == found else each for each in names]
    return tuple(names)


def _cell_text(value: Any) -> str:
    """A list of several values, or a dict, becomes JSON, as it would be in a CSV file."""
    if isinstance(value, str) and value.isascii():
        return value.strip()
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None or value != value:
        return ""
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, ensure_ascii=False, default=str)
    # pandas turns whole numbers into floats when a column has a gap.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return text.encode(errors="backslashreplace").decode()  # JSON can hold half a character, and Parquet cannot


def _listed(columns: set[str]) -> str:
    return " and ".join(f"{name!r} column" for name in sorted(columns))


@contextmanager
def _opened(path: Path) -> Iterator[IO[str]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise NovadistError(f"{path} is over the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table. Split it.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise NovadistError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from error


def _json_rows(path: Path, required: set[str], aliases: Aliases) -> Iterator[tuple[str, dict[str, Any]]]:
    known = required | aliases.keys()
    with _opened(path) as file:
        for number, (place, cells) in enumerate(JsonRows(path, file, lambda k: column_names([k], aliases)[0] in known)):
            if number == 0 and cells and path.stat().st_size > MAX_RECORDS:
                # Every row repeats a required key, and counting it is far quicker than parsing them.
                names = dict(zip(column_names(cells, aliases), cells, strict=True))
                check_count(_occurrences(path, f'"{names.get(min(required, default=""))}":'.encode()), path)
            yield place, cells


def _occurrences(path: Path, text: bytes) -> int:
    count, tail = 0, b""
    with path.open("rb") as file:
        while block := file.read(2**22):
            count += (tail + block).count(text)
            tail = block[1 - len(text) :]
    return count


def _lines(path: Path) -> Iterator[str]:
    with _opened(path) as file:
        for line in iter(functools.partial(file.readline, MAX_LINE_LENGTH), ""):
            if len(line) == MAX_LINE_LENGTH:
                raise NovadistError(f"{path} has a line over the limit of {MAX_LINE_LENGTH:,} characters.")
            yield line


def _delimited_rows(path: Path, required: set[str], aliases: Aliases) -> Iterator[tuple[str, dict[str, Any]]]:
    top = [line[:MAX_HEADER_LENGTH] for line in itertools.islice(_lines(path), LINES_BEFORE_HEADER)]
    above, delimiter, header = _find_header(path, top, required, aliases)
    if repeated := {name for name in (*required, *aliases) if header.count(name) > 1}:
        raise NovadistError(f"{path} has more than one {_listed(repeated)}. Keep one.")

    def body() -> Iterator[str]:
        return itertools.islice(_lines(path), above + 1, None)

    tabs = Counter(line.count("\t") for line in itertools.islice(filter(str.strip, body()), MAX_RECORDS + 1))
    check_count(tabs.total(), path)
    lines = body()
    if delimiter == "\t" and (tabs.keys() == {len(header) - 1} or "up_votes" in header):
        # Programs, and Common Voice always, write tab-separated text unquoted, so a quote may be only a quote.
        lines = (LOOSE_QUOTE.sub(_quoted, line) if '"' in line else line for line in lines)
    # Strict, because a quote that is never closed would otherwise swallow the rows below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    header_cells = next(csv.reader([top[above]], delimiter=delimiter, skipinitialspace=True))
    place = f"{path}, line {above + 2}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise NovadistError(
                    f"{place} has {len(cells)} cells, and the header has {len(header)}. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            # Joined files repeat the header.
            if cells[1:] != header_cells[1:] or [cell.strip('\ufeff"') for cell in cells[:1]] != header_cells[:1]:
                yield place, dict(itertools.zip_longest(header, cells[: len(header)]))
            place = f"{path}, line {above + 2 + reader.line_num}"
    except csv.Error as error:
        raise NovadistError(f'{place} cannot be read ({error}). Check its quotes: a " in a cell is "".') from error


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _find_header(
    path: Path, lines: list[str], required: set[str], aliases: Aliases
) -> tuple[int, str, tuple[str, ...]]:
    """The line that names the most columns that we know: how many lines are above it, its delimiter, its names."""
    readings = [
        (above, delimiter, column_names(cells, aliases))
        for above, line in enumerate(lines)
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    ]
    if fitting := [found for found in readings if any(found[2]) and required <= set(found[2])]:
        known = required | aliases.keys()
        return max(fitting, key=lambda found: (len(known.intersection(found[2])), -found[0], len(found[2])))
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise NoColumnError(f"{path} is empty.")
    raise NoColumnError(f"{path} has no header row with a {_listed(required)}. It starts with {first[:80]!r}.")
