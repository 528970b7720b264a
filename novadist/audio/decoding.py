"""Audio files as blocks of samples, with libsndfile where it is reliable and FFmpeg elsewhere.

FFmpeg alone will not do: it is several times slower on WAV, and its MP3 samples differ, so checksums would change.
"""

import io
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from enum import Enum, auto
from pathlib import Path
from typing import IO

import numpy as np
from soundfile import LibsndfileError, SoundFile, SoundFileError

from novadist.audio.blocks import MAX_BYTES, AudioError, Block, block_length, check_duration, truncated

MAX_OGG_PAGE_BYTES = 65_307
# More than one block of audio takes.
SHORT_OGG_BYTES = 2**21
# libsndfile reads a truncated file short with no error, and says so only in its log.
WRONG_SIZE = re.compile(r"^ *(?:data|SSND|Data Size|riff|Riff size) *: (\d+) \(should be (\d+)\)", re.MULTILINE)
# Recorders that write to a pipe cannot go back to fill in the size, and leave about 2 or 4 GB there, or 0.
PLACEHOLDER_SIZES = (range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 0x1_0000_1000), range(2**62, 2**64))

Source = Path | bytes | IO[bytes]
"""An open file must be seekable, and is left open."""


class _Header(Enum):
    MP3_WITH_LENGTH = auto()
    MP3_WITHOUT_LENGTH = auto()
    SHORT_SINGLE_STREAM_OGG = auto()
    OTHER = auto()


def decode(source: Source, start: float = 0.0, end: float | None = None, channel: int | None = None) -> Iterator[Block]:
    """The audio from `start` to `end` seconds, of one `channel` (from 0) or of all.

    Times are those that a player shows. The content decides the format, unless the format has no header.
    """
    seconds = 0.0
    try:
        with _open(source) as file:
            for block in _blocks(file, source if isinstance(source, Path) else None, start, end):
                seconds += len(block.samples) / block.rate
                check_duration(seconds)
                yield block if channel is None else select_channel(block, channel)
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror})") from error
    # Times rounded up may pass the end a little. Times in milliseconds pass it by far.
    if (start and not seconds) or (end is not None and start + seconds < end - 1):
        raise AudioError("its times pass the end of the recording (they must be in seconds)")


def _open(source: Source) -> AbstractContextManager[IO[bytes]]:
    if not isinstance(source, Path):
        return io.BytesIO(source) if isinstance(source, bytes) else nullcontext(source)
    if not source.is_file():  # opening a pipe would wait for ever
        raise AudioError("not a file" if source.exists() else "file not found")
    return source.open("rb", buffering=0)


def select_channel(block: Block, channel: int) -> Block:
    count = block.samples.shape[1]
    if not 0 <= channel < count:
        raise AudioError(f"no such channel (channel {channel} was asked for; it has {count}, counted from 0)")
    return Block(np.ascontiguousarray(block.samples[:, channel : channel + 1]), block.rate)


def _blocks(file: IO[bytes], path: Path | None, start: float, end: float | None) -> Iterator[Block]:
    header = _check_header(file)
    # libsndfile would guess the length of such an MP3 file, and stop there.
    sound = None if header is _Header.MP3_WITHOUT_LENGTH else _open_libsndfile(file)
    if sound is not None:
        with sound:
            if header is _Header.SHORT_SINGLE_STREAM_OGG and _fits_one_block(sound) and not start and end is None:
                with suppress(AudioError):  # a gap looks like truncation, and is raised before any block is yielded
                    yield from _libsndfile_blocks(sound, start, end)
                    return
            elif _suits_libsndfile(sound, file, path, start):
                yield from _libsndfile_blocks(sound, start, end)
                return
    from novadist.audio.ffmpeg import ffmpeg_blocks  # only the less common formats wait for this import

    yield from ffmpeg_blocks(file, path, start, end, mp3_with_length=header is _Header.MP3_WITH_LENGTH)


def _open_libsndfile(file: IO[bytes]) -> SoundFile | None:
    """None if libsndfile does not know the format or the length."""
    file.seek(0)
    try:
        # Given a descriptor, libsndfile reads without calling back into Python. It closes one that it cannot read.
        sound = SoundFile(os.dup(file.fileno()) if isinstance(file, io.FileIO) else file)
    except SoundFileError:
        return None
    for sizes in WRONG_SIZE.findall(sound.extra_info):
        declared, found = map(int, sizes)
        # Some writers count the header as data.
        if declared - found > 128 and not any(declared in placeholders for placeholders in PLACEHOLDER_SIZES):
            sound.close()
            raise truncated(found, declared)
    if 0 < sound.frames < 2**62:
        return sound
    sound.close()
    return None


