"""The records that every reader of a source returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from novadist.errors import NovadistError

# Each record takes some hundred bytes for as long as a command runs.
MAX_RECORDS = 2_000_000


def check_count(count: int, source: object) -> None:
    if count > MAX_RECORDS:
        raise NovadistError(f"{source} is over the limit of {MAX_RECORDS:,} rows or recordings. Divide it into parts.")


class Record(NamedTuple):
    """One recording, or a span of one, with its metadata.

    An interrupted `prepare` continues only if each record's repr is unchanged, so keep the fields' names and order.
    """

    path: str
    """The name shown to the user."""
    file: str
    """The file on disk that holds it."""
    label: str | None = None
    speaker: str | None = None
    language: str | None = None
    start: float = 0.0
    end: float | None = None
    extract: Callable[[str], bytes] | None = None
    """Reads the audio from `file`, if that is an archive. It can be pickled, and its repr is stable."""
    problem: str | None = None
    """Why it must be skipped, if that is known before decoding."""
    channel: int | None = None
    """The one channel to read, counted from 0. None reads them all."""
    split: str | None = None
    """The source's own split. Like the label and the speaker, it is spelled as in the source."""
    mix_channels: bool = False
    """Whether those that are read are mixed even if their voices differ, as a manifest's `channel` column asks."""


@dataclass
class Listing:
    """The records of a source, in an order that does not depend on their labels."""

    kind: str
    """A corpus's name, or `manifest`, `parquet`, `webdataset`, `folders` or `unlabelled`."""
    records: list[Record]
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the source was read."""
    warnings: list[str] = field(default_factory=list)
    """Guesses about which audio is meant. Every command that reads the audio must show them."""
    has_channel_numbers: bool = False
    """Whether channels were given as numbers, which may count from 1."""
