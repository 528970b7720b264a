"""Stream the rows of a JSON manifest: one to a line, in an array, or in an object keyed by utterance.

Not pyarrow.json, which refuses arrays and columns of mixed types, nor ijson, which refuses the NaN that Python writes.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from novadist.errors import NovadistError
from novadist.preparation.sources.files import is_audio
from novadist.preparation.sources.rows import COLUMNS, MissingColumnError, standard_names
from novadist.preparation.splits import parse_split

CHUNK_LENGTH, MAX_ROW_LENGTH = 2**20, 2**26
NOT_SPACE = re.compile(r"\S")
OBJECT_OF_OBJECTS = re.compile(r'\{\s*"((?:[^"\\]|\\.)*)"\s*:\s*[{\[]')
DECODER = json.JSONDecoder()

Cells = dict[str, Any]


def _is_audio_path(text: str) -> bool:
    return "." in text and is_audio(Path(text))  # the first test spares most keys a Path


def _is_column(key: str) -> bool:
    return standard_names(key)[0] in COLUMNS


class JsonRows:
    """Yields each row's cells and location, and holds only a chunk of the file's text at a time."""

    def __init__(self, path: Path, file: IO[str]) -> None:
        self.path, self.file = path, file
        self.text, self.position, self.line = "", 0, 1

    def __iter__(self) -> Iterator[tuple[Cells, str]]:
        try:
            while self._peek():
                yield from self._rows(f"line {self.line}", {})
        except UnicodeDecodeError:  # a ValueError too, and the caller has a better message for it
            raise
        except (ValueError, RecursionError) as error:
            reason = getattr(error, "msg", error)
            raise NovadistError(f"{self.path}, line {self.line}, is not valid JSON: {reason}.") from error

    def _rows(self, name: str, inherited: Cells) -> Iterator[tuple[Cells, str]]:
        """The rows in the next value. `inherited` holds the cells that the enclosing keys give: a split or a path."""
        location, first = f"{self.path}, {name}", self._peek()
        if first == "[" and "path" not in inherited:
            for number in self._members("]"):
                yield from self._rows(f"item {number}", inherited)
        elif first != "{":
            value = self._read_value()
            if "path" not in inherited:
                raise MissingColumnError(f'{location} is not a JSON object such as {{"path": "a.wav"}}.')
            yield {**inherited, "label": value}, location
        elif (row := self._read_row()) is not None:
            # The key serves as the path only if the row has no audio file of its own.
            if "path" in inherited and any(isinstance(cell, str) and _is_audio_path(cell) for cell in row.values()):
                inherited = {column: cell for column, cell in inherited.items() if column != "path"}
            yield inherited | row, location
        else:
            for _ in self._members("}"):
                key = str(self._read_value())
                self._expect(":")
                from_key = {"path": key} if _is_audio_path(key) else {"split": key} if parse_split(key) else {}
                yield from self._rows(f"entry {key!r}", inherited | from_key)

    def _read_row(self) -> Cells | None:
        """The object that starts here, unless its members are the rows."""
        if len(self.text) - self.position < CHUNK_LENGTH // 2:
            self._read_chunk()
        try:
            row, end = DECODER.raw_decode(self.text, self.position)
        except ValueError:  # longer than the chunk, so its first member decides
            opening = OBJECT_OF_OBJECTS.match(self.text, self.position)
            if opening and not _is_column(opening[1]):
                return None
            row, end = self._decode()
        holds_rows = all(isinstance(cell, dict | list) or _is_audio_path(key) for key, cell in row.items())
        if row and holds_rows and not any(map(_is_column, row)):
            return None
        self._advance_to(end)
        return dict(row)

    def _members(self, closing: str) -> Iterator[int]:
        """Pause before each member of the array or object that starts here, and yield its number."""
        self._advance_to(self.position + 1)
        number = 0
        while self._peek() != closing:
            if number:
                self._expect(",")
            number += 1
            yield number
        self._advance_to(self.position + 1)

    def _expect(self, mark: str) -> None:
        if self._peek() != mark:
            raise ValueError(f"Expecting {mark!r}")
        self._advance_to(self.position + 1)

    def _read_value(self) -> Any:
        self._peek()
        value, end = self._decode()
        self._advance_to(end)
        return value

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.position)
            except ValueError:
                if len(self.text) - self.position > MAX_ROW_LENGTH or not self._read_chunk():
                    raise
            else:
                if len(self.text) - end > 2 or not self._read_chunk():  # a number may go on in the next chunk
                    return value, end

    def _peek(self) -> str:
        """Skip white space and return the next character, which is empty at the end of the file."""
        while not (found := NOT_SPACE.search(self.text, self.position)):
            self._advance_to(len(self.text))
            if not self._read_chunk():
                return ""
        self._advance_to(found.start())
        return found[0]

    def _advance_to(self, to: int) -> None:
        self.line += self.text.count("\n", self.position, to)
        self.position = to

    def _read_chunk(self) -> bool:
        if more := self.file.read(max(CHUNK_LENGTH, len(self.text) - self.position)):
            self.text, self.position = self.text[self.position :] + more, 0
        return bool(more)
