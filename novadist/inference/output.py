"""Predictions and summaries written as a table, CSV, TSV, JSON, JSON Lines or Parquet, a row at a time."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, islice, pairwise
from pathlib import Path
from typing import Any, Protocol, TextIO, TypeVar

from novadist.inference.prediction import Prediction
from novadist.inference.summary import Summary, summary_labels
from novadist.text import printable, write_csv

Row = TypeVar("Row", contravariant=True)


class Layout(Protocol[Row]):
    """How one kind of row is written."""

    fields: Sequence[str]
    labels: Sequence[str]
    """The keys of the one field that is a dict."""

    def record(self, row: Row) -> dict[str, Any]: ...

    def header(self) -> list[str]:
        """For a sheet, where each label has a column."""

    def table(self, rows: Iterable[Row]) -> Iterator[str]:
        """Table libraries wait for the last row to size their columns. Here the path comes last, so none waits."""


@dataclass
class PredictionLayout:
    fields: Sequence[str]
    labels: Sequence[str]

    def record(self, row: Prediction) -> dict[str, Any]:
        record = {name: getattr(row, name) for name in self.fields} | {"channel": row.channel or 0}
        return record | {name: round(record[name], 3) for name in ("start", "end") if record.get(name) is not None}

    def header(self) -> list[str]:
        # A class may share its name with another column.
        prefix = "p_" if set(self.labels) & set(self.fields) else ""
        columns = [prefix + label for label in self.labels]
        return [column for name in self.fields for column in (columns if name == "probabilities" else [name])]

    def table(self, rows: Iterable[Prediction]) -> Iterator[str]:
        """The channel's column starts, under a new header, with the first recording whose channels stay apart."""
        numbers = [*map(printable, self.labels), *(["intensity"] if "intensity" in self.fields else [])]
        width = _label_width(self.labels)
        locations = [name for name in ("start", "end") if name in self.fields]

        def line(location: Iterable[str], label: str, values: Iterable[str], path: str) -> str:
            right = [value.rjust(max(4, len(name))) for value, name in zip(values, numbers, strict=True)]
            return "  ".join([*(cell.rjust(8) for cell in location), label.ljust(width), *right, path])

        for number, row in enumerate(rows):
            if widens := row.channel is not None and "channel" not in locations:
                locations.insert(0, "channel")
            if widens or not number:
                yield ("\n" if number else "") + line(locations, "label", numbers, "path")
            cells = {"channel": str(row.channel or 0), "start": _number(row.start), "end": _number(row.end)}
            values = [*map(row.probabilities.get, self.labels), row.intensity][: len(numbers)]
            yield line(
                map(cells.__getitem__, locations), printable(row.label), map(_number, values), printable(row.path)
            )


class SummaryLayout:
    fields: Sequence[str] = ("path", "channel", "main_emotion", "minutes", "total_minutes")

    def __init__(self, classes: Sequence[str]) -> None:
        self.labels: Sequence[str] = summary_labels(classes)

    def record(self, row: Summary) -> dict[str, Any]:
        return asdict(row.rounded())

    def header(self) -> list[str]:
        pattern = "minutes_of_{}" if "total" in self.labels else "{}_minutes"
        return ["path", "channel", "main_emotion", *map(pattern.format, self.labels), "total_minutes"]

    def table(self, rows: Iterable[Summary]) -> Iterator[str]:
        numbers = ["channel", *map(printable, self.labels), "total"]
        width = max(len("main emotion"), _label_width(self.labels))

        def line(values: Iterable[str], main: str, path: str) -> str:
            right = [value.rjust(max(6, len(name))) for value, name in zip(values, numbers, strict=True)]
            return "  ".join([*right, main.ljust(width), path])

        yield line(numbers, "main emotion", "path")
        for row in (row.rounded(2) for row in rows):
            values = [str(row.channel), *map(_number, [*row.minutes.values(), row.total_minutes])]
            yield line(values, printable(row.main_emotion or "-"), printable(row.path))


def _label_width(classes: Sequence[str]) -> int:
    return max(len(printable(label)) for label in summary_labels(classes))


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def cells(row: Row, layout: Layout[Row]) -> Iterator[object]:
    """Those under the layout's header. A list goes in one cell, as JSON."""
    for value in layout.record(row).values():
        if isinstance(value, dict):
            yield from map(value.get, layout.labels)
        else:
            yield json.dumps(value) if isinstance(value, list) else value


def write_text(file: TextIO, format: str, rows: Iterable[Row], layout: Layout[Row]) -> None:
    if format in ("csv", "tsv"):
        write_csv(file, layout.header(), (cells(row, layout) for row in rows), "," if format == "csv" else "\t")
        return
    lines = layout.table(rows) if format == "table" else (json.dumps(layout.record(row)) for row in rows)
    for line in _json_list(lines) if format == "json" else lines:
        file.write(line + "\n")


def _json_list(items: Iterable[str]) -> Iterator[str]:
    yield "["
    yield from (item + ("," if following else "") for item, following in pairwise(chain(items, [""])))
    yield "]"


def write_parquet(path: Path, rows: Iterable[Row], layout: Layout[Row]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = dict.fromkeys(("path", "label", "main_emotion"), pa.string())
    types |= dict.fromkeys(("probabilities", "minutes"), pa.struct(dict.fromkeys(layout.labels, pa.float64())))
    types |= {"channel": pa.int32(), "embedding": pa.list_(pa.float32()), "tokens": pa.list_(pa.int32())}
    schema = pa.schema({name: types.get(name, pa.float64()) for name in layout.fields})
    records = (each | {"path": each["path"].encode(errors="backslashreplace")} for each in map(layout.record, rows))
    with pq.ParquetWriter(path, schema) as writer:
        while batch := list(islice(records, 10_000)):
            writer.write_table(pa.Table.from_pylist(batch, schema))
