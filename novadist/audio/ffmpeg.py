"""Decoding with FFmpeg, through PyAV: videos, streams, and whatever libsndfile does not read correctly."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from novadist.audio.blocks import SAMPLE_RATE, Block, as_float, block_length, check_duration, truncated
from novadist.audio.demuxing import CONCATENABLE, JITTER_SECONDS, TIMESTAMPED, Demuxer, open_demuxer, probe

# Intact files in these hold a few packets that do not decode: tags between frames, or a capture's first, partial one.
MAY_HOLD_BAD_PACKETS = {"mp3", "mpeg", "mpegts", "flv", "live_flv", "avi"}
# Decoding starts early, because a frame depends on those before it.
PRE_ROLL_SECONDS = 1.0
# Audio and video never end quite together. If the video runs on for longer than this, the rest is silence.
MIN_TAIL_SECONDS = 0.5

TimedBlocks = Iterator[tuple[float | None, Block]]
"""Each with its time on the player's clock. A block with no time follows the one before it."""


def ffmpeg_blocks(
    file: IO[bytes], path: Path | None, start: float, end: float | None, mp3_with_length: bool
) -> Iterator[Block]:
    """`path` is where the file lies, if it is on a disk."""
    # If seeking fails, the second attempt reads from the beginning.
    for seek in start > 2 * PRE_ROLL_SECONDS, False:
        with open_demuxer(file, path) as demuxer:
            duration = _duration(demuxer)
            check_duration(min(duration, end or math.inf) - start)
            if seek and not _can_seek(demuxer, file, path):
                continue
            # Other formats' durations are guessed from the bit rate.
            declared = duration if mp3_with_length or demuxer.format in ("mov", "matroska") else 0.0
            if (blocks := _decode_from(demuxer, start, seek, declared)) is not None:
                yield from _rechunk(_align(blocks, start, end))
                return


def _duration(demuxer: Demuxer) -> float:
    """The audio track's length in seconds, or 0 if it is not known."""
    container, track = demuxer.container, demuxer.audio
    if demuxer.format in CONCATENABLE:  # FFmpeg may have subtracted two unrelated clocks
        return 0.0
    # Matroska states only the length of the whole, which FFmpeg passes on to a track that starts late.
    if track.duration and track.time_base and demuxer.format != "matroska":
        return float(track.duration * track.time_base)
    if container.duration and len(container.streams) == 1:  # a video may outlast its audio
        return float((container.duration - max(0, container.start_time or 0)) / av.time_base)
    return 0.0


def _can_seek(demuxer: Demuxer, file: IO[bytes], path: Path | None) -> bool:
    if demuxer.format in ("wav", "w64"):  # FFmpeg seeks by the header's bit rate, which holds only for these codecs
        return bool(demuxer.audio.codec_context.name.startswith(("pcm", "gsm")))
    if demuxer.format in CONCATENABLE or demuxer.format == "aac":
        return path is not None and probe(file, path).continuous
    return True


def _decode_from(demuxer: Demuxer, start: float, seek: bool, declared: float) -> TimedBlocks | None:
    """The audio from shortly before `start`. None if seeking does not get there."""
    timestamped, min_pts = demuxer.format in TIMESTAMPED, -math.inf
    packets = demuxer.packets(demuxer.start_time)
    frames = _frames(demuxer, (packet for packet in packets if packet.pts is None or packet.pts >= min_pts))
    first = next(frames, None)
    if first is None:
        return iter(())
    # A player counts from the start of the earliest track.
    origin = first.time or 0.0
    if timestamped and len(demuxer.container.streams) > 1 and abs(origin - demuxer.start_time) > JITTER_SECONDS:
        origin = demuxer.start_time
    if seek:
        sought = _seek(demuxer, origin, start)
        return sought and _timed_blocks(demuxer, sought, origin, start, declared)
    if timestamped and start > 2 * PRE_ROLL_SECONDS:  # the skipped packets then count as a gap, outside the span
        min_pts = (origin + start - PRE_ROLL_SECONDS) / demuxer.audio.time_base
    return _timed_blocks(demuxer, chain([first], frames), origin, start, declared)


