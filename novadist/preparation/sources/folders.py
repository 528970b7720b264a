"""A user's own folder of audio: one subfolder for each class, or no labels at all."""

import re
from pathlib import Path

from novadist.preparation.labels import is_known_emotion
from novadist.preparation.sources.division import split_folders
from novadist.preparation.sources.files import shown_path
from novadist.preparation.sources.records import Listing, Record

SPEAKER_FOLDER = re.compile(r"(?:speaker|spk|actor|subject|participant)[-_ ]?\d+", re.IGNORECASE)


def read_folders(folder: Path, files: list[Path], labelled: bool) -> Listing:
    # By name before folder, so that moving a file to another class does not move it in the dataset.
    files = sorted(files, key=lambda file: file.name)
    paths = [shown_path(file, folder) for file in files]
    parents = [path.split("/")[:-1] for path in paths]
    speakers = [next(filter(SPEAKER_FOLDER.fullmatch, names), None) for names in parents]
    splits = split_folders({name for names in parents for name in names})
    candidates = [[n for n in names if n not in splits and not SPEAKER_FOLDER.fullmatch(n)] for names in parents]
    depth = _class_depth(candidates) if labelled else None
    labels = [None if depth is None else _class_name(names, depth) for names in candidates]

    records = [Record(*fields) for fields in zip(paths, map(str, files), labels, speakers, strict=True)]
    if depth is None:
        return Listing("unlabelled", records, ["Read as unlabelled audio."])
    return Listing("folders", records, ["Read as one folder for each class. If they are not, add --corpus unlabelled."])


def _class_depth(parents: list[list[str]]) -> int | None:
    """The level of folders with the most emotions among its names, or else the first level that branches."""
    levels = [{names[depth] for names in parents if depth < len(names)} for depth in range(max(map(len, parents)))]
    emotions = [sum(map(is_known_emotion, names)) for names in levels]
    if any(emotions):
        return emotions.index(max(emotions))
    return next((depth for depth, names in enumerate(levels) if len(names) > 1), None)


def _class_name(names: list[str], depth: int) -> str | None:
    return next(filter(is_known_emotion, [*names[depth : depth + 1], *names]), None) or next(iter(names[depth:]), None)
