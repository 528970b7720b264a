"""One row of a manifest or an archive: its cells as text, under standard column names."""

import functools
import json
import re
from collections.abc import Mapping
from typing import Any

from novadist.errors import NovadistError

# Each standard column with its aliases, the preferred first.
COLUMNS: dict[str, tuple[str, ...]] = {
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
SAMPLE_SPAN_COLUMNS = {"start": "start_sample", "stop": "end_sample"}


class MissingColumnError(NovadistError):
    """The file lacks a required column, so it may be some other kind of table."""


class Row(dict[str, str]):
    """Stripped cells by standard column name. `location` is the file and line, for messages."""

    def __init__(self, cells: Mapping[str, Any], location: str) -> None:
        self.location = location
        for name, value in zip(standard_names(*cells), cells.values(), strict=True):
            if name == "path" and isinstance(value, dict):
                # Hugging Face's audio column, or SpeechBrain's, whose span is in samples.
                self.update({new: _cell_text(value[key]) for key, new in SAMPLE_SPAN_COLUMNS.items() if key in value})
                value = value.get("path", value.get("file"))
            if name:
                self[name] = _cell_text(value)


@functools.lru_cache(maxsize=256)
def standard_names(*header: str) -> tuple[str, ...]:
    """The names in snake case. If a standard column is missing, its first alias in the header takes its name."""
    names = [re.sub(r"[\W_]+", "_", name.lower()).strip("_") for name in header]
    for column, aliases in COLUMNS.items():
        found = next((alias for alias in (column, *aliases) if alias in names), column)
        names = [column if name == found else name for name in names]
    return tuple(names)


def _cell_text(value: Any) -> str:
    """A list of several values, or a dict, becomes JSON, as it would be in a CSV file."""
    if isinstance(value, str) and value.isascii():
        return value.strip()
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if value is None or value != value:
        return ""
    if isinstance(value, dict | list | tuple):
        value = json.dumps(value, ensure_ascii=False, default=str)
    # pandas turns whole numbers into floats when a column has a gap.
    text = str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
    return text.encode(errors="backslashreplace").decode()  # JSON can hold half a character, and Parquet cannot
