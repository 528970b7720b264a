"""Telling the user what `prepare` skipped, cut or left out."""

from collections import Counter
from collections.abc import Set
from pathlib import Path

from novadist.errors import NovadistError
from novadist.preparation.conversion import NonSpeech
from novadist.preparation.inspection import duration_text
from novadist.preparation.sources.records import Record
from novadist.storage.files import atomic
from novadist.text import counted, tally, write_csv

SKIPPED_FILE = "skipped.csv"


def allowed_skips(records: int, max_skipped: float | None) -> float:
    if max_skipped is None:
        return max(records / 10, min(10, records / 2))
    return min(max_skipped * records, records - 1)


def report_skipped(
    out: Path,
    records: dict[int, Record],
    skipped: dict[int, str],
    non_speech: list[NonSpeech],
    max_skipped: float | None,
) -> Counter[str]:
    """Write skipped.csv, and count the reasons for unusable recordings. Fails if they are too many."""
    rows = [(records[n].path, records[n].start or None, records[n].end, skipped[n]) for n in sorted(skipped)]
    for number, start, end, channel in non_speech:
        reason = "non-speech" if channel is None else f"non-speech (channel {channel})"
        rows.append((records[number].path, round(start, 2), round(end, 2), reason))
    # With a byte-order mark, or Excel garbles names in other scripts.
    with atomic(out / SKIPPED_FILE) as draft, draft.open("w", encoding="utf-8-sig", newline="") as file:
        write_csv(file, ("path", "start", "end", "reason"), rows)
    reasons = Counter(reason.partition(" (")[0] for reason in skipped.values())
    if len(skipped) > allowed_skips(len(records), max_skipped):
        first = min(skipped)
        advice = "Mend them and run the command again"
        advice += "." if len(skipped) == len(records) else ", or add --max-skipped 1 to go on without them."
        raise NovadistError(
            f"{len(skipped):,} of {counted(len(records), 'recording')} cannot be used: {tally(reasons)}. The first is "
            f"{records[first].file or records[first].path!r}, and {out / SKIPPED_FILE} lists them all. {advice}"
        )
    return reasons


def cutting_notes(
    out: Path, clips: Counter[tuple[int, int | None]], raw: Set[int], non_speech: list[NonSpeech], longest: float
) -> list[str]:
    """`clips` are counted by record and channel. The `raw` records were searched for voice."""
    notes = []
    searched = Counter(number for number, channel in clips.elements() if number in raw)
    vouched = Counter(number for number, channel in clips.elements() if number not in raw)
    if vouched.total() > len(vouched):
        notes.append(
            f"Recordings over {longest:g} s were cut at pauses: {counted(len(vouched), 'recording')} gave "
            f"{vouched.total():,} clips. Any music or noise in them was kept; --detect-voice leaves it out."
        )
    if searched.total() > len(searched):
        notes.append(f"Cut {counted(len(searched), 'recording')} at pauses into {searched.total():,} utterances.")
    sides = {*clips, *((number, channel) for number, _, _, channel in non_speech)}
    if apart := sum(count > 1 for count in Counter(number for number, _ in sides).values()):
        notes.append(
            f"Kept the channels of {counted(apart, 'recording')} apart, as the sides of a call. "
            "--mix-channels mixes them."
        )
    if non_speech:
        seconds = sum(end - start for _, start, end, _ in non_speech)
        voiceless = {number for number, *_ in non_speech} - searched.keys()
        whole = f", which is all that {counted(len(voiceless), 'recording')} held" if voiceless else ""
        notes.append(
            f"Left out {duration_text(seconds)} of non-speech (music, tones or noise){whole}. "
            f"{out / SKIPPED_FILE} lists it, and --no-detect-voice keeps it."
        )
    return notes
