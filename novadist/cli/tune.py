"""`novadist tune`."""

import argparse
import os
from typing import TYPE_CHECKING

from novadist.cli.experiments import add_experiment_arguments, run_experiment

if TYPE_CHECKING:
    from novadist.sweeps.trial import Trial

TRIALS_SHOWN = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "novadist tune [--config NAME_OR_FILE] data.source=DIR data.target=DIR run.dir=DIR [key=value ...]"
    parser.add_argument(
        "--config",
        metavar="NAME_OR_FILE",
        default=os.environ.get("NOVADIST_CONFIG"),
        help="default (four encoders), quick, a training recipe to sweep over the default space, or a YAML file",
    )
    add_experiment_arguments(
        parser,
        "sweep.search=grid|random|optuna, sweep.trials, sweep.rungs, sweep.reduction, sweep.parallel and "
        "space.KEY=[A,B]. One value for a swept key pins it",
    )


def run(arguments: argparse.Namespace) -> int:
    from novadist.cli.tables import lines, table
    from novadist.sweeps.sweep import load_sweep
    from novadist.sweeps.sweep_results import conclude_sweep
    from novadist.text import printable

    sweep = load_sweep(arguments.config, arguments.overrides)

    def conclude(trials: list["Trial"]) -> int:
        results, verdict = conclude_sweep(sweep, trials)
        print(table([results.header, *results.rows[:TRIALS_SHOWN]], results.left))
        if failed := [trial for trial in trials if trial.error]:
            print(f"{len(failed)} of {len(trials)} trials failed. The first: {printable(str(failed[0].error))}")
        print(lines(*verdict))
        for what, name in {"Model": "model", "Config": "best.yaml", "Report": "report.html"}.items():
            print(lines(f"{what}: {sweep.folder / name}"))
        return 0

    stopping = "with ASHA" if sweep.options.rungs else "each to its end"
    plan = [f"{sweep.count} trials by {sweep.options.search} search, {stopping}:"]
    plan += [f"  {key}: {axis}" for key, axis in sweep.space.items()]
    return run_experiment(sweep, "\n".join(plan), arguments.check, conclude)
