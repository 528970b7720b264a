"""Turn a manifest's rows into records, and find the audio files that they list."""

import functools
import itertools
import os
import re
import sys
import unicodedata
from pathlib import Path

from novadist.data.index import is_placeholder, plain_keyword
from novadist.errors import NovadistError
from novadist.preparation.sources.records import Listing, Record, check_count
from novadist.preparation.sources.rows import COLUMNS, Row
from novadist.preparation.sources.spans import TimeParser, parse_channel, with_span
from novadist.preparation.sources.tables import read_table
from novadist.preparation.splits import parse_split

# These names have other meanings too, so such a column is the split only if one of its cells names a split.
MAYBE_SPLIT = ("set", "subset", "fold", "usage", "use", "phase", "stage", "mode", "part", "group", "dataset", "type")
# The splits that false and true stand for.
SPLIT_FLAGS = {"is_test": ("train", "test"), "is_train": ("test", "train")}
SPLIT_CANDIDATES = frozenset({*MAYBE_SPLIT, *SPLIT_FLAGS})
BOOLEANS = {"false": False, "0": False, "no": False, "true": True, "1": True, "yes": True}
# SpeechBrain writes {data_root} in JSON and $data_root in CSV, and fills them in when it loads the file.
ROOT_VARIABLE = re.compile(r"(?:\$?\{\w+\}|\$(?:data|root)\w*)/+", re.IGNORECASE)
ROWS_TO_FIND_ROOT = 200


def read_manifest(manifest: Path, prefix: str = "") -> Listing:
    """`prefix` goes before each record's path, to tell apart the manifests of one folder."""
    rows, builder, times = read_table(manifest, "path"), ListingBuilder("manifest"), TimeParser()
    first_rows = list(itertools.islice(rows, ROWS_TO_FIND_ROOT))
    root = _find_root(manifest, [row["path"].replace("\\", "/") for row in first_rows])
    folder = "" if root == Path() else str(root)
    for row in itertools.chain(first_rows, rows):
        if path := _without_root_variable(row["path"].replace("\\", "/")):
            record = with_span(Record(prefix + path, _locate(folder, path)), row, times)
        else:
            record = Record(row.location.replace(str(manifest), manifest.name), "", problem="the row has no path")
        builder.add(record, row)
    times.check()
    listing = builder.finish()
    if root not in (manifest.parent, manifest.parent / "clips"):
        listing.warnings.append(
            f"The files that {manifest} lists are not beside it, and were found in {root.resolve()}."
        )
    return listing


class ListingBuilder:
    """Collects the rows of a manifest, a Parquet file or a shard into a listing."""

    def __init__(self, kind: str) -> None:
        self._listing = Listing(kind, [])
        self._columns: set[str] = set()
        self._candidate_cells: dict[str, dict[int, str]] = {}  # by column, then by record

    def add(self, record: Record, row: Row) -> None:
        """Add the record with the row's label, speaker, language, channel and split."""
        self._columns.update(row)
        channel = None
        if row.get("channel"):
            channel, is_number = parse_channel(row["channel"], row.location)
            self._listing.has_channel_numbers |= is_number
        if "split" not in row:
            for column in row.keys() & SPLIT_CANDIDATES:
                self._candidate_cells.setdefault(column, {})[len(self._listing.records)] = sys.intern(row[column])
        # Interned, so that the rows that repeat a value hold one string.
        label, speaker, split = (sys.intern(row.get(column, "")) or None for column in ("label", "speaker", "split"))
        language = _language(row.get("language", ""))
        record = record._replace(label=label, speaker=speaker, language=language, channel=channel, split=split)
        self._listing.records.append(record._replace(mix_channels=True) if "channel" in row else record)
        check_count(len(self._listing.records), "The source")

    def finish(self) -> Listing:
        """The listing, with a note of unused columns so that a mistyped name is noticed."""
        listing, unused = self._listing, self._columns - COLUMNS.keys() - {self._apply_split_candidate()}
        channels = {record.channel for record in listing.records}
        if listing.has_channel_numbers and {"dataset", "length"} <= self._columns and not channels & {0, None}:
            listing.records = [record._replace(channel=None) for record in listing.records]
            listing.warnings.append("As in EmoBox, `channel` is taken for the number of channels, and all are mixed.")
        if unused:
            read = "path, label, speaker, language, start, end, channel, split"
            listing.notes.append(f"Columns not used: {', '.join(sorted(unused)[:20])}. Those read are {read}.")
        return listing

    def _apply_split_candidate(self) -> str | None:
        """Set the records' splits from the first candidate column that names a split, and return that column."""
        records = self._listing.records
        for column in (*SPLIT_FLAGS, *MAYBE_SPLIT):
            cells = self._candidate_cells.get(column, {})
            sides = (
                {text: SPLIT_FLAGS[column][flag] for text, flag in BOOLEANS.items()} if column in SPLIT_FLAGS else {}
            )
            splits = {text: sides.get(text.lower(), text) for text in set(cells.values())}
            if any(map(parse_split, splits.values())):
                for number, text in cells.items():
                    records[number] = records[number]._replace(split=splits[text] or None)
                return column
        return None


@functools.lru_cache(maxsize=1024)
def _language(text: str) -> str | None:
    return None if is_placeholder(text) else plain_keyword(text)


def _find_root(manifest: Path, paths: list[str]) -> Path:
    """The folder that relative paths start from: the first candidate that has one of them, or the manifest's."""
    folder = manifest.parent
    relative = [name for name in map(_without_root_variable, paths) if name and not Path(name).is_absolute()]
    # Common Voice has clips/. EmoBox's paths start above the manifest, and NeMo's where the command is run.
    for root in (folder, folder / "clips", *folder.resolve().parents, Path()):
        if any(os.path.isfile(_locate(str(root), name)) for name in relative):  # noqa: PTH113 (never raises)
            return root
    if unfilled := next(filter(ROOT_VARIABLE.match, paths), None):
        variable, rest = unfilled.split("/")[0], _without_root_variable(unfilled)
        raise NovadistError(
            f"{manifest} has paths such as {unfilled!r}, and {rest!r} is not in its folder, above it or in the "
            f"current one. Run the command in the folder that {variable} stands for."
        )
    return folder


def _locate(root: str, path: str) -> str:
    # Not pathlib, which takes seconds for a million rows.
    file = os.path.join(root, path)  # noqa: PTH118
    if path.isascii():
        return file
    # macOS stores é in file names as two characters, and spreadsheets store it as one.
    spellings = (os.path.join(root, unicodedata.normalize(form, path)) for form in ("NFC", "NFD"))  # noqa: PTH118
    return next(filter(os.path.exists, [file, *spellings]), file)


def _without_root_variable(path: str) -> str:
    found = ROOT_VARIABLE.match(path)
    return path[found.end() :] if found else path
