"""Audio files as blocks of samples, with libsndfile where it is reliable and FFmpeg elsewhere."""

import io
import itertools
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import soundfile

from novadist.errors import NovadistError

MAX_BYTES = 16 * 2**30
MAX_SECONDS = 12 * 3600
MAX_CHANNELS = 64
MIN_RATE, MAX_RATE = 1_000, 768_000

# Recorders that write to a pipe cannot go back to fill in the size, and leave 0 or about 2 or 4 GB there.
PLACEHOLDER_SIZES = (range(0x7F00_0000, 0x8000_1000), range(0xFFFF_0000, 2**64))
# Playlists are not among these: they would make FFmpeg open other files and addresses.
FFMPEG_FORMATS = "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav"


class AudioError(NovadistError):
    """Audio that cannot be used. The message is the reason, without the path; any figures follow in brackets."""


class Block(NamedTuple):
    samples: np.ndarray
    """(frames, channels), float32"""
    rate: int


def block_frames(rate: int, channels: int) -> int:
    """The length of a block. It is the same for every decoder, so that the container does not change the result."""
    if not MIN_RATE <= rate <= MAX_RATE:
        raise AudioError(f"sample rate out of range ({rate:,} Hz; the limits are {MIN_RATE:,} and {MAX_RATE:,})")
    if not 1 <= channels <= MAX_CHANNELS:
        raise AudioError(f"channel count out of range ({channels:,}; the limit is {MAX_CHANNELS})")
    return min(30 * rate, 2**22 // channels)


def decode(source: Path | bytes, start: float = 0.0, end: float | None = None) -> Iterator[Block]:
    """The audio from `start` to `end` seconds. The content decides the format, never the name."""
    try:
        with _open(source) as file:
            head = _check_file(file)
            seconds = 0.0
            for block in _blocks(file, head, start, end):
                seconds += len(block.samples) / block.rate
                _check_duration(seconds)
                yield block
    except OSError as error:
        raise AudioError(f"cannot be read ({error.strerror})") from error
    # Times rounded up may pass the end a little. Times in milliseconds pass it by far.
    if (start and not seconds) or (end is not None and start + seconds < end - 1):
        raise AudioError("its times pass the end of the recording (they must be in seconds)")


def _open(source: Path | bytes) -> IO[bytes]:
    if isinstance(source, bytes):
        return io.BytesIO(source)
    if not source.is_file():  # opening a pipe would wait for ever
        raise AudioError("not a file" if source.exists() else "file not found")
    return source.open("rb", buffering=0)


def _check_file(file: IO[bytes]) -> bytes:
    """The file's first bytes, unless they or its size already show that it is unusable."""
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    head = file.read(64)
    if size == 0:
        raise AudioError("empty file")
    if size > MAX_BYTES:
        raise AudioError(f"too large ({size / 2**30:.1f} GiB; the limit is {MAX_BYTES // 2**30} GiB)")
    if head.startswith(b"version https://git-lfs"):
        raise AudioError("a Git LFS pointer, not audio; run `git lfs pull` in a clone")
    if head.startswith(b"\x00\x05\x16\x07"):
        raise AudioError("a macOS metadata file, not audio")
    return head


def _check_duration(seconds: float) -> None:
    if seconds > MAX_SECONDS:
        raise AudioError(f"too long (the limit is {MAX_SECONDS // 3600} hours)")


def _truncated(found: float, promised: float) -> AudioError:
    return AudioError(f"truncated (holds {found / promised:.0%} of what its header promises)")


def _blocks(file: IO[bytes], head: bytes, start: float, end: float | None) -> Iterator[Block]:
    file.seek(0)
    try:
        # Given a descriptor, libsndfile reads without calling back into Python.
        sound = soundfile.SoundFile(file if isinstance(file, io.BytesIO) else file.fileno(), closefd=False)
    except soundfile.SoundFileError:
        yield from _ffmpeg_blocks(file, start, end)
        return
    with sound:
        _check_complete(sound)
        if sound.format == "MP3":
            # Without a frame count in the file libsndfile guesses one and stops there, and it clicks between blocks.
            reliable = _counts_frames(file) and sound.frames <= block_frames(sound.samplerate, sound.channels)
            reliable = reliable and not start
        else:
            reliable = 0 < sound.frames < 2**62  # otherwise the header does not know the length
        if reliable:
            yield from _libsndfile_blocks(sound, start, end)
            return
    yield from _ffmpeg_blocks(file, start, end)


def _check_complete(sound: soundfile.SoundFile) -> None:
    """libsndfile reads a cut WAV, AIFF or Ogg file short with no error, and says so only in its log."""
    log = sound.extra_info
    if sizes := re.search(r"^ *(?:data|SSND|Data Size) *: (\d+) \(should be (\d+)\)", log, re.MULTILINE):
        promised, found = map(int, sizes.groups())
        # Some writers count the header as data.
        if promised - found > 128 and not any(promised in sizes for sizes in PLACEHOLDER_SIZES):
            raise _truncated(found, promised) if found else AudioError("a header with no audio")
    if "Junk after the last page" in log and "lacks an end-of-stream bit" in log:
        raise AudioError("truncated (ends in the middle of a page)")


def _counts_frames(file: IO[bytes]) -> bool:
    """Whether an MP3 file's first frame, after any ID3 tag, says how many frames follow."""
    position = file.tell()
    file.seek(0)
    tag = file.read(10)
    file.seek(10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(tag[6:])) if tag[:3] == b"ID3" else 0)
    frame = file.read(64)
    file.seek(position)
    return b"Xing" in frame or b"Info" in frame


