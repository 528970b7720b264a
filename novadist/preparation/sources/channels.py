"""Which channel of its file a row of a manifest means."""

import io
import itertools
import re
from collections.abc import Iterable
from pathlib import Path

from novadist.errors import NovadistError
from novadist.preparation.labels import is_placeholder, plain_keyword
from novadist.preparation.sources.records import Listing, Record

SIDES = {"left": 0, "l": 0, "a": 0, "right": 1, "r": 1, "b": 1}
ALL_CHANNELS = frozenset({"mono", "stereo", "both", "all", "mix", "mixed", "average"})
NUMBER = re.compile(r"(?:ch(?:an(?:nel)?)?[-_ ]?)?(\d{1,3})(?:[.,]0*)?")
FILES_OPENED = 20


def parse_channel(text: str, place: str) -> tuple[int | None, bool]:
    """The channel, or None for all, and whether it was a number, which may count from 0 or from 1."""
    word = plain_keyword(text).strip("[]()'\" ")
    # Lhotse lists both channels of a stereo recording.
    if is_placeholder(word) or word in ALL_CHANNELS or re.fullmatch(r"0[, ]+1", word):
        return None, False
    if word in SIDES:
        return SIDES[word], False
    if number := NUMBER.fullmatch(word):
        return int(number[1]), True
    raise NovadistError(
        f"{place}: {text[:80]!r} is not one channel. Write left, right or a number from 0, or leave the cell empty to "
        "mix them all. If the `channel` column means something else, rename it."
    )


def settle_numbering(listing: Listing, source: object) -> None:
    """Make channel numbers count from 0. Where none is 0, the files' own channels show how they were meant."""
    numbers = {record.channel for record in listing.records if record.channel is not None}
    if not numbers or 0 in numbers:
        return
    counts = {n: _channel_counts(record for record in listing.records if record.channel == n) for n in numbers}
    highest = max(numbers)
    if highest not in counts[highest]:
        listing.warnings.append(
            f"No channel in {source} is 0. They were counted from 0 all the same, so channel 1 is the right one. "
            "If they count from 1, write left and right instead."
        )
        return
    if highest > 1 and all(found <= {number} for number, found in counts.items()):
        raise NovadistError(
            f"In {source}, channel {highest} may be the last channel of its file, or how many it has. Write left, "
            "right or a number from 0, or remove the `channel` column to mix them all."
        )
    listing.warnings.append(f"The channels in {source} were counted from 1, as its files show: 1 is the first.")
    for place, record in enumerate(listing.records):
        if record.channel is not None:
            listing.records[place] = record._replace(channel=record.channel - 1)


def _channel_counts(records: Iterable[Record]) -> set[int]:
    """How many channels the first few files have."""
    import av

    counts = set()
    different = (next(same) for _, same in itertools.groupby(records, lambda record: (record.file, record.extract)))
    for record in itertools.islice(different, FILES_OPENED):
        if not record.extract and not Path(record.file).is_file():  # opening a pipe would wait for ever
            continue
        try:
            # An open file with no protocols, so that neither its name nor its content can point FFmpeg elsewhere.
            with (
                io.BytesIO(record.extract(record.file)) if record.extract else Path(record.file).open("rb") as file,
                av.open(file, "r", container_options={"protocol_whitelist": "none"}, metadata_errors="ignore") as media,
            ):
                counts |= {stream.codec_context.channels for stream in media.streams.audio[:1] if stream.codec_context}
        except (av.FFmpegError, OSError, NovadistError):
            continue  # it is reported when it is decoded
    return counts
