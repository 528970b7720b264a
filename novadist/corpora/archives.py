"""Sources that hold their audio inside: WebDataset shards and Parquet files. Nothing in them is run or unpickled."""

import itertools
import json
import tarfile
from pathlib import Path
from typing import IO, Any, NamedTuple

from novadist.corpora.files import is_audio
from novadist.corpora.manifest import COLUMNS, describe, read_manifest, unused_columns
from novadist.corpora.records import Listing, Record
from novadist.corpora.tables import make_row
from novadist.errors import NovadistError

MAX_FIELD_BYTES = 2**20
FIELD_SUFFIXES = {name for column in ("label", "speaker", "language") for name in (column, *COLUMNS[column])}


class Member(NamedTuple):
    """Where in a tar file one recording lies."""

    offset: int
    size: int

    def __call__(self, file: str) -> bytes:
        with Path(file).open("rb") as tar:
            tar.seek(self.offset)
            return tar.read(self.size)


def read_parquet(file: Path, name: str) -> Listing:
    """`name` is how the user knows the file."""
    # Imported here so that other sources do not wait for pyarrow.
    from novadist.corpora.parquet import Cell, audio_column, parquet_rows

    column = audio_column(file)
    if column is None:
        return read_manifest(file)
    rows = [make_row(cells, place, COLUMNS) for place, cells in parquet_rows(file)]
    records = [
        describe(Record(f"{name}/{number}/{row.get('path', '')}".rstrip("/"), str(file), extract=cell), row)
        for number, row in enumerate(rows)
        for cell in [Cell(column, number)]
    ]
    return Listing("parquet", records, unused_columns(key for row in rows for key in row))


def read_shard(file: Path, name: str) -> Listing:
    """A sample's fields come from KEY.json, and from text members such as KEY.cls and KEY.speaker."""
    try:
        with tarfile.open(file, "r:") as tar, file.open("rb") as raw:
            members = [member for member in tar if member.isfile() and not Path(member.name).name.startswith(".")]
            # tarfile takes a cut between two members, or a damaged header, for the end.
            raw.seek(tar.offset)
            if raw.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("it is cut short or damaged")
            samples: dict[str, list[tarfile.TarInfo]] = {}
            for member in members:
                samples.setdefault(_sample_key(member.name), []).append(member)
            records = [record for sample in samples.values() for record in _read_sample(raw, sample, file, name)]
    except tarfile.TarError as error:
        advice = "Unpack it, or copy it again: shards must be whole, uncompressed tar files."
        raise NovadistError(f"{file} cannot be read as a shard ({error}). {advice}") from error
    return Listing("webdataset", records)


def _sample_key(name: str) -> str:
    """WebDataset's key ends at the first dot. Numbers after a dot stay in ours, or `a.1` and `a.2` would merge."""
    folder, _, base = name.rpartition("/")
    first, *rest = base.split(".")
    middle = list(itertools.dropwhile(lambda part: part.lower() in {"audio", "meta", *FIELD_SUFFIXES}, rest[-2::-1]))
    return "/".join([folder, first, *middle])


def _read_sample(raw: IO[bytes], members: list[tarfile.TarInfo], file: Path, name: str) -> list[Record]:
    cells: dict[str, Any] = {}
    problem = None
    for member in members:
        field = member.name.lower().removesuffix(".txt").rpartition(".")[2]
        if field == "json" or field in FIELD_SUFFIXES:
            raw.seek(member.offset_data)
            try:
                text = raw.read(min(member.size, MAX_FIELD_BYTES)).decode("utf-8-sig")
                cells.update(json.loads(text) if field == "json" else {field: text})
            except (ValueError, TypeError, RecursionError):
                problem = f"its fields cannot be read ({member.name})"
    row = make_row(cells, name, COLUMNS)
    return [
        describe(Record(f"{name}/{shown}", str(file), extract=place, problem=problem), row)
        for member in members
        if is_audio(Path(member.name))
        for shown, place in [(ascii_safe(member.name), Member(member.offset_data, member.size))]
    ]


def ascii_safe(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()
