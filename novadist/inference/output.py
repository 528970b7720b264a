"""Predictions written as a table, CSV, TSV, JSON, JSON Lines or Parquet, a row at a time."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from novadist.inference.prediction import Prediction
from novadist.text import printable, write_csv


def _record(prediction: Prediction, fields: Sequence[str]) -> dict[str, Any]:
    record = {name: getattr(prediction, name) for name in fields}
    return record | {name: round(record[name], 3) for name in ("start", "end") if record.get(name) is not None}


def write_jsonl(file: TextIO, predictions: Iterable[Prediction], fields: Sequence[str], classes: list[str]) -> None:
    for prediction in predictions:
        print(json.dumps(_record(prediction, fields)), file=file)


def write_json(file: TextIO, predictions: Iterable[Prediction], fields: Sequence[str], classes: list[str]) -> None:
    file.write("[")
    for number, prediction in enumerate(predictions):
        file.write(("," if number else "") + "\n" + json.dumps(_record(prediction, fields)))
    file.write("\n]\n")


def write_delimited(
    file: TextIO, predictions: Iterable[Prediction], fields: Sequence[str], classes: list[str], delimiter: str = ","
) -> None:
    """A column for each class's probability. Lists go in one cell, as JSON."""

    def cells(prediction: Prediction) -> Iterable[object]:
        for name, value in _record(prediction, fields).items():
            if name == "probabilities":
                yield from map(value.get, classes)
            else:
                yield json.dumps(value) if isinstance(value, list) else value

    # A class may share its name with another column.
    columns = [f"p_{name}" for name in classes] if set(classes) & set(fields) else classes
    header = [column for name in fields for column in (columns if name == "probabilities" else [name])]
    write_csv(file, header, map(cells, predictions), delimiter)


def write_table(file: TextIO, predictions: Iterable[Prediction], fields: Sequence[str], classes: list[str]) -> None:
    """Table libraries wait for the last row to size their columns. Here the path comes last, so none has to wait."""
    names = [printable(name) for name in classes]
    locations = [name for name in ("channel", "start", "end") if name in fields]
    numbers = [*names, *(["intensity"] if "intensity" in fields else [])]
    width = max(7, *map(len, names))

    def line(location: Iterable[str], label: str, values: Iterable[str], path: str) -> None:
        right = [value.rjust(max(4, len(name))) for value, name in zip(values, numbers, strict=True)]
        print(*(cell.rjust(8) for cell in location), label.ljust(width), *right, path, sep="  ", file=file)

    line(locations, "label", numbers, "path")
    for row in predictions:
        cells = {"channel": _number(row.channel, digits=0), "start": _number(row.start), "end": _number(row.end)}
        values = [*map(row.probabilities.get, classes), row.intensity][: len(numbers)]
        line([cells[name] for name in locations], printable(row.label), map(_number, values), printable(row.path))


def _number(value: float | None, digits: int = 2) -> str:
    return "" if value is None else f"{value:.{digits}f}"


def write_parquet(path: Path, predictions: Iterable[Prediction], fields: Sequence[str], classes: list[str]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    types = {"path": pa.string(), "channel": pa.int32(), "label": pa.string(), "embedding": pa.list_(pa.float32())}
    types |= {"tokens": pa.list_(pa.int32()), "probabilities": pa.struct(dict.fromkeys(classes, pa.float64()))}
    schema = pa.schema({name: types.get(name, pa.float64()) for name in fields})
    records = (_record(row, fields) | {"path": row.path.encode(errors="backslashreplace")} for row in predictions)
    with pq.ParquetWriter(path, schema) as writer:
        while rows := list(islice(records, 10_000)):
            writer.write_table(pa.Table.from_pylist(rows, schema))


TEXT_WRITERS: dict[str, Callable[[TextIO, Iterable[Prediction], Sequence[str], list[str]], None]] = {
    "table": write_table,
    "csv": write_delimited,
    "tsv": partial(write_delimited, delimiter="\t"),
    "json": write_json,
    "jsonl": write_jsonl,
}
