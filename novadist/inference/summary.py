"""The minutes of each emotion in each channel of a recording."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from novadist.inference.prediction import NON_SPEECH, SILENCE
from novadist.inference.timelines import Timeline
from novadist.inference.unsure import UNSURE

# A model's own class of one of these names means the same, and shares its column.
NO_EMOTION = (UNSURE, NON_SPEECH, SILENCE)
CAUTION = "These are a model's guesses at how voices sound, not at what people feel. Listen before you rely on them."
ONLY_CLIPS = "Only the listed clips are counted, and not the time between them."
# To 6 ms, so that a short clip keeps its length.
STORED_DIGITS = 4


@dataclass(frozen=True)
class Summary:
    path: str
    channel: int
    """From 0, which is also that of mono or mixed audio."""
    main_emotion: str | None
    """The class with the most minutes, or `unsure` if that has more. None if there is no voice."""
    minutes: dict[str, float]
    """Of each class, `unsure`, `non-speech` and `silence`. They add up to the total."""
    total_minutes: float
    """The recording's length, or that of the parts which a manifest or a dataset holds."""

    def rounded(self, digits: int = STORED_DIGITS) -> "Summary":
        """The largest remainders are rounded up, so that the minutes still add up."""
        scale = 10**digits
        total = round(self.total_minutes * scale)
        units = {label: int(minutes * scale) for label, minutes in self.minutes.items()}
        by_remainder = sorted(units, key=lambda label: units[label] - self.minutes[label] * scale)
        for label in by_remainder[: total - sum(units.values())]:
            units[label] += 1
        minutes = {label: count / scale for label, count in units.items()}
        return replace(self, minutes=minutes, total_minutes=total / scale)


def summary_labels(classes: Sequence[str]) -> list[str]:
    return [*(name for name in classes if name not in NO_EMOTION), *NO_EMOTION]


def summarise(timeline: Timeline, classes: Sequence[str]) -> list[Summary]:
    """One for each channel. Pauses too short for a row of their own count as silence."""
    summaries, labels = [], summary_labels(classes)
    for channel, lane in timeline.lanes().items():
        parts = (timeline.parts[number] for number in {number for number, _ in lane})
        total = _seconds((part.start, part.end, "") for part in parts)[""]
        seconds = _seconds((row.start or 0.0, row.end or 0.0, row.label) for _, row in lane)
        seconds[SILENCE] += max(0.0, total - sum(seconds.values()))
        voices = [label for label in labels if seconds[label] and label not in (NON_SPEECH, SILENCE)]
        main = max(voices, key=seconds.__getitem__, default=None)
        summaries.append(Summary(timeline.path, channel, main, {n: seconds[n] / 60 for n in labels}, total / 60))
    return summaries


def _seconds(spans: Iterable[tuple[float, float, str]]) -> dict[str, float]:
    """By label. Where a manifest's spans overlap, the time counts once, for the earlier one."""
    seconds: dict[str, float] = defaultdict(float)
    reached = 0.0
    for start, end, label in sorted(spans):
        seconds[label] += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return seconds
