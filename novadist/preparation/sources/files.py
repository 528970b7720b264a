"""Find the audio files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

SOUND_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".mp3", ".mp2", ".mp1", ".mpa", ".mpga", ".ogg", ".oga"}
    | {".opus", ".spx", ".m4a", ".m4b", ".m4r", ".aac", ".adts", ".loas", ".latm", ".weba", ".mka", ".aif", ".aiff"}
    | {".aifc", ".au", ".snd", ".caf", ".sph", ".nist", ".wv1", ".wv2", ".wma", ".amr", ".awb", ".3ga", ".ac3", ".eac3"}
    | {".ec3", ".dts", ".thd", ".mlp", ".wv", ".ape", ".tta", ".tak", ".mpc", ".shn", ".dsf", ".dff", ".voc", ".sox"}
    | {".ircam", ".ra", ".oma", ".qcp", ".dss", ".f4a", ".gsm", ".g722", ".g729", ".sln"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".qt", ".mkv", ".webm", ".avi", ".divx", ".flv", ".f4v", ".wmv", ".asf", ".3gp", ".3g2"}
    | {".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts", ".m2t", ".ogv", ".ogm", ".mxf", ".nut", ".dv", ".rm", ".rmvb"}
    | {".wtv"}
)
AUDIO_SUFFIXES = SOUND_SUFFIXES | VIDEO_SUFFIXES


def is_audio(path: Path) -> bool:
    """Whether the extension is that of an audio or video file."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def find_audio(folder: Path) -> list[Path]:
    """The audio files at any depth, sorted, without hidden files such as macOS's `._` companions."""
    return [path for path in find_files(folder) if is_audio(path)]


def find_files(
    folder: Path, ancestors: frozenset[Path] = frozenset(), hidden: list[Path] | None = None
) -> Iterator[Path]:
    """Every visible file, in sorted order. Links are followed, except back into one of the `ancestors`.

    Hidden files and folders are appended to `hidden`.
    """
    real = folder.resolve()
    if real in ancestors:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            if hidden is not None:
                hidden.append(folder / entry.name)
        elif entry.is_dir():
            yield from find_files(folder / entry.name, ancestors | {real}, hidden)
        else:
            yield folder / entry.name


def relative_path(file: Path, folder: Path) -> str:
    """The path from `folder` to a file below it, with bytes that are not UTF-8 escaped so that it can be stored."""
    return os.fsencode("/".join(file.parts[len(folder.parts) :])).decode(errors="backslashreplace")
