"""The held-out split: the source's own if it has one, or else whole speakers drawn at random."""

import functools
import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from novadist.data.index import is_placeholder, plain_keyword
from novadist.errors import NovadistError
from novadist.preparation.sources.records import Record
from novadist.text import tally


def choose_heldout(
    speakers: Sequence[str | None], recordings: Sequence[str], checksums: Sequence[str], fraction: float, seed: int
) -> list[bool]:
    """For each clip, whether it is held out: about a `fraction` of them, and never all.

    Clips with the same speaker, recording or audio stay on one side, and so do chains of such clips.
    """
    groups = _linked_groups(speakers, recordings, checksums)

    def sort_key(rows: list[int]) -> bytes:
        # A hash, not a generator: the draw is the same in every version of NumPy and for every order of the rows.
        name = min(speakers[row] or checksums[row] for row in rows)
        return hashlib.sha256(f"{seed}:{name}".encode()).digest()

    groups.sort(key=sort_key)
    wanted, taken = fraction * len(speakers), 0
    chosen: list[list[int]] = []
    for rows in groups:
        if taken + len(rows) / 2 < wanted and len(chosen) < len(groups) - 1:
            chosen.append(rows)
            taken += len(rows)
    if fraction > 0 and not chosen and len(groups) > 1:
        chosen.append(min(groups, key=len))
    heldout = {row for rows in chosen for row in rows}
    return [row in heldout for row in range(len(speakers))]


def _linked_groups(*columns: Sequence[str | None]) -> list[list[int]]:
    """The connected components of the rows, where an equal value in any column links two rows."""
    # Union-find by hand, because importing SciPy's would slow the start of `prepare`.
    parent = list(range(len(columns[0])))

    def root(row: int) -> int:
        while parent[row] != row:
            parent[row] = parent[parent[row]]
            row = parent[row]
        return row

    for column in columns:
        first_with: dict[str, int] = {}
        for row, value in enumerate(column):
            if value is not None:
                parent[root(row)] = root(first_with.setdefault(value, row))
    groups: dict[int, list[int]] = {}
    for row in range(len(parent)):
        groups.setdefault(root(row), []).append(row)
    return list(groups.values())


SPLIT_SPELLINGS = {
    "train": ("train", "training", "trn", "tr"),
    "validation": ("dev", "devel", "development", "val", "valid", "validation", "validate"),
    "test": ("test", "testing", "tst", "eval", "evaluation", "heldout", "holdout"),
}
SPLITS = {word: split for split, words in SPLIT_SPELLINGS.items() for word in words}
# Words that may stand beside a split's name, as in `train_set`, `test-clean` or `dev-00000-of-00002.parquet`.
FILLER_WORDS = frozenset(
    {"set", "data", "dataset", "split", "splits", "part", "fold", "audio", "wav", "wavs", "clips", "files"}
    | {"clean", "other", "public", "private", "of", "tar", "parquet"}
)


def keep_own_split(records: dict[int, Record], draw: bool) -> list[str]:
    """Set each record's split to `train` or `heldout`, or all to None if a random split is needed. Returns notes.

    The source's validation and test recordings are both held out. `draw` asks for a random split in any case.
    """
    cells = {record.split for record in records.values() if record.split and not is_placeholder(record.split)}
    split_by_cell = {cell: SPLITS.get(plain_keyword(cell)) or parse_split(cell) for cell in cells}
    if not draw and (unknown := sorted(cell for cell in cells if split_by_cell[cell] is None)):
        path = next(record.path for record in records.values() if record.split == unknown[0])
        raise NovadistError(
            f"The split {', '.join(repr(cell[:40]) for cell in unknown[:6])} is not known (as for {path}). Write "
            "train, validation or test. To set the column aside and hold out speakers at random, add --heldout 0.2."
        )
    if cells:
        splits = [split_by_cell.get(record.split or "") for record in records.values()]
    else:
        splits = _splits_from_folders(records)
    counts = Counter(split or "in no split" for split in splits)
    keep = not draw and bool(counts["validation"] + counts["test"])
    for (number, record), split in zip(records.items(), splits, strict=True):
        side = None if not keep else "train" if split in ("train", None) else "heldout"
        if side != record.split:
            records[number] = record._replace(split=side)
    if keep:
        rest = " Those in no split are trained on." if counts["in no split"] else ""
        return [
            f"Kept the source's own split ({tally(counts)}): its validation and test recordings are held out."
            f"{rest} --heldout SHARE draws speakers at random instead."
        ]
    if draw and (cells or any(splits)):
        return ["The source's own split was set aside, since --heldout asks for a new draw."]
    return ["The source's own split has only training recordings, so speakers were drawn."] if cells else []


def _splits_from_folders(records: dict[int, Record]) -> list[str | None]:
    """Each record's split according to the folders in its path. All are None unless there are two sides."""
    parents = {os.path.dirname(record.path) for record in records.values()}  # noqa: PTH120 (a Path for each is slow)
    # Ignore the folders that all paths start with, such as /home/dev/.
    common = len(os.path.commonprefix([parent.split("/") for parent in parents]))  # noqa: RUF071 (lists of names)
    split_by_name = split_folders({name for parent in parents for name in parent.split("/")[common:]})

    def split_of(parent: str) -> str | None:
        found = {split_by_name.get(name) for name in parent.split("/")[common:]} if split_by_name else set()
        return next((split for split in ("test", "validation", "train") if split in found), None)

    splits = {parent: split_of(parent) for parent in parents}
    found = set(splits.values())
    # Without a train/ or a test/ beside it, Val or Dev may be a speaker.
    if not has_two_sides(found) and not {"test", None} <= found:
        return [None] * len(records)
    return [splits[os.path.dirname(record.path)] for record in records.values()]  # noqa: PTH120


def find_split(name: str) -> str | None:
    """The one split that a name mentions, as `emodb_test_fold_1.json` does. `tr` is more often Turkish."""
    found = {SPLITS[word] for word in _words(name) - {"tr"} if word in SPLITS}
    return found.pop() if len(found) == 1 else None


@functools.lru_cache(maxsize=1024)
def parse_split(name: str) -> str | None:
    """The split of a name that says nothing else: `Train`, `dev_set`, `Test1`."""
    return find_split(name) if _words(name) - FILLER_WORDS <= SPLITS.keys() else None


def split_folders(names: Iterable[str]) -> dict[str, str]:
    """The split of each folder that is named for one. A name such as `emodb_test` counts only beside `emodb_train`."""
    found = {name: split for name in names if (split := find_split(name))}
    if has_two_sides(found.values()):
        return found
    return {name: split for name, split in found.items() if parse_split(name)}


def has_two_sides(splits: Iterable[str | None]) -> bool:
    """Whether there is a training split and at least one other."""
    found = set(splits) - {None}
    return "train" in found and len(found) > 1


def _words(name: str) -> set[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=h[eo]ld)[-_ ](?=out)", "", spaced)))
