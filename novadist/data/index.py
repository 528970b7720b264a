"""index.parquet: one row for each clip of a dataset."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Set
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from novadist.errors import NovadistError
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

# What R, pandas, databases, spreadsheets and people write in an empty cell.
EMPTY_CELLS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "\\n", "-", "–", "—"})
NO_LABEL = EMPTY_CELLS | {"?", "unlabelled", "unlabeled"}
# Other ways to say "not known". As labels, some of them may be classes.
UNKNOWN = frozenset(
    {"none", "nil", "unknown", "unk", "<unk>", "undefined", "unspecified", "missing", "not known", "not available"}
    | {"n.a", "--", "---", "??", "???", "(null)", "(blank)", "<null>"}
)
NOBODY = frozenset({"-1", "unknown speaker", "unknown_speaker", "speaker_unknown", "unidentified", "anonymous"})
# Initials, and given names.
_NAME_PATTERNS = (r"[A-Z]{2,3}", r"[a-z]{2}", r"[A-Z]\.[A-Z]\.?", r"[A-Z][a-z]+")


def fingerprint(checksums: Iterable[str]) -> str:
    """Identifies the clips' audio and their order, and nothing else."""
    digest = hashlib.sha256()
    for checksum in checksums:
        digest.update(checksum.encode())
    return digest.hexdigest()[:32]


def write_index(folder: Path, index: pa.Table) -> None:
    with atomic(folder / INDEX_FILE) as draft:
        pq.write_table(index, draft, compression="zstd", write_page_checksum=True)


def read_index(folder: AnyPath, clips: int, columns: list[str] | None = None) -> pa.Table:
    path = folder / INDEX_FILE
    try:
        with on_disk(path) as copy, pq.ParquetFile(copy, page_checksum_verification=True) as file:
            index = file.read(columns, use_threads=False)
        pa.default_memory_pool().release_unused()  # decoding takes more than the table does
        if not columns and "channel" not in index.column_names:  # it is optional
            index = index.append_column("channel", pa.nulls(len(index), pa.int64()))
        if len(index) != clips or not set(columns or SCHEMA.names) <= set(index.column_names):
            raise ValueError("it does not match dataset.json")
    except (pa.ArrowException, OSError, ValueError) as error:
        raise NovadistError(f"{path} is missing or damaged ({error}). Copy or prepare the dataset again.") from error
    return index if columns else _without_placeholders(index)


def _without_placeholders(index: pa.Table) -> pa.Table:
    """An index of version 1 may hold a speaker such as `NA`, who is nobody."""
    speakers = index["speaker"]
    if not (nobody := no_speaker(set(speakers.drop_null().unique().to_pylist()))):
        return index
    known = pc.if_else(pc.is_in(speakers, pa.array(sorted(nobody))), None, speakers)
    return index.set_column(index.column_names.index("speaker"), "speaker", known)


def plain_keyword(text: str) -> str:
    """Without the differences of case, width, spacing and a final full stop that typing leaves."""
    return " ".join(unicodedata.normalize("NFKC", text).lower().split()).rstrip(". ")


def is_placeholder(text: str) -> bool:
    """Whether a cell only says that its value is not known."""
    word = plain_keyword(text)
    return word in NO_LABEL or word in UNKNOWN


def no_speaker(names: Set[str]) -> set[str]:
    """Those of a source's speakers that mean "not known". `NA` among initials is a person, and `Nan` among names."""
    unknown = {name for name in names if is_placeholder(name) or plain_keyword(name) in NOBODY}
    people = names - unknown
    return {name for name in unknown if not _looks_like(name, people)}


def _looks_like(name: str, people: Set[str]) -> bool:
    if not people or name.lower().replace(".", "") not in ("na", "nan", "nil"):
        return False
    return any(all(re.fullmatch(pattern, each) for each in (name, *people)) for pattern in _NAME_PATTERNS)
