"""Predictions for recordings of any length."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from novadist.audio.segments import SEGMENT_SECONDS, Segment
from novadist.data.sampler import prefetched
from novadist.errors import NovadistError
from novadist.inference.listing import Recording
from novadist.inference.recogniser import ClipOutput, Recogniser
from novadist.inference.silence import is_background

SILENCE = "silence"
# More threads would only wait for the interpreter's lock.
MOST_DECODERS = 4
PIECES_AHEAD = 4


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    """One of the model's classes, or `silence`."""
    probabilities: dict[str, float]
    """By class. Empty for silence."""
    start: float | None = None
    """Seconds into the file, in a timeline or for a part of a file."""
    end: float | None = None
    embedding: list[float] = field(default_factory=list, repr=False)
    """The point in the Poincaré ball. Of a recording in several segments, the longest one's."""
    intensity: float | None = None
    """That point's distance from the origin, after the lens."""
    tokens: list[int] = field(default_factory=list, repr=False)
    """The codeword of each frame."""
    channel: int | None = None
    """Counted from 0, where a manifest names one."""


class Failure(NamedTuple):
    path: str
    reason: str


class _Piece(NamedTuple):
    number: int
    recording: Recording
    start: float = 0.0
    end: float = 0.0
    problem: str | None = None


Pieces = Iterator[tuple[_Piece, ClipOutput | None]]
Sounds = Iterator[tuple[_Piece, np.ndarray | None]]


def _sounds(whole: _Piece, segments: Iterator[Segment]) -> Sounds:
    try:
        for start, end, audio in segments:
            yield whole._replace(start=start, end=end), audio if len(audio) and not is_background(audio) else None
    except NovadistError as error:
        yield whole._replace(problem=str(error)), None


def _opened(whole: _Piece, longest: float) -> Sounds:
    """The first piece is empty, so that a recording with no sound in it still gets its row."""
    try:
        return chain([(whole, None)], _sounds(whole, whole.recording.segments(longest)))
    except NovadistError as error:
        return iter([(whole, None), (whole._replace(problem=str(error)), None)])


def _begun(sounds: Sounds) -> Sounds:
    return chain(list(islice(sounds, PIECES_AHEAD)), sounds)


def _pieces(recordings: Iterable[Recording], longest: float) -> Sounds:
    """Recordings are opened in order, as a Parquet file needs, and their beginnings decoded side by side."""
    opened = (_opened(_Piece(number, recording), longest) for number, recording in enumerate(recordings))
    threads = min(MOST_DECODERS, torch.get_num_threads())
    for sounds in prefetched(_begun, opened, 4 * threads, threads):
        yield from sounds


def silence(recording: Recording, start: float | None, end: float | None) -> Prediction:
    return Prediction(recording.path, SILENCE, {}, start, end, channel=recording.channel)


def named(
    model: Recogniser, recording: Recording, heard: ClipOutput, start: float | None, end: float | None
) -> Prediction:
    label = model.classes[int(heard.probabilities.argmax())]
    probabilities = dict(zip(model.classes, heard.probabilities.tolist(), strict=True))
    extras = heard.embedding.tolist(), heard.intensity, heard.tokens
    return Prediction(recording.path, label, probabilities, start, end, *extras, recording.channel)


def _whole(model: Recogniser, recording: Recording, pieces: Pieces) -> Prediction | Failure:
    """The mean of the segments' probabilities, weighted by their durations."""
    start, end = recording.span or (None, None)
    total, tokens, longest = np.zeros(len(model.classes)), [], None
    for piece, heard in pieces:
        if piece.problem:
            return Failure(recording.path, piece.problem)
        if heard:
            total += (piece.end - piece.start) * heard.probabilities
            tokens += heard.tokens
            if longest is None or piece.end - piece.start > longest[0]:
                longest = (piece.end - piece.start, heard)
    if longest is None:
        return silence(recording, start, end)
    together = longest[1]._replace(probabilities=total / total.sum(), tokens=tokens)
    return named(model, recording, together, start, end)


def heard_recordings(
    model: Recogniser, recordings: Iterable[Recording], domain: int, longest: float
) -> Iterator[tuple[Recording, Pieces]]:
    """Each recording with its pieces. Batches run across recordings, so read one's pieces before taking the next."""
    heard = model.stream_with_gaps(_pieces(recordings, longest), domain)
    for _, pieces in groupby(heard, key=lambda found: found[0].number):
        yield next(pieces)[0].recording, pieces  # noqa: B031 (the group is read once: its first, then the rest)


def predict(model: Recogniser, recordings: Iterable[Recording], domain: int) -> Iterator[Prediction | Failure]:
    for recording, pieces in heard_recordings(model, recordings, domain, SEGMENT_SECONDS):
        yield _whole(model, recording, pieces)
