"""Label a folder's audio files by a known corpus's file names, or by the names of class subfolders."""

import re
from collections import Counter, defaultdict
from pathlib import Path

from novadist.errors import NovadistError
from novadist.preparation.corpora import CORPORA, Corpus
from novadist.preparation.labels import canonical_label, is_known_emotion
from novadist.preparation.sources.files import is_video, relative_path
from novadist.preparation.sources.records import Listing, Record
from novadist.preparation.splits import split_folders
from novadist.text import counted, tally

CUSTOM_KINDS = ("folders", "unlabelled")
SPEAKER_FOLDER = re.compile(r"(?:speaker|spk|actor|subject|participant)[-_ ]?\d+", re.IGNORECASE)


def read_folder(folder: Path, audio: list[Path], kind: str | None, part: str | None) -> Listing:
    """`kind` is a corpus's name or one of `CUSTOM_KINDS`. By default the file names decide."""
    corpus = CORPORA.get(kind) if kind else _recognise_corpus(folder, audio)
    if corpus:
        return _read_corpus(corpus, folder, audio, part)
    return _read_class_folders(folder, audio, labelled=kind != "unlabelled")


def _recognise_corpus(folder: Path, audio: list[Path]) -> Corpus | None:
    """The corpus that most of the files belong to. An unclear case is an error that asks for --corpus."""
    patterns = {name: re.compile(corpus.pattern) for name, corpus in CORPORA.items()}
    stems = [file.stem for file in audio]
    matches = Counter(name for stem in stems for name, pattern in patterns.items() if pattern.fullmatch(stem))
    if len(matches) == 1 and 2 * matches.total() > len(audio):
        return CORPORA[next(iter(matches))]
    if 10 * matches.total() < len(audio):  # a few of a user's own names may look like a corpus's by chance
        return None
    raise NovadistError(
        f"{folder} is not clearly one corpus. Of its {counted(len(audio), 'audio file')}, these many are named as in "
        f"a known one: {tally(matches)}. Pass one corpus's own folder, or say how to read this one with "
        f"--corpus {' or '.join([*matches, *CUSTOM_KINDS])}."
    )


def _read_corpus(corpus: Corpus, folder: Path, audio: list[Path], part: str | None) -> Listing:
    if not any(map(corpus.parse, audio)):
        raise NovadistError(f"No file in {folder} is named as in {corpus.title}, like {corpus.example}.")
    parts, part = list(corpus.parts.values()), part and part.lower().replace("-", "")
    if part is not None and part not in ([*parts, "all"] if parts else []):
        choices = f"Its parts are {', '.join(parts)} and all." if parts else "It has no parts."
        raise NovadistError(f"{corpus.title} has no part {part!r}. {choices}")
    part = part or next(iter(parts), "all")

    records, notes = [], [f"Read as {corpus.title}" + (f" (part: {part})." if parts else ".")]
    unique = _without_copies(audio) if corpus.repeats_files else audio
    if len(unique) < len(audio):
        notes.append(f"Left out {counted(len(audio) - len(unique), 'file')} that the folder holds twice.")
    other_parts: Counter[str | None] = Counter()
    for file in unique:
        path, parsed = relative_path(file, folder), corpus.parse(file)
        if parsed is None:
            records.append(Record(path, str(file), problem=f"not named as in {corpus.title}"))
        elif part in ("all", parsed.part):
            records.append(Record(path, str(file), canonical_label(parsed.label), parsed.speaker, corpus.language))
        else:
            other_parts[parsed.part] += 1
    for other, count in other_parts.items():
        notes.append(f"Left out the {other} part, {counted(count, 'file')}. --part {other} selects it.")
    return Listing(corpus.name, records, notes)


def _without_copies(files: list[Path]) -> list[Path]:
    """One file of each name: a sound file before a video, and then the largest, in case a copy was cut short."""
    copies = defaultdict(list)
    for file in files:
        copies[file.stem].append(file)

    def preference(file: Path) -> tuple[bool, int]:
        return not is_video(file), file.stat().st_size if file.exists() else 0

    kept = {max(same, key=preference) for same in copies.values()}
    return [file for file in files if file in kept]


def _read_class_folders(folder: Path, files: list[Path], labelled: bool) -> Listing:
    # Sorted by name before folder, so that moving a file to another class does not move it in the dataset.
    files = sorted(files, key=lambda file: file.name)
    paths = [relative_path(file, folder) for file in files]
    parents = [path.split("/")[:-1] for path in paths]
    speakers = [next(filter(SPEAKER_FOLDER.fullmatch, names), None) for names in parents]
    splits = split_folders({name for names in parents for name in names})
    candidates = [[n for n in names if n not in splits and not SPEAKER_FOLDER.fullmatch(n)] for names in parents]
    depth = _class_depth(candidates) if labelled else None
    labels = [None if depth is None else _class_folder(names, depth) for names in candidates]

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


def _class_folder(names: list[str], depth: int) -> str | None:
    """The folder at `depth`, unless it is not an emotion and another folder in the path is."""
    at_depth = names[depth] if depth < len(names) else None
    if at_depth and is_known_emotion(at_depth):
        return at_depth
    return next(filter(is_known_emotion, names), at_depth)
