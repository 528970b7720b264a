"""`novadist suggest`."""

import argparse
import sys

from novadist.cli.arguments import add_model, add_output, opened_output, output_format
from novadist.storage.paths import as_path
from novadist.text import printable


def add_suggest_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("data", type=as_path, metavar="DATA", help="the target dataset")
    parser.add_argument("-n", type=int, default=25, help="how many clips (default: 25)")
    add_output(parser)


def run_suggest(arguments: argparse.Namespace) -> int:
    output_format(arguments.output, ["csv"])

    from novadist.data.dataset import Dataset
    from novadist.evaluation.suggest import suggest
    from novadist.inference.recogniser import Recogniser
    from novadist.preparation.target_labels import write_label_template
    from novadist.progress import progress_bars

    with opened_output(arguments.output) as file:
        dataset, model = Dataset(arguments.data), Recogniser(arguments.model)
        with progress_bars() as listener:
            rows = suggest(model, dataset, arguments.n, listener=listener)
        write_label_template(file, dataset, rows)
    classes, output = printable(", ".join(model.classes)), printable(str(arguments.output or "FILE"))
    print(
        f"Listen to these {len(rows)} clips, and fill in `label` with {classes}, or nothing.\n"
        f"Then train again in a new run.dir, with data.labels={output}",
        file=sys.stderr,
    )
    return 0
