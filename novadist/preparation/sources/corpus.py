"""A published corpus, whose file names say who expresses what."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label
from novadist.preparation.sources.files import is_video, shown_path
from novadist.preparation.sources.records import Listing, Record
from novadist.text import counted


class Facts(NamedTuple):
    label: str
    speaker: str | None
    part: str | None


@dataclass(frozen=True)
class Corpus:
    name: str
    title: str
    example: str
    """The path of one of its files."""
    pattern: str
    """Matches a whole name without its extension. Groups: `emotion`, and `speaker` and `part` if it has them."""
    emotions: Mapping[str, str] = field(default_factory=dict)
    """Label by code. Without an entry, the code is the label."""
    language: str | None = None
    parts: Mapping[str, str] = field(default_factory=dict)
    """Part by code. The first is the default."""
    repeats_files: bool = False
    """Whether a name that occurs in two folders is one recording."""

    def parse(self, file: Path) -> Facts | None:
        """What the file's name says, or None if it is no name of this corpus."""
        match = re.fullmatch(self.pattern, file.stem)
        if match is None:
            return None
        groups = match.groupdict()
        label = canonical_label(self.emotions.get(groups["emotion"], groups["emotion"]))
        return Facts(label, groups.get("speaker"), self.parts.get(groups.get("part", "")))

    def read(self, folder: Path, files: list[Path], part: str | None) -> Listing:
        parts, part = list(self.parts.values()), part and part.lower().replace("-", "")
        if part is not None and part not in ([*parts, "all"] if parts else []):
            choices = f"Its parts are {', '.join(parts)} and all." if parts else "It has no parts."
            raise NovadistError(f"{self.title} has no part {part!r}. {choices}")
        part = part or next(iter(parts), "all")

        listing = Listing(self.name, [], [f"Read as {self.title}" + (f" (part: {part})." if parts else ".")])
        unique = _without_copies(files) if self.repeats_files else files
        if len(unique) < len(files):
            listing.notes.append(f"Left out {counted(len(files) - len(unique), 'file')} that the folder holds twice.")
        other_parts: Counter[str | None] = Counter()
        for file in unique:
            path, facts = shown_path(file, folder), self.parse(file)
            if facts is None:
                listing.records.append(Record(path, str(file), problem=f"not named as in {self.title}"))
            elif part in ("all", facts.part):
                listing.records.append(Record(path, str(file), facts.label, facts.speaker, self.language))
            else:
                other_parts[facts.part] += 1
        for other, count in other_parts.items():
            listing.notes.append(f"Left out the {other} part, {counted(count, 'file')}. --part {other} selects it.")
        return listing


def _without_copies(files: list[Path]) -> list[Path]:
    """One file of each name: a sound file before a video, and then the largest, in case a copy was cut short."""
    copies: dict[str, list[Path]] = {}
    for file in files:
        copies.setdefault(file.stem, []).append(file)

    def rank(file: Path) -> tuple[bool, int]:
        return not is_video(file), file.stat().st_size if file.exists() else 0

    kept = {max(same, key=rank) for same in copies.values()}
    return [file for file in files if file in kept]
