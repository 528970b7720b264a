"""`novadist train`."""

import argparse
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from novadist.training.job import Job


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "novadist train [--config NAME_OR_FILE] [data.source=DIR] data.target=DIR run.dir=DIR [key=value ...]"
    )
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="settings that replace the config's")
    parser.add_argument(
        "--config",
        metavar="NAME_OR_FILE",
        default=os.environ.get("NOVADIST_CONFIG"),
        help="a shipped recipe, such as paper, or a YAML file (default: $NOVADIST_CONFIG, else the default recipe)",
    )
    parser.add_argument("--keys", action="store_true", help="list every key with its value and meaning, and stop")


def _announcement(job: "Job") -> str:
    config = job.config
    target = f", adapting to {len(job.target):,}" if job.adapts else ""
    start = (
        f"Training on {len(job.source):,} clips of"
        if len(job.source)
        else f"From the model {config.train.start_from}, with"
    )
    return (
        f"{start} {', '.join(job.classes)}{target}.\n"
        f"{job.encoder.name}, {'frozen' if config.encoder.freeze else 'fine-tuned'}; "
        f"{job.steps:,} steps on {config.cluster.workers} worker{'s' * (config.cluster.workers > 1)}."
    )


def run(arguments: argparse.Namespace) -> int:
    from novadist.cli.tables import key_listing, lines, summary_table
    from novadist.training.config import load_config

    config = load_config(arguments.config, arguments.overrides)
    if arguments.keys:
        print(key_listing(config))
        return 0

    from novadist.runtime.launch import check, launch
    from novadist.training.run_folder import is_finished
    from novadist.training.scored_sets import score_notes
    from novadist.training.stopping import Stopped, StopRequest

    job = check(config)
    finished = is_finished(job.folder)
    if not finished:
        print(lines(_announcement(job), *score_notes(job)), file=sys.stderr)
    stop = StopRequest()
    try:
        summary = launch(job, stop)
    except Stopped as stopped:
        print(lines(stopped), file=sys.stderr)
        return 128 + stop.signal_number
    if finished:
        print(lines(f"This run has finished already, so it is only scored again: {job.folder}"), file=sys.stderr)
    print(summary_table(summary))
    print(lines(f"Model: {job.folder / 'model'}"))
    if (job.folder / "report.html").exists():
        print(lines(f"Report: {job.folder / 'report.html'}"))
    return 0
