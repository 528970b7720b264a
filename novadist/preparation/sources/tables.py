"""Read the rows of CSV, TSV, JSON and Parquet files, as people and spreadsheets save them."""

import csv
import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from novadist.errors import NovadistError
from novadist.preparation.sources.json_rows import JsonRows
from novadist.preparation.sources.parquet import parquet_rows
from novadist.preparation.sources.records import MAX_RECORDS, check_count
from novadist.preparation.sources.rows import COLUMNS, MissingColumnError, Row, standard_names

MAX_TABLE_BYTES, MAX_LINE_LENGTH = 2**30, 2**24
DELIMITERS = ",;\t|"
LINES_BEFORE_HEADER, MAX_HEADER_LENGTH = 30, 100_000
# A cell of tab-separated text that starts with a quote, and is not quoted as a whole.
LOOSE_QUOTE = re.compile(r'(?<![^\t])(?! *"(?:[^"\t]|"")*"(?:\t|$)) *"[^\t\n]*')
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")


def read_table(path: Path, required: str) -> Iterator[Row]:
    """The rows that are not empty, one at a time. Each has the `required` column."""
    suffix = path.suffix.lower()
    if not path.is_file():
        raise NovadistError(f"{path} is not a file." if path.exists() else f"{path} does not exist.")
    if suffix in WORKBOOK_SUFFIXES:
        raise NovadistError(f'{path} is a workbook. Save the sheet as "CSV UTF-8" and pass that file.')
    if suffix == ".parquet":
        rows = parquet_rows(path)
    elif suffix in JSON_SUFFIXES:
        rows = _json_rows(path, required)
    else:
        rows = _csv_rows(path, required)

    for count, row in enumerate((row for row in rows if any(row.values())), start=1):
        if required not in row:
            columns = ", ".join(list(row)[:20])
            raise MissingColumnError(f"{row.location} has no {required!r} column. It has: {columns}.")
        check_count(count, path)
        yield row


@contextmanager
def _open_text(path: Path) -> Iterator[IO[str]]:
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise NovadistError(f"{path} is over the limit of {MAX_TABLE_BYTES // 2**30} GiB for a table. Split it.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise NovadistError(f'{path} is not UTF-8 text. Save it again as UTF-8 (in Excel, "CSV UTF-8").') from error


def _json_rows(path: Path, required: str) -> Iterator[Row]:
    with _open_text(path) as file:
        for number, (cells, location) in enumerate(JsonRows(path, file)):
            if number == 0 and cells and path.stat().st_size > MAX_RECORDS:
                # Every row repeats the required key, and counting it is far quicker than parsing the rows.
                key = dict(zip(standard_names(*cells), cells, strict=True)).get(required)
                check_count(_count_occurrences(path, f'"{key}":'.encode()), path)
            yield Row(cells, location)


def _count_occurrences(path: Path, text: bytes) -> int:
    count, tail = 0, b""
    with path.open("rb") as file:
        while block := file.read(2**22):
            count += (tail + block).count(text)
            tail = block[1 - len(text) :]
    return count


def _lines(path: Path) -> Iterator[str]:
    with _open_text(path) as file:
        for line in iter(functools.partial(file.readline, MAX_LINE_LENGTH), ""):
            if len(line) == MAX_LINE_LENGTH:
                raise NovadistError(f"{path} has a line over the limit of {MAX_LINE_LENGTH:,} characters.")
            yield line


def _csv_rows(path: Path, required: str) -> Iterator[Row]:
    # Not pyarrow.csv: it refuses short rows, and an unclosed quote silently swallows the rows below it.
    top = [line[:MAX_HEADER_LENGTH] for line in itertools.islice(_lines(path), LINES_BEFORE_HEADER)]
    header_line, delimiter, header = _find_header(path, top, required)
    names = standard_names(*header)
    if repeated := [f"{name!r} column" for name in sorted(COLUMNS) if names.count(name) > 1]:
        raise NovadistError(f"{path} has more than one {' and '.join(repeated)}. Keep one.")

    # A quick first pass refuses a table that is too long before any row is kept.
    filled = filter(str.strip, itertools.islice(_lines(path), header_line, None))
    tab_counts = Counter(line.count("\t") for line in itertools.islice(filled, MAX_RECORDS + 1))
    check_count(tab_counts.total(), path)

    lines: Iterator[str] = itertools.islice(_lines(path), header_line, None)
    if delimiter == "\t" and (tab_counts.keys() == {len(names) - 1} or "up_votes" in names):
        # Many programs, and Common Voice always, write TSV unquoted, so a quote may be only text.
        lines = (LOOSE_QUOTE.sub(_quoted, line) if '"' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    location = f"{path}, line {header_line + 1}"
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(names) :]):
                raise NovadistError(
                    f"{location} has {len(cells)} cells, and the header has {len(names)}. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            # Concatenated files repeat the header.
            if cells[1:] != header[1:] or [cell.strip('\ufeff"') for cell in cells[:1]] != header[:1]:
                yield Row(dict(itertools.zip_longest(names, cells[: len(names)])), location)
            location = f"{path}, line {header_line + 1 + reader.line_num}"
    except csv.Error as error:
        raise NovadistError(f'{location} cannot be read ({error}). Check its quotes: a " in a cell is "".') from error


def _quoted(cell: re.Match[str]) -> str:
    return '"' + cell[0].replace('"', '""') + '"'


def _find_header(path: Path, lines: list[str], required: str) -> tuple[int, str, list[str]]:
    """The line with the most standard columns: its number from 1, its delimiter and its cells."""
    candidates = [
        (number, delimiter, cells)
        for number, line in enumerate(lines, start=1)
        for delimiter in DELIMITERS
        for cells in csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        if required in standard_names(*cells)
    ]

    def preference(candidate: tuple[int, str, list[str]]) -> tuple[int, int, int]:
        number, _, cells = candidate
        return len(COLUMNS.keys() & standard_names(*cells)), -number, len(cells)

    if candidates:
        return max(candidates, key=preference)
    first = next((line.strip() for line in lines if line.strip()), None)
    if first is None:
        raise MissingColumnError(f"{path} is empty.")
    raise MissingColumnError(f"{path} has no header row with a {required!r} column. It starts with {first[:80]!r}.")
