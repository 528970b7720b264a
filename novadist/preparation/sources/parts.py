"""Sources with one manifest for each split: Common Voice's, or a folder with train.csv and test.csv."""

from pathlib import Path

from novadist.preparation.sources.division import is_division, split_in
from novadist.preparation.sources.manifest import COLUMNS
from novadist.preparation.sources.records import Listing, NoColumnError
from novadist.preparation.sources.tables import read_table

VALIDATED = "validated.tsv"
SUFFIXES = (".tsv", ".csv", ".jsonl", ".json", ".parquet")


def split_manifests(folder: Path, files: list[Path]) -> list[Path]:
    """The manifests of the splits, in `folder` or beside a clips/ below it, or else Common Voice's whole list."""
    by_place: dict[Path, list[Path]] = {}
    for file in files:
        if file.suffix.lower() in SUFFIXES and (file.name == VALIDATED or split_in(file.stem)):
            by_place.setdefault(file.parent, []).append(file)
    found = []
    for place, tables in by_place.items():
        has_clips = (place / "clips").is_dir()
        tables = list(filter(_lists_audio, tables)) if place == folder or has_clips else []
        # EmoBox has each split in two formats.
        formats = ([t for t in tables if t.suffix.lower() == suffix and t.name != VALIDATED] for suffix in SUFFIXES)
        divided = next((same for same in formats if is_division(split_in(t.stem) for t in same)), None)
        whole = [table for table in tables if table.name == VALIDATED]
        found += divided or ((whole or tables) if has_clips else [])
    return found


def _lists_audio(table: Path) -> bool:
    """Whether it has rows with a path. One that has, and is faulty, is refused when it is read."""
    try:
        return next(read_table(table, {"path"}, COLUMNS), None) is not None
    except NoColumnError:
        return False


def mark_common_voice_splits(listing: Listing, validated: Path, prefix: str) -> None:
    """validated.tsv lists the clips of dev.tsv and test.tsv too, and does not say which they are."""
    tables = filter(Path.is_file, (validated.with_name(name) for name in ("dev.tsv", "test.tsv")))
    held = {
        prefix + row["path"]: t.stem for t in filter(_lists_audio, tables) for row in read_table(t, {"path"}, COLUMNS)
    }
    if any(record.path in held for record in listing.records):
        listing.records = [r._replace(split=r.split or held.get(r.path, "train")) for r in listing.records]
