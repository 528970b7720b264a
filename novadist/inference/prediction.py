"""Predictions for recordings of any length, as a whole or along a timeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from novadist.audio.segments import SAMPLE_RATE, SEGMENT_SECONDS, Segment
from novadist.data.sampler import prefetched
from novadist.errors import NovadistError
from novadist.inference.recogniser import ClipOutput, Recogniser
from novadist.inference.recordings import Recording

SILENCE = "silence"
NON_SPEECH = "non-speech"
INAUDIBLE_DB, QUIET_DB, STEADY_DB = -72, -40, 6
# More threads would only wait for the interpreter's lock.
MAX_DECODING_THREADS = 4
PARTS_AHEAD = 4


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    """One of the model's classes, `silence`, or `non-speech` for music, tones and noise."""
    probabilities: dict[str, float]
    """By class. Empty for silence and non-speech."""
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
    """Counted from 0, where the channels hold different voices or a manifest picks one."""


class Failure(NamedTuple):
    path: str
    reason: str


class _Part(NamedTuple):
    """A segment of a recording, or the error that ended it."""

    number: int
    """Of the recording."""
    recording: Recording
    start: float = 0.0
    end: float = 0.0
    error: str | None = None


# Silence and errors have no audio, and so no output.
PartAudio = Iterator[tuple[_Part, np.ndarray | None]]
PartOutputs = Iterator[tuple[_Part, ClipOutput | None]]


def predict(model: Recogniser, recordings: Iterable[Recording], domain: int) -> Iterator[Prediction | Failure]:
    for recording, parts in outputs_by_recording(model, recordings, domain, SEGMENT_SECONDS):
        yield _average(model, recording, parts)


def _average(model: Recogniser, recording: Recording, parts: PartOutputs) -> Prediction | Failure:
    """The mean of the segments' probabilities, weighted by their durations."""
    total, tokens = np.zeros(len(model.classes)), []
    longest, longest_seconds = None, 0.0
    for part, output in parts:
        if part.error:
            return Failure(recording.path, part.error)
        if output:
            seconds = part.end - part.start
            total += seconds * output.probabilities
            tokens += output.tokens
            if longest is None or seconds > longest_seconds:
                longest, longest_seconds = output, seconds
    start, end = recording.span or (None, None)
    if longest is None:
        return silence_row(recording, start, end)
    return emotion_row(model, recording, longest._replace(probabilities=total / total.sum(), tokens=tokens), start, end)


def silence_row(recording: Recording, start: float | None, end: float | None) -> Prediction:
    return Prediction(recording.path, SILENCE, {}, start, end, channel=recording.channel)


def emotion_row(
    model: Recogniser, recording: Recording, output: ClipOutput, start: float | None, end: float | None
) -> Prediction:
    label = model.classes[int(output.probabilities.argmax())]
    probabilities = dict(zip(model.classes, output.probabilities.tolist(), strict=True))
    extras = output.embedding.tolist(), output.intensity, output.tokens
    return Prediction(recording.path, label, probabilities, start, end, *extras, recording.channel)


def outputs_by_recording(
    model: Recogniser, recordings: Iterable[Recording], domain: int, longest: float
) -> Iterator[tuple[Recording, PartOutputs]]:
    """Batches run across recordings, so read one recording's parts before taking the next."""
    # Recordings are opened in order, as a Parquet file needs, and their first parts are decoded in parallel.
    opened = (_open(_Part(number, recording), longest) for number, recording in enumerate(recordings))
    threads = min(MAX_DECODING_THREADS, torch.get_num_threads())
    audio = chain.from_iterable(prefetched(_decode_ahead, opened, 4 * threads, threads))
    for _, parts in groupby(model.stream_with_gaps(audio, domain), key=lambda pair: pair[0].number):
        yield next(parts)[0].recording, parts  # noqa: B031 (the group is read once: its first, then the rest)


def _open(first: _Part, longest: float) -> PartAudio:
    """The first part is empty, so that a recording with no sound in it still gets its row."""
    try:
        return chain([(first, None)], _parts(first, first.recording.segments(longest)))
    except NovadistError as error:
        return iter([(first, None), (first._replace(error=str(error)), None)])


def _parts(first: _Part, segments: Iterator[Segment]) -> PartAudio:
    try:
        for start, end, audio in segments:
            yield first._replace(start=start, end=end), audio if len(audio) and not _is_background(audio) else None
    except NovadistError as error:
        yield first._replace(error=str(error)), None


def _decode_ahead(parts: PartAudio) -> PartAudio:
    return chain(list(islice(parts, PARTS_AHEAD)), parts)


def _is_background(audio: np.ndarray) -> bool:
    """Whether a clip is inaudible, or quiet and steady. Quiet alone will not do: some real sobs peak at -60 dB."""
    length = SAMPLE_RATE // 20
    frames = audio[: len(audio) // length * length].reshape(-1, length)
    level = _decibels(frames).max()
    if level >= QUIET_DB:
        return False
    # The difference between samples leaves out hum and rumble, whose level swings from frame to frame.
    hiss = _decibels(np.diff(frames))
    steady = len(frames) >= 10 and hiss.max() - np.percentile(hiss, 20) < STEADY_DB
    return bool(steady or level < INAUDIBLE_DB)


def _decibels(frames: np.ndarray) -> np.ndarray:
    return 10 * np.log10(frames.var(axis=1) + 1e-12)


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
