"""Keeping a source's own division: its validation and test recordings are the ones held out."""

import os
from collections import Counter

from novadist.errors import NovadistError
from novadist.preparation.labels import is_placeholder
from novadist.preparation.sources.division import is_division, split_cell, split_folders
from novadist.preparation.sources.records import Record
from novadist.text import tally


def keep_own_split(records: dict[int, Record], draw: bool) -> list[str]:
    """Set every record's split to `train` or `heldout`, or all to None if ours is to be drawn. Returns notes."""
    texts = {record.split for record in records.values() if record.split and not is_placeholder(record.split)}
    cells = {text: split_cell(text) for text in texts}
    if not draw and (unknown := sorted(text for text, split in cells.items() if split is None)):
        path = next(record.path for record in records.values() if record.split == unknown[0])
        raise NovadistError(
            f"The split {', '.join(repr(text[:40]) for text in unknown[:6])} is not known (as for {path}). Write "
            "train, validation or test. To set the column aside and hold out speakers at random, add --heldout 0.2."
        )
    splits = [cells.get(record.split or "") for record in records.values()] if cells else _from_folders(records)
    counts = Counter(split or "in no part" for split in splits)
    keep = not draw and bool(counts["validation"] + counts["test"])
    for (number, record), split in zip(records.items(), splits, strict=True):
        side = None if not keep else "train" if split in ("train", None) else "heldout"
        if side != record.split:
            records[number] = record._replace(split=side)
    if keep:
        rest = " Those in no part are trained on." if counts["in no part"] else ""
        return [
            f"Kept the source's own division ({tally(counts)}): its validation and test recordings are held out."
            f"{rest} --heldout SHARE draws speakers at random instead."
        ]
    if draw and (cells or any(splits)):
        return ["The source's own division was set aside, since --heldout asks for a new draw."]
    return ["The source's own division has only training recordings, so speakers were drawn."] if cells else []


def _from_folders(records: dict[int, Record]) -> list[str | None]:
    """The split that each path's folders name, if they make a division."""
    parents = {os.path.dirname(record.path) for record in records.values()}  # noqa: PTH120 (a Path for each is slow)
    # What all have in common, such as /home/dev/, divides nothing.
    shared = len(os.path.commonprefix([parent.split("/") for parent in parents]))  # noqa: RUF071 (lists of names)
    named = split_folders({name for parent in parents for name in parent.split("/")[shared:]})

    def split_of(parent: str) -> str | None:
        found = {named.get(name) for name in parent.split("/")[shared:]} if named else set()
        return next((split for split in ("test", "validation", "train") if split in found), None)

    splits = {parent: split_of(parent) for parent in parents}
    found = set(splits.values())
    # Without a train/ or a test/ beside it, Val or Dev may be a speaker.
    if not is_division(found) and not {"test", None} <= found:
        return [None] * len(records)
    return [splits[os.path.dirname(record.path)] for record in records.values()]  # noqa: PTH120
