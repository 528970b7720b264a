"""What `novadist inspect` prints about a dataset, and about the overlap of two."""

import numpy as np
import pyarrow.compute as pc
from tqdm import tqdm

from novadist.data.dataset import Dataset
from novadist.data.index import fingerprint
from novadist.errors import NovadistError
from novadist.preparation.overview import duplicate_groups
from novadist.text import counted, printable

EXAMPLES = 10


def damage(dataset: Dataset) -> list[str]:
    """Read every clip. Returns a line for each damaged shard."""
    problems = {}
    if fingerprint(dataset.column("checksum")) != dataset.fingerprint:
        problems["index"] = f"The index of {dataset.path} does not match the fingerprint in dataset.json."
    shards = tqdm(dataset.column("shard"), desc="Checking", unit=" clips", leave=False, disable=None)
    for row, shard in enumerate(shards):
        try:
            dataset.read(row)
        except NovadistError as error:
            problems.setdefault(shard, str(error))
    return [printable(problem) for problem in problems.values()]


def duplicate_examples(dataset: Dataset) -> list[str]:
    groups = duplicate_groups(dataset.index)
    lines = [" = ".join(_first([row["path"] for row in group], 4)) for group in groups]
    return [printable(f"  {line}") for line in _first(lines)]


def shared_clips(a: Dataset, b: Dataset) -> np.ndarray:
    """The rows of `b` whose stored samples are also in `a`."""
    return np.flatnonzero(pc.is_in(b.index["checksum"], value_set=pc.unique(a.index["checksum"])).to_numpy())


def comparison(a: Dataset, b: Dataset) -> list[str]:
    shared = shared_clips(a, b)
    lines = [f"Overlap: {counted(len(shared), 'clip')} of the second's {len(b):,} with audio that is in the first"]
    path_in_a = dict(zip(a.column("checksum"), a.column("path"), strict=True)) if len(shared) else {}
    rows = b.index.select(["path", "checksum"]).take(shared).to_pylist()
    lines += [f"  {line}" for line in _first([f"{path_in_a[row['checksum']]} = {row['path']}" for row in rows])]

    if speakers := sorted(set(a.column("speaker")) & set(b.column("speaker")) - {None}):
        lines.append(f"Speaker ids in both, which may or may not be the same people: {', '.join(_first(speakers))}")
    for which, own, other in (("first", a, b), ("second", b, a)):
        if other.classes and (only := sorted(set(own.classes) - set(other.classes))):
            lines.append(f"Classes only in the {which}: {', '.join(_first(only))}")
    return [printable(line) for line in lines]


def _first(items: list[str], most: int = EXAMPLES) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most:,} more"]
