"""A table with one row for each recording, or for each span of one."""

import functools
import itertools
import sys
from pathlib import Path

from novadist.preparation.labels import EMPTY_CELLS, is_placeholder, plain_keyword
from novadist.preparation.sources.channels import parse_channel
from novadist.preparation.sources.division import split_word
from novadist.preparation.sources.records import Listing, Record
from novadist.preparation.sources.roots import find_root, locate, without_placeholder
from novadist.preparation.sources.tables import Aliases, Row, read_table
from novadist.preparation.sources.times import Times

COLUMNS: Aliases = {
    "path": ("file_name", "file_path", "filepath", "audio_filepath", "audio_path", "filename", "file", "audio", "wav"),
    "label": (
        *("emotion", "emotion_label", "labels", "class", "category", "cls"),
        *("emo", "emotions", "soft_label", "soft_labels"),
    ),
    "speaker": ("speaker_id", "speakerid", "spk_id", "spk", "actor", "actor_id", "client_id"),
    "language": ("lang", "locale"),
    "start": ("start_time", "start_s", "start_sec", "start_seconds", "begin", "offset"),
    "end": ("end_time", "end_s", "end_sec", "end_seconds", "stop"),
    "duration": (),
    "start_sample": (),
    "end_sample": ("stop_sample",),
    "channel": ("channel_id", "channel_index", "channel_selector", "chan"),
    "split": (
        *("splits", "split_set", "split_name", "data_split", "dataset_split", "train_test", "train_test_split"),
        "partition",
    ),
}
# These mean other things too, so one is read only if some cell of it names a split.
MAYBE_SPLIT = ("set", "subset", "fold", "usage", "use", "phase", "stage", "mode", "part", "group", "dataset", "type")
FLAGS = {"is_test": ("train", "test"), "is_train": ("test", "train")}
SPLIT_LIKE = frozenset({*MAYBE_SPLIT, *FLAGS})
TRUTH = {"false": False, "0": False, "no": False, "true": True, "1": True, "yes": True}
TIMES = frozenset({"start", "end", "start_sample", "end_sample"})
ROWS_THAT_SHOW_THE_ROOT = 200


class RowReader:
    """Adds the rows of one source to a listing."""

    def __init__(self, kind: str) -> None:
        self._listing = Listing(kind, [])
        self._seen: set[str] = set()
        self._maybe_splits: dict[str, dict[int, str]] = {}

    def add(self, record: Record, row: Row) -> None:
        """Adds the record with the row's label, speaker, language, channel and split."""
        self._seen.update(row)
        channel = None
        if row.get("channel"):
            channel, is_number = parse_channel(row["channel"], row.place)
            self._listing.has_channel_numbers |= is_number
        for column in () if "split" in row else row.keys() & SPLIT_LIKE:
            self._maybe_splits.setdefault(column, {})[len(self._listing.records)] = sys.intern(row[column])
        # One string for all the rows that repeat it.
        label, speaker, split = (sys.intern(row.get(column, "")) or None for column in ("label", "speaker", "split"))
        language = _language(row.get("language", ""))
        record = record._replace(label=label, speaker=speaker, language=language, channel=channel, split=split)
        self._listing.add(record)

    def listing(self) -> Listing:
        """With a note that shows up a mistyped or unusual column name."""
        listing, unused = self._listing, self._seen - COLUMNS.keys() - {self._take_split_column()}
        channels = {record.channel for record in listing.records}
        if listing.has_channel_numbers and {"dataset", "length"} <= self._seen and not channels & {0, None}:
            listing.records = [record._replace(channel=None) for record in listing.records]
            listing.warnings.append("As in EmoBox, `channel` is taken for the number of channels, and all are mixed.")
        if unused:
            read = "path, label, speaker, language, start, end, channel, split"
            listing.notes.append(f"Columns not used: {', '.join(sorted(unused)[:20])}. Those read are {read}.")
        return listing

    def _take_split_column(self) -> str | None:
        """Gives the records their splits from a column with another name, if there is one, and returns that name."""
        records = self._listing.records
        for column in (*FLAGS, *MAYBE_SPLIT):
            cells = self._maybe_splits.get(column, {})
            sides = {text: FLAGS[column][flag] for text, flag in TRUTH.items()} if column in FLAGS else {}
            splits = {text: sides.get(text.lower(), text) for text in set(cells.values())}
            if any(map(split_word, splits.values())):
                for number, text in cells.items():
                    records[number] = records[number]._replace(split=splits[text] or None)
                return column
        return None


@functools.lru_cache(maxsize=1024)
def _language(text: str) -> str | None:
    return None if is_placeholder(text) else plain_keyword(text)


def read_manifest(manifest: Path, prefix: str = "") -> Listing:
    """`prefix` goes before each path that is shown, to tell apart the manifests of one folder."""
    rows, reader, times = read_table(manifest, {"path"}, COLUMNS), RowReader("manifest"), Times()
    first = list(itertools.islice(rows, ROWS_THAT_SHOW_THE_ROOT))
    root = find_root(manifest, [row["path"].replace("\\", "/") for row in first])
    folder = "" if root == Path() else str(root)
    for row in itertools.chain(first, rows):
        if path := without_placeholder(row["path"].replace("\\", "/")):
            record = _with_span(Record(prefix + path, locate(folder, path)), row, times)
        else:
            record = Record(row.place.replace(str(manifest), manifest.name), "", problem="the row has no path")
        reader.add(record, row)
    times.check()
    listing = reader.listing()
    if root not in (manifest.parent, manifest.parent / "clips"):
        listing.warnings.append(
            f"The files that {manifest} lists are not beside it, and were found in {root.resolve()}."
        )
    return listing


def _with_span(record: Record, row: Row, times: Times) -> Record:
    if not row.keys() & TIMES:
        return record

    def seconds(column: str) -> float | None:
        text = plain_keyword(row[column]) if row.get(column) else ""
        return None if text in EMPTY_CELLS or text == "none" else times.seconds(text, f"{row.place}, {column}")

    start, end = seconds("start"), seconds("end")
    if start is None and end is None and (row.get("start_sample") or row.get("end_sample")):
        if not (rate := _sample_rate(record.file)):
            return record._replace(problem="its span is in samples, and the file's sample rate cannot be read")
        start, end = (count and count / rate for count in (seconds("start_sample"), seconds("end_sample")))
    # A duration with no start only describes the file.
    if start is not None and end is None and (duration := seconds("duration")) is not None:
        end = start + duration
    elif row.get("duration"):
        times.notice(row["duration"])
    if end is not None and end <= (start or 0.0):
        return record._replace(problem=f"its end is not after its start ({start or 0:g} to {end:g} s)")
    return record._replace(start=start or 0.0, end=end) if start or end else record


def _sample_rate(file: str) -> int | None:
    import soundfile

    try:
        return int(soundfile.info(file).samplerate)
    except (soundfile.SoundFileError, OSError, ValueError, TypeError):
        return None
