"""Choose the classes of a dataset, and the records that belong to them."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from novadist.data.index import is_placeholder, no_speaker
from novadist.errors import NovadistError
from novadist.preparation.corpora import CORPORA
from novadist.preparation.label_cells import Classes, class_name, read_labels
from novadist.preparation.labels import PAPER_CLASSES
from novadist.preparation.sources.records import Listing, Record
from novadist.text import counted, tally


class Selection(NamedTuple):
    records: dict[int, Record]
    """With canonical labels and no placeholders for speakers, by their index in the listing."""
    asked: list[str]
    """The classes given in --classes, if any."""
    left_out: Counter[str]
    """Recordings outside the chosen classes, by label."""
    notes: list[str]


def is_vouched(record: Record) -> bool:
    """Whether someone has labelled it or picked its times. No voice detector overrules that."""
    return bool(record.start or record.end or (record.label and not is_placeholder(record.label)))


def select(listing: Listing, classes: Classes, renames: Mapping[str, str]) -> Selection:
    renames = {class_name(old): class_name(new) for old, new in renames.items()}
    labels, notes = read_labels(listing.records, classes, renames)
    found = Counter(label for record in listing.records if (label := labels.get(record.label or "")))

    asked = sorted(set(map(class_name, classes)) - {""}) if isinstance(classes, tuple) else []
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

    records, speakers = {}, {record.speaker for record in listing.records if record.speaker}
    unknown_speakers = no_speaker(speakers)
    for number, record in enumerate(listing.records):
        label = labels.get(record.label or "") or None
        if label is None or label in kept:
            speaker = None if record.speaker in unknown_speakers else record.speaker
            changed = (label, speaker) != (record.label, record.speaker)
            records[number] = record._replace(label=label, speaker=speaker) if changed else record
    for name in sorted(filter(is_placeholder, speakers - unknown_speakers)):
        notes.append(
            f"The speaker {name} is taken for a person, like the others. If it means unknown, empty those cells."
        )
    left_out = Counter({label: count for label, count in found.items() if label not in kept})
    if left_out:
        notes.append(
            f"Left out {counted(left_out.total(), 'recording')} with other labels: {tally(left_out, most=30)}. "
            "--classes all keeps them, and --map OLD=NEW moves them into a class."
        )
    return Selection(records, asked, left_out, notes)
