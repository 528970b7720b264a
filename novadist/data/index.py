"""index.parquet: one row for each clip of a dataset."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from novadist.errors import NovadistError
from novadist.preparation.sources.speakers import no_speaker
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, on_disk

INDEX_FILE = "index.parquet"
SCHEMA = pa.schema(
    [
        ("key", pa.string()),
        ("path", pa.string()),
        ("start", pa.float64()),
        ("end", pa.float64()),
        ("samples", pa.int64()),
        ("label", pa.string()),
        ("speaker", pa.string()),
        ("language", pa.string()),
        ("split", pa.string()),
        ("checksum", pa.string()),
        ("shard", pa.string()),
        ("offset", pa.int64()),
        ("size", pa.int64()),
        ("channel", pa.int64()),
    ]
)


def fingerprint(checksums: Iterable[str]) -> str:
    """Identifies the clips' audio and their order, and nothing else."""
    digest = hashlib.sha256()
    for checksum in checksums:
        digest.update(checksum.encode())
    return digest.hexdigest()[:32]


def write_index(folder: Path, index: pa.Table) -> None:
    with atomic(folder / INDEX_FILE) as draft:
        pq.write_table(index, draft, compression="zstd", write_page_checksum=True)


def read_index(folder: AnyPath, clips: int) -> pa.Table:
    path = folder / INDEX_FILE
    try:
        with on_disk(path) as copy, pq.ParquetFile(copy, page_checksum_verification=True) as file:
            index = file.read()
        if "channel" not in index.column_names:  # it is optional
            index = index.append_column("channel", pa.nulls(len(index), pa.int64()))
        if len(index) != clips or not set(SCHEMA.names) <= set(index.column_names):
            raise ValueError("it does not match dataset.json")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise NovadistError(f"{path} is missing or damaged ({error}). Copy or prepare the dataset again.") from error
    return _without_placeholders(index)


def _without_placeholders(index: pa.Table) -> pa.Table:
    """An index of version 1 may hold a speaker such as `NA`, who is nobody."""
    speakers = index["speaker"]
    if not (nobody := no_speaker(set(speakers.drop_null().unique().to_pylist()))):
        return index
    known = pc.if_else(pc.is_in(speakers, pa.array(sorted(nobody))), None, speakers)
    return index.set_column(index.column_names.index("speaker"), "speaker", known)
