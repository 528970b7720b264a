"""Sources with embedded audio: WebDataset shards and Parquet files. Nothing in them is run or unpickled."""

import itertools
import json
import tarfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

from novadist.errors import NovadistError
from novadist.preparation.sources.files import is_audio
from novadist.preparation.sources.manifest import ListingBuilder, read_manifest
from novadist.preparation.sources.parquet import Cell, audio_column, parquet_rows
from novadist.preparation.sources.records import Listing, Record, check_count
from novadist.preparation.sources.rows import COLUMNS, Row

MAX_FIELD_BYTES, MAX_MEMBER_BYTES = 2**20, 2**30
FIELDS = ("label", "speaker", "language", "channel", "split")
FIELD_SUFFIXES = {name for column in FIELDS for name in (column, *COLUMNS[column])}


@dataclass(frozen=True, slots=True)
class Member:
    """Reads one recording from a tar file."""

    offset: int
    size: int

    def __call__(self, file: str) -> bytes:
        if self.size > MAX_MEMBER_BYTES:
            raise NovadistError(f"too large (the limit inside a shard is {MAX_MEMBER_BYTES // 2**30} GiB)")
        with Path(file).open("rb") as tar:
            tar.seek(self.offset)
            return tar.read(self.size)


class TarEntry(NamedTuple):
    name: str
    offset: int
    size: int


def read_parquet(file: Path, name: str) -> Listing:
    """`name` goes before each record's path. A file with no embedded audio is read as a manifest."""
    column, rows = audio_column(file), parquet_rows(file)
    if column is None:
        if not any(row.get("path") for row in rows):
            raise NovadistError(f"{file} has neither a column of paths nor one of encoded audio files.")
        return read_manifest(file)
    builder, on_disk = ListingBuilder("parquet"), str(file)
    for number, row in enumerate(rows):
        path = f"{name}/{number}/{row.get('path', '')}".rstrip("/")
        builder.add(Record(path, on_disk, extract=Cell(column, number)), row)
    return builder.finish()


def read_shard(file: Path, name: str) -> Listing:
    """A sample's fields come from KEY.json, and from text members such as KEY.cls and KEY.speaker."""
    # Not webdataset's reader: it gives no offsets, and a shard that is cut between members reads short with no error.
    builder, samples = ListingBuilder("webdataset"), dict[str, list[TarEntry]]()
    try:
        with tarfile.open(file, "r:", encoding="utf-8", errors="backslashreplace") as tar, file.open("rb") as raw:
            while member := tar.next():
                tar.members.clear()  # type: ignore[attr-defined]  # tarfile would keep every header
                if member.isfile() and not Path(member.name).name.startswith("."):
                    entry = TarEntry(member.name, member.offset_data, member.size)
                    samples.setdefault(_sample_key(member.name), []).append(entry)
                    check_count(len(samples), file)
            # tarfile takes a cut between two members, or a damaged header, for the end.
            raw.seek(tar.offset)
            if raw.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short or damaged")
            for key in list(samples):
                _read_sample(raw, samples.pop(key), file, name, builder)
    except tarfile.TarError as error:
        advice = "Unpack it, or copy it again: shards must be whole, uncompressed tar files."
        raise NovadistError(f"{file} cannot be read as a shard ({error}). {advice}") from error
    listing = builder.finish()
    listing.notes.clear()  # unused fields are normal in shards, and not a sign of a typing error
    return listing


def _sample_key(name: str) -> str:
    """WebDataset's key ends at the first dot. Numbers after a dot stay in ours, or `a.1` and `a.2` would merge."""
    folder, _, base = name.rpartition("/")
    first, *rest = base.split(".")
    middle = list(itertools.dropwhile(lambda part: part.lower() in {"audio", "meta", *FIELD_SUFFIXES}, rest[-2::-1]))
    return "/".join([folder, first, *middle])


def _read_sample(raw: IO[bytes], members: list[TarEntry], file: Path, name: str, builder: ListingBuilder) -> None:
    cells: dict[str, Any] = {}
    problem = None
    for member in members:
        field = member.name.lower().removesuffix(".txt").rpartition(".")[2]
        if field == "json" or field in FIELD_SUFFIXES:
            raw.seek(member.offset)
            try:
                text = raw.read(min(member.size, MAX_FIELD_BYTES)).decode("utf-8-sig")
                cells.update(json.loads(text).items() if field == "json" else {field: text})
            except (ValueError, AttributeError, RecursionError):
                problem = f"its fields cannot be read ({member.name})"
    row = Row(cells, f"{name}/{members[0].name}")
    audio = [member for member in members if is_audio(Path(member.name))]
    if not audio:
        builder.add(Record(row.location, str(file), problem="the sample has no audio file"), Row({}, row.location))
    for member in audio:
        extract = Member(member.offset, member.size)
        builder.add(Record(f"{name}/{member.name}", str(file), extract=extract, problem=problem), row)