def _libsndfile_blocks(sound: soundfile.SoundFile, start: float, end: float | None) -> Iterator[Block]:
    rate, size = sound.samplerate, block_frames(sound.samplerate, sound.channels)
    first, last = round(start * rate), sound.frames if end is None else min(sound.frames, round(end * rate))
    _check_duration((last - first) / rate)
    try:
        if 0 < first < last:
            sound.seek(first)
        for position in range(first, last, size):
            wanted = min(size, last - position)
            samples = sound.read(wanted, dtype="float32", always_2d=True)
            if position + len(samples) < last - rate // 10 and len(samples) < wanted:
                raise _truncated(position + len(samples), sound.frames)
            yield Block(samples, rate)
    except soundfile.LibsndfileError as error:
        raise AudioError(f"truncated or damaged ({error.error_string.rstrip('.')})") from error


def _ffmpeg_blocks(file: IO[bytes], start: float, end: float | None) -> Iterator[Block]:
    import av  # only the less common formats wait for it

    counts_frames = _counts_frames(file)
    file.seek(0)
    try:
        # The reader has no name, so FFmpeg cannot be misled by an extension.
        container = av.open(
            _Nameless(file), "r", options={"format_whitelist": FFMPEG_FORMATS}, metadata_errors="ignore"
        )
    except (av.FFmpegError, OSError) as error:
        raise AudioError("not audio in a known format, or cut short") from error
    with container:
        if not container.streams.audio:
            raise AudioError("no audio track")
        stream = container.streams.audio[0]
        # Other formats' durations are guessed from the bit rate, and a video may outlast its sound.
        promised = 0.0
        if counts_frames or container.format.name.startswith(("mov", "matroska")):
            if stream.duration and stream.time_base:
                promised = float(stream.duration * stream.time_base)
            elif len(container.streams) == 1:
                promised = ((container.duration or 0) - (container.start_time or 0)) / av.time_base
        _check_duration(min(promised, end or math.inf) - start)
        try:
            yield from _gathered(_ffmpeg_frames(container, start, promised), start, end)
        except av.FFmpegError as error:
            raise AudioError(f"truncated or damaged ({error.strerror})") from error


class _Nameless:
    def __init__(self, file: IO[bytes]) -> None:
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


def _ffmpeg_frames(container: Any, start: float, promised: float) -> Iterator[tuple[float, Block]]:
    """Decoded frames with their times, from shortly before `start`."""
    import av

    stream = container.streams.audio[0]
    frames = container.decode(stream)
    first = next(frames, None)
    if first is None:
        return
    origin = first.time or 0.0
    if start > 2:
        # A second early, because a frame depends on those before it.
        container.seek(int((origin + start - 1) / stream.time_base), stream=stream)
        frames = container.decode(stream)
    else:
        frames = itertools.chain([first], frames)
    to_float, reached = av.AudioResampler(format="flt"), 0.0
    for frame in frames:
        if (frame.rate, frame.layout.nb_channels) != (first.rate, first.layout.nb_channels):
            raise AudioError("its sample rate or channels change midway")
        time = reached if frame.time is None else frame.time - origin
        for converted in to_float.resample(frame):
            yield time, Block(converted.to_ndarray().reshape(converted.samples, -1), first.rate)
        reached = time + frame.samples / frame.rate
    if reached < promised - 0.25:
        raise _truncated(reached, promised)


def _gathered(frames: Iterator[tuple[float, Block]], start: float, end: float | None) -> Iterator[Block]:
    """The frames between `start` and `end`, in blocks of the common length."""
    pending: list[np.ndarray] = []
    held, position, rate = 0, None, 0
    for time, (samples, rate) in frames:
        size = block_frames(rate, samples.shape[1])
        position = round(time * rate) if position is None else position
        stop = None if end is None else round(end * rate) - position
        if stop is not None and stop <= 0:
            break
        pending.append(samples[max(0, round(start * rate) - position) : stop])
        position, held = position + len(samples), held + len(pending[-1])
        while held >= size:
            joined = np.concatenate(pending)
            yield Block(joined[:size], rate)
            pending, held = [joined[size:]], held - size
    if held:
        yield Block(np.concatenate(pending), rate)
