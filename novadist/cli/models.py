"""The commands that use a trained model: `novadist evaluate` and `predict`."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from novadist import __version__
from novadist.cli.arguments import add_model, add_output, new_file, opened_output, output_format
from novadist.cli.tables import evaluation_text
from novadist.errors import NovadistError
from novadist.storage.paths import as_path
from novadist.text import lines, printable

if TYPE_CHECKING:
    from novadist.inference.output import Layout, PredictionLayout
    from novadist.inference.prediction import Failure
    from novadist.inference.timelines import Timeline

FORMATS = ("table", "csv", "tsv", "json", "jsonl", "parquet", "xlsx", "html")
# These hold both the summary and the timeline.
DOCUMENTS = ("xlsx", "html")
EXTRAS = {
    "embedding": "the clip's point in the ball",
    "intensity": "that point's distance from the origin",
    "tokens": "the prosody token of each frame",
}


def _add_model(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument(
        "--precision",
        choices=("auto", "fp32", "bf16"),
        help="of the encoder; auto is fastest (default: as trained)",
    )


def add_predict_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("audio", type=as_path, nargs="+", metavar="AUDIO", help="files, folders, manifests or datasets")
    parser.add_argument("--format", choices=FORMATS, help="default: by the ending of --output, else table")
    add_output(parser)
    parser.add_argument("--summary", action="store_true", help="minutes of each emotion, by recording and channel")
    parser.add_argument("--timeline", action="store_true", help="a row for each span, with start and end")
    parser.add_argument(
        "--window", type=float, metavar="SECONDS", help="the longest utterance of a timeline (default: 8)"
    )
    parser.add_argument(
        "--min-confidence", type=float, metavar="P", help="answer unsure where the top probability is under P (0 to 1)"
    )
    parser.add_argument(
        "--mix-channels", action="store_true", help="mix the channels even if they hold different voices"
    )
    parser.add_argument(
        "--no-detect-voice", dest="detect_voice", action="store_false", help="take all sound for a voice, even music"
    )
    parser.add_argument("--no-audio", action="store_true", help="leave the audio out of an .html page")
    parser.add_argument(
        "--like", metavar="NAME", help="the training dataset that the audio resembles (default: the target)"
    )
    for name, meaning in EXTRAS.items():
        parser.add_argument(f"--{name}", action="store_true", help=f"add {meaning}")


def _prediction_format(arguments: argparse.Namespace) -> str:
    chosen = output_format(arguments.output, FORMATS, arguments.format)
    has_lists = arguments.embedding or arguments.tokens
    if chosen in ("parquet", *DOCUMENTS) and not arguments.output:
        raise NovadistError(f"The format {chosen} cannot be printed. Add --output FILE.{chosen}")
    if arguments.summary and arguments.timeline and chosen not in DOCUMENTS:
        raise NovadistError("Choose --summary or --timeline, or get both with --output FILE.xlsx")
    if (has_lists or arguments.intensity) and (chosen == "html" or (arguments.summary and not arguments.timeline)):
        raise NovadistError("A summary or a page has no place for --embedding, --intensity or --tokens.")
    if has_lists and chosen in ("table", "xlsx"):
        raise NovadistError("Embeddings and tokens do not fit in a table. Choose jsonl, csv or parquet.")
    if arguments.no_audio and chosen != "html":
        raise NovadistError("Only an .html page holds audio. Leave out --no-audio.")
    return chosen


def _say(text: str) -> None:
    print(text, file=sys.stderr)


def run_predict(arguments: argparse.Namespace) -> int:
    chosen = _prediction_format(arguments)

    from novadist.cli.prediction_progress import prediction_progress
    from novadist.inference.output import PredictionLayout, SummaryLayout
    from novadist.inference.prediction import Failure, Prediction, predict, timeline
    from novadist.inference.recogniser import Recogniser
    from novadist.inference.recordings import Recording, recordings_in
    from novadist.inference.summary import CAUTION, ONLY_CLIPS, summarise
    from novadist.inference.timelines import by_file, timelines
    from novadist.inference.tracking import Tracked, track
    from novadist.inference.unsure import check_min_confidence, marking_unsure

    check_min_confidence(arguments.min_confidence)
    model = Recogniser(arguments.model, lazy=True, precision=arguments.precision)
    domain = model.domain(arguments.like)
    whole_files = arguments.summary or chosen in DOCUMENTS
    timed = whole_files or arguments.timeline or arguments.window is not None
    sources = (recordings_in(path, _say) for path in arguments.audio)
    inputs = [each for source in sources for each in (by_file(source) if whole_files else map(Tracked, source))]
    if not all(each.recording.stored for each in inputs):
        model.load_encoder()  # before any output, since it may fail
    has_spans = any(each.recording.span for each in inputs)
    times = ["start", "end"] if timed or has_spans else []
    extras = [name for name in EXTRAS if getattr(arguments, name)]
    layout = PredictionLayout(["path", "channel", *times, "label", "probabilities", *extras], model.classes)
    failures, notes = [], [ONLY_CLIPS] if whole_files and has_spans else []

    def predictor(recordings: Iterable[Recording]) -> Iterator[Prediction | Failure]:
        run = partial(timeline, window=arguments.window) if timed else predict
        rows = run(model, recordings, domain, detect_voice=arguments.detect_voice, mix_channels=arguments.mix_channels)
        return marking_unsure(rows, arguments.min_confidence)

    with prediction_progress([each.recording for each in inputs], prints=not arguments.output) as listener:

        def results() -> Iterator[tuple[Tracked, Prediction | Failure]]:
            for tracked, result in track(predictor, inputs, listener):
                if isinstance(result, Failure):
                    failures.append(result)
                    _say(printable(f"error: {result.path}: {result.reason}"))
                yield tracked, result

        if chosen in DOCUMENTS:
            notes += _write_document(arguments, chosen, timelines(results()), layout, notes)
        elif arguments.summary:
            files = (file for file in timelines(results()) if not isinstance(file, Failure))
            summaries = (summary for file in files for summary in summarise(file, model.classes))
            _write_rows(arguments.output, chosen, summaries, SummaryLayout(model.classes))
            notes += [f"In minutes. {CAUTION}"] if chosen == "table" else []
        else:
            _write_rows(arguments.output, chosen, (row for _, row in results() if isinstance(row, Prediction)), layout)
    if notes:
        sys.stdout.flush()
        _say(lines(*notes))
    return 1 if failures else 0


def _write_rows(output: Path | None, chosen: str, rows: Iterable[Any], layout: "Layout[Any]") -> None:
    from novadist.inference.output import write_parquet, write_text

    if output and chosen == "parquet":
        with new_file(output) as draft:
            write_parquet(draft, rows, layout)
    else:
        with opened_output(output) as file:
            write_text(file, chosen, rows, layout)


def _accuracy(model: str) -> list[str]:
    """What the model's run found, for those who see only the predictions."""
    from novadist.inference.saved import model_folder
    from novadist.inference.verdict import UNKNOWN, verdict
    from novadist.training.start_from import run_of

    run = run_of(model_folder(model))
    summary = json.loads((run / "summary.json").read_bytes()) if run and (run / "summary.json").exists() else {}
    known = [entry for entry in summary.get("trust", []) if entry["basis"]]
    return [said[0] for said in verdict({"trust": known}, named=True)] if known else [UNKNOWN]


