"""Runs, sweeps and studies that were begun before Whisper had its silent tail. They keep the features that they had."""

import json
from typing import TYPE_CHECKING, Any

from novadist.storage.paths import AnyPath

if TYPE_CHECKING:
    from novadist.training.config import Config

# The key that marks them. It weighted a hint that acted only before the first step.
RETIRED = "adapt.arousal_weight"
# Their values for the keys that they lack, and their defaults where today's differ.
_IMPLIED = {"encoder.silent_tail": False, "encoder.normalise": False}
_DEFAULTS = {
    "encoder.layers": "0.25-0.6",
    "data.use_speakers": False,
    "adapt.vote_weight": 12.0,
    "adapt.keep_better": True,
}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """A stored config or identity, in today's keys."""
    return {key: value for key, value in stored.items() if key != RETIRED} | _IMPLIED if RETIRED in stored else stored


def downgraded(identity: dict[str, Any], stored: dict[str, Any]) -> dict[str, Any]:
    """`identity` in the keys of the `stored` one."""
    if RETIRED not in stored:
        return identity
    return {key: value for key, value in identity.items() if key not in _IMPLIED} | {RETIRED: stored[RETIRED]}


def stored_identity(folder: AnyPath | None) -> dict[str, Any]:
    """Of the run, sweep or study in `folder`. Empty if there is none, or if it is damaged, which claiming it tells."""
    for file in [folder / f"{kind}.json" for kind in ("run", "sweep", "study")] if folder else []:
        try:
            return dict(json.loads(file.read_bytes())["identity"])
        except (OSError, ValueError, KeyError, TypeError):
            continue
    return {}


def with_original_defaults(config: "Config") -> "Config":
    """`config` with the defaults of that time, so that the command that started such a run also continues it."""
    if RETIRED not in stored_identity(config.run.dir):
        return config
    sections = ("encoder", "data", "adapt")
    set_by_user = {f"{name}.{key}" for name in sections for key in getattr(config, name).model_fields_set}
    return config.changed({key: value for key, value in (_IMPLIED | _DEFAULTS).items() if key not in set_by_user})
