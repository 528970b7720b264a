"""A raw recording cut into utterances, the same for datasets, labelling and predictions.

One pass finds the voice, and keeps only a few bytes for each frame. Another reads the utterances out.
"""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from novadist.audio.blocks import SAMPLE_RATE, Block, Decoder
from novadist.audio.channels import separate_sides
from novadist.audio.decoding import select_channel
from novadist.audio.frames import FRAME_RATE, HOP, around, frames_in, runs
from novadist.audio.segments import (
    INAUDIBLE_DB,
    MIN_SAMPLES,
    QUIET_DB,
    STEADY_DB,
    Segment,
    resample,
    split,
    trimmed,
)
from novadist.audio.voice import Activity, activity_of

UTTERANCE_SECONDS = 8.0
"""The longest utterance. It is what training hears of a clip, by default."""
PAUSE = frames_in(0.4)
# Kept on either side of the voice, unless it is silent.
MARGIN = frames_in(0.2)
# Less voice than this joins a neighbour across a pause up to as long.
SCRAP = frames_in(1.0)
# A lone word or gasp has no neighbour, and is widened to this.
SHORTEST = frames_in(0.5)
# A short file is one clip, unless it has a pause this long, or as much non-speech.
INTERRUPTION = frames_in(1.5)
# Audio up to this many samples is decoded only once.
CACHED_SAMPLES = 2**22
NO_AUDIO = np.empty(0, np.float32)

Span = tuple[int, int]
"""In frames."""


class Cutting(NamedTuple):
    longest: float
    """The upper limit of a clip, in seconds."""
    detect_voice: bool = True
    """If not, all sound is taken for one voice, as in a labelled clip."""
    mix_channels: bool = False


class Stretch(NamedTuple):
    """An utterance, or non-speech, or the end of a channel. Only the first has audio. Silence lies between them."""

    start: float
    end: float
    audio: np.ndarray
    channel: int | None = None
    """From 0, if the channels hold different voices."""
    non_speech: bool = False


def cut_recording(decoder: Decoder, start: float, cutting: Cutting) -> Iterator[Stretch]:
    """A recording's stretches in order, one channel after another. Its audio begins at `start` seconds."""
    if not cutting.detect_voice:
        yield from (Stretch(*segment) for segment in split(decoder(), start, cutting.longest))
        return
    decoder = _Replay(decoder)
    sides = [] if cutting.mix_channels else separate_sides(decoder)
    for number, activity in enumerate(sides):
        stretches = _cut(partial(_one_channel, decoder, number), activity, start, cutting.longest)
        yield from (stretch._replace(channel=number) for stretch in stretches)
    if not sides:
        yield from _cut(decoder, activity_of(resample(decoder())), start, cutting.longest)


