"""Sweep and study files: a training config with sections of its own."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from novadist.errors import NovadistError
from novadist.training.config import RECIPES, flatten, parse_overrides, read_recipe, read_yaml


class Layers(NamedTuple):
    """What a file or a command line sets."""

    training: dict[str, Any]
    sections: dict[str, dict[str, Any]]


def shipped(kind: str) -> list[str]:
    """The names in configs/sweeps or configs/studies."""
    return sorted(path.stem for path in (RECIPES / kind).glob("*.yaml"))


def find(kind: str, name: str, other_names: Sequence[str] = ()) -> Path:
    path = RECIPES / kind / f"{name}.yaml" if name in shipped(kind) else Path(name).expanduser()
    if not path.is_file():
        names = ", ".join(dict.fromkeys([*shipped(kind), *other_names]))
        raise NovadistError(f"The config {name} is neither a file nor one of: {names}.")
    return path


def _split(content: Mapping[str, Any], names: Sequence[str]) -> Layers:
    """A section's entries may be nested under its name, or have it in front with a dot."""
    training, sections = {}, {name: dict[str, Any]() for name in names}
    for key, value in content.items():
        name, dot, rest = str(key).partition(".")
        if name not in sections:
            training[key] = value
            continue
        entries = {rest: value} if dot else value or {}
        if not isinstance(entries, dict):
            raise NovadistError(f"`{name}` must hold indented `key: value` lines.")
        if twice := sections[name].keys() & entries.keys():
            raise NovadistError(f"The key {name}.{twice.pop()} is given twice.")
        sections[name] |= entries
    return Layers(training, sections)


def with_recipe(settings: Mapping[str, Any], folder: Path) -> tuple[dict[str, Any], dict[str, Any]]:
    """The keys of the recipe that `settings` extends, if any, and those that it sets itself."""
    own = dict(settings)
    recipe = own.pop("extends", None)
    return read_recipe(str(recipe), folder) if recipe else {}, flatten(own)


def read_layers(path: Path, overrides: Sequence[str], names: Sequence[str]) -> tuple[Layers, Layers]:
    """The file's settings, and the command line's."""
    return _split(read_yaml(path), names), _split(parse_overrides(overrides), names)


def without_nulls(section: Mapping[str, Any]) -> dict[str, Any]:
    """A null in a section brings back the key's default."""
    return {k: v for k, v in section.items() if not (isinstance(v, str) and re.fullmatch(r"(?i)|~|null", v))}
