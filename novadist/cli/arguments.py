"""Arguments that several commands share."""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from novadist.errors import NovadistError
from novadist.storage.files import atomic


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="the model folder of a run, starter, or a model's id on the Hub")


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", type=Path, metavar="FILE", help="a new file to write, instead of printing")


@contextmanager
def new_file(path: Path) -> Iterator[Path]:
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
