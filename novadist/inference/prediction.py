"""Predictions for recordings of any length, as a whole or along a timeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np
import torch

from novadist.audio.frames import decibels
from novadist.audio.segments import INAUDIBLE_DB, QUIET_DB, SAMPLE_RATE, SEGMENT_SECONDS, STEADY_DB
from novadist.audio.utterances import UTTERANCE_SECONDS, Cutting, Stretch
from novadist.data.prefetching import prefetched
from novadist.errors import NovadistError
from novadist.inference.cached import Clip
from novadist.inference.recogniser import ClipOutput, Recogniser
from novadist.inference.recordings import Recording

SILENCE = "silence"
NON_SPEECH = "non-speech"
DEFAULT_WINDOW_SECONDS = UTTERANCE_SECONDS
# Shorter gaps are the pauses of ordinary speech, and get no row.
MIN_SILENCE_SECONDS = 0.5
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
    """A stretch of a recording, or the error that ended it."""

    number: int
    """Of the recording."""
    recording: Recording
    """With the stretch's channel."""
    start: float = 0.0
    end: float = 0.0
    non_speech: bool = False
    error: str | None = None


# Silence, non-speech and errors have no audio, and so no output.
PartAudio = Iterator[tuple[_Part, Clip | None]]
PartOutputs = Iterator[tuple[_Part, ClipOutput | None]]


def predict(
    model: Recogniser,
    recordings: Iterable[Recording],
    domain: int,
    detect_voice: bool = True,
    mix_channels: bool = False,
) -> Iterator[Prediction | Failure]:
    """A row for each recording, or for each of its channels if they hold different voices."""
    cutting = Cutting(SEGMENT_SECONDS, detect_voice, mix_channels)
    for recording, parts in _outputs_by_channel(model, recordings, domain, cutting):
        yield _average(model, recording, parts)


def _average(model: Recogniser, recording: Recording, parts: PartOutputs) -> Prediction | Failure:
    """The mean of the utterances' probabilities, weighted by their durations."""
    total, tokens = np.zeros(len(model.classes)), []
    longest, longest_seconds, non_speech = None, 0.0, False
    for part, output in parts:
        if part.error:
            return Failure(recording.path, part.error)
        non_speech |= part.non_speech
        if output:
            seconds = part.end - part.start
            total += seconds * output.probabilities
            tokens += output.tokens
            if longest is None or seconds > longest_seconds:
                longest, longest_seconds = output, seconds
    start, end = recording.span or (None, None)
    if longest is None:
        return _empty_row(recording, NON_SPEECH if non_speech else SILENCE, start, end)
    return emotion_row(model, recording, longest._replace(probabilities=total / total.sum(), tokens=tokens), start, end)


def timeline(
    model: Recogniser,
    recordings: Iterable[Recording],
    domain: int,
    window: float | None = None,
    detect_voice: bool = True,
    mix_channels: bool = False,
) -> Iterator[Prediction | Failure]:
    """Utterances of up to `window` seconds, and what lies between them, one channel after another.

    Rows come as they are found, so memory stays bounded.
    """
    window = DEFAULT_WINDOW_SECONDS if window is None else window
    if not 1 <= window <= SEGMENT_SECONDS:
        raise NovadistError(f"A timeline's window is 1 to {SEGMENT_SECONDS:g} seconds, not {window:g}.")
    for recording, parts in _outputs_by_channel(model, recordings, domain, Cutting(window, detect_voice, mix_channels)):
        quiet_since = reached = recording.span[0] if recording.span else 0.0
        has_sound = False
        for part, output in parts:
            if part.error:
                yield Failure(recording.path, part.error)
                break
            if output or part.non_speech:
                if part.start - quiet_since >= MIN_SILENCE_SECONDS:
                    yield _empty_row(recording, SILENCE, quiet_since, part.start)
                span = part.start, part.end
                yield (
                    emotion_row(model, recording, output, *span) if output else _empty_row(recording, NON_SPEECH, *span)
                )
                quiet_since, has_sound = part.end, True
            reached = part.end
        else:
            if reached - quiet_since >= MIN_SILENCE_SECONDS or not has_sound:
                yield _empty_row(recording, SILENCE, quiet_since, reached)


def _empty_row(recording: Recording, label: str, start: float | None, end: float | None) -> Prediction:
    return Prediction(recording.path, label, {}, start, end, channel=recording.channel)


def emotion_row(
    model: Recogniser, recording: Recording, output: ClipOutput, start: float | None, end: float | None
) -> Prediction:
    label = model.classes[int(output.probabilities.argmax())]
    probabilities = dict(zip(model.classes, output.probabilities.tolist(), strict=True))
    extras = output.embedding.tolist(), output.intensity, output.tokens
    return Prediction(recording.path, label, probabilities, start, end, *extras, recording.channel)


def _outputs_by_channel(
    model: Recogniser, recordings: Iterable[Recording], domain: int, cutting: Cutting
) -> Iterator[tuple[Recording, PartOutputs]]:
    """Batches run across recordings, so read one channel's parts before taking the next."""
    # Recordings are opened in order, as a Parquet file needs, and their first parts are decoded in parallel.
    opened = (_open(_Part(number, recording), cutting) for number, recording in enumerate(recordings))
    threads = min(MAX_DECODING_THREADS, torch.get_num_threads())
    audio = chain.from_iterable(prefetched(_decode_ahead, opened, 4 * threads, threads))
    outputs = model.stream_with_gaps(audio, domain)
    for _, parts in groupby(outputs, key=lambda pair: (pair[0].number, pair[0].recording.channel)):
        first = next(parts)
        yield first[0].recording, chain([first], parts)  # noqa: B031


def _open(part: _Part, cutting: Cutting) -> PartAudio:
    try:
        return _parts(part, part.recording.cut(cutting))
    except NovadistError as error:
        return iter([(part._replace(error=str(error)), None)])


def _parts(part: _Part, stretches: Iterator[Stretch]) -> PartAudio:
    try:
        for start, end, audio, channel, non_speech in stretches:
            recording = part.recording if channel is None else part.recording._replace(channel=channel)
            part = _Part(part.number, recording, start, end, non_speech)
            clip = recording.stored._replace(audio=audio) if recording.stored else audio
            yield part, clip if len(audio) and not _is_background(audio) else None
    except NovadistError as error:
        yield part._replace(error=str(error)), None


def _decode_ahead(parts: PartAudio) -> PartAudio:
    return chain(list(islice(parts, PARTS_AHEAD)), parts)


def _is_background(audio: np.ndarray) -> bool:
    """Whether a clip is inaudible, or quiet and steady. Quiet alone will not do: some real sobs peak at -60 dB."""
    length = SAMPLE_RATE // 20
    frames = audio[: len(audio) // length * length].reshape(-1, length)
    level = decibels(frames.var(axis=1)).max()
    if level >= QUIET_DB:
        return False
    # The difference between samples leaves out hum and rumble, whose level swings from frame to frame.
    hiss = decibels(np.diff(frames).var(axis=1))
    steady = len(frames) >= 10 and hiss.max() - np.percentile(hiss, 20) < STEADY_DB
    return bool(steady or level < INAUDIBLE_DB)
