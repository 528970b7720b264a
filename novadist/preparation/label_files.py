"""The rows of a labels file: `novadist suggest` writes them, and training reads them filled in."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.sources.records import Record
from novadist.preparation.sources.spans import TimeParser, parse_channel, with_span
from novadist.preparation.sources.tables import read_table

CLIP_PREFIX, CLIP_DIGITS = "clip-", 12
COLUMNS = ("path", "label", "start", "end", "channel", "clip", "earlier")


class Answer(NamedTuple):
    """A row that has a label."""

    label: str
    clip: str
    """Names one cut of the audio exactly. `span` finds that audio in any other cut."""
    span: Record
    location: str
    is_earlier: bool
    """Whether the row only carries along an answer of an earlier round. Changing its label makes it a new answer."""


def clip_name(checksum: str) -> str:
    """With letters in front, so that a spreadsheet never takes it for a number."""
    return CLIP_PREFIX + checksum[:CLIP_DIGITS]


def read_answers(file: Path) -> list[Answer]:
    answers, times = [], TimeParser()
    for row in read_table(file, "label"):
        # An apostrophe in front kept a spreadsheet from running the cell.
        label, path, earlier = (row.get(name, "").removeprefix("'") for name in ("label", "path", "earlier"))
        if not label:
            continue
        span = Record(path.replace("\\", "/"), "")
        try:
            channel = parse_channel(row["channel"], row.location)[0] if row.get("channel") else None
            span = with_span(span, row, times)._replace(channel=channel)
            problem = span.problem and f"{row.location}: {span.problem}."
        except NovadistError as error:
            problem = str(error)  # it matters only if `clip` does not find the audio
        clip = row.get("clip", "").lower()
        answers.append(Answer(label, clip, span._replace(problem=problem), row.location, label == earlier))
    times.check()
    return answers


def clip_cells(dataset: Dataset, rows: np.ndarray) -> list[dict[str, object]]:
    """The cells that say which audio each of the dataset's `rows` is."""
    clips = dataset.index.select(["path", "start", "end", "channel", "checksum"]).take(rows).to_pylist()
    return [
        {"path": c["path"], "start": round(c["start"], 2), "end": round(c["end"], 2), "channel": c["channel"]}
        | {"clip": clip_name(c["checksum"])}
        for c in clips
    ]


def label_table(rows: list[dict[str, object]]) -> tuple[list[str], list[list[object]]]:
    """The header and the cells, without columns that no row needs."""
    header = [name for name in COLUMNS if name == "label" or any(row.get(name) is not None for row in rows)]
    return header, [[row.get(name) for name in header] for row in rows]