def _fits_one_block(sound: SoundFile) -> bool:
    return bool(sound.frames <= block_length(sound.samplerate, sound.channels))


def _suits_libsndfile(sound: SoundFile, file: IO[bytes], path: Path | None, start: float) -> bool:
    if sound.subtype.startswith("MPEG"):  # it garbles the samples after a seek, and soundfile seeks between blocks
        return _fits_one_block(sound) and not start
    if (sound.format, sound.subtype) == ("WAV", "GSM610"):  # only FFmpeg can seek in a long call
        return start < 60
    if sound.format != "OGG":
        return True
    from novadist.audio.demuxing import probe

    # It drops gaps, and reads only the first of several streams. But it seeks more exactly than FFmpeg.
    position = file.tell()
    found = probe(file, path)
    file.seek(position)  # libsndfile shares it
    return found.tracks == 1 and found.continuous and abs(found.seconds - sound.frames / sound.samplerate) < 0.15


def _libsndfile_blocks(sound: SoundFile, start: float, end: float | None) -> Iterator[Block]:
    rate, length = sound.samplerate, block_length(sound.samplerate, sound.channels)
    first, last = round(start * rate), sound.frames if end is None else min(sound.frames, round(end * rate))
    check_duration((last - first) / rate)
    if first >= last:
        return
    try:
        if first > 0 and sound.seekable():
            sound.seek(first)
        else:  # GSM, G.72x and the like can only be read from the beginning
            for position in range(0, first, length):
                sound.read(min(length, first - position), dtype="int16")
        for position in range(first, last, length):
            wanted = min(length, last - position)
            samples = sound.read(wanted, dtype="float32", always_2d=True)
            if len(samples) < wanted and position + len(samples) < last - rate // 20:
                raise truncated(position + len(samples), sound.frames)
            yield Block(samples, rate)
    except LibsndfileError as error:
        raise AudioError(f"truncated or damaged ({error.error_string.rstrip('.')})") from error


def _check_header(file: IO[bytes]) -> _Header:
    """What the first and last bytes say and the decoders do not. Raises AudioError if they show an unusable file."""
    size = file.seek(0, io.SEEK_END)
    head = _read(file, 0, 64)
    if size == 0:
        raise AudioError("empty file")
    if size > MAX_BYTES:
        raise AudioError(f"too large ({size / 2**30:.1f} GiB; the limit is {MAX_BYTES // 2**30} GiB)")
    if head.startswith(b"version https://git-lfs"):
        raise AudioError("a Git LFS pointer (run `git lfs pull` in a clone to get the audio)")
    if head.startswith(b"\x00\x05\x16\x07"):
        raise AudioError("macOS metadata, not audio")
    if head.startswith(b"OggS"):
        return _check_ogg(file, size, serial=head[14:18])
    if head.startswith(b"ID3"):
        tag_size = 10 + sum(byte << 7 * (3 - index) for index, byte in enumerate(head[6:10]))
        return _check_mp3(_read(file, tag_size, 64), size - tag_size)
    return _check_mp3(head, size) if head[:2] >= b"\xff\xe0" else _Header.OTHER


def _check_ogg(file: IO[bytes], size: int, serial: bytes) -> _Header:
    """A page has 27 bytes of header, the last of which counts the segment sizes that follow."""
    tail = _read(file, max(0, size - MAX_OGG_PAGE_BYTES), MAX_OGG_PAGE_BYTES)
    page = tail[tail.rfind(b"OggS\0") :]
    if page[14:18] == serial and (len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])):
        raise AudioError("truncated (ends in the middle of a page)")
    # The flag 2 marks the first page of a stream.
    if size <= SHORT_OGG_BYTES and _read(file, 0, size).count(b"OggS\0\2") == 1:
        return _Header.SHORT_SINGLE_STREAM_OGG
    return _Header.OTHER


def _check_mp3(first_frame: bytes, size: int) -> _Header:
    """The marker Xing or Info is followed by flags, the count of frames and the count of bytes."""
    marker = max(first_frame.find(b"Xing"), first_frame.find(b"Info"))
    flags, _, declared = (int.from_bytes(first_frame[marker + at : marker + at + 4]) for at in (4, 8, 12))
    if marker < 0 or flags & 3 != 3:
        return _Header.MP3_WITHOUT_LENGTH
    if size < 0.9 * declared:  # some encoders count the tags too, so a smaller loss shows only in decoding
        raise truncated(size, declared)
    # More than a closing tag after the counted bytes may be a second file, concatenated.
    return _Header.MP3_WITH_LENGTH if size <= declared + 128 else _Header.MP3_WITHOUT_LENGTH


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)
