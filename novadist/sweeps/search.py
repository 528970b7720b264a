"""Which values the next trial gets. The trials so far are the only state, so a resumed sweep needs no other."""

import random
from collections.abc import Sequence
from itertools import product
from typing import Any

from novadist.sweeps.space import Space
from novadist.sweeps.trial import Trial

RANDOM_TRIALS_FIRST = 8


def grid(space: Space, seed: int) -> list[dict[str, Any]]:
    """Shuffled, since ASHA is lenient to the first trials, and they would otherwise all share their first keys."""
    points = [dict(zip(space, values, strict=True)) for values in product(*(axis.values for axis in space.values()))]
    random.Random(seed).shuffle(points)
    return points


def draw(space: Space, trials: Sequence[Trial], seed: int, learns: bool) -> dict[str, Any]:
    """Values that none of `trials` has: at random or, if it `learns`, by Optuna's TPE on their label-free scores."""
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import TrialState

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # Choices go by their positions, since Optuna takes no lists or mappings.
    distributions: dict[str, Any] = {
        key: (IntDistribution if isinstance(axis.values[0], int) else FloatDistribution)(*axis.values, log=axis.log)  # type: ignore[misc]
        if axis.is_range
        else CategoricalDistribution(range(len(axis.values)))
        for key, axis in space.items()
    }
    own_seed = random.Random(f"{seed} {len(trials)}").getrandbits(32)
    blind = optuna.samplers.RandomSampler(own_seed)
    informed = optuna.samplers.TPESampler(seed=own_seed, n_startup_trials=RANDOM_TRIALS_FIRST)
    study = optuna.create_study(direction="maximize", sampler=informed if learns else blind)
    for trial in trials if learns else ():
        if trial.state in ("finished", "stopped"):
            study.add_trial(
                optuna.trial.create_trial(
                    params={k: v if space[k].is_range else space[k].values.index(v) for k, v in trial.values.items()},
                    distributions=distributions,
                    state=TrialState.COMPLETE if trial.state == "finished" else TrialState.PRUNED,
                    value=trial.score,
                    intermediate_values=trial.checks,
                )
            )
    taken = [trial.values for trial in trials]
    while True:
        drawn = study.ask(distributions).params
        values = {key: drawn[key] if axis.is_range else axis.values[drawn[key]] for key, axis in space.items()}
        if values not in taken:
            return values
        study.sampler = blind
