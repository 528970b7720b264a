"""Opening a container with FFmpeg, and reading its audio packets with the timestamps that a player would show."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import av
from av.stream import Disposition

from novadist.audio.blocks import AudioError, UnknownFormat

# Playlists and scripts, which would make FFmpeg open other files and addresses, or synthesise sound.
PLAYLISTS = {"concat", "hls", "dash", "imf", "sdp", "rtp", "rtsp", "sap", "vobsub", "lavfi", "avisynth", "vapoursynth"}
# These have no signature, and FFmpeg finds them in data of any kind.
MISDETECTED = {"amrnb", "amrwb"}
OPTIONS = {
    "format_whitelist": ",".join(sorted(av.formats_available - PLAYLISTS - MISDETECTED - {"sbg"})),
    # The file is handed over open, so no protocol is needed. This also stops a playlist that is not listed above.
    "protocol_whitelist": "none",
}
# FLV and MPEG program streams declare a track only where it starts.
LONG_SEARCH = {"probesize": str(2**28), "analyzeduration": str(3600 * av.time_base)}
# Telephone formats with a fixed rate and no header, which only their names tell apart.
HEADERLESS_SUFFIXES = (".g722", ".g729", ".gsm", ".sln")
COMMENTARY = Disposition.comment | Disposition.visual_impaired | Disposition.hearing_impaired

# Only these formats store timestamps. For the others FFmpeg estimates them, and counting samples is more exact.
TIMESTAMPED = {"mov", "matroska", "avi", "asf", "nut", "rm", "mxf", "wtv", "ogg", "flv", "live_flv", "mpeg", "mpegts"}
# Files in these can be concatenated, and then each part has a clock of its own.
CONCATENABLE = {"ogg", "flv", "live_flv", "mpeg", "mpegts"}
# In those, a longer jump that the video does not play through is the next part's clock, not a gap.
MAX_GAP_SECONDS = 600.0
# Timestamps are rounded and jitter, so samples count as contiguous until they are this far off.
JITTER_SECONDS = 0.06
# How far apart a file may store audio and video that play together.
INTERLEAVING_SECONDS = 10.0


@dataclass
class _Clock:
    """Where a track's latest packet starts and ends, in seconds, and the offset that was added to its timestamp."""

    start: float
    end: float
    offset: float = 0.0


class Demuxer:
    """The packets of a container's audio track, with timestamps that run on through discontinuities."""

    def __init__(self, container: Any) -> None:
        self.container = container
        self.format = str(container.format.name).partition(",")[0]
        self.audio = _default_audio_track(container)
        videos = (track for track in container.streams.video if Disposition.attached_pic not in track.disposition)
        self.video: Any = next(videos, None)
        self.start_time = (container.start_time or 0) / av.time_base
        self.had_discontinuity = False
        self.video_end = -math.inf

    def packets(self, position: float) -> Iterator[Any]:
        """From the container's current position, which is at about `position` seconds."""
        if self.format not in TIMESTAMPED:
            yield from self._demux(self.audio)
            return
        audio, video = _Clock(-math.inf, position), _Clock(-math.inf, position)
        for packet, following in pairwise(chain(self._audio_packets(video), [None])):
            assert packet is not None
            if packet.pts is not None:
                tick = float(packet.time_base)
                time = packet.pts * tick + audio.offset
                after = math.inf if following is None or following.pts is None else following.pts * tick + audio.offset
                if abs(after - audio.end) < 0.5 and abs(time - after) > 1:  # one damaged timestamp
                    time = audio.end
                elif abs(time - audio.end) > JITTER_SECONDS:
                    moved = self._time_after_jump(time, audio, video)
                    self.had_discontinuity |= abs(moved - time) > JITTER_SECONDS
                    audio.offset, time = audio.offset + moved - time, moved
                audio.start, audio.end = time, time + (packet.duration or 0) * tick
                packet.pts = packet.dts = round(time / tick)
            yield packet

    def _audio_packets(self, video: _Clock) -> Iterator[Any]:
        """Video packets only advance their clock."""
        for packet in self._demux(self.audio, self.video) if self.video else self._demux(self.audio):
            if packet.stream.index == self.audio.index:
                yield packet
            elif packet.dts is not None and not packet.is_discard:  # video is stored in decoding order
                tick = float(packet.time_base)
                time = packet.dts * tick + video.offset
                if self._is_discontinuity(video, time):
                    video.offset, time = video.offset + video.end - time, video.end
                video.start, video.end = time, time + (packet.duration or 0) * tick
                self.video_end = video.end

    def _demux(self, *tracks: Any) -> Iterator[Any]:
        with suppress(IndexError):  # PyAV raises it after the last packet, if a track appeared midway
            # Decoders refuse an empty packet that only carries metadata. The one with no buffer flushes them.
            yield from (packet for packet in self.container.demux(tracks) if packet.size or not packet.buffer_ptr)

    def _time_after_jump(self, time: float, audio: _Clock, video: _Clock) -> float:
        """In sync with the video if that is near. Otherwise a gap stays, and a discontinuity is closed."""
        in_sync = time - audio.offset + video.offset
        if abs(in_sync - self.video_end) < INTERLEAVING_SECONDS and in_sync > audio.start:
            return in_sync
        return audio.end if self._is_discontinuity(audio, time) else time

    def _is_discontinuity(self, clock: _Clock, time: float) -> bool:
        goes_back = time < clock.start - JITTER_SECONDS
        return goes_back or (self.format in CONCATENABLE and time > clock.end + MAX_GAP_SECONDS)


