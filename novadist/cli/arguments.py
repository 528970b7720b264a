"""Arguments of several commands: the model, and `--output`, a new file in the format that its name implies."""

import argparse
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from novadist.errors import NovadistError

ALIASES = {"ndjson": "jsonl", "pq": "parquet", "htm": "html"}
BINARY_FORMATS = ("parquet", "xlsx")
TEXT_ENDINGS = ("txt", "text", "log")
NEUTRAL_ENDINGS = ("out", "dat", "tmp")


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model folder of a run, starter, or a model's id on the Hub")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a new file to write, instead of printing")


def output_format(output: Path | None, formats: Sequence[str], asked: str | None = None) -> str:
    """The one of `formats` that the file's ending stands for, else the one `asked` for, else the first."""
    ending = output.suffix.lower()[1:] if output else ""
    implied = ALIASES.get(ending, ending)
    if implied in formats:
        if asked not in (None, implied):
            raise NovadistError(f"--format {asked} contradicts the name {output}. Leave it out, or change the ending.")
        return implied
    chosen = asked or formats[0]
    # A date or a version after the last dot names no format.
    is_neutral = not ending or ending in NEUTRAL_ENDINGS or ending.removeprefix("v").replace("-", "").isdigit()
    if is_neutral or (ending in TEXT_ENDINGS and chosen not in BINARY_FORMATS):
        return chosen
    endings = ", ".join(".txt" if name == "table" else f".{name}" for name in ([asked] if asked else formats))
    sheets = ".xlsx and .csv" if "xlsx" in formats and not asked else ".csv"
    advice = f" Spreadsheet programs open {sheets}." if ending.startswith(("xls", "ods", "numbers")) else ""
    raise NovadistError(f"{output} would not be a true .{ending} file. End its name in {endings}.{advice}")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
    from novadist.storage.files import atomic

    if path.exists():
        raise NovadistError(f"{path} exists already. Name another file, or delete it.")
    with atomic(path) as draft:
        yield draft


@contextmanager
def opened_output(path: Path | None) -> Iterator[TextIO]:
    if path is None:
        yield sys.stdout
        return
    with new_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        yield file
