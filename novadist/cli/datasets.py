"""`novadist prepare` and `novadist inspect`."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from novadist.errors import NovadistError
from novadist.storage.paths import as_path

if TYPE_CHECKING:
    from novadist.preparation.prepare import PrepareOptions


def add_prepare_arguments(parser: argparse.ArgumentParser) -> None:
    from novadist.preparation.corpora import CORPORA

    parts = "; ".join(f"{name}: {', '.join(corpus.parts.values())}" for name, corpus in CORPORA.items() if corpus.parts)
    add = parser.add_argument
    add("src", type=Path, metavar="SRC", help="a corpus, a folder of audio, a manifest, or Parquet or tar files")
    add("out", type=as_path, metavar="OUT", help="a new or empty folder for the dataset, on a disk or under s3://")
    add("--corpus", metavar="NAME", help=f"how to read the folder: {', '.join(CORPORA)}, folders or unlabelled")
    add("--part", metavar="NAME", help=f"a part of the corpus, by default its first, or all ({parts})")
    add(
        "--classes",
        metavar="A,B,C",
        help="the labels to keep, or all (default: anger, disgust, fear, happy and sadness for a known corpus or for "
        "data that has all five, and otherwise all)",
    )
    add("--map", action="append", default=[], metavar="OLD=NEW", help="rename a label; may be given several times")
    add(
        "--heldout",
        metavar="SHARE",
        help="the share of clips to hold out, as whole speakers (default: the source's own validation and test clips, "
        "or else 0.2)",
    )
    add("--seed", metavar="N", help="decides who is held out (default: 0)")
    add("--segment-seconds", metavar="S", help="the longest clip; recordings are cut at pauses (default: 20)")
    add(
        "--detect-voice",
        action=argparse.BooleanOptionalAction,
        help="leave out music, tones and noise, and keep voices in different channels apart (default: where a "
        "recording has neither a label nor times)",
    )
    add("--mix-channels", action="store_true", help="mix the channels even if they hold different voices")
    add(
        "--max-skipped",
        metavar="SHARE",
        help="fail if more of the recordings are unusable (default: a tenth; in a small set ten, but at most half)",
    )
    add("--workers", metavar="N", help="processes that decode (default: one for each core, up to 16)")


def run_prepare(arguments: argparse.Namespace) -> int:
    from novadist.preparation.inspection import overview
    from novadist.preparation.prepare import prepare
    from novadist.text import printable

    try:
        summary = prepare(arguments.src, arguments.out, _options(arguments))
    except NovadistError as error:
        raise NovadistError(printable(str(error))) from error  # it may quote names and labels from the source
    first, *rest = overview(summary.dataset)
    notes = [*summary.notes, ""] if summary.notes else []
    print(*map(printable, [*notes, f"Prepared {arguments.out}: {first}"]), *rest, sep="\n")
    return 0


def _options(arguments: argparse.Namespace) -> "PrepareOptions":
    from pydantic import ValidationError

    from novadist.preparation.prepare import PrepareOptions

    values = {name: value for name in PrepareOptions.model_fields if (value := getattr(arguments, name)) is not None}
    values["map"] = _renames(arguments.map)
    if "classes" in values:
        values["classes"] = "all" if arguments.classes.strip().lower() == "all" else arguments.classes.split(",")
    try:
        return PrepareOptions(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        flag = "--" + str(problem["loc"][0]).replace("_", "-")
        raise NovadistError(f"{flag} {problem['input']}: {problem['msg']}.") from error


def _renames(values: list[str]) -> dict[str, str]:
    renames = {}
    for pair in ",".join(values).split(",") if values else []:
        old, equals, new = pair.partition("=")
        if not equals or not old.strip():
            raise NovadistError(f"--map takes OLD=NEW, such as excited=happy, not {pair!r}.")
        renames[old] = new
    return renames


def add_inspect_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=as_path, metavar="DATA", help="a prepared dataset")
    parser.add_argument(
        "other", type=as_path, nargs="?", metavar="OTHER", help="a second one, to compare with the first"
    )


def run_inspect(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset
    from novadist.preparation.inspection import comparison, damage, duplicate_examples, overview
    from novadist.text import printable

    paths = [path for path in (arguments.data, arguments.other) if path]
    datasets = [Dataset(path) for path in paths]
    damaged = False
    for path, dataset in zip(paths, datasets, strict=True):
        print(printable(f"{path}:"), "\n".join(overview(dataset) + duplicate_examples(dataset)), flush=True)
        problems = damage(dataset)
        damaged = damaged or bool(problems)
        print(
            *problems or [f"Checksums: all {len(dataset):,} match"], sep="\n", end="\n\n" if arguments.other else "\n"
        )
    if arguments.other:
        print(*comparison(*datasets), sep="\n")
    return int(damaged)
