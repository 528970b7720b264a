"""A comparison: every variant on every pair of corpora, with every encoder and seed."""

import hashlib
import json
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any

from pydantic import Field

from novadist.errors import NovadistError
from novadist.options import Listed, Location, Options
from novadist.storage.paths import AnyPath, as_path
from novadist.sweeps.experiment import Experiment, find_file, read_settings, with_recipe, without_nulls
from novadist.sweeps.trial import Trial
from novadist.training.config import Config, checked, validate
from novadist.training.format_1 import downgraded, stored_identity, with_original_defaults
from novadist.training.scoring import check_target_is_scored

AXES = ("source", "target", "encoder", "variant", "seed")
# An override of one of these keys replaces the study's list.
_LISTS = {"data.source": "sources", "data.target": "targets", "encoder.name": "encoders", "seed": "seeds"}


class StudyOptions(Options):
    data: Location = Path()
    """The folder that holds the prepared datasets, each under its name."""
    sources: Listed[str] = Field(min_length=1)
    targets: Listed[str] = Field(min_length=1)
    """Each source is paired with each target but itself."""
    encoders: Listed[str] = ()
    """Empty means the encoder of each variant's recipe."""
    seeds: Listed[int] = Field((0, 1, 2), min_length=1)
    variants: Listed[str] = ()
    """The variants to run, in this order. Empty means all. The first is the reference of the paired tests."""
    parallel: int | None = Field(None, ge=1)
    """The most trials at a time. Null is as many as the cores or GPUs hold."""


class _Sections(Options):
    study: StudyOptions


class Study(Experiment):
    kind = "study"

    def __init__(self, variants: dict[str, Config], options: StudyOptions) -> None:
        self.variants, self.options, self.reference = variants, options, next(iter(variants))
        for name in (*_LISTS.values(), "variants"):
            if len(set(getattr(options, name))) < len(getattr(options, name)):
                raise NovadistError(f"study.{name} holds one entry twice.")
        pairs = [
            pair for pair in product(options.sources, options.targets) if len(set(map(self._dataset_path, pair))) > 1
        ]
        if not pairs:
            raise NovadistError("The study's only source is also its only target.")
        rest: list[Sequence[Any]] = [options.encoders or [None], list(variants), options.seeds]
        count = len(pairs) * len(rest[0]) * len(rest[1]) * len(rest[2])
        super().__init__(variants[self.reference], count, options.parallel)
        self.cells = [dict(zip(AXES, (*pair, *more), strict=True)) for pair, *more in product(pairs, *rest)]

    def _dataset_path(self, name: str) -> AnyPath:
        path = as_path(name)
        return path if path.expanduser().is_absolute() else self.options.data / name

    def next_values(self, trials: Sequence[Trial]) -> dict[str, Any]:
        return self.cells[len(trials)]

    def config(self, values: dict[str, Any]) -> Config:
        paths = {f"data.{role}": str(self._dataset_path(values[role])) for role in ("source", "target")}
        encoder = {"encoder.name": values["encoder"]} if values["encoder"] else {}
        return self.variants[values["variant"]].changed(paths | encoder | {"seed": values["seed"]})

    def probed_configs(self) -> list[Config]:
        names = dict.fromkeys([*self.options.sources, *self.options.targets])
        if missing := [name for name in names if not self._dataset_path(name).exists()]:
            raise NovadistError(
                f"The study needs the prepared datasets {', '.join(missing)}, and study.data={self.options.data} "
                "lacks them. Name their folder with study.data=DIR, or choose others with data.source=DIR and "
                "data.target=[DIR,DIR]."
            )
        for seed in self.options.seeds:
            self.base.changed({"seed": seed})
        return [self.config(cell) for cell in self.cells if cell["seed"] == self.options.seeds[0]]

    def identity(self) -> dict[str, Any]:
        for job in self.probes:
            check_target_is_scored(job)
        stored = stored_identity(self.base.run.dir)
        everything = json.dumps([downgraded(job.identity(), stored) for job in self.probes], sort_keys=True)
        lists = self.options.model_dump(mode="json", include=set(_LISTS.values())) | {"variants": list(self.variants)}
        return (
            self.probes[0].recipe()
            | {f"study.{name}": entries for name, entries in lists.items()}
            | {"the trials' settings and data": hashlib.sha256(everything.encode()).hexdigest()[:16]}
        )


def _variant(name: str, entry: Any, shared: dict[str, Any], pinned: dict[str, Any], folder: Path) -> Config:
    """Later wins: the variant's recipe or else the file's, the file's keys, the variant's keys, the command line."""
    settings = {"extends": entry} if isinstance(entry, str) else entry
    try:
        if not isinstance(settings, dict):
            raise NovadistError("it must be a recipe's name, or keys such as {model.lens: false}.")
        (shared_recipe, shared_keys), (recipe, keys) = with_recipe(shared, folder), with_recipe(settings, folder)
        if fixed := [key for key in keys if key.startswith(("run.", "cluster.", "data.target_split")) or key in _LISTS]:
            raise NovadistError(f"it sets {fixed[0]}, which only the whole study can.")
        return with_original_defaults(
            validate((recipe if settings.get("extends") else shared_recipe) | shared_keys | keys | pinned)
        )
    except NovadistError as error:
        raise NovadistError(f"The variant {name}: {error}") from error


def load_study(name: str, overrides: Sequence[str] = ()) -> Study:
    path = find_file("studies", name)
    file, command = read_settings(path, overrides, ("study", "variants"))
    pinned, section = dict(command.training), file.sections["study"] | command.sections["study"]
    section |= {_LISTS[key]: pinned.pop(key) for key in _LISTS if key in pinned}
    if lacking := [key for key in ("sources", "targets") if key not in without_nulls(section)]:
        raise NovadistError(
            f"The study names no {lacking[0]}. Set study.{lacking[0]} in {path}, or on the command line."
        )
    options = checked(_Sections, {"study": without_nulls(section)}).study
    validate(with_recipe(file.training, path.parent)[1] | pinned)  # so that an error here does not name a variant
    defined = file.sections["variants"] | command.sections["variants"] or {"default": {}}
    if unknown := [wanted for wanted in options.variants if wanted not in defined]:
        raise NovadistError(f"study.variants names {unknown[0]}, and the variants are: {', '.join(defined)}.")
    variants = {
        key: _variant(key, defined[key], file.training, pinned, path.parent) for key in options.variants or defined
    }
    name_of_config: dict[str, str] = {}
    for key, config in variants.items():
        if (first := name_of_config.setdefault(config.model_dump_json(), key)) != key:
            raise NovadistError(
                f"The variants {first} and {key} have the same settings. If an override makes them so, drop it, "
                "or leave one of them out with study.variants=[...]."
            )
    return Study(variants, options)
