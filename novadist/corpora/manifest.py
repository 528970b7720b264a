"""A table with one row for each recording, or for each span of one."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path

from novadist.corpora.labels import EMPTY_CELLS, plain_keyword
from novadist.corpora.records import Listing, Record
from novadist.corpora.tables import Aliases, Row, read_table
from novadist.corpora.times import decimal_marks, parse_seconds

COLUMNS: Aliases = {
    "path": ("file_name", "file_path", "filepath", "audio_filepath", "audio_path", "filename", "file", "audio", "wav"),
    "label": ("emotion", "emotion_label", "labels", "class", "category", "cls"),
    "speaker": ("speaker_id", "speakerid", "spk_id", "spk", "actor", "actor_id", "client_id"),
    "language": ("lang", "locale"),
    "start": ("start_time", "start_s", "start_sec", "start_seconds", "begin", "offset"),
    "end": ("end_time", "end_s", "end_sec", "end_seconds", "stop"),
    "duration": (),
}


def read_manifest(manifest: Path, prefix: str = "") -> Listing:
    """`prefix` goes before each path that is shown, to tell apart the manifests of one folder."""
    rows = list(read_table(manifest, {"path"}, COLUMNS))
    marks = decimal_marks(row.get(column, "") for row in rows for column in ("start", "end", "duration"))
    folder, records = manifest.parent, []
    for row in rows:
        path = row["path"].replace("\\", "/")
        if not path:
            place = row.place.replace(str(manifest), manifest.name)
            records.append(describe(Record(place, "", problem="the row has no path"), row))
            continue
        record = describe(Record(prefix + path, _locate(folder, path)), row)
        records.append(_with_span(record, row, marks))
    return Listing("manifest", records, unused_columns(name for row in rows for name in row))


def describe(record: Record, row: Row) -> Record:
    """The record with the row's label, speaker and language."""
    label, speaker, language = (row.get(column, "") for column in ("label", "speaker", "language"))
    return record._replace(label=label or None, speaker=speaker or None, language=plain_keyword(language) or None)


def unused_columns(columns: Iterable[str]) -> list[str]:
    """A note that shows up a mistyped or unusual column name."""
    unused = sorted(set(columns) - COLUMNS.keys())
    if not unused:
        return []
    return [f"Columns not used: {', '.join(unused[:20])}. Those read are path, label, speaker, language, start, end."]


def _locate(folder: Path, path: str) -> str:
    file = str(folder / path)
    if path.isascii():
        return file
    # macOS stores é in file names as two characters, and spreadsheets store it as one.
    spellings = [path, unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)]
    return next((str(folder / spelling) for spelling in spellings if (folder / spelling).exists()), file)


def _with_span(record: Record, row: Row, marks: set[str]) -> Record:
    def seconds(column: str) -> float | None:
        text = plain_keyword(row.get(column, ""))
        return None if text in EMPTY_CELLS else parse_seconds(text, marks, f"{row.place}, {column}")

    start, end = seconds("start"), seconds("end")
    # A duration with no start only describes the file.
    if start is not None and end is None and (duration := seconds("duration")) is not None:
        end = start + duration
    if end is not None and end <= (start or 0.0):
        return record._replace(problem=f"its end is not after its start ({start or 0:g} to {end:g} s)")
    return record._replace(start=start or 0.0, end=end)
