"""What every reader of a folder or manifest returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from novadist.errors import NovadistError

# Each record takes some hundred bytes for as long as a command runs.
MAX_RECORDS = 2_000_000


class NoColumnError(NovadistError):
    """The file lacks a column that is needed, so it may be some other kind of table."""


def check_count(count: int, source: object) -> None:
    if count > MAX_RECORDS:
        raise NovadistError(f"{source} is over the limit of {MAX_RECORDS:,} rows or recordings. Divide it into parts.")


class Record(NamedTuple):
    """One recording, or a span of one, and what is known about it."""

    path: str
    """The name by which the user knows it."""
    file: str
    """The file on disk that holds it."""
    label: str | None = None
    speaker: str | None = None
    language: str | None = None
    start: float = 0.0
    end: float | None = None
    extract: Callable[[str], bytes] | None = None
    """Takes the audio out of `file`, where that is an archive. It can be pickled, and its repr is stable."""
    problem: str | None = None
    """Why it must be skipped, where the reader can already tell."""
    channel: int | None = None
    """The one channel to read, counted from 0. None mixes them all."""
    split: str | None = None
    """Its part in the source's own division. Like the label and the speaker, it is as the source writes it."""


@dataclass
class Listing:
    """The records of a source, in an order that does not depend on their labels."""

    kind: str
    """The corpus's name, or the form of a user's own data."""
    records: list[Record]
    notes: list[str] = field(default_factory=list)
    """What the user should know about how the source was read."""
    warnings: list[str] = field(default_factory=list)
    """Choices of which audio is meant, which every command that reads the audio must show."""
    has_channel_numbers: bool = False
    """Whether channels were given as numbers, which may count from 1."""

    def add(self, record: Record) -> None:
        self.records.append(record)
        check_count(len(self.records), "The source")
