"""Parquet files: as tables of text, and with the audio inside, as Hugging Face publishes them."""

import functools
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from novadist.errors import NovadistError


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise NovadistError(f"{path} is not a readable Parquet file ({error}).") from error


def _binary_columns(file: pq.ParquetFile) -> list[str]:
    return [leaf.path for leaf in file.schema if (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")]


def audio_column(path: Path) -> str | None:
    """The column that holds encoded audio, such as `audio.bytes`."""
    with _opened(path) as file:
        columns = set(_binary_columns(file)) & _filled_columns(file)
    return min(sorted(columns), key=lambda name: "audio" not in name.lower(), default=None)


def _filled_columns(file: pq.ParquetFile) -> set[str]:
    """Those not known to be all null. Hugging Face leaves `audio.bytes` so when it stores only paths."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    return {chunk.path_in_schema for chunk in chunks if not chunk.statistics or chunk.statistics.num_values}


def parquet_rows(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each row without its binary columns, with class numbers replaced by their names."""
    with _opened(path) as file:
        binary = _binary_columns(file)
        columns = [leaf.path for leaf in file.schema if leaf.path not in binary and leaf.max_repetition_level == 0]
        class_names = _class_names(file)
        rows = (row for batch in file.iter_batches(columns=columns) for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            for column, names in class_names.items():
                row[column] = names.get(row.get(column))
            yield f"{path}, row {number}", row


def _class_names(file: pq.ParquetFile) -> dict[str, dict[Any, str]]:
    """The names of Hugging Face's ClassLabel columns, by number. It writes -1 for no label."""
    described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    features = described.get("info", {}).get("features", {})
    return {
        column: dict(enumerate(feature["names"]))
        for column, feature in features.items()
        if isinstance(feature, dict) and "names" in feature
    }


@dataclass(frozen=True, slots=True)
class Cell:
    """Where in a Parquet file one recording lies."""

    column: str
    row: int

    def __call__(self, file: str) -> bytes:
        return _cursor(file, self.column).read(self.row)


class _Cursor:
    """Reads a column's cells going forward, so that a row group is neither held whole nor decoded once a cell."""

    def __init__(self, file: str, column: str) -> None:
        self.file, self.column = file, column
        self.cells: Iterator[bytes] = iter(())
        self.next_row: int | None = None

    def read(self, row: int) -> bytes:
        if self.next_row is None or row < self.next_row:
            self.cells, self.next_row = self._cells_from(row), row
        passed, self.next_row = row - self.next_row, None  # None, so that a failed read starts afresh
        for _ in range(passed):
            next(self.cells)
        cell = next(self.cells)
        self.next_row = row + 1
        return cell

    def _cells_from(self, first: int) -> Iterator[bytes]:
        with _opened(Path(self.file)) as file:
            row = 0
            for group in range(file.num_row_groups):
                if row + (size := file.metadata.row_group(group).num_rows) <= first:
                    row += size
                    continue
                for batch in file.iter_batches(4, [group], [self.column], use_threads=False):
                    for cell in pa.Table.from_batches([batch]).flatten().column(0):
                        if row >= first:
                            yield cell.as_py() or b""
                        row += 1


_cursor = functools.lru_cache(maxsize=1)(_Cursor)