def _write_document(
    arguments: argparse.Namespace,
    chosen: str,
    files: Iterable["Timeline | Failure"],
    layout: "PredictionLayout",
    notes: list[str],
) -> list[str]:
    """Returns what else the user must know about the file."""
    about = [f"Predicted by novadist {__version__} with the model “{arguments.model}”."]
    about += [*_accuracy(arguments.model), *notes]
    if arguments.min_confidence:
        about.append(f"A voice is unsure where no emotion reaches a probability of {arguments.min_confidence:g}.")
    with new_file(arguments.output) as draft:
        if chosen == "html":
            from novadist.reports.timeline_page import write_page

            audio_note = write_page(draft, files, layout.labels, " ".join(about), not arguments.no_audio, _say)
            return [f"Wrote {arguments.output}. {audio_note}"]
        from novadist.reports.workbook import write_workbook

        write_workbook(draft, files, layout, " ".join(about), with_rows=arguments.timeline or not arguments.summary)
        return []


def add_evaluate_arguments(parser: argparse.ArgumentParser) -> None:
    _add_model(parser)
    parser.add_argument("data", type=as_path, metavar="DATA", help="a labelled dataset from `novadist prepare`")
    parser.add_argument("--split", choices=["all", "train", "heldout"], default="all", help="the clips to score")
    parser.add_argument("--json", action="store_true", help="print JSON, with scores from 0 to 1")


def run_evaluate(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset

    dataset = Dataset(arguments.data)

    from novadist.evaluation.evaluate import evaluate
    from novadist.inference.recogniser import Recogniser
    from novadist.progress import progress_bars

    model = Recogniser(arguments.model, lazy=True, precision=arguments.precision)
    with progress_bars() as listener:
        result = evaluate(model, dataset, arguments.split, listener)
    print(json.dumps(result) if arguments.json else evaluation_text(result))
    return 0
