"""Predictions along a recording, with its silences between them."""

from collections.abc import Iterable, Iterator

from novadist.audio.segments import SEGMENT_SECONDS
from novadist.errors import NovadistError
from novadist.inference.listing import Recording
from novadist.inference.prediction import Failure, Prediction, heard_recordings, named, silence
from novadist.inference.recogniser import Recogniser

# About one sentence, as in the corpora that models learn from.
USUAL_WINDOW = 4.0
# Shorter gaps are the pauses of ordinary speech, and get no row.
SHORTEST_SILENCE = 0.5


def timeline(
    model: Recogniser, recordings: Iterable[Recording], domain: int, window: float | None = None
) -> Iterator[Prediction | Failure]:
    """Windows of up to `window` seconds, cut at pauses. Rows come as they are found, so memory stays bounded."""
    window = USUAL_WINDOW if window is None else window
    if not 1 <= window <= SEGMENT_SECONDS:
        raise NovadistError(f"A timeline's window is 1 to {SEGMENT_SECONDS:g} seconds, not {window:g}.")
    for recording, pieces in heard_recordings(model, recordings, domain, window):
        quiet_since = reached = recording.span[0] if recording.span else 0.0
        sounded = False
        for piece, heard in pieces:
            if piece.problem:
                yield Failure(recording.path, piece.problem)
                break
            if heard:
                if piece.start - quiet_since >= SHORTEST_SILENCE:
                    yield silence(recording, quiet_since, piece.start)
                yield named(model, recording, heard, piece.start, piece.end)
                quiet_since, sounded = piece.end, True
            reached = piece.end
        else:
            if reached - quiet_since >= SHORTEST_SILENCE or not sounded:
                yield silence(recording, quiet_since, reached)
