"""Detect what kind of source a path is, and list its records."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from novadist.errors import NovadistError
from novadist.preparation.corpora import CORPORA
from novadist.preparation.sources.archives import read_parquet, read_shard
from novadist.preparation.sources.files import find_files, is_audio, relative_path
from novadist.preparation.sources.folders import CUSTOM_KINDS, read_folder
from novadist.preparation.sources.manifest import read_manifest
from novadist.preparation.sources.records import Listing, Record, check_count
from novadist.preparation.sources.rows import MissingColumnError
from novadist.preparation.sources.spans import number_channels_from_zero
from novadist.preparation.sources.tables import read_table
from novadist.preparation.splits import find_split, has_two_sides
from novadist.text import counted, tally

MANIFEST_SUFFIXES = (".tsv", ".csv", ".jsonl", ".json", ".parquet")
COMMON_VOICE_MANIFEST = "validated.tsv"
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
COMPRESSED_SUFFIXES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


def list_source(source: Path, corpus: str | None = None, part: str | None = None) -> Listing:
    """The records of a corpus, a user's folder, a manifest, an archive or one recording. No audio is decoded."""
    if not source.exists():
        raise NovadistError(f"{source} does not exist.")
    kind = None if corpus is None else _parse_kind(corpus)
    if kind and not source.is_dir():
        raise NovadistError(f"--corpus says how to read a folder, and {source} is a file.")
    listing = _list_folder(source, kind, part) if source.is_dir() else _list_file(source, source.parent)
    if part and listing.kind not in CORPORA:
        raise NovadistError(f"--part selects a part of a known corpus, and {source} was not read as one.")
    if not listing.records:
        raise NovadistError(" ".join([f"{source} gives no recordings.", *listing.notes]))
    if listing.has_channel_numbers:
        number_channels_from_zero(listing, source)
    return listing


def _parse_kind(name: str) -> str:
    kinds = {kind.replace("-", ""): kind for kind in (*CORPORA, *CUSTOM_KINDS)}
    if kind := kinds.get(re.sub(r"[-_ ]", "", name.lower())):
        return kind
    raise NovadistError(f"There is no corpus {name!r}. --corpus takes {', '.join(kinds.values())}.")


def _list_file(file: Path, folder: Path) -> Listing:
    name, suffix = relative_path(file, folder), file.suffix.lower()
    if is_audio(file):
        return Listing("unlabelled", [Record(name, str(file))])
    if suffix in COMPRESSED_SUFFIXES:
        raise NovadistError(f"{file} is compressed. Unpack it, and pass what comes out.")
    if suffix == ".tar":
        return read_shard(file, name)
    if suffix == ".parquet" and file.name.lower() not in METADATA_FILES:
        return read_parquet(file, name)
    prefix = name.removesuffix(file.name)
    listing = read_manifest(file, prefix)
    if file.name == COMMON_VOICE_MANIFEST:
        _set_common_voice_splits(listing, file, prefix)
    return listing


def _list_folder(folder: Path, kind: str | None, part: str | None) -> Listing:
    files = list(find_files(folder))
    used = audio = [file for file in files if is_audio(file)]
    if kind is None and (tables := _find_tables(folder, files, has_audio=bool(audio))):
        listing = _list_files(tables, folder)
        used = tables + [Path(record.file) for record in listing.records if not record.extract]
        if listing.kind == "manifest" and tables[0].name.lower() not in METADATA_FILES:
            names = ", ".join(relative_path(file, folder) for file in tables[:12])
            listing.notes.insert(0, f"Read through {names}.")
        if audio and not any(record.label for record in listing.records):
            listing.notes.append("The metadata has no labels. To take them from folder names, add --corpus folders.")
    elif not audio:
        found = f" It holds: {_suffix_tally(files)}. Unpack archives, and name a manifest itself." if files else ""
        raise NovadistError(f"{folder} holds no audio files.{found}")
    else:
        listing = read_folder(folder, audio, kind, part)

    if listing.kind not in CORPORA and (others := list(set(files) - set(used))):
        advice = " To use a manifest, pass it in place of the folder." if listing.kind in CUSTOM_KINDS else ""
        listing.notes.append(f"Passed over {counted(len(others), 'other file')}: {_suffix_tally(others)}.{advice}")
    return listing


def _find_tables(folder: Path, files: list[Path], has_audio: bool) -> list[Path]:
    """The files that list the recordings: Hugging Face's metadata, shards or Parquet, or a manifest for each split."""
    if has_audio:
        return [file for file in files if file.name.lower() in METADATA_FILES] or _split_manifests(folder, files)
    shards, tables = ([file for file in files if file.suffix.lower() == suffix] for suffix in (".tar", ".parquet"))
    return shards or tables or _split_manifests(folder, files)


def _list_files(files: list[Path], folder: Path) -> Listing:
    """The records of all the files. If the files are named by split, each record gets its file's split."""
    splits = [None if file.name.lower() in METADATA_FILES else find_split(file.stem) for file in files]
    if not has_two_sides(splits):
        splits = [None] * len(files)
    joined = Listing("", [])
    for file, split in zip(files, splits, strict=True):
        listing = _list_file(file, folder)
        check_count(len(joined.records) + len(listing.records), folder)
        joined.kind = joined.kind or listing.kind
        joined.records += (record._replace(split=split) if split else record for record in listing.records)
        joined.notes = list(dict.fromkeys(joined.notes + listing.notes))
        joined.warnings = list(dict.fromkeys(joined.warnings + listing.warnings))
        joined.has_channel_numbers |= listing.has_channel_numbers
    return joined


def _split_manifests(folder: Path, files: list[Path]) -> list[Path]:
    """One manifest for each split, in `folder` or beside a clips/ below it, or else Common Voice's whole list."""
    by_parent = defaultdict(list)
    for file in files:
        if file.suffix.lower() in MANIFEST_SUFFIXES and (file.name == COMMON_VOICE_MANIFEST or find_split(file.stem)):
            by_parent[file.parent].append(file)
    found = []
    for parent, candidates in by_parent.items():
        has_clips = (parent / "clips").is_dir()
        if parent != folder and not has_clips:
            continue
        manifests = list(filter(_is_manifest, candidates))
        # One format at a time, because EmoBox has each split in two.
        for suffix in MANIFEST_SUFFIXES:
            by_split = [f for f in manifests if f.suffix.lower() == suffix and f.name != COMMON_VOICE_MANIFEST]
            if has_two_sides(find_split(file.stem) for file in by_split):
                found += by_split
                break
        else:
            if has_clips:
                found += [file for file in manifests if file.name == COMMON_VOICE_MANIFEST] or manifests
    return found


def _is_manifest(table: Path) -> bool:
    """Whether the table has rows with a path. Any other fault in it is raised."""
    try:
        return next(read_table(table, "path"), None) is not None
    except MissingColumnError:
        return False


def _set_common_voice_splits(listing: Listing, validated: Path, prefix: str) -> None:
    """validated.tsv lists the clips of dev.tsv and test.tsv too, and does not say which they are."""
    heldout = {}
    for split in ("dev", "test"):
        table = validated.with_name(f"{split}.tsv")
        if table.is_file() and _is_manifest(table):
            heldout.update({prefix + row["path"]: split for row in read_table(table, "path")})
    if any(record.path in heldout for record in listing.records):
        listing.records = [r._replace(split=r.split or heldout.get(r.path, "train")) for r in listing.records]


def _suffix_tally(files: list[Path]) -> str:
    return tally(Counter(file.suffix.lower() or "no extension" for file in files), most=6)
