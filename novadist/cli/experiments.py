"""`novadist tune` and `novadist study`."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

from novadist.text import lines, printable, table

if TYPE_CHECKING:
    from novadist.sweeps.experiment import Experiment
    from novadist.sweeps.trial import Trial


def add_experiment_arguments(parser: argparse.ArgumentParser, sections: str) -> None:
    parser.add_argument("overrides", nargs="*", metavar="key=value", help=f"training keys, and {sections}")
    parser.add_argument("--check", action="store_true", help="check the settings, data and encoders, and stop")


def run_experiment(
    experiment: "Experiment", plan: str, only_check: bool, conclude: Callable[[list["Trial"]], int]
) -> int:
    """`conclude` gets the trials, and returns the exit status."""
    from novadist.sweeps.launch import check_experiment, run_trials
    from novadist.sweeps.trial_store import claim_experiment
    from novadist.threads import sharing_cores
    from novadist.training.scoring import score_notes
    from novadist.training.stopping import Stopped, StopRequest

    check_experiment(experiment)
    notes = dict.fromkeys(note for job in experiment.probes for note in score_notes(job))
    print(lines(plan, *notes), file=sys.stdout if only_check else sys.stderr, flush=True)
    if only_check:
        return 0
    stop = StopRequest()
    with claim_experiment(experiment):
        try:
            trials = run_trials(experiment, stop)
        except Stopped as stopped:
            print(lines(stopped), file=sys.stderr)
            return 128 + stop.signal_number
        with sharing_cores():
            return conclude(trials)


TRIALS_SHOWN = 10


def add_tune_arguments(parser: argparse.ArgumentParser) -> None:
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


def run_tune(arguments: argparse.Namespace) -> int:
    from novadist.sweeps.sweep import load_sweep
    from novadist.sweeps.sweep_results import conclude_sweep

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


def add_study_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "novadist study --config NAME_OR_FILE study.data=DIR run.dir=DIR [key=value ...]"
    parser.add_argument(
        "--config",
        metavar="NAME_OR_FILE",
        required=True,
        help="main, ablations, sensitivity, verbal, noise, default-ablations, or a YAML file",
    )
    add_experiment_arguments(
        parser,
        "study.data (the folder of prepared datasets), study.sources, study.targets, study.encoders, study.seeds, "
        "study.variants and study.parallel",
    )


def run_study(arguments: argparse.Namespace) -> int:
    from novadist.sweeps.study import load_study
    from novadist.sweeps.study_results import conclude_study

    study = load_study(arguments.config, arguments.overrides)

    def conclude(trials: list["Trial"]) -> int:
        results = conclude_study(study, trials)
        print(table([results.header, *results.rows], results.left), printable(results.caption), sep="\n")
        print(lines(f"Tables: {study.folder / 'results.md'}, .csv and .tex", f"Report: {study.folder / 'report.html'}"))
        if failed := [trial for trial in trials if trial.error]:
            summary = f"{len(failed)} of {len(trials)} runs failed, and the same command tries them again. The first:"
            print(lines(f"error: {summary}", failed[0].error), file=sys.stderr)
        return 1 if failed else 0

    plan = f"{study.count} runs of the variants {printable(', '.join(study.variants))}."
    return run_experiment(study, plan, arguments.check, conclude)