def _frames(demuxer: Demuxer, packets: Iterable[Any]) -> Iterator[Any]:
    failures = 0
    for count, packet in enumerate(packets):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            failures += 1
            if demuxer.format not in MAY_HOLD_BAD_PACKETS or failures > 2 + count / 100:
                raise


def _seek(demuxer: Demuxer, origin: float, start: float) -> Iterator[Any] | None:
    """A seek may land late, which looks just like a gap. So it is moved back until there is audio before `start`."""
    track = demuxer.video or demuxer.audio  # a video's index often leaves out the audio
    pre_roll = PRE_ROLL_SECONDS
    while pre_roll < start:
        position = origin + start - pre_roll
        try:
            demuxer.container.seek(int(position / track.time_base), stream=track)
            frames = _frames(demuxer, demuxer.packets(position))
            first = next(frames, None)
        except (av.FFmpegError, OverflowError):
            return None
        if first is not None and first.time is not None and first.time <= origin + start - PRE_ROLL_SECONDS / 2:
            return chain([first], frames)
        pre_roll *= 4
    return None


def _timed_blocks(demuxer: Demuxer, frames: Iterator[Any], origin: float, start: float, declared: float) -> TimedBlocks:
    """Raises AudioError if the frames end before the `declared` duration."""
    reached, previous = 0.0, -math.inf
    for frame in frames:
        time = reached if frame.time is None else frame.time - origin
        planes = frame.to_ndarray()
        block = Block(as_float(planes.T if frame.format.is_planar else planes.reshape(frame.samples, -1)), frame.rate)
        block_length(block.rate, block.samples.shape[1])  # refuses a rate or channel count out of range
        reliable = demuxer.format in TIMESTAMPED and frame.time is not None and time > previous
        yield time if reliable or previous == -math.inf else None, block
        reached, previous = time + frame.samples / frame.rate, time
    if reached < declared - 0.25 and start < declared:
        raise truncated(reached, declared)
    if demuxer.video_end - origin > reached + MIN_TAIL_SECONDS:
        yield demuxer.video_end - origin, Block(block.samples[:0], block.rate)


def _align(blocks: TimedBlocks, start: float, end: float | None) -> Iterator[Block]:
    """What plays from `start` to `end`: gaps are filled with silence, and overlaps are dropped."""
    # FFmpeg's aresample filter does this too, but holds a whole gap in memory.
    position, rate, tolerance = 0, 1, 0.0  # the first block goes exactly where its time says
    for time, block in blocks:
        samples, position, rate = block.samples, round(position * block.rate / rate), block.rate
        first, last = round(start * rate), math.inf if end is None else round(end * rate)
        gap = 0 if time is None else round(time * rate) - position
        if gap > tolerance * rate:
            yield from _silence((min(position + gap, last) - max(position, first)) / rate, block)
            position += gap
        elif gap < -tolerance * rate:
            samples = samples[-gap:]
        if position >= last:
            return
        if position + len(samples) > first:
            yield Block(samples[max(0, first - position) : int(min(last - position, len(samples)))], rate)
        position, tolerance = position + len(samples), JITTER_SECONDS


def _silence(seconds: float, like: Block) -> Iterator[Block]:
    check_duration(seconds)
    rate = SAMPLE_RATE if seconds > 60 else like.rate  # a gap of hours would take minutes to resample
    channels = like.samples.shape[1]
    total, length = round(seconds * rate), block_length(rate, channels)
    for position in range(0, total, length):
        yield Block(np.zeros((min(length, total - position), channels), np.float32), rate)


def _rechunk(blocks: Iterable[Block]) -> Iterator[Block]:
    """To blocks of `block_length`. One ends early where the rate or the channel count changes."""
    for (rate, channels), group in groupby(blocks, key=lambda block: (block.rate, block.samples.shape[1])):
        buffer, buffered, length = [], 0, block_length(rate, channels)
        for samples, _ in group:
            buffer.append(samples)
            buffered += len(samples)
            while buffered >= length:
                joined = np.concatenate(buffer)
                yield Block(joined[:length], rate)
                buffer, buffered = [joined[length:]], buffered - length
        if buffered:
            yield Block(np.concatenate(buffer), rate)
