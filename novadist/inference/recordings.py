"""The recordings under a path: a file, a folder, a manifest or a prepared dataset."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from novadist.audio.blocks import AudioError, Decoder
from novadist.audio.decoding import decode
from novadist.audio.segments import Segment, split
from novadist.audio.utterances import Cutting, Stretch, cut_recording
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.inference.cached import StoredClip
from novadist.preparation.labels import is_known_emotion
from novadist.preparation.selection import is_vouched
from novadist.preparation.sources.files import find_files, is_audio
from novadist.preparation.sources.folders import read_folder
from novadist.preparation.sources.records import Record
from novadist.preparation.sources.source import list_source
from novadist.storage.paths import AnyPath, is_local
from novadist.text import printable

MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".parquet", ".tar", ".xlsx")


class Recording(NamedTuple):
    path: str
    """The name by which the user knows it."""
    segments: Callable[[float], Iterator[Segment]]
    """Takes the longest a segment may be, in seconds. Raises `NovadistError` if the audio cannot be read."""
    span: tuple[float, float | None] | None = None
    """Start and end, if it is only a part of its file."""
    channel: int | None = None
    """From 0, if it is only one channel of its file."""
    stretches: Callable[[Cutting], Iterator[Stretch]] | None = None
    """Finds the utterances in it. None if it is vouched for, so that all its `segments` are voice."""
    stored: StoredClip | None = None
    """If it is a clip of a prepared dataset. That is never cut again, so its cached features serve."""

    def cut(self, cutting: Cutting) -> Iterator[Stretch]:
        if self.stretches:
            return self.stretches(cutting)
        return (Stretch(*segment) for segment in self.segments(cutting.longest))


Read = Callable[[Callable[[Decoder], Iterator[Any]]], Iterator[Any]]
"""Opens some audio, and gives what a function makes of its decoder."""


def raw_recording(path: str, read: Read, start: float = 0.0, mix_channels: bool = False) -> Recording:
    def segments(longest: float) -> Iterator[Segment]:
        return read(lambda decoder: split(decoder(), start, longest))

    def stretches(cutting: Cutting) -> Iterator[Stretch]:
        cutting = cutting._replace(mix_channels=cutting.mix_channels or mix_channels)
        return read(lambda decoder: cut_recording(decoder, start, cutting))

    return Recording(path, segments, stretches=stretches)


def recordings_in(path: AnyPath, warn: Callable[[str], None]) -> list[Recording]:
    """A path that cannot be listed becomes one recording that fails, so that the other paths go on.

    `warn` gets what the user must see, such as the files that a folder holds besides its recordings.
    """
    try:
        if (path / "dataset.json").is_file():
            return _dataset_recordings(Dataset(path))
        records, notes = _list_records(path)
    except (NovadistError, OSError) as error:
        records, notes = [Record(str(path), "", problem=str(error))], []
    if notes:
        warn("\n".join(map(printable, notes)))
    return list(map(_recording, records))


def _recording(record: Record) -> Recording:
    span = (record.start, record.end) if record.start or record.end else None
    found = raw_recording(record.path, partial(_read_record, record), record.start, record.mix_channels)
    return found._replace(span=span, channel=record.channel, stretches=None if is_vouched(record) else found.stretches)


def _list_records(path: AnyPath) -> tuple[list[Record], list[str]]:
    if not is_local(path):
        raise NovadistError("no prepared dataset is there, and only those are read from S3")
    hidden: list[Path] = []
    files = list(find_files(path, hidden=hidden)) if path.is_dir() else []
    if audio := list(filter(is_audio, files)):
        emotions = _emotions_in_names(path, audio)
        records, notes = [Record(str(file), str(file), emotions.get(str(file))) for file in audio], []
    elif path.is_dir() or path.suffix.lower() in MANIFEST_SUFFIXES:
        listing = list_source(path)
        records, notes = listing.records, listing.warnings
    else:
        return [Record(str(path), str(path))], []
    used = {record.file for record in records}
    others = [f"passed over {file}: not named as audio or video" for file in files if str(file) not in used]
    return records, [*notes, *others, *(f"passed over {entry}: hidden" for entry in hidden)]


def _emotions_in_names(folder: Path, audio: list[Path]) -> dict[str, str]:
    """The labels that a known corpus or class folders give. A folder such as music/ or march/ vouches for nothing."""
    with suppress(NovadistError):
        listing = read_folder(folder, audio, None, None)
        labels = {record.file: record.label for record in listing.records if record.label}
        return {file: label for file, label in labels.items() if listing.kind != "folders" or is_known_emotion(label)}
    return {}


def _read_record(record: Record, use: Callable[[Decoder], Iterator[Any]]) -> Iterator[Any]:
    if record.problem:
        raise AudioError(record.problem)
    source = record.extract(record.file) if record.extract else Path(record.file)
    return use(partial(decode, source, record.start, record.end, record.channel))


def _dataset_recordings(dataset: Dataset) -> list[Recording]:
    rows = zip(*(dataset.index[name].to_pylist() for name in ("path", "start", "end", "channel")), strict=True)
    read = dataset.reader()

    def segments(row: int, start: float, end: float, longest: float) -> Iterator[Segment]:
        yield Segment(start, end, read(row))

    return [
        Recording(name, partial(segments, row, start, end), (start, end), channel, stored=StoredClip(dataset, row))
        for row, (name, start, end, channel) in enumerate(rows)
    ]
