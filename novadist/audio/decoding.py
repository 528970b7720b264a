"""Audio files as blocks of samples, with libsndfile where it is reliable and FFmpeg elsewhere."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import numpy as np
from soundfile import SoundFile

from novadist.audio.blocks import AudioError, Block, check_duration
from novadist.audio.headers import Kind, examine
from novadist.audio.sndfile import fits_one_block, open_sound, sndfile_blocks

Source = Path | bytes | IO[bytes]
"""An open file must be seekable, and is closed after decoding."""


def decode(source: Source, start: float = 0.0, end: float | None = None, channel: int | None = None) -> Iterator[Block]:
    """The audio from `start` to `end` seconds, of one `channel` (from 0) or of all.

    Times are those that a player shows. The content decides the format, wherever it can tell.
    """
    try:
        with _open(source) as file:
            seconds = 0.0
            for block in _blocks(file, source if isinstance(source, Path) else None, start, end):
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


def _open(source: Source) -> IO[bytes]:
    if not isinstance(source, Path):
        return io.BytesIO(source) if isinstance(source, bytes) else source
    if not source.is_file():  # opening a pipe would wait for ever
        raise AudioError("not a file" if source.exists() else "file not found")
    return source.open("rb", buffering=0)


def _blocks(file: IO[bytes], path: Path | None, start: float, end: float | None) -> Iterator[Block]:
    kind = examine(file)
    # libsndfile would guess the length of an uncounted MP3 file, and stop there.
    sound = None if kind is Kind.UNCOUNTED_MP3 else open_sound(file)
    if sound is not None:
        with sound:
            if kind is Kind.SINGLE_OGG and fits_one_block(sound) and not start and end is None:
                with suppress(AudioError):  # a gap shows as a file that ends early, before any block is given
                    yield from sndfile_blocks(sound, start, end)
                    return
            elif _suits_libsndfile(sound, file, path, start):
                yield from sndfile_blocks(sound, start, end)
                return
    from novadist.audio.ffmpeg import ffmpeg_blocks  # only the less common formats wait for its import

    yield from ffmpeg_blocks(file, path, start, end, counted_mp3=kind is Kind.COUNTED_MP3)


def _suits_libsndfile(sound: SoundFile, file: IO[bytes], path: Path | None, start: float) -> bool:
    if sound.subtype.startswith("MPEG"):  # it garbles the samples after a seek, and soundfile seeks between blocks
        return fits_one_block(sound) and not start
    if (sound.format, sound.subtype) == ("WAV", "GSM610"):  # only FFmpeg can seek in a long call
        return start < 60
    if sound.format != "OGG":
        return True
    from novadist.audio.scan import scan

    # It closes gaps, and reads only the first of several streams. But its seeks are the more exact.
    position = file.tell()
    found = scan(file, path)
    file.seek(position)  # libsndfile shares it
    return found.tracks == 1 and found.steady and abs(found.seconds - sound.frames / sound.samplerate) < 0.15