class _Replay:
    """A decoder that keeps a short recording's blocks for the next pass."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._blocks: list[Block] = []
        for block in decoder():
            self._blocks.append(block)
            if sum(samples.size for samples, _ in self._blocks) > CACHED_SAMPLES:
                self._blocks = []
                break

    def __call__(self) -> Iterator[Block]:
        return iter(self._blocks) if self._blocks else self._decoder()


def _one_channel(decoder: Decoder, number: int) -> Iterator[Block]:
    return (select_channel(block, number) for block in decoder())


def _cut(decoder: Decoder, activity: Activity, start: float, longest: float) -> Iterator[Stretch]:
    frames = len(activity.voice)
    spans = utterance_spans(activity, int(min(longest, UTTERANCE_SECONDS) * FRAME_RATE))
    others = _non_speech_spans(activity.level, spans)
    pauses = [after[0] - before[1] for before, after in pairwise(spans)]
    uninterrupted = max([*pauses, sum(last - first for first, last in others)]) < INTERRUPTION
    # The same samples as if it were labelled. `split` also refuses what is too short.
    if frames * HOP < MIN_SAMPLES + HOP or (spans and uninterrupted and frames - 1 < longest * FRAME_RATE):
        segments = list(split(decoder(), start, longest))
        if spans or not others:
            yield from (Stretch(*segment) for segment in segments)
            return
    reader = _Reader(resample(decoder()))
    for (first, last), is_voice in sorted([(span, True) for span in spans] + [(span, False) for span in others]):
        if not is_voice:
            yield Stretch(
                start + first / FRAME_RATE, start + reader.skip(last * HOP) / SAMPLE_RATE, NO_AUDIO, None, True
            )
        elif segment := _utterance(reader.read(first * HOP, last * HOP), start, first * HOP):
            yield Stretch(*segment)
    end = start + reader.skip(frames * HOP) / SAMPLE_RATE
    yield Stretch(end, end, NO_AUDIO)


def _utterance(audio: np.ndarray, start: float, position: int) -> Segment | None:
    return trimmed(audio, start, position, min(len(audio), SHORTEST * HOP)) if len(audio) >= MIN_SAMPLES else None


def utterance_spans(activity: Activity, longest: int) -> list[Span]:
    """Where the utterances lie. They cover all the voice, do not overlap, and have up to `longest` frames."""
    frames = len(activity.voice)
    spans = _without_scraps(runs(activity.voice, PAUSE))
    # Each may grow to the middle of the pause beside it.
    middles = [0, *((before[1] + after[0]) // 2 for before, after in pairwise(spans)), frames]
    level = around(activity.level, 2).mean(-1) - 20 * ~activity.voice if frames else activity.level
    found = []
    for (first, last), (low, high) in zip(spans, pairwise(middles), strict=False):
        margin = max(MARGIN, -((last - first - SHORTEST) // 2))
        first, last = max(low, min(first - margin, high - SHORTEST)), min(high, max(last + margin, low + SHORTEST))
        while last - first > longest:
            least = min(longest // 2, 2 * SCRAP)
            cut = first + least + int(level[first + least : min(first + longest, last - least) + 1].argmin())
            found.append((first, cut))
            first = cut
        found.append((first, last))
    return found


def _without_scraps(spans: list[Span]) -> list[Span]:
    """Each scrap joined to its nearer neighbour, if that is near enough."""
    joined: list[Span] = []
    for (first, last), after in zip(spans, [*(first for first, _ in spans[1:]), np.inf], strict=False):
        if joined and (pause := first - joined[-1][1]) <= SCRAP:
            follows_scrap = joined[-1][1] - joined[-1][0] < SCRAP
            if follows_scrap or (last - first < SCRAP and pause <= after - last):
                first = joined.pop()[0]
        joined.append((first, last))
    return joined


def _non_speech_spans(level: np.ndarray, utterances: list[Span]) -> list[Span]:
    """The sound between the utterances, without the short tails that they leave."""
    threshold = float(QUIET_DB)
    if len(level) and not utterances:  # with no voice to set the scale, faint sound counts too, unless it is steady
        threshold = np.clip(np.percentile(level, 20) + 2 * STEADY_DB, INAUDIBLE_DB, QUIET_DB)
    edges = [0, *(edge for span in utterances for edge in span), len(level)]
    found = []
    for low, high in zip(edges[::2], edges[1::2], strict=True):
        for first, last in runs(level[low:high] > threshold, SCRAP):
            is_tail = (first < MARGIN and low > 0) or (low + last > high - MARGIN and high < len(level))
            if last - first >= SHORTEST or not is_tail:
                found.append((low + first, low + last))
    return found


class _Reader:
    """Reads forwards in a stream of samples."""

    def __init__(self, chunks: Iterable[np.ndarray]) -> None:
        self._chunks, self._rest, self._position = iter(chunks), NO_AUDIO, 0

    def _until(self, position: int) -> Iterator[np.ndarray]:
        while self._position < position:
            if not len(self._rest):
                if (chunk := next(self._chunks, None)) is None:
                    return
                self._rest = chunk
            taken, self._rest = np.split(self._rest, [position - self._position])
            self._position += len(taken)
            yield taken

    def skip(self, position: int) -> int:
        """Returns the position reached, which falls short at the end of the stream."""
        for _ in self._until(position):
            pass
        return self._position

    def read(self, first: int, last: int) -> np.ndarray:
        self.skip(first)
        return np.concatenate([NO_AUDIO, *self._until(last)])
