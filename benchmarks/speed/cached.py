"""Commands with a full feature cache, beside the same commands with an empty one. The encoder's clips are counted."""

import csv
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.speed.common import PROGRAMS, RATE, Row, Setup, timed
from benchmarks.speed.peaks import share
from benchmarks.speed.prediction import alone
from benchmarks.speed.whisper_peers import starter_encoder
from novadist.data.dataset import Dataset

CLIPS, ANSWERS = 150, 5


def _both_ways(setup: Setup, dataset: Dataset, suggested: int) -> dict[str, list[dict[str, Any]]]:
    """The full cache holds only what the first default run left."""
    folder = setup.emptied("runs")

    def run(cache: str, *words: object) -> dict[str, Any]:
        return timed(sys.executable, PROGRAMS / "counting.py", *words, NOVADIST_CACHE=folder / f"{cache}-cache")

    def train(name: str, *words: str) -> dict[str, Any]:
        paths = f"data.target={dataset.path}", f"run.dir={folder / name}"
        return run("full", "train", *paths, "cluster.launcher=inprocess", *words)  # Ray's workers could not be counted

    def answer(file: Path) -> None:
        rows = csv.DictReader(file.read_text("utf-8-sig").splitlines())
        answers = [(row["path"], Path(row["path"]).parent.name) for row in rows]
        with file.open("w") as opened:
            csv.writer(opened).writerows([("path", "label"), *answers])

    found = {"A default run": [train("first"), train("second")]}
    found["`evaluate`"] = [run(cache, "evaluate", folder / "first", dataset.path) for cache in ("evaluate", "full")]
    run("full", "suggest", folder / "first", dataset.path, "-n", ANSWERS, "-o", folder / "labels.csv")
    answer(folder / "labels.csv")
    train("labelled", f"data.labels={folder / 'labels.csv'}")
    words = "suggest", folder / "labelled", dataset.path, "-n", suggested
    return found | {"A later round of `suggest`": [run(cache, *words) for cache in ("suggest", "full")]}


def cached(setup: Setup) -> Iterator[Row]:
    dataset, used = setup.sample("target", setup.size(CLIPS)), alone(setup, "single", "starter")["precision"]
    mean_seconds = dataset.column("samples").mean() / RATE
    found = setup.kept("cached", "runs", _both_ways, setup, dataset, 1 if setup.quick else 25)
    for title, (first, second) in found.items():
        cells = (f"{run['seconds']:.1f} s; {run['encoded']} clips encoded" for run in (second, first))
        result = f"{first['seconds'] / second['seconds']:.2f}x"
        speed = first["encoded"] * mean_seconds / first["seconds"]
        first_share = f"the first: {share(setup, starter_encoder(), speed, used)}"
        yield Row(f"{title} on {len(dataset)} cached clips, against the first", *cells, result, first_share)
