"""A recording as a small MP3 file. Every browser plays that and seeks in it, as they do not in GSM or G.729."""

from collections.abc import Iterator
from typing import IO

import numpy as np
from soundfile import SoundFile

from novadist.audio.blocks import SAMPLE_RATE
from novadist.inference.recordings import Recording

# 24 kbit/s. A constant rate lets a browser work out exactly where a time lies.
ENCODING = {"format": "MP3", "bitrate_mode": "CONSTANT", "compression_level": 0.9}
# A segment loses the edges that are far under its own peak. Short ones keep a faint voice beside a loud one.
SEGMENT_SECONDS = 4.0


def write_mp3(file: IO[bytes], recording: Recording) -> None:
    """Mono, from the start of the recording's span, in bounded memory."""
    with SoundFile(file, "w", SAMPLE_RATE, 1, **ENCODING) as mp3:
        for chunk in _samples(recording):
            mp3.write(chunk)


def _samples(recording: Recording) -> Iterator[np.ndarray]:
    """The segments at their times, with silence between them."""
    position = round(recording.span[0] * SAMPLE_RATE) if recording.span else 0
    for start, _, audio in recording.segments(SEGMENT_SECONDS):
        first = round(start * SAMPLE_RATE)
        for at in range(position, first, SAMPLE_RATE):
            yield np.zeros(min(SAMPLE_RATE, first - at), np.float32)
        yield audio
        position = first + len(audio)
