"""Decoding with libsndfile: WAV, FLAC, Ogg, AIFF and short MP3 files. It is the faster decoder."""

import io
import os
import re
from collections.abc import Iterator
from typing import IO

import soundfile

from novadist.audio.blocks import AudioError, Block, block_frames, check_duration, truncated

# libsndfile reads a cut file short with no error, and says so only in its log.
WRONG_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# Recorders that write to a pipe cannot go back to fill in the size, and leave about 2 or 4 GB there, or 0.
PLACEHOLDER_SIZES = (range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 0x1_0000_1000), range(2**62, 2**64))


def open_sound(file: IO[bytes]) -> soundfile.SoundFile | None:
    """None if libsndfile does not know the format or the length."""
    file.seek(0)
    try:
        # Given a descriptor, libsndfile reads without calling back into Python. It closes one that it cannot read.
        sound = soundfile.SoundFile(os.dup(file.fileno()) if isinstance(file, io.FileIO) else file)
    except soundfile.SoundFileError:
        return None
    for sizes in WRONG_SIZE.findall(sound.extra_info):
        promised, found = map(int, sizes)
        # Some writers count the header as data.
        if promised - found > 128 and not any(promised in placeholders for placeholders in PLACEHOLDER_SIZES):
            sound.close()
            raise truncated(found, promised)
    if 0 < sound.frames < 2**62:
        return sound
    sound.close()
    return None


def fits_one_block(sound: soundfile.SoundFile) -> bool:
    return bool(sound.frames <= block_frames(sound.samplerate, sound.channels))


def _skip(sound: soundfile.SoundFile, frames: int, size: int) -> None:
    if sound.seekable():
        sound.seek(frames)
        return
    for done in range(0, frames, size):  # GSM, G.72x and the like can only be read from the beginning
        sound.read(min(size, frames - done), dtype="int16")


def sndfile_blocks(sound: soundfile.SoundFile, start: float, end: float | None) -> Iterator[Block]:
    rate, size = sound.samplerate, block_frames(sound.samplerate, sound.channels)
    first, last = round(start * rate), sound.frames if end is None else min(sound.frames, round(end * rate))
    check_duration((last - first) / rate)
    try:
        if 0 < first < last:
            _skip(sound, first, size)
        for position in range(first, last, size):
            wanted = min(size, last - position)
            samples = sound.read(wanted, dtype="float32", always_2d=True)
            if len(samples) < wanted and position + len(samples) < last - rate // 20:
                raise truncated(position + len(samples), sound.frames)
            yield Block(samples, rate)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"truncated or damaged ({error.error_string.rstrip('.')})") from error
