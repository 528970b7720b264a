"""A search for the settings that suit one target, scored without its labels."""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from novadist.errors import NovadistError
from novadist.options import Options
from novadist.storage.files import read_description
from novadist.sweeps.experiment import Asha, Experiment, find_file, read_settings, shipped, with_recipe, without_nulls
from novadist.sweeps.space import Space, dotted, draw, grid, one_at_a_time, read_space, size_of
from novadist.sweeps.trial import Trial, ranked
from novadist.sweeps.trial_store import VERSION
from novadist.training.config import Config, checked, recipe_names, validate
from novadist.training.format_1 import with_original_defaults

DRAWN_TRIALS = 24
_FEATURE_KEYS = ("encoder.", "data.", "train.precision", "train.start_from")
_FOLLOWS = "the batch size follows encoder.freeze"


class SweepOptions(Options):
    search: Literal["grid", "random", "optuna"] = "grid"
    """Every combination, random draws, or draws that Optuna's TPE steers by the scores so far."""
    trials: int | None = Field(None, ge=1)
    """Null is the whole grid, or 24 draws. A shorter grid is a random part of it."""
    rungs: int = Field(2, ge=0, le=8)
    """How often ASHA may stop a trial. 0 trains every trial to its end."""
    reduction: int = Field(3, ge=2, le=10)
    """About one trial in this many passes each rung, and goes this many times as far."""
    parallel: int | None = Field(None, ge=1)
    """The most trials at a time. Null is as many as the cores or GPUs hold."""


class _Sections(Options):
    sweep: SweepOptions


def _batch_size_follows(base: Config, space: Space) -> bool:
    fixed = "train.batch_size" in space or "batch_size" in base.train.model_fields_set
    return "encoder.freeze" in space and not fixed


def _with_its_batch_size(base: Config, space: Space) -> Config:
    """A sweep whose record says that all its trials have one batch size continues with that size."""
    folder = base.run.dir
    if folder is None or not _batch_size_follows(base, space) or not (folder / "sweep.json").exists():
        return base
    follows = _FOLLOWS in read_description(folder, "sweep", VERSION)["identity"]
    return base if follows else base.changed({"train.batch_size": base.train.batch_size})


class Sweep(Experiment):
    kind = "sweep"

    def __init__(self, base: Config, space: Space, options: SweepOptions) -> None:
        size = size_of(space)
        if options.search == "grid" and (ranges := [key for key, axis in space.items() if axis.is_range]):
            raise NovadistError(
                f"A grid cannot cover the range of {ranges[0]}. List values, or set sweep.search=random."
            )
        # A grid is laid out whole even if only a part of it is tried.
        super().__init__(base, int(size) if options.search == "grid" else options.trials or 1, options.parallel)
        self.count = int(min(size, options.trials or (math.inf if options.search == "grid" else DRAWN_TRIALS)))
        self.space, self.options, self.asha = space, options, Asha(options.reduction, options.rungs)

    @cached_property
    def _grid(self) -> list[dict[str, Any]]:
        return grid(self.space, self.base.seed)

    def next_values(self, trials: Sequence[Trial]) -> dict[str, Any]:
        if self.options.search == "grid":
            return self._grid[len(trials)]
        return draw(self.space, trials, self.base.seed, use_tpe=self.options.search == "optuna")

    def config(self, values: dict[str, Any]) -> Config:
        return self.base.changed(values)

    def probed_configs(self) -> list[Config]:
        configs = [self.config(values) for values in one_at_a_time(self.space)]
        data = configs[0].data
        if not (data.source and data.target and self.base.run.dir) or data.supervised:
            raise NovadistError(
                "A sweep needs data.source=DIR data.target=DIR run.dir=DIR, and no data.supervised: it ranks "
                "trials on the unlabelled target. For example:\n"
                "  novadist tune --config quick data.source=prepared/bursts data.target=prepared/speech run.dir=sweep"
            )
        return configs

    def feature_combinations(self) -> list[dict[str, Any]]:
        axes = {key: axis for key, axis in self.space.items() if key.startswith(_FEATURE_KEYS)}
        # The probes cover one key. With a range, or more combinations than trials, few trials share their features.
        if len(axes) < 2 or size_of(axes) > self.count or any(axis.is_range for axis in axes.values()):
            return []
        first = one_at_a_time(self.space)[0]
        return [first | point for point in grid(axes, self.base.seed)]

    def identity(self) -> dict[str, Any]:
        options = self.options.model_dump(exclude={"parallel"})
        return (
            self.probes[0].identity()
            | {"the swept keys": list(self.space)}
            | {key: str(axis) for key, axis in self.space.items()}
            | {f"sweep.{key}": value for key, value in options.items()}
            | ({_FOLLOWS: True} if _batch_size_follows(self.base, self.space) else {})
        )

    def chosen(self, trials: Iterable[Trial]) -> Trial | None:
        return next((trial for trial in ranked(trials) if trial.state == "finished"), None)


def load_sweep(name: str | None = None, overrides: Sequence[str] = ()) -> Sweep:
    """`name` is a shipped sweep, a file, or a training recipe, which then gets the default space."""
    name = name or "default"
    recipe_only = name in recipe_names() and name not in shipped("sweeps")
    path = find_file("sweeps", "default" if recipe_only else name, recipe_names())
    file, command = read_settings(path, overrides, ("sweep", "space"))
    recipe, own = with_recipe({"extends": name} if recipe_only else file.training, path.parent)
    in_file, added = dotted(file.sections["space"]), dotted(command.sections["space"])
    if not in_file | added:
        raise NovadistError(f"{path} has no space. Add one, such as:\n  space:\n    model.curvature: [0.5, 1, 2]")
    if both := (own.keys() & in_file.keys()) | (command.training.keys() & added.keys()):
        raise NovadistError(f"{both.pop()} is both given one value and swept. Keep one of the two.")
    base = with_original_defaults(validate(recipe | own | command.training))
    swept = {key: entry for key, entry in (in_file | added).items() if key not in command.training}
    options = checked(_Sections, {"sweep": without_nulls(file.sections["sweep"] | command.sections["sweep"])})
    space = read_space(swept, base)
    return Sweep(_with_its_batch_size(base, space), space, options.sweep)
