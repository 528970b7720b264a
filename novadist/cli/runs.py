"""The commands that make or show a run: `novadist train`, `report` and `demo`."""

import argparse
import json
import os
import shlex
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING

from novadist.cli.arguments import add_output, opened_output, output_format
from novadist.cli.tables import summary_text
from novadist.errors import NovadistError
from novadist.text import counted, lines

if TYPE_CHECKING:
    from novadist.training.job import Job

DEMO_ENCODER = "whisper-tiny"


def add_train_arguments(parser: argparse.ArgumentParser) -> None:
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
    from novadist.runtime.resources import cluster_address
    from novadist.runtime.scaling import chooses_workers

    config = job.config
    undecided = chooses_workers(job) and cluster_address(config.cluster)  # until the cluster is joined
    workers = "" if undecided else f" on {counted(config.cluster.workers, 'worker')}"
    target = f", adapting to {len(job.target):,}" if job.adapts else ""
    if len(job.source):
        start = f"Training on {len(job.source):,} clips of"
    else:
        start = f"From the model {config.train.start_from}, with"
    return (
        f"{start} {', '.join(job.classes)}{target}.\n"
        f"{job.encoder.name}, {'frozen' if config.encoder.freeze else 'fine-tuned'}; "
        f"{job.steps:,} steps{workers}."
    )


def run_train(arguments: argparse.Namespace) -> int:
    from novadist.training.config import describe_key, load_config

    config = load_config(arguments.config, arguments.overrides)
    if arguments.keys:
        for key, value in config.flat().items():
            print(f"{key}={json.dumps(value)}\n    {describe_key(key)}")
        return 0

    from novadist.runtime.launch import check, launch
    from novadist.training.run_folder import is_finished
    from novadist.training.scoring import score_notes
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
    target = job.config.data.target[-1] if job.config.data.target else "DATASET"
    print(summary_text(summary, shlex.join(["novadist", "suggest", str(job.folder), str(target), "-o", "label.html"])))
    print(lines(f"Model: {job.folder / 'model'}"))
    if (job.folder / "report.html").exists():
        print(lines(f"Report: {job.folder / 'report.html'}"))
    return 0


def add_report_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="a finished run's folder, or trials/NUMBER/run in a sweep or study")
    add_output(parser)


def run_report(arguments: argparse.Namespace) -> int:
    output_format(arguments.output, ["html"])

    from novadist.reports.run_page import run_page
    from novadist.storage.files import read_description
    from novadist.storage.paths import as_path
    from novadist.threads import sharing_cores
    from novadist.training import run_folder
    from novadist.training.format_1 import upgraded
    from novadist.training.job import plan_job
    from novadist.training.scoring import is_stored, score_again
    from novadist.training.start_from import stored_config

    folder = as_path(arguments.run)
    described = read_description(folder, "run", run_folder.VERSION, "In a sweep or study, name trials/NUMBER/run.")
    if not (folder / "summary.json").exists():
        raise NovadistError(f"The run in {folder} has not finished, so it has no report.")
    job = plan_job(stored_config(folder).changed({"run.dir": str(folder)}))
    if changed := [key for key, value in upgraded(described["identity"]).items() if job.identity().get(key) != value]:
        raise NovadistError(f"The report needs the run's datasets and encoder, and these have changed: {changed[0]}.")
    results = score_again(job)
    with sharing_cores(), opened_output(arguments.output) as output:
        output.write(run_page(job, results))
    if not is_stored(job, results.summary):
        print(
            "This report has the scores for today's labels. To bring the run's own files up to date, repeat the "
            "command that made it.",
            file=sys.stderr,
        )
    return 0


def add_demo_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, nargs="?", help="a new folder to work in (default: runs/demo-TIME)")
    parser.add_argument("--download-only", action="store_true", help="fetch the demo's encoder, and stop")


def run_demo(arguments: argparse.Namespace) -> int:
    """The real job, on synthetic audio."""
    from novadist.encoders.hub import checkpoint_folder

    checkpoint_folder(DEMO_ENCODER)
    if arguments.download_only:
        return 0

    from novadist.cli.main import main
    from novadist.preparation.synthetic import write_corpus
    from novadist.runtime.resources import this_machine

    folder = arguments.folder or Path("runs") / time.strftime("demo-%Y%m%d-%H%M%S")
    if folder.exists() and any(folder.iterdir()):
        raise NovadistError(f"{folder} is not empty. Name a new folder for the demo.")
    print("The demo's audio is SYNTHETIC. Its scores show that the job works, and say nothing about real speech.")
    bursts = write_corpus(folder / "audio" / "bursts", speech=False, speakers=10, takes=4)
    speech = write_corpus(folder / "audio" / "speech", speech=True, speakers=6, takes=4)
    data = [f"data.source={folder / 'bursts'}", f"data.target={folder / 'speech'}", f"run.dir={folder / 'run'}"]
    workers = [f"cluster.workers={min(2, this_machine().cores)}", "cluster.device=cpu", "zero.stage=2"]
    commands: list[list[object]] = [
        ["prepare", bursts, folder / "bursts"],
        ["prepare", speech, folder / "speech"],
        ["train", *data, f"encoder.name={DEMO_ENCODER}", *workers],
        ["evaluate", folder / "run" / "model", folder / "speech"],
        ["predict", folder / "run" / "model", *sorted(speech.parent.glob("*.wav"))[:5]],
    ]
    for command in commands:
        words = [str(word) for word in command]
        print(f"\n$ novadist {shlex.join(words)}", flush=True)
        if code := main(words):
            return code
    return 0
