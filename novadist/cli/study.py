"""`novadist study`."""

import argparse
import sys
from typing import TYPE_CHECKING

from novadist.cli.experiments import add_experiment_arguments, run_experiment

if TYPE_CHECKING:
    from novadist.sweeps.trial import Trial


def add_arguments(parser: argparse.ArgumentParser) -> None:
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


def run(arguments: argparse.Namespace) -> int:
    from novadist.cli.tables import lines, table
    from novadist.sweeps.study import load_study
    from novadist.sweeps.study_results import conclude_study
    from novadist.text import printable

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
