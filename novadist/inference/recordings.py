"""What `predict` can be pointed at: files, folders, manifests, prepared datasets and arrays."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from novadist.corpora.files import find_audio
from novadist.corpora.records import Record
from novadist.corpora.source import list_source
from novadist.data.audio import AudioError, Segment, array_blocks, segments_and_end
from novadist.data.dataset import Dataset
from novadist.data.decoding import decode
from novadist.errors import NovadistError
from novadist.storage.places import Place, as_place

LISTING_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".tar", ".xlsx")


class Recording(NamedTuple):
    path: str
    """The name by which the user knows it."""
    segments: Callable[[float], Iterator[Segment]]
    """Its clips, given the most seconds that one may last. Raises `NovadistError` if it cannot be read."""
    span: tuple[float, float | None] | None = None
    """Start and end, if it is only a part of its file."""


def _from_record(record: Record, longest: float) -> Iterator[Segment]:
    if record.problem:
        raise AudioError(record.problem)
    source = record.extract(record.file) if record.extract else Path(record.file)
    return segments_and_end(decode(source, record.start, record.end), record.start, longest)


def _from_dataset(dataset: Dataset, row: int, longest: float) -> Iterator[Segment]:
    yield Segment(dataset.index["start"][row].as_py(), dataset.index["end"][row].as_py(), dataset.read(row))


def _listed(path: Place) -> list[Recording]:
    if (path / "dataset.json").is_file():
        dataset = Dataset(path)
        rows = zip(*(dataset.index[name].to_pylist() for name in ("path", "start", "end")), strict=True)
        return [Recording(name, partial(_from_dataset, dataset, row), (a, b)) for row, (name, a, b) in enumerate(rows)]
    if not isinstance(path, Path):
        raise NovadistError("no prepared dataset is there, and only those are read from S3")
    if path.is_dir() and (files := find_audio(path)):
        records = [Record(str(file), str(file)) for file in files]
    elif path.is_dir() or path.suffix.lower() in LISTING_SUFFIXES:
        records = list_source(path).records
    else:
        records = [Record(str(path), str(path))]
    return [
        Recording(r.path, partial(_from_record, r), (r.start, r.end) if r.start or r.end else None) for r in records
    ]


def recordings_in(path: Place) -> list[Recording]:
    """A path that cannot be listed becomes one recording that fails, so that the other paths go on."""
    try:
        return _listed(path)
    except (NovadistError, OSError) as error:
        return [Recording(str(path), partial(_from_record, Record(str(path), "", problem=str(error))))]


def _from_array(samples: np.ndarray, rate: int, longest: float) -> Iterator[Segment]:
    return segments_and_end(array_blocks(samples, rate), 0.0, longest)


def recordings_of(audio: Any, rate: int | None) -> Iterator[Recording]:
    """The recordings in a path, an array or a tensor, or in a list of them."""
    for number, item in enumerate(audio if isinstance(audio, list | tuple | Iterator) else [audio]):
        if isinstance(item, str | os.PathLike | Dataset):
            yield from recordings_in(item.path if isinstance(item, Dataset) else as_place(item))
        elif rate is None:
            raise NovadistError("An array of audio needs its sample rate, such as rate=16000.")
        else:
            samples = np.asarray(item.detach().cpu() if hasattr(item, "detach") else item)
            if isinstance(audio, Iterator):  # it may fill the same buffer again before this one has been read
                samples = samples.copy()
            # torchaudio and librosa put the channels first.
            samples = samples.T if samples.ndim == 2 and samples.shape[0] < samples.shape[1] else samples
            yield Recording(f"array {number}", partial(_from_array, samples, int(rate)))
