"""What only a look at all of a file's packets shows. Nothing is decoded."""

from functools import lru_cache
from pathlib import Path
from typing import IO, NamedTuple

import av

from novadist.audio.clock import TOLERANCE, Clock
from novadist.audio.containers import damaged, format_name, open_container


class Scan(NamedTuple):
    seconds: float
    """Of sound, gaps not counted."""
    tracks: int
    steady: bool
    """Whether one clock runs throughout. If not, seeking goes astray."""


def scan(file: IO[bytes], path: Path | None) -> Scan:
    """For a file on a disk, one look serves all of its spans."""
    try:
        return _scan_once(path, path.stat().st_ctime_ns) if path else _scan(file)
    except av.FFmpegError as error:
        raise damaged(error) from error


@lru_cache(256)
def _scan_once(path: Path, changed: int) -> Scan:
    with path.open("rb") as file:
        return _scan(file)


def _scan(file: IO[bytes]) -> Scan:
    with open_container(file, None) as container:
        clock, raw_aac = Clock(container), format_name(container) == "aac"
        tick = float(clock.track.time_base)
        # FFmpeg understates a Vorbis packet's duration where the block size changes.
        jitter = TOLERANCE / tick if clock.track.codec_context.name == "vorbis" else 0
        ticks, reached, rates = 0, 0, set()
        for packet in clock.packets(clock.start):
            leap, duration = 0 if packet.pts is None else packet.pts - reached, packet.duration or 0
            ticks += duration + (leap if abs(leap) < jitter else 0)
            reached += leap + duration
            if raw_aac and packet.size > 2:  # FFmpeg times all frames by one rate, though each header has its own
                rates.add(bytes(packet)[2] & 0x3C)
        return Scan(ticks * tick, len(container.streams), not clock.restarted and len(rates) <= 1)
