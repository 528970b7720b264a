"""Finding the files in a folder."""

import os
from collections.abc import Iterator
from pathlib import Path

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".m4a", ".mp4", ".aac", ".webm"}
    | {".weba", ".mka", ".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".wma", ".amr", ".3gp"}
)


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES


def find_audio(folder: Path) -> list[Path]:
    """The audio files at any depth, sorted, without hidden files such as macOS's `._` companions."""
    return [path for path in find_files(folder) if is_audio(path)]


def find_files(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every visible file, in sorted order. Links are followed, except back into a folder `above`."""
    real = folder.resolve()
    if real in above:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name == "__MACOSX":
            continue
        if entry.is_dir():
            yield from find_files(folder / entry.name, above | {real})
        else:
            yield folder / entry.name


def shown_path(file: Path, folder: Path) -> str:
    """The path of a file that `find_files(folder)` gave, from that folder, as text that any format can store."""
    return os.fsencode("/".join(file.parts[len(folder.parts) :])).decode(errors="backslashreplace")
