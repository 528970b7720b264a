"""`novadist inspect DATA [OTHER]`"""

import argparse

from novadist.storage.paths import as_path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=as_path, metavar="DATA", help="a prepared dataset")
    parser.add_argument(
        "other", type=as_path, nargs="?", metavar="OTHER", help="a second one, to compare with the first"
    )


def run(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset
    from novadist.preparation.inspection import comparison, damage, duplicate_examples
    from novadist.preparation.overview import overview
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
