"""`novadist evaluate`."""

import argparse
import json
from typing import Any

from novadist.cli.arguments import add_model
from novadist.cli.tables import SCORE_HEADER, score_cells, table
from novadist.storage.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", type=as_path, metavar="DATA", help="a labelled dataset from `novadist prepare`")
    parser.add_argument("--split", choices=["all", "train", "heldout"], default="all", help="the clips to score")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")


def _text(result: dict[str, Any]) -> str:
    classes = result["classes"]
    rows = [
        [name, *counts, f"{100 * counts[index] / sum(counts):.1f}"]
        for index, (name, counts) in enumerate(zip(classes, result["confusion"], strict=True))
        if sum(counts)
    ]
    parts = [
        table([["", *SCORE_HEADER], [result["part"], *score_cells(result)]]),
        table([["true \\ named", *classes, "recall %"], *rows]),
    ]
    explained = sum(result[key] for key in ("clips_also_in_source", "clips_given", "clips_of_other_classes"))
    unlabelled = result["clips_left_out"] - explained
    notes = result["notes"] + [f"Clips with no label, which are not scored: {unlabelled:,}."] * (unlabelled > 0)
    return "\n\n".join([*parts, *notes])


def run(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset

    dataset = Dataset(arguments.data)

    from novadist.evaluation.evaluate import evaluate
    from novadist.inference.recogniser import Recogniser
    from novadist.progress import progress_bars

    model = Recogniser(arguments.model)
    with progress_bars() as listener:
        result = evaluate(model, dataset, arguments.split, listener)
    print(json.dumps(result) if arguments.json else _text(result))
    return 0
