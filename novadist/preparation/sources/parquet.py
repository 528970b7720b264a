"""Read Parquet files as Hugging Face publishes them: metadata, class names and embedded audio."""

import functools
import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from novadist.errors import NovadistError
from novadist.preparation.sources.records import check_count
from novadist.preparation.sources.rows import COLUMNS, Row, standard_names


@contextmanager
def _open_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise NovadistError(f"{path} is not a readable Parquet file ({error}).") from error


def _binary_columns(file: pq.ParquetFile) -> list[str]:
    return [leaf.path for leaf in file.schema if (leaf.physical_type, leaf.logical_type.type) == ("BYTE_ARRAY", "NONE")]


def audio_column(path: Path) -> str | None:
    """The column that holds encoded audio, such as `audio.bytes`."""
    with _open_parquet(path) as file:
        columns = set(_binary_columns(file)) & _filled_columns(file)
    return min(sorted(columns), key=lambda name: "audio" not in name.lower(), default=None)


def _filled_columns(file: pq.ParquetFile) -> set[str]:
    """The columns that are not known to be all null. Hugging Face leaves `audio.bytes` so when it stores only paths."""
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(number) for group in groups for number in range(group.num_columns))
    return {chunk.path_in_schema for chunk in chunks if not chunk.statistics or chunk.statistics.num_values}


def parquet_rows(path: Path) -> Iterator[Row]:
    """Each row without its binary columns, with class numbers replaced by their names."""
    with _open_parquet(path) as file:
        check_count(file.metadata.num_rows, path)
        names, binary = file.schema_arrow.names, _binary_columns(file)
        # Only the standard columns are read whole. Lists in the others, such as samples or embeddings, may be huge.
        standard = dict(zip(names, standard_names(*names), strict=True))
        whole = [name for name in names if standard[name] in COLUMNS.keys() - {"path"}]
        scalars = [leaf.path for leaf in file.schema if leaf.path not in binary and leaf.max_repetition_level == 0]
        columns = whole + [leaf for leaf in scalars if leaf.partition(".")[0] not in whole]
        unread = dict.fromkeys(set(names) - {leaf.partition(".")[0] for leaf in (*columns, *binary)} - set(columns))
        features = _features(file)
        decoders = {name: _label_decoder(file, name, features[name]) for name in whole if name in features}
        rows = (row for batch in file.iter_batches(4096, columns=columns) for row in batch.to_pylist())
        for number, row in enumerate(rows, start=1):
            row.update({name: decode(row[name]) for name, decode in decoders.items()})
            yield Row(row | unread, f"{path}, row {number}")


def _features(file: pq.ParquetFile) -> dict[str, Any]:
    """Hugging Face's description of each column."""
    metadata = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    return dict(metadata.get("info", {}).get("features", {}))


def _item_feature(feature: Any) -> Any:
    """The feature of a list's items, in any of the ways that Hugging Face has written it."""
    if isinstance(feature, list):
        return feature[0] if feature else None
    return feature.get("feature", feature) if isinstance(feature, dict) else None


def _with_class_names(value: Any, feature: Any) -> Any:
    """The value with the numbers of a ClassLabel, at any depth, replaced by their names. -1 is no label."""
    feature = _item_feature(feature)
    if not isinstance(feature, dict):
        return value
    if isinstance(value, list):
        return [_with_class_names(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _with_class_names(item, feature.get(key)) for key, item in value.items()}
    if isinstance(value, int) and isinstance(names := feature.get("names"), list):
        if value >= len(names):
            raise NovadistError(f"A label is class number {value}, and its Parquet file names only {len(names)}.")
        return names[value] if value >= 0 else None
    return value


def _label_decoder(file: pq.ParquetFile, column: str, feature: Any) -> Callable[[Any], Any]:
    """A function that puts class names in a column's cells. Lists may hold class numbers, or be one-hot."""
    item = _item_feature(feature)
    names = item.get("names") if isinstance(item, dict) and item is not feature else None
    by_number = functools.partial(_with_class_names, feature=feature)
    if not isinstance(names, list) or len(names) < 2:
        return by_number
    one_hot = True
    for batch in file.iter_batches(4096, columns=[column]):
        for cell in filter(None, batch[0].to_pylist()):
            if len(cell) != len(names) or not all(isinstance(n, int | float) and 0 <= n <= 1 for n in cell):
                return by_number
            one_hot &= sum(cell) < 1.02
    if not one_hot:  # several classes at once, or as many votes as classes: left as numbers, which are refused
        return lambda cell: cell
    return lambda cell: cell and dict(zip(names, cell, strict=True))


@dataclass(frozen=True, slots=True)
class Cell:
    """Reads one recording from a Parquet file."""

    column: str
    row: int

    def __call__(self, file: str) -> bytes:
        return _cursor(file, self.column).read(self.row)


class _Cursor:
    """Reads a column's cells in order, so that a row group is neither held whole nor decoded again for each cell."""

    def __init__(self, file: str, column: str) -> None:
        self.file, self.column = file, column
        self.cells: Iterator[bytes] = iter(())
        self.next_row: int | None = None

    def read(self, row: int) -> bytes:
        if self.next_row is None or row < self.next_row:
            self.cells, self.next_row = self._cells_from(row), row
        skipped, self.next_row = row - self.next_row, None  # None, so that the read after a failed one starts afresh
        cell = next(itertools.islice(self.cells, skipped, None))
        self.next_row = row + 1
        return cell

    def _cells_from(self, first: int) -> Iterator[bytes]:
        with _open_parquet(Path(self.file)) as file:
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
