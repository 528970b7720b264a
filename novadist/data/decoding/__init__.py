"""Audio files as blocks of samples, with libsndfile where it is reliable and FFmpeg elsewhere."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from novadist.data.decoding.blocks import AudioError, Block, check_duration
from novadist.data.decoding.headers import Kind, examine
from novadist.data.decoding.sndfile import fits_one_block, open_sound, sndfile_blocks


def decode(
    source: Path | bytes, start: float = 0.0, end: float | None = None, channel: int | None = None
) -> Iterator[Block]:
    """The audio from `start` to `end` seconds, of one `channel` (from 0) or of all.

    The content decides the format, never the name.
    """
    try:
        with _open(source) as file:
            seconds = 0.0
            for block in _blocks(file, start, end):
                seconds += len(block.samples) / block.rate
                check_duration(seconds)
                yield block if channel is None else _one_channel(block, channel)
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror})") from error
    # Times rounded up may pass the end a little. Times in milliseconds pass it by far.
    if (start and not seconds) or (end is not None and start + seconds < end - 1):
        raise AudioError("its times pass the end of the recording (they must be in seconds)")


def _one_channel(block: Block, channel: int) -> Block:
    count = block.samples.shape[1]
    if not 0 <= channel < count:
        raise AudioError(f"no such channel (channel {channel} was asked for; it has {count}, counted from 0)")
    return Block(np.ascontiguousarray(block.samples[:, channel : channel + 1]), block.rate)


def _open(source: Path | bytes) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not source.is_file():  # opening a pipe would wait for ever
        raise AudioError("not a file" if source.exists() else "file not found")
    return source.open("rb", buffering=0)


def _blocks(file: IO[bytes], start: float, end: float | None) -> Iterator[Block]:
    kind = examine(file)
    # libsndfile would guess the length of an uncounted MP3 file, and stop there.
    sound = None if kind is Kind.UNCOUNTED_MP3 else open_sound(file)
    if sound is not None:
        with sound:
            # In an MP3 file it also garbles the samples after a seek, and soundfile seeks between blocks.
            if sound.format != "MP3" or (fits_one_block(sound) and not start):
                yield from sndfile_blocks(sound, start, end)
                return
    from novadist.data.decoding.ffmpeg import ffmpeg_blocks  # only the less common formats wait for its import

    yield from ffmpeg_blocks(file, start, end, counted_mp3=kind is Kind.COUNTED_MP3)
