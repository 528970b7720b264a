"""Opening a file with FFmpeg, and choosing its tracks as a player would."""

from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import av
from av.stream import Disposition

from novadist.audio.blocks import AudioError

# Playlists and scripts, which would make FFmpeg open other files and addresses, or make up sound.
INDIRECT = {"concat", "hls", "dash", "imf", "sdp", "rtp", "rtsp", "sap", "vobsub", "lavfi", "avisynth", "vapoursynth"}
# These have no signature, and FFmpeg finds them in data of any kind.
GUESSED = {"amrnb", "amrwb"}
OPTIONS = {
    "format_whitelist": ",".join(sorted(av.formats_available - INDIRECT - GUESSED - {"sbg"})),
    # The file is handed over open, so no protocol is needed. This also stops a playlist that is not listed above.
    "protocol_whitelist": "none",
}
# FLV and MPEG program streams declare a track only where it starts.
LONG_SEARCH = {"probesize": str(2**28), "analyzeduration": str(3600 * av.time_base)}
# Telephone formats with a fixed rate and no header, which only their names tell apart.
HEADERLESS_SUFFIXES = (".g722", ".g729", ".gsm", ".sln")
SECONDARY = Disposition.comment | Disposition.visual_impaired | Disposition.hearing_impaired


def open_container(file: IO[bytes], path: Path | None) -> Any:
    """A container that has an audio track."""
    source: Any = SimpleNamespace(read=file.read, seek=file.seek, tell=file.tell)
    # Any other file stays without a name, so that an extension cannot mislead FFmpeg.
    if path and path.suffix.lower() in HEADERLESS_SUFFIXES:
        source.name = f"audio{path.suffix}"
    for options in OPTIONS, OPTIONS | LONG_SEARCH:
        file.seek(0)
        try:
            container = av.open(source, "r", container_options=options)
        except (av.FFmpegError, OSError) as error:
            raise AudioError("not audio in a known format, or cut short") from error
        if container.streams.audio:
            return container
        container.close()
    raise AudioError("no audio track")


def damaged(error: av.FFmpegError) -> AudioError:
    if isinstance(error, av.error.PatchWelcomeError):
        return AudioError("in a form that FFmpeg does not decode, such as unlike Ogg files joined end to end")
    return AudioError(f"truncated or damaged ({error.strerror})")


def format_name(container: Any) -> str:
    return str(container.format.name).partition(",")[0]


def sound_track(container: Any) -> Any:
    """The track marked as the default, or else the first that is no commentary."""
    tracks = [track for track in container.streams.audio if track.codec_context]
    if not tracks:
        raise AudioError("its audio is in a codec that FFmpeg does not decode")
    return min(
        tracks,
        key=lambda track: (
            Disposition.default not in track.disposition,
            bool(track.disposition & SECONDARY),
            not track.codec_context.sample_rate,  # a broadcast may declare a track and never send it
        ),
    )


def picture_track(container: Any) -> Any:
    """The video, if there is one. Cover art is none."""
    return next((track for track in container.streams.video if Disposition.attached_pic not in track.disposition), None)
