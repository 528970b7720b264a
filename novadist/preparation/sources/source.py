"""Telling what kind of source a path is, and listing its records."""

import re
from collections import Counter
from pathlib import Path

from novadist.errors import NovadistError
from novadist.preparation.corpora import CORPORA
from novadist.preparation.sources.archives import read_parquet, read_shard
from novadist.preparation.sources.channels import settle_numbering
from novadist.preparation.sources.corpus import Corpus
from novadist.preparation.sources.division import is_division, split_in
from novadist.preparation.sources.files import find_files, is_audio, shown_path
from novadist.preparation.sources.folders import read_folders
from novadist.preparation.sources.manifest import read_manifest
from novadist.preparation.sources.parts import VALIDATED, mark_common_voice_splits, split_manifests
from novadist.preparation.sources.records import Listing, Record, check_count
from novadist.text import counted, tally

OWN_FOLDERS = ("folders", "unlabelled")
METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
PACKED_SUFFIXES = (".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar")


def list_source(source: Path, corpus: str | None = None, part: str | None = None) -> Listing:
    """The records of a corpus, a user's folder, a manifest, an archive or one recording. No audio is decoded."""
    if not source.exists():
        raise NovadistError(f"{source} does not exist.")
    kind = None if corpus is None else _kind_named(corpus)
    if kind and not source.is_dir():
        raise NovadistError(f"--corpus says how to read a folder, and {source} is a file.")
    listing = _list_folder(source, kind, part) if source.is_dir() else _list_file(source, source.parent)
    if part and listing.kind not in CORPORA:
        raise NovadistError(f"--part selects a part of a known corpus, and {source} was not read as one.")
    if not listing.records:
        raise NovadistError(" ".join([f"{source} gives no recordings.", *listing.notes]))
    if listing.has_channel_numbers:
        settle_numbering(listing, source)
    return listing


def _kind_named(name: str) -> str:
    kinds = {kind.replace("-", ""): kind for kind in (*CORPORA, *OWN_FOLDERS)}
    if kind := kinds.get(re.sub(r"[-_ ]", "", name.lower())):
        return kind
    raise NovadistError(f"There is no corpus {name!r}. --corpus takes {', '.join(kinds.values())}.")


def _list_file(file: Path, folder: Path) -> Listing:
    name, suffix = shown_path(file, folder), file.suffix.lower()
    if is_audio(file):
        return Listing("unlabelled", [Record(name, str(file))])
    if suffix in PACKED_SUFFIXES:
        raise NovadistError(f"{file} is compressed. Unpack it, and pass what comes out.")
    if suffix == ".tar":
        return read_shard(file, name)
    if suffix == ".parquet" and file.name.lower() not in METADATA_FILES:
        return read_parquet(file, name)
    prefix = name.removesuffix(file.name)
    listing = read_manifest(file, prefix)
    if file.name == VALIDATED:
        mark_common_voice_splits(listing, file, prefix)
    return listing


def _list_folder(folder: Path, kind: str | None, part: str | None) -> Listing:
    files = list(find_files(folder))
    used = audio = [file for file in files if is_audio(file)]
    if kind is None and (tables := _describing_files(folder, files, has_audio=bool(audio))):
        listing = _joined(tables, folder)
        used = tables + [Path(record.file) for record in listing.records if not record.extract]
        if listing.kind == "manifest" and tables[0].name.lower() not in METADATA_FILES:
            listing.notes.insert(0, f"Read through {', '.join(shown_path(file, folder) for file in tables[:12])}.")
        if audio and not any(record.label for record in listing.records):
            listing.notes.append("The metadata has no labels. To take them from folder names, add --corpus folders.")
    elif not audio:
        found = f" It holds: {_by_suffix(files)}. Unpack archives, and name a manifest itself." if files else ""
        raise NovadistError(f"{folder} holds no audio files.{found}")
    elif corpus := CORPORA.get(kind or "") if kind else _recognise(folder, audio):
        if not any(map(corpus.parse, audio)):
            raise NovadistError(f"No file in {folder} is named as in {corpus.title}, like {corpus.example}.")
        listing = corpus.read(folder, audio, part)
    else:
        listing = read_folders(folder, audio, labelled=kind != "unlabelled")

    if listing.kind not in CORPORA and (others := list(set(files) - set(used))):
        advice = " To use a manifest, pass it in place of the folder." if listing.kind in OWN_FOLDERS else ""
        listing.notes.append(f"Passed over {counted(len(others), 'other file')}: {_by_suffix(others)}.{advice}")
    return listing


def _describing_files(folder: Path, files: list[Path], has_audio: bool) -> list[Path]:
    """The files that list the recordings: Hugging Face's metadata, shards or Parquet, or a manifest for each split."""
    if has_audio:
        return [file for file in files if file.name.lower() in METADATA_FILES] or split_manifests(folder, files)
    shards, tables = ([file for file in files if file.suffix.lower() == suffix] for suffix in (".tar", ".parquet"))
    return shards or tables or split_manifests(folder, files)


def _joined(files: list[Path], folder: Path) -> Listing:
    """The records of all the files. Where the files are named by split, each record has its file's."""
    named = [None if file.name.lower() in METADATA_FILES else split_in(file.stem) for file in files]
    joined = Listing("", [])
    for file, split in zip(files, named if is_division(named) else [None] * len(files), strict=True):
        one = _list_file(file, folder)
        check_count(len(joined.records) + len(one.records), folder)
        joined.kind = joined.kind or one.kind
        joined.records += (record._replace(split=split) if split else record for record in one.records)
        joined.notes = list(dict.fromkeys(joined.notes + one.notes))
        joined.warnings = list(dict.fromkeys(joined.warnings + one.warnings))
        joined.has_channel_numbers |= one.has_channel_numbers
    return joined


def _by_suffix(files: list[Path]) -> str:
    return tally(Counter(file.suffix.lower() or "no extension" for file in files), most=6)


def _recognise(folder: Path, audio: list[Path]) -> Corpus | None:
    """The corpus that most of the files belong to. Any doubt is put to the user."""
    patterns = {name: re.compile(corpus.pattern) for name, corpus in CORPORA.items()}
    stems = [file.stem for file in audio]
    matches = Counter(name for stem in stems for name, pattern in patterns.items() if pattern.fullmatch(stem))
    if len(matches) == 1 and 2 * matches.total() > len(audio):
        return CORPORA[next(iter(matches))]
    if 10 * matches.total() < len(audio):  # a few of a user's own names may look like a corpus's by chance
        return None
    raise NovadistError(
        f"{folder} is not clearly one corpus. Of its {counted(len(audio), 'audio file')}, these many are named as in "
        f"a known one: {tally(matches)}. Pass one corpus's own folder, or say how to read this one with "
        f"--corpus {' or '.join([*matches, *OWN_FOLDERS])}."
    )
