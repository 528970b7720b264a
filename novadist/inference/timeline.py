"""Predictions along a recording, with its silences between them."""

from collections.abc import Iterable, Iterator

from novadist.audio.segments import SEGMENT_SECONDS
from novadist.errors import NovadistError
from novadist.inference.listing import Recording
from novadist.inference.prediction import Failure, Prediction, emotion_row, outputs_by_recording, silence_row
from novadist.inference.recogniser import Recogniser

# About one sentence, as in the corpora that models learn from.
DEFAULT_WINDOW_SECONDS = 4.0
# Shorter gaps are the pauses of ordinary speech, and get no row.
MIN_SILENCE_SECONDS = 0.5


def timeline(
    model: Recogniser, recordings: Iterable[Recording], domain: int, window: float | None = None
) -> Iterator[Prediction | Failure]:
    """Windows of up to `window` seconds, cut at pauses. Rows come as they are found, so memory stays bounded."""
    window = DEFAULT_WINDOW_SECONDS if window is None else window
    if not 1 <= window <= SEGMENT_SECONDS:
        raise NovadistError(f"A timeline's window is 1 to {SEGMENT_SECONDS:g} seconds, not {window:g}.")
    for recording, parts in outputs_by_recording(model, recordings, domain, window):
        quiet_since = reached = recording.span[0] if recording.span else 0.0
        has_sound = False
        for part, output in parts:
            if part.error:
                yield Failure(recording.path, part.error)
                break
            if output:
                if part.start - quiet_since >= MIN_SILENCE_SECONDS:
                    yield silence_row(recording, quiet_since, part.start)
                yield emotion_row(model, recording, output, part.start, part.end)
                quiet_since, has_sound = part.end, True
            reached = part.end
        else:
            if reached - quiet_since >= MIN_SILENCE_SECONDS or not has_sound:
                yield silence_row(recording, quiet_since, reached)
