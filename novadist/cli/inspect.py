"""`novadist inspect DATA [OTHER]`"""

import argparse

from novadist.storage.places import as_place


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", type=as_place, metavar="DATA", help="a prepared dataset")
    parser.add_argument(
        "other", type=as_place, nargs="?", metavar="OTHER", help="a second one, to compare with the first"
    )


def run(arguments: argparse.Namespace) -> int:
    from novadist.data.dataset import Dataset
    from novadist.data.inspection import comparison, damage, duplicate_examples
    from novadist.data.overview import overview
    from novadist.data.spreadsheet import printable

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
