"""Commands with a full feature cache, beside the same commands with an empty one. The encoder's clips are counted."""

import shutil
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
    """Each command's run with an empty cache, and with the cache that a default run left."""
    folder = setup.emptied("runs")
    cache, labels = folder / "cache", folder / "labels.csv"

    def run(*words: object) -> dict[str, Any]:
        return timed(sys.executable, PROGRAMS / "counting.py", *words, NOVADIST_CACHE=cache)

    def train(name: str, *words: str) -> dict[str, Any]:
        paths = f"data.target={dataset.path}", f"run.dir={folder / name}"
        return run("train", *paths, "cluster.launcher=inprocess", *words)  # Ray's workers could not be counted

    found = {"A default run": [train("first"), train("second")]}
    paths = dataset.index["path"].to_pylist()[:: len(dataset) // ANSWERS]
    labels.write_text("path,label\n" + "".join(f"{path},{Path(path).parent.name}\n" for path in paths))
    train("labelled", f"data.labels={labels}")
    commands = {
        "`evaluate`": ("evaluate", folder / "first", dataset.path),
        "A later round of `suggest`": ("suggest", folder / "labelled", dataset.path, "-n", suggested),
    }
    again = {title: run(*words) for title, words in commands.items()}
    for title, words in commands.items():
        shutil.rmtree(cache)
        found[title] = [run(*words), again[title]]
    return found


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
