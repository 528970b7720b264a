"""The player's clock: timestamps that run on through a stream's restarts, and samples put where they say."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from novadist.audio.blocks import SAMPLE_RATE, Block, block_frames, check_duration
from novadist.audio.containers import format_name, picture_track, sound_track

# Only these store timestamps. For the others FFmpeg works them out, and counting samples is more exact.
TIMESTAMPED = {"mov", "matroska", "avi", "asf", "nut", "rm", "mxf", "wtv", "ogg", "flv", "live_flv", "mpeg", "mpegts"}
# Recordings in these can be joined end to end, each with a clock of its own.
JOINABLE = {"ogg", "flv", "live_flv", "mpeg", "mpegts"}
# In those, a longer leap that the picture does not run through is another recording's clock, not a pause.
LONGEST_PAUSE = 600.0
# Timestamps are rounded and jitter, so samples follow on until they are this many seconds off.
TOLERANCE = 0.06
# How far apart a file may store sound and picture that play together.
INTERLEAVING = 10.0


@dataclass
class _TrackClock:
    last: float
    """Where the latest packet began, with the offset."""
    end: float
    offset: float = 0.0


class Clock:
    """The packets of a container's sound track, with timestamps that never start again."""

    def __init__(self, container: Any) -> None:
        self.container, self.track, self.picture = container, sound_track(container), picture_track(container)
        self.start = (container.start_time or 0) / 1e6
        self.timestamped = format_name(container) in TIMESTAMPED
        self.joinable = format_name(container) in JOINABLE
        self.restarted = False
        self.picture_end = -math.inf

    def packets(self, since: float) -> Iterator[Any]:
        """From where the container stands, which is at about `since` on its clock."""
        if not self.timestamped:
            yield from self._demuxed(self.track)
            return
        sound, picture = _TrackClock(-math.inf, since), _TrackClock(-math.inf, since)
        for packet, following in pairwise(chain(self._sound_packets(picture), [None])):
            assert packet is not None
            if packet.pts is not None:
                tick = float(packet.time_base)
                time = packet.pts * tick + sound.offset
                after = math.inf if following is None or following.pts is None else following.pts * tick + sound.offset
                if abs(after - sound.end) < 0.5 and abs(time - after) > 1:  # one damaged timestamp
                    time = sound.end
                elif abs(time - sound.end) > TOLERANCE:
                    moved = self._after_leap(time, sound, picture)
                    self.restarted = self.restarted or abs(moved - time) > TOLERANCE
                    sound.offset, time = sound.offset + moved - time, moved
                sound.last, sound.end = time, time + (packet.duration or 0) * tick
                packet.pts = packet.dts = round(time / tick)
            yield packet

    def _after_leap(self, time: float, sound: _TrackClock, picture: _TrackClock) -> float:
        """Where sound belongs that does not follow on: beside its picture, else at its time, unless that restarts."""
        beside = time - sound.offset + picture.offset
        if abs(beside - self.picture_end) < INTERLEAVING and beside > sound.last:
            return beside
        return sound.end if self._is_restart(sound, time) else time

    def _demuxed(self, *tracks: Any) -> Iterator[Any]:
        with suppress(IndexError):  # PyAV's, after the last packet, if a track appeared midway
            # An empty packet that only carries metadata is refused by decoders. The one with no buffer flushes them.
            yield from (packet for packet in self.container.demux(tracks) if packet.size or not packet.buffer_ptr)

    def _sound_packets(self, picture: _TrackClock) -> Iterator[Any]:
        for packet in self._demuxed(self.track, self.picture) if self.picture else self._demuxed(self.track):
            if packet.stream.index == self.track.index:
                yield packet
            elif packet.dts is not None and not packet.is_discard:  # pictures are stored in the order of decoding
                tick = float(packet.time_base)
                time = packet.dts * tick + picture.offset
                if self._is_restart(picture, time):
                    picture.offset, time = picture.offset + picture.end - time, picture.end
                picture.last, picture.end = time, time + (packet.duration or 0) * tick
                self.picture_end = picture.end

    def _is_restart(self, clock: _TrackClock, time: float) -> bool:
        return time < clock.last - TOLERANCE or (self.joinable and time > clock.end + LONGEST_PAUSE)


def placed(frames: Iterable[tuple[float | None, Block]], start: float, end: float | None) -> Iterator[Block]:
    """What plays from `start` to `end`: gaps are silent, and overlaps heard once. A frame with no time follows on."""
    position, rate, slack = 0, 1, 0.0  # the first frame has none before it to follow
    for time, block in frames:
        samples, position, rate = block.samples, round(position * block.rate / rate), block.rate
        first, last = round(start * rate), math.inf if end is None else round(end * rate)
        late = 0 if time is None else round(time * rate) - position
        if late > slack * rate:
            yield from _silence((min(position + late, last) - max(position, first)) / rate, block)
            position += late
        elif late < -slack * rate:
            samples = samples[-late:]
        if position >= last:
            return
        if position + len(samples) > first:
            yield Block(samples[max(0, first - position) : int(min(last - position, len(samples)))], rate)
        position, slack = position + len(samples), TOLERANCE


def _silence(seconds: float, like: Block) -> Iterator[Block]:
    check_duration(seconds)
    # A gap of hours would take minutes to resample.
    rate, channels = SAMPLE_RATE if seconds > 60 else like.rate, like.samples.shape[1]
    length, size = round(seconds * rate), block_frames(rate, channels)
    for done in range(0, length, size):
        yield Block(np.zeros((min(size, length - done), channels), np.float32), rate)
