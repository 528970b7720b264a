"""What `novadist tune` and `novadist study` share."""

import argparse
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING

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
    from novadist.cli.tables import lines
    from novadist.sweeps.launch import check_experiment, run_trials
    from novadist.sweeps.trial_store import claim_experiment
    from novadist.threads import sharing_cores
    from novadist.training.scored_sets import score_notes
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