def _default_audio_track(container: Any) -> Any:
    """The track marked as the default, or else the first that is no commentary."""
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise AudioError("its audio is in a codec that FFmpeg does not decode")
    return min(
        tracks,
        key=lambda track: (
            Disposition.default not in track.disposition,
            bool(track.disposition & COMMENTARY),
            not track.codec_context.sample_rate,  # a broadcast may declare a track and never send it
        ),
    )


@contextmanager
def open_demuxer(file: IO[bytes], path: Path | None) -> Iterator[Demuxer]:
    """FFmpeg's errors inside the block are raised as `AudioError`."""
    try:
        with _open_container(file, path) as container:
            yield Demuxer(container)
    except av.error.PatchWelcomeError as error:
        raise AudioError("in a form that FFmpeg does not decode, such as unlike Ogg files joined end to end") from error
    except av.FFmpegError as error:
        raise AudioError(f"truncated or damaged ({error.strerror})") from error


def _open_container(file: IO[bytes], path: Path | None) -> Any:
    source: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    # Any other file stays without a name, so that an extension cannot mislead FFmpeg.
    if path and path.suffix.lower() in HEADERLESS_SUFFIXES:
        source.name = f"audio{path.suffix}"
    for options in OPTIONS, OPTIONS | LONG_SEARCH:
        file.seek(0)
        try:
            container = av.open(source, "r", container_options=options)
        except (av.FFmpegError, OSError) as error:
            raise UnknownFormat("not audio in a known format, or cut short") from error
        if container.streams.audio:
            return container
        container.close()
    raise AudioError("no audio track")


class Probe(NamedTuple):
    seconds: float
    """Of audio, without its gaps."""
    tracks: int
    continuous: bool
    """Whether one clock runs throughout. If not, seeking goes astray."""


def probe(file: IO[bytes], path: Path | None) -> Probe:
    """Reads all packets, and decodes none. For a file on a disk, one probe serves all of its spans."""
    return _cached_probe(path, path.stat().st_ctime_ns) if path else _probe(file)


@lru_cache(256)
def _cached_probe(path: Path, ctime: int) -> Probe:
    with path.open("rb") as file:
        return _probe(file)


def _probe(file: IO[bytes]) -> Probe:
    with open_demuxer(file, None) as demuxer:
        tick = float(demuxer.audio.time_base)
        # FFmpeg understates a Vorbis packet's duration where the block size changes.
        jitter = JITTER_SECONDS / tick if demuxer.audio.codec_context.name == "vorbis" else 0
        ticks, expected_pts, rates = 0, 0, set()
        for packet in demuxer.packets(demuxer.start_time):
            jump, duration = 0 if packet.pts is None else packet.pts - expected_pts, packet.duration or 0
            ticks += duration + (jump if abs(jump) < jitter else 0)
            expected_pts += jump + duration
            if demuxer.format == "aac" and packet.size > 2:  # each header has a rate, but FFmpeg times all by one
                rates.add(bytes(packet)[2] & 0x3C)
        return Probe(ticks * tick, len(demuxer.container.streams), not demuxer.had_discontinuity and len(rates) <= 1)
