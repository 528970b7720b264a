"""Choosing the classes of a dataset, and the records that belong to them."""

from collections import Counter
from collections.abc import Mapping
from typing import Literal, NamedTuple

from novadist.corpora.known import CORPORA
from novadist.corpora.labels import PAPER_CLASSES, canonical_label
from novadist.corpora.records import Listing, Record, counted, tally
from novadist.errors import NovadistError


class Selection(NamedTuple):
    records: dict[int, Record]
    """With canonical labels, by their place in the listing."""
    asked: list[str]
    """The classes that the user named, if any."""
    left_out: Counter[str]
    notes: list[str]


def select(listing: Listing, classes: tuple[str, ...] | Literal["all"] | None, renames: Mapping[str, str]) -> Selection:
    renames = {canonical_label(old): canonical_label(new) for old, new in renames.items()}
    spellings = {text: canonical_label(text) for text in {record.label for record in listing.records} if text}
    labels = {text: renames.get(label, label) for text, label in spellings.items()}
    found = Counter(label for record in listing.records if (label := labels.get(record.label or "")))
    if unused := sorted(renames.keys() - spellings.values()):
        present = tally(Counter(spellings.get(record.label or "") or "none" for record in listing.records), most=40)
        raise NovadistError(f"--map names {', '.join(unused)}, which no recording has. The labels are: {present}.")

    asked = sorted(set(map(canonical_label, classes)) - {""}) if isinstance(classes, tuple) else []
    if isinstance(classes, tuple) and not asked:
        raise NovadistError("--classes names no class. Give labels such as anger,fear, or all.")
    if asked:
        kept = set(asked)
    elif classes is None and (listing.kind in CORPORA or found.keys() >= set(PAPER_CLASSES)):
        kept = set(PAPER_CLASSES)
    else:
        kept = set(found)
    if found and not kept & found.keys():
        raise NovadistError(
            f"No recording is labelled {', '.join(sorted(kept))}. The labels are: {tally(found)}. "
            "Choose among them with --classes, or rename them with --map."
        )

    records = {}
    for number, record in enumerate(listing.records):
        label = labels.get(record.label or "") or None
        if label is None or label in kept:
            records[number] = record._replace(label=label)
    left_out = Counter({label: count for label, count in found.items() if label not in kept})
    note = (
        f"Left out {counted(left_out.total(), 'recording')} with other labels: {tally(left_out, most=30)}. "
        "--classes all keeps them, and --map OLD=NEW moves them into a class."
    )
    return Selection(records, asked, left_out, [note] if left_out else [])
