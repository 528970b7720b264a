"""The part of an audio file that a manifest's row selects: its start, its end and its channel."""

import io
import itertools
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from novadist.data.index import EMPTY_CELLS, is_placeholder, plain_keyword
from novadist.errors import NovadistError
from novadist.preparation.sources.records import Listing, Record
from novadist.preparation.sources.rows import Row

SPAN_COLUMNS = frozenset({"start", "end", "start_sample", "end_sample"})
# A mark followed by three digits may also separate thousands.
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
CLOCK = re.compile(r"(?:(?:(\d+):)?(\d+):)?((?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)s?")

CHANNEL_NAMES = {"left": 0, "l": 0, "a": 0, "right": 1, "r": 1, "b": 1}
ALL_CHANNELS = frozenset({"mono", "stereo", "both", "all", "mix", "mixed", "average"})
CHANNEL_NUMBER = re.compile(r"(?:ch(?:an(?:nel)?)?[-_ ]?)?(\d{1,3})(?:[.,]0*)?")
MAX_FILES_PROBED = 20


class TimeParser:
    """Parses the times of one table. Whether `1,234` is ambiguous depends on all the others, so call `check` last."""

    def __init__(self) -> None:
        self._decimal_marks: set[str] = set()
        self._ambiguous: dict[str, str] = {}  # the message for the first ambiguous time, by its mark

    def learn_decimal_mark(self, text: str) -> None:
        if not MAYBE_THOUSANDS.fullmatch(text):
            self._decimal_marks.update(re.findall("[.,]", text)[-1:])

    def seconds(self, text: str, location: str) -> float:
        """From `75.5`, `75,5`, `1:15.5` or `0:01:15,5`."""
        number = re.sub(r"[\s']", "", text)
        if not MAYBE_THOUSANDS.fullmatch(number):
            self.learn_decimal_mark(text)
        elif number[-4] not in self._ambiguous:
            whole, mark, digits = number[:-4], number[-4], number[-3:]
            self._ambiguous[mark] = f"{location}: the time {text} could be {whole}.{digits} or {whole}{digits} seconds."
        if "," in number and "." in number:
            number = number.replace(min(".,", key=number.rfind), "")
        match = CLOCK.fullmatch(number.replace(",", "."))
        if match is None:
            advice = "Write seconds (75.5) or minutes and seconds (1:15.5)."
            raise NovadistError(f"{location}: {text!r} is not a time. {advice}")
        hours, minutes, seconds = (float(part or 0) for part in match.groups())
        return 3600 * hours + 60 * minutes + seconds

    def check(self) -> None:
        """Refuse `1,234` or `1.234` unless its mark is the table's only decimal mark, which by default is a point."""
        for mark, message in self._ambiguous.items():
            if (self._decimal_marks or {"."}) != {mark}:
                raise NovadistError(f"{message} Write all times with a decimal point and no thousands separator.")


def with_span(record: Record, row: Row, times: TimeParser) -> Record:
    """The record with the row's start and end, or with the reason why they cannot be used."""
    if not row.keys() & SPAN_COLUMNS:
        return record

    def parse(column: str) -> float | None:
        text = plain_keyword(row[column]) if row.get(column) else ""
        return None if text in EMPTY_CELLS or text == "none" else times.seconds(text, f"{row.location}, {column}")

    start, end = parse("start"), parse("end")
    if start is None and end is None and (row.get("start_sample") or row.get("end_sample")):
        if not (rate := _sample_rate(record.file)):
            return record._replace(problem="its span is in samples, and the file's sample rate cannot be read")
        start, end = (count and count / rate for count in (parse("start_sample"), parse("end_sample")))
    # A duration with no start only describes the file.
    if start is not None and end is None and (duration := parse("duration")) is not None:
        end = start + duration
    elif row.get("duration"):
        times.learn_decimal_mark(row["duration"])
    if end is not None and end <= (start or 0.0):
        return record._replace(problem=f"its end is not after its start ({start or 0:g} to {end:g} s)")
    return record._replace(start=start or 0.0, end=end) if start or end else record


def _sample_rate(file: str) -> int | None:
    import soundfile

    try:
        return int(soundfile.info(file).samplerate)
    except (soundfile.SoundFileError, OSError, ValueError, TypeError):
        return None


def parse_channel(text: str, location: str) -> tuple[int | None, bool]:
    """The channel, or None for all, and whether it was a number, which may count from 0 or from 1."""
    word = plain_keyword(text).strip("[]()'\" ")
    # Lhotse lists both channels of a stereo recording.
    if is_placeholder(word) or word in ALL_CHANNELS or re.fullmatch(r"0[, ]+1", word):
        return None, False
    if word in CHANNEL_NAMES:
        return CHANNEL_NAMES[word], False
    if number := CHANNEL_NUMBER.fullmatch(word):
        return int(number[1]), True
    raise NovadistError(
        f"{location}: {text[:80]!r} is not one channel. Write left, right or a number from 0, or leave the cell "
        "empty to mix them all. If the `channel` column means something else, rename it."
    )


def number_channels_from_zero(listing: Listing, source: object) -> None:
    """If no channel is 0, the files' channel counts decide whether the numbers start from 1."""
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
    for index, record in enumerate(listing.records):
        if record.channel is not None:
            listing.records[index] = record._replace(channel=record.channel - 1)


def _channel_counts(records: Iterable[Record]) -> set[int]:
    """How many channels the first few files have, in the track that will be decoded."""
    from novadist.audio.demuxing import open_demuxer  # FFmpeg is slow to import, and seldom needed here

    counts = set()
    distinct = (next(same) for _, same in itertools.groupby(records, lambda record: (record.file, record.extract)))
    for record in itertools.islice(distinct, MAX_FILES_PROBED):
        path = Path(record.file)
        if not path.is_file():  # opening a pipe would wait for ever
            continue
        with (
            suppress(OSError, NovadistError),  # it is reported when it is decoded
            io.BytesIO(record.extract(record.file)) if record.extract else path.open("rb") as file,
            open_demuxer(file, path) as demuxer,
        ):
            counts.add(demuxer.audio.codec_context.channels)
    return counts
