"""The CSV of a few target clips to label: `novadist suggest` writes it, and training reads it filled in."""

from collections import defaultdict
from pathlib import Path
from typing import TextIO

import numpy as np

from novadist.data.clips import UNLABELLED, Clips
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label
from novadist.preparation.sources.rows import Row
from novadist.preparation.sources.tables import read_table
from novadist.text import write_csv


def _clip_name(checksum: str) -> str:
    """With letters in front, so that a spreadsheet never takes it for a number."""
    return f"clip-{checksum[:12]}"


def write_label_template(file: TextIO, dataset: Dataset, rows: np.ndarray) -> None:
    clips = dataset.index.select(["path", "start", "end", "checksum"]).take(rows).to_pylist()
    lines = [(c["path"], "", round(c["start"], 2), round(c["end"], 2), _clip_name(c["checksum"])) for c in clips]
    write_csv(file, ("path", "label", "start", "end", "clip"), lines)


def _class_of(row: Row, classes: list[str]) -> int:
    known = {canonical_label(name): number for number, name in enumerate(classes)}
    if (label := canonical_label(row["label"].removeprefix("'"))) not in known:
        raise NovadistError(
            f"{row.location} has the label {row['label']!r}, and the source's classes are {', '.join(classes)}. "
            "Use one of them, or leave the cell empty."
        )
    return known[label]


def _clips_by_name(datasets: list[Dataset], target: Clips) -> dict[str, list[int]]:
    """The indices of the target's clips, under both their clip names and their paths."""
    by_name = defaultdict(list)
    for dataset in np.unique(target.dataset):
        numbers = np.flatnonzero(target.dataset == dataset)
        index = datasets[dataset].index.select(["path", "checksum"]).take(target.row[numbers]).to_pydict()
        for number, path, checksum in zip(numbers.tolist(), index["path"], index["checksum"], strict=True):
            by_name[_clip_name(checksum)].append(number)
            by_name[path].append(number)
    return by_name


def read_target_labels(
    files: tuple[Path, ...], datasets: list[Dataset], target: Clips, classes: list[str]
) -> np.ndarray:
    """The class of each `target` clip that the files label. A row names its clip by `clip` or, lacking that, `path`."""
    labels = np.full(len(target), UNLABELLED, dtype=np.int32)
    clips_by_name = _clips_by_name(datasets, target) if files else {}
    for file in files:
        rows = [row for row in read_table(file, "label") if row["label"]]
        if not rows:
            raise NovadistError(f"{file} has no labels yet. Fill in its `label` column.")
        for row in rows:
            name = row.get("clip", "").lower() or row.get("path", "").removeprefix("'").replace("\\", "/")
            if name not in clips_by_name:
                is_subset = any(len(datasets[i]) > (target.dataset == i).sum() for i in np.unique(target.dataset))
                raise NovadistError(
                    f"{row.location} names {name or 'no clip'}, which is not among the clips of data.target"
                    + (" that are adapted to. data.target_split=all adapts to every split." if is_subset else ".")
                )
            found, label = clips_by_name[name], _class_of(row, classes)
            if not row.get("clip") and (len(set(target.dataset[found])) > 1 or (len(found) > 1 and row.get("start"))):
                raise NovadistError(f"{row.location}: {name} is the path of several clips. Keep the `clip` column.")
            if set(labels[found]) - {UNLABELLED, label}:
                raise NovadistError(f"{row.location} gives {name} a second, different label.")
            labels[found] = label
    return labels
