"""Decoding with FFmpeg, through PyAV: videos, streams, and whatever libsndfile does not read rightly."""

import math
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from novadist.audio.blocks import Block, as_float, block_frames, check_duration, truncated
from novadist.audio.clock import TOLERANCE, Clock, placed
from novadist.audio.containers import damaged, format_name, open_container
from novadist.audio.scan import scan

# Sound files in these hold a few packets that do not decode: tags between frames, or a capture's first, partial one.
LOOSELY_PACKED = {"mp3", "mpeg", "mpegts", "flv", "live_flv", "avi"}
# Decoding starts this many seconds early, because a frame depends on those before it.
PRE_ROLL = 1.0
# Sound and picture never end quite together. A longer rest of the picture is silence.
SHORTEST_TAIL = 0.5

Frames = Iterator[tuple[float | None, Block]]


def ffmpeg_blocks(
    file: IO[bytes], path: Path | None, start: float, end: float | None, counted_mp3: bool
) -> Iterator[Block]:
    """`path` is where the file lies, if it is on a disk."""
    try:
        # If seeking fails, the second round reads from the beginning.
        for seeking in start > 2 * PRE_ROLL, False:
            with open_container(file, path) as container:
                clock = Clock(container)
                # A joined stream's duration is that between two unrelated clocks.
                duration = 0.0 if clock.joinable else _duration(container, clock.track)
                check_duration(min(duration, end or math.inf) - start)
                if seeking and not _can_seek(clock, file, path):
                    continue
                # Other formats' durations are guessed from the bit rate.
                promised = duration if counted_mp3 or format_name(container) in ("mov", "matroska") else 0.0
                if (frames := _frames_from(clock, start, seeking, promised)) is not None:
                    yield from _gathered(placed(frames, start, end))
                    return
    except av.FFmpegError as error:
        raise damaged(error) from error


def _can_seek(clock: Clock, file: IO[bytes], path: Path | None) -> bool:
    if format_name(clock.container) in ("wav", "w64"):  # by the header's bit rate, which holds only for these
        return bool(clock.track.codec_context.name.startswith(("pcm", "gsm")))
    if clock.joinable or format_name(clock.container) == "aac":
        return path is not None and scan(file, path).steady
    return True


def _duration(container: Any, track: Any) -> float:
    """The track's length in seconds, or 0 if it is not known. A video may outlast its sound."""
    # Matroska states only the length of the whole, which FFmpeg passes on to a track that starts late.
    if track.duration and track.time_base and format_name(container) != "matroska":
        return float(track.duration * track.time_base)
    if container.duration and len(container.streams) == 1:
        return float((container.duration - max(0, container.start_time or 0)) / av.time_base)
    return 0.0


def _decoded(clock: Clock, packets: Iterable[Any]) -> Iterator[Any]:
    undecodable = 0
    for count, packet in enumerate(packets):
        try:
            yield from packet.decode()
        except av.FFmpegError:
            undecodable += 1
            if format_name(clock.container) not in LOOSELY_PACKED or undecodable > 2 + count / 100:
                raise


def _frames_from(clock: Clock, start: float, seeking: bool, promised: float) -> Frames | None:
    """The frames from shortly before `start`. None if seeking does not get there."""
    needed = -math.inf
    packets = clock.packets(clock.start)
    frames = _decoded(clock, (packet for packet in packets if packet.pts is None or packet.pts >= needed))
    first = next(frames, None)
    if first is None:
        return iter(())
    # A player counts from the start of the earliest track.
    origin = first.time or 0.0
    if clock.timestamped and len(clock.container.streams) > 1 and abs(origin - clock.start) > TOLERANCE:
        origin = clock.start
    if seeking:
        found = _sought(clock, origin, start)
        return found and _timed(clock, found, origin, start, promised)
    if clock.timestamped and start > 2 * PRE_ROLL:  # what is skipped then counts as a gap, outside the span
        needed = (origin + start - PRE_ROLL) / clock.track.time_base
    return _timed(clock, chain([first], frames), origin, start, promised)


def _sought(clock: Clock, origin: float, start: float) -> Iterator[Any] | None:
    """A seek may land late, which looks just like a gap. So it is made earlier until there is sound before `start`."""
    # A video's index often lists only its pictures.
    track, early = clock.picture or clock.track, PRE_ROLL
    while early < start:
        try:
            clock.container.seek(int((origin + start - early) / track.time_base), stream=track)
            frames = _decoded(clock, clock.packets(origin + start - early))
            first = next(frames, None)
        except (av.FFmpegError, OverflowError):
            return None
        if first is not None and first.time is not None and first.time <= origin + start - PRE_ROLL / 2:
            return chain([first], frames)
        early *= 4
    return None


def _timed(clock: Clock, frames: Iterator[Any], origin: float, start: float, promised: float) -> Frames:
    """Each frame with its time on the player's clock, if that can be trusted."""
    reached, latest = 0.0, -math.inf
    for frame in frames:
        time = reached if frame.time is None else frame.time - origin
        planes = frame.to_ndarray()
        block = Block(as_float(planes.T if frame.format.is_planar else planes.reshape(frame.samples, -1)), frame.rate)
        block_frames(block.rate, block.samples.shape[1])
        trusted = latest == -math.inf or (clock.timestamped and frame.time is not None and time > latest)
        yield time if trusted else None, block
        reached, latest = time + frame.samples / frame.rate, time
    if reached < promised - 0.25 and start < promised:
        raise truncated(reached, promised)
    if clock.picture_end - origin > reached + SHORTEST_TAIL:
        yield clock.picture_end - origin, Block(block.samples[:0], block.rate)


def _gathered(pieces: Iterable[Block]) -> Iterator[Block]:
    """In blocks of the common length. One ends early where the rate or the channels change."""
    for (rate, channels), alike in groupby(pieces, key=lambda piece: (piece.rate, piece.samples.shape[1])):
        pending, held, size = [], 0, block_frames(rate, channels)
        for samples, _ in alike:
            pending.append(samples)
            held += len(samples)
            while held >= size:
                joined = np.concatenate(pending)
                yield Block(joined[:size], rate)
                pending, held = [joined[size:]], held - size
        if held:
            yield Block(np.concatenate(pending), rate)
