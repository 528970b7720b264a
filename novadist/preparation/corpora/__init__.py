"""The published corpora that novadist recognises. Each module here defines one `CORPUS`, and is imported below."""

import importlib
import pkgutil
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple


class ParsedName(NamedTuple):
    label: str
    speaker: str | None
    part: str | None


@dataclass(frozen=True)
class Corpus:
    """A corpus whose file names encode the label and the speaker."""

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

    def parse(self, file: Path) -> ParsedName | None:
        """None if the file name does not follow this corpus's scheme."""
        match = re.fullmatch(self.pattern, file.stem)
        if match is None:
            return None
        groups = match.groupdict()
        label = self.emotions.get(groups["emotion"], groups["emotion"])
        return ParsedName(label, groups.get("speaker"), self.parts.get(groups.get("part", "")))


_MODULES = [importlib.import_module(f"{__name__}.{module.name}") for module in pkgutil.iter_modules(__path__)]
CORPORA: dict[str, Corpus] = {module.CORPUS.name: module.CORPUS for module in _MODULES}
