"""`novadist suggest`."""

import argparse
import shlex
import sys
from pathlib import Path

from novadist.cli.arguments import add_model, add_output, opened_output, output_format
from novadist.storage.paths import as_path
from novadist.text import counted, printable, write_csv


def add_suggest_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "-o label.html writes a page to label by ear, with the audio inside. -o label.csv writes a table."
    add_model(parser)
    parser.add_argument("data", type=as_path, metavar="DATA", help="the target dataset")
    parser.add_argument("-n", type=int, help="how many clips (default: 25, or all if fewer are left)")
    add_output(parser)


def run_suggest(arguments: argparse.Namespace) -> int:
    output: Path | None = arguments.output
    is_page = output_format(output, ["csv", "html"]) == "html"

    import numpy as np

    from novadist.data.dataset import Dataset
    from novadist.evaluation.suggest import suggest
    from novadist.inference.recogniser import Recogniser
    from novadist.inference.saved import model_folder
    from novadist.preparation.earlier_answers import carried_rows
    from novadist.preparation.label_files import clip_cells, label_table
    from novadist.preparation.label_names import NONE_OF_THESE
    from novadist.progress import progress_bars
    from novadist.reports.label_page import label_page
    from novadist.training.next_round import next_command, unused_name

    labels = Path(unused_name(str(output.with_suffix("")), ".csv")) if output and is_page else output or Path("FILE")
    with opened_output(output) as file:
        dataset, folder = Dataset(arguments.data), model_folder(arguments.model)
        model = Recogniser(folder, lazy=True)
        with progress_bars() as listener:
            rows = np.sort(suggest(model, dataset, arguments.n, listener=listener))
        earlier = carried_rows(model.labelled_audio.given, dataset)
        if is_page:
            file.write(label_page(dataset, rows, model.classes, earlier, labels.name))
        else:
            write_csv(file, *label_table(clip_cells(dataset, rows) + earlier))

    clips = counted(len(rows), "clip")
    if output and is_page:
        said = [
            f"Open {output} ({output.stat().st_size / 1e6:.1f} MB) in a browser, or send it to someone who speaks the "
            f"language. It holds the audio of {clips}, and their files' names.",
            f"At the end it saves {labels.name}. Put that file beside the page.",
        ]
    else:
        choices = f"{', '.join(model.classes)}, {NONE_OF_THESE}, or a class of your own"
        said = [f"Listen to the {clips} with no `label`, and fill it in: {choices}."]
    if earlier:
        said.append(f"The file also has the {counted(len(earlier), 'answer')} of earlier rounds, so they still count.")
    is_complete = bool(earlier) and all("path" in row for row in earlier)
    command = shlex.join(next_command(folder, arguments.data, labels, name_earlier_files=not is_complete))
    print(*map(printable, [*said, "Then run:", f"  {command}"]), sep="\n", file=sys.stderr)
    return 0
