"""Decoding with FFmpeg, through PyAV: M4A, WebM, long MP3 files, and files whose header lacks their length."""

import itertools
import math
from collections.abc import Iterator
from types import SimpleNamespace
from typing import IO, Any

import av
import numpy as np

from novadist.data.decoding.blocks import AudioError, Block, as_float, block_frames, check_duration, truncated

# Playlists are not among these: they would make FFmpeg open other files and addresses.
FORMATS = "aac,aiff,amr,asf,au,caf,flac,matroska,mov,mp3,nistsphere,ogg,w64,wav"


def ffmpeg_blocks(file: IO[bytes], start: float, end: float | None, counted_mp3: bool) -> Iterator[Block]:
    file.seek(0)
    # Without a name, so that an extension cannot mislead FFmpeg.
    nameless: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    try:
        container = av.open(nameless, "r", options={"format_whitelist": FORMATS}, metadata_errors="ignore")
    except (av.FFmpegError, OSError) as error:
        raise AudioError("not audio in a known format, or cut short") from error
    with container:
        if not container.streams.audio:
            raise AudioError("no audio track")
        duration = _duration(container)
        check_duration(min(duration, end or math.inf) - start)
        # Other formats' durations are guessed from the bit rate.
        promised = duration if counted_mp3 or container.format.name.startswith(("mov", "matroska")) else 0.0
        try:
            yield from _gathered(_timed_frames(container, start, promised), start, end)
        except av.FFmpegError as error:
            raise AudioError(f"truncated or damaged ({error.strerror})") from error


def _duration(container: Any) -> float:
    """The audio track's length in seconds, or 0 if it is not known. A video may outlast its sound."""
    stream = container.streams.audio[0]
    if stream.duration and stream.time_base:
        return float(stream.duration * stream.time_base)
    if container.duration and len(container.streams) == 1:
        return float((container.duration - max(0, container.start_time or 0)) / av.time_base)
    return 0.0


def _frames(container: Any) -> Iterator[Any]:
    undecodable = 0
    for count, packet in enumerate(container.demux(container.streams.audio[0])):
        try:
            yield from packet.decode()
        except av.InvalidDataError:
            # An MP3 file may have tags between its frames and after them.
            undecodable += 1
            if container.format.name != "mp3" or undecodable > 2 + count / 100:
                raise


def _timed_frames(container: Any, start: float, promised: float) -> Iterator[tuple[float, Block]]:
    """Decoded frames with their times, from shortly before `start`."""
    frames = _frames(container)
    first = next(frames, None)
    if first is None:
        return
    origin = first.time or 0.0
    if start > 2:
        # A second early, because a frame depends on those before it.
        stream = container.streams.audio[0]
        container.seek(int((origin + start - 1) / stream.time_base), stream=stream)
        frames = _frames(container)
    else:
        frames = itertools.chain([first], frames)
    reached = 0.0
    for frame in frames:
        if (frame.rate, frame.layout.nb_channels) != (first.rate, first.layout.nb_channels):
            raise AudioError("its sample rate or channels change midway")
        time = reached if frame.time is None else frame.time - origin
        planes = frame.to_ndarray()
        yield (
            time,
            Block(as_float(planes.T if frame.format.is_planar else planes.reshape(frame.samples, -1)), frame.rate),
        )
        reached = time + frame.samples / frame.rate
    if reached < promised - 0.25 and start < promised:
        raise truncated(reached, promised)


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
