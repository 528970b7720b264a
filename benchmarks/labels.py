"""What a few labels give, and whether the interval that a run reports holds its true accuracy.

    python -m benchmarks.labels DATA WORK [--draws 20]

DATA and WORK are as for benchmarks.accuracy. Each draw trains the starter on 25 labels, and again after a second round
of 25. Half of the draws also train on one round of 50. A third of the clips are never asked about, and compare the two.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import softmax

from benchmarks.accuracy import FIVE, TARGETS, Bench
from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, clips_of
from novadist.evaluation.suggest import later_round
from novadist.evaluation.summary import logits_of
from novadist.text import markdown_table
from novadist.training.scoring import read_snapshots
from novadist.training.trainer import train

ONE, TWO, FIFTY = "25 labels", "25 + 25 labels", "50 labels"


def trained(bench: Bench, name: str, asked: np.ndarray, seed: int) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """Each clip's probabilities, whether it is predicted rightly, and the run's own estimate."""
    settings = f"train.start_from={bench.starter(name)}", f"data.target={bench.dataset(name).path}", f"seed={seed}"
    with bench.job(*settings, classes=FIVE) as job:
        clips = clips_of(job.datasets, 0, "all", job.classes).numbered()
        given = np.where(np.isin(clips.number, asked), clips.label, UNLABELLED).astype(np.int32)
        train(job := replace(job, target=replace(clips, label=given)), Collectives())
        logits = logits_of(read_snapshots(job)["trained"], 0, clips).astype(np.float64)
        estimate = json.loads((job.folder / "summary.json").read_bytes())["estimate"]
    return softmax(logits, axis=1), logits.argmax(1) == clips.label, estimate


def draw(bench: Bench, name: str, seed: int) -> dict[str, dict[str, float]]:
    order = np.random.default_rng(seed).permutation(len(clips_of([bench.dataset(name)], 0, "all", list(FIVE))))
    (test, pool), found = np.split(order, [len(order) // 3]), {}

    def run(case: str, asked: np.ndarray) -> np.ndarray:
        probabilities, right, estimate = trained(bench, name, asked, seed)
        true, (low, high) = float(np.delete(right, asked).mean()), estimate["interval"]
        found[case] = {
            "accuracy": float(right[test].mean()),
            "holds": float(round(low, 2) <= round(true, 2) <= round(high, 2)),  # in whole percent, as users see it
            "too high": float(round(true, 2) < round(low, 2)),
            "width": high - low,
            "bias": estimate["accuracy"] - true,
        }
        return probabilities

    first = run(ONE, pool[:25])
    run(TWO, np.append(pool[:25], pool[25:][later_round(first[pool[25:]], 25)]))
    if seed % 2 == 0:
        run(FIFTY, pool[:50])
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    given = parser.parse_args()
    bench, draws = Bench(given.data, given.work.resolve()), {name: [] for name in TARGETS}
    for seed in range(given.draws):
        for name in TARGETS:
            if not (file := bench.results / f"labels, {name}, {seed}.json").exists():
                file.write_text(json.dumps(draw(bench, name, seed)))
            draws[name].append(json.loads(file.read_text()))

    rows = []
    for figure in ("accuracy", "holds", "too high", "width", "bias"):
        for case in (ONE, TWO, FIFTY):
            # Accuracies are compared on the same draws.
            needed = FIFTY if figure == "accuracy" else case
            means = [100 * np.mean([each[case][figure] for each in own if needed in each]) for own in draws.values()]
            rows.append([f"{case}: {figure}", *(f"{value:.1f}" for value in (*means, np.mean(means)))])
    print(markdown_table(["%", *TARGETS, "mean"], rows).replace("\\", ""))


if __name__ == "__main__":
    main()
