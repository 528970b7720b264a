"""The rows of a JSON file, read a piece at a time: one to a line, in an array, or in an object keyed by utterance."""

import json
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from novadist.errors import NovadistError
from novadist.preparation.sources.division import split_word
from novadist.preparation.sources.files import is_audio
from novadist.preparation.sources.records import NoColumnError

PIECE, MAX_ROW_LENGTH = 2**20, 2**26
NOT_SPACE = re.compile(r"\S")
OBJECT_OF_OBJECTS = re.compile(r'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*[{\[]')
DECODER = json.JSONDecoder()

Cells = dict[str, Any]


def _names_audio(text: str) -> bool:
    return "." in text and is_audio(Path(text))  # the first test spares most keys a Path


class JsonRows:
    def __init__(self, path: Path, file: IO[str], is_column: Callable[[str], bool]) -> None:
        self.path, self.file, self.is_column = path, file, is_column
        self.text, self.at, self.line = "", 0, 1

    def __iter__(self) -> Iterator[tuple[str, Cells]]:
        try:
            while self._peek():
                yield from self._rows(f"line {self.line}", {})
        except (ValueError, RecursionError) as error:
            if isinstance(error, UnicodeDecodeError):
                raise
            reason = getattr(error, "msg", error)
            raise NovadistError(f"{self.path}, line {self.line}, is not valid JSON: {reason}.") from error

    def _rows(self, name: str, above: Cells) -> Iterator[tuple[str, Cells]]:
        """The rows in the next value. `above` is what the keys around it say: a split, or a path."""
        place, first = f"{self.path}, {name}", self._peek()
        if first == "[" and "path" not in above:
            for number in self._members("]"):
                yield from self._rows(f"item {number}", above)
        elif first != "{":
            value = self._take()
            if "path" not in above:
                raise NoColumnError(f'{place} is not a JSON object such as {{"path": "a.wav"}}.')
            yield place, {**above, "label": value}
        elif (row := self._take_row()) is not None:
            # The key stands in for a path only where the row names no file of its own.
            named = "path" in above and any(isinstance(cell, str) and _names_audio(cell) for cell in row.values())
            yield place, {column: cell for column, cell in above.items() if column != "path" or not named} | row
        else:
            for _ in self._members("}"):
                key = str(self._take())
                self._pass(":")
                said = {"path": key} if _names_audio(key) else {"split": key} if split_word(key) else {}
                yield from self._rows(f"entry {key!r}", above | said)

    def _take_row(self) -> Cells | None:
        """The object that starts here, unless its members are the rows."""
        if len(self.text) - self.at < PIECE // 2:
            self._read_more()
        try:
            row, end = DECODER.raw_decode(self.text, self.at)
        except ValueError:  # too long to see whole, so its first member decides
            opening = OBJECT_OF_OBJECTS.match(self.text, self.at)
            if opening and not self.is_column(opening[1]):
                return None
            row, end = self._decode()
        holds_rows = all(isinstance(cell, dict | list) or _names_audio(key) for key, cell in row.items())
        if row and holds_rows and not any(map(self.is_column, row)):
            return None
        self._move(end)
        return dict(row)

    def _members(self, closing: str) -> Iterator[int]:
        """Stops before each member of the array or object that starts here, and gives its number."""
        self._move(self.at + 1)
        number = 0
        while self._peek() != closing:
            if number:
                self._pass(",")
            number += 1
            yield number
        self._move(self.at + 1)

    def _pass(self, mark: str) -> None:
        if self._peek() != mark:
            raise ValueError(f"Expecting {mark!r}")
        self._move(self.at + 1)

    def _take(self) -> Any:
        self._peek()
        value, end = self._decode()
        self._move(end)
        return value

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.at)
            except ValueError:
                if len(self.text) - self.at > MAX_ROW_LENGTH or not self._read_more():
                    raise
            else:
                if len(self.text) - end > 2 or not self._read_more():  # a number may go on in the next piece
                    return value, end

    def _peek(self) -> str:
        """Moves to the next character that is no space, and gives it. At the end it gives ""."""
        while not (found := NOT_SPACE.search(self.text, self.at)):
            self._move(len(self.text))
            if not self._read_more():
                return ""
        self._move(found.start())
        return found[0]

    def _move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def _read_more(self) -> bool:
        if more := self.file.read(max(PIECE, len(self.text) - self.at)):
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)
