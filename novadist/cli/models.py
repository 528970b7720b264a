"""The commands that use a trained model: `novadist evaluate` and `predict`."""

import argparse
import json
import sys
from collections.abc import Iterator
from functools import partial

from novadist.cli.arguments import add_model, add_output, new_file, opened_output, output_format
from novadist.cli.tables import evaluation_text
from novadist.errors import NovadistError
from novadist.storage.paths import as_path
from novadist.text import printable

FORMATS = ("table", "csv", "tsv", "json", "jsonl", "parquet")
EXTRAS = {
    "embedding": "the clip's point in the ball",
    "intensity": "that point's distance from the origin",
    "tokens": "the prosody token of each frame",
}


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("audio", type=as_path, nargs="+", metavar="AUDIO", help="files, folders, manifests or datasets")
    parser.add_argument("--format", choices=FORMATS, help="default: by the ending of --output, else table")
    add_output(parser)
    parser.add_argument("--timeline", action="store_true", help="a row for each window and silence, with start and end")
    parser.add_argument("--window", type=float, metavar="SECONDS", help="the longest window of a timeline (default: 4)")
    parser.add_argument(
        "--like", metavar="NAME", help="the training dataset that the audio resembles (default: the target)"
    )
    for name, meaning in EXTRAS.items():
        parser.add_argument(f"--{name}", action="store_true", help=f"add {meaning}")


def _prediction_format(arguments: argparse.Namespace) -> str:
    output = arguments.output
    chosen = output_format(output, FORMATS, arguments.format)
    if chosen == "parquet" and not output:
        raise NovadistError("Parquet cannot be printed. Add --output FILE.")
    if chosen == "table" and (arguments.embedding or arguments.tokens):
        raise NovadistError("Embeddings and tokens do not fit in a table. Add --format jsonl, csv or parquet.")
    return chosen


def run_predict(arguments: argparse.Namespace) -> int:
    chosen = _prediction_format(arguments)

    from novadist.inference.output import TEXT_WRITERS, write_parquet
    from novadist.inference.prediction import Failure, Prediction, predict, timeline
    from novadist.inference.recogniser import Recogniser
    from novadist.inference.recordings import recordings_in

    model = Recogniser(arguments.model)
    domain = model.domain(arguments.like)
    warn = partial(print, file=sys.stderr)
    recordings = [recording for path in arguments.audio for recording in recordings_in(path, warn)]
    timed = arguments.timeline or arguments.window is not None
    results = timeline(model, recordings, domain, arguments.window) if timed else predict(model, recordings, domain)
    times = ["start", "end"] if timed or any(recording.span for recording in recordings) else []
    channel = ["channel"] if any(recording.channel is not None for recording in recordings) else []
    extras = [name for name in EXTRAS if getattr(arguments, name)]
    fields = ["path", *channel, *times, "label", "probabilities", *extras]
    failures = []

    def predictions() -> Iterator[Prediction]:
        for result in results:
            if isinstance(result, Failure):
                failures.append(result)
                print(printable(f"error: {result.path}: {result.reason}"), file=sys.stderr)
            else:
                yield result

    if chosen == "parquet":
        with new_file(arguments.output) as draft:
            write_parquet(draft, predictions(), fields, model.classes)
    else:
        with opened_output(arguments.output) as file:
            TEXT_WRITERS[chosen](file, predictions(), fields, model.classes)
    return 1 if failures else 0


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", type=as_path, metavar="DATA", help="a labelled dataset from `novadist prepare`")
    parser.add_argument("--split", choices=["all", "train", "heldout"], default="all", help="the clips to score")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")


def run_evaluate(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset

    dataset = Dataset(arguments.data)

    from novadist.evaluation.evaluate import evaluate
    from novadist.inference.recogniser import Recogniser
    from novadist.progress import progress_bars

    model = Recogniser(arguments.model)
    with progress_bars() as listener:
        result = evaluate(model, dataset, arguments.split, listener)
    print(json.dumps(result) if arguments.json else evaluation_text(result))
    return 0
