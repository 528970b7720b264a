"""Target UA of the default recipe beside its baselines and ablations, as the tables of docs/results.md.

    python -m benchmarks.accuracy DATA WORK [--seeds 3] [--tables main ...]

DATA holds a manifest NAME.csv (path, label, speaker; the five classes) for each corpus in the pairs. For the
`open` table it also holds the corpus folders NAME/ with their other emotions. Results are kept in WORK, so the
same command continues after an interruption.
"""

import argparse
import json
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.stats import spearmanr

import novadist
from benchmarks.linear import LABELS, linear_ua
from novadist.collectives import Collectives
from novadist.data.clips import Clips, clips_of, speaker_numbers
from novadist.data.dataset import Dataset
from novadist.evaluation.metrics import confusion, headline
from novadist.evaluation.suggest import typical_clips
from novadist.inference.card import markdown_table
from novadist.training.beginning import begin
from novadist.training.config import load_config
from novadist.training.engine import Engine
from novadist.training.inputs import Inputs
from novadist.training.job import Job, plan_job
from novadist.training.loop import build, train
from novadist.training.snapshots import read_snapshot
from novadist.training.summary import logits_of
from novadist.training.survey import Survey

NON_VERBAL = ["emogator:emodb", "emogator:ravdess", "emogator:nemo"]
VERBAL = ["ravdess:emodb", "emodb:ravdess", "ravdess:nemo"]
FIVE = "data.classes=[anger, disgust, fear, happy, sadness]"
Pick = Callable[[np.ndarray, np.random.Generator], np.ndarray]


def _keep(labels: np.ndarray, shares: dict[str, float], random: np.random.Generator) -> np.ndarray:
    """The largest sample of rows in which the labels have these relative shares."""
    unit = min((labels == label).sum() / share for label, share in shares.items())
    rows = [random.permutation(np.flatnonzero(labels == name))[: round(unit * share)] for name, share in shares.items()]
    return np.sort(np.concatenate(rows))


def skewed(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The commonest class has ten times the clips of the rarest, in even steps and in a random order."""
    names = random.permutation(np.unique(labels))
    return _keep(labels, dict(zip(names, np.geomspace(10, 1, len(names)), strict=True)), random)


def dominated(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """One class has ten times the clips of each other."""
    names = random.permutation(np.unique(labels))
    return _keep(labels, dict.fromkeys(names, 1.0) | {names[0]: 10.0}, random)


def mostly_neutral(labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
    others = sorted(set(labels) & {"anger", "disgust", "fear", "happy", "sadness"})
    return _keep(labels, dict.fromkeys(others, 0.4 / len(others)) | {"neutral": 0.6}, random)


class Variant(NamedTuple):
    overrides: tuple[str, ...] = ()
    recipe: str = "default"
    pick: Pick | None = None
    """Chooses the target's clips by their labels, to make a harder target."""
    all_emotions: bool = False
    few_labels: bool = False
    split: str = "all"
    """The target speakers that are scored."""


def with_source_only(name: str, variant: Variant) -> dict[str, Variant]:
    plain = variant._replace(overrides=(*variant.overrides, "adapt.method=none"))
    return {f"{name}: source only": plain, f"{name}: default": variant}


PAPER = ("adapt.method=nova", "adapt.class_shares=source", "adapt.strictness=1", "adapt.transport_weight=1")
TABLES = {
    "main": {
        "source only": Variant(("adapt.method=none",)),
        "paper's objective": Variant((*PAPER, "adapt.keep_better=false")),
        "default": Variant(),
        "default, 25 labels": Variant(("data.use_speakers=true",), few_labels=True),
    },
    "ablations": {
        "default": Variant(),
        "no transport": Variant(("adapt.strictness=0",)),
        "no votes": Variant(("adapt.vote_weight=0",)),
        "no arousal hint": Variant(("adapt.arousal_weight=0",)),
        "no codebook": Variant(("model.fusion=continuous",)),
        "no ball": Variant(("model.geometry=euclidean",)),
    },
    "skew": with_source_only("10:1 in steps", Variant(pick=skewed))
    | with_source_only("one class 10:1", Variant(pick=dominated)),
    "unheard": with_source_only("unheard speakers", Variant(("data.target_split=train",), split="heldout")),
    "open": with_source_only("60% neutral", Variant(recipe="neutral", pick=mostly_neutral, all_emotions=True))
    | with_source_only("unknown emotions", Variant((FIVE,), all_emotions=True)),
}


class Bench:
    def __init__(self, data: Path, work: Path) -> None:
        self.data, self.work, self.path = data, work, work / "results.jsonl"
        work.mkdir(parents=True, exist_ok=True)
        self.path.touch()
        self.results = {row["key"]: row for row in map(json.loads, self.path.read_text().splitlines())}
        self.dataset = cache(self._dataset)

    def _dataset(self, name: str, all_emotions: bool) -> Dataset:
        folder = self.work / (f"{name}-all" if all_emotions else name)
        if (folder / "dataset.json").exists():
            return Dataset(folder)
        return novadist.prepare(self.data / (name if all_emotions else f"{name}.csv"), folder, classes="all")

    def result(self, name: str, variant: Variant | None, pair: str, seed: int) -> dict[str, Any]:
        """`variant` is None for the linear baseline."""
        key = f"{name} | {pair} | {seed}"
        if key not in self.results:
            source, target = (
                self.dataset(corpus, bool(variant and variant.all_emotions)) for corpus in pair.split(":")
            )
            if variant is None:
                found = {"ua": linear_ua(source, target, self.work, "labels" in name, seed)}
            else:
                found = self._run(variant, source, target, seed)
            self.results[key] = {"key": key, **found}
            with self.path.open("a") as file:
                print(json.dumps(self.results[key]), file=file)
        return self.results[key]

    def _run(self, variant: Variant, source: Dataset, target: Dataset, seed: int) -> dict[str, Any]:
        folder = Path(tempfile.mkdtemp(dir=self.work, prefix="run-"))
        places = [f"data.source={source.path}", f"data.target={target.path}", f"run.dir={folder}", f"seed={seed}"]
        job = replace(plan_job(load_config(variant.recipe, [*places, *variant.overrides])), saves_model=False)
        scored = clips_of(job.datasets, 1, variant.split, job.classes)
        if variant.pick:
            rows = variant.pick(target.column("label"), np.random.default_rng(seed))
            job, scored = replace(job, target=job.target[rows].numbered()), scored[np.isin(scored.row, rows)]
        if variant.few_labels:
            asked = suggested(job)
            labels = np.where(np.isin(job.target.row, asked), scored.label, -1).astype(np.int32)
            job, scored = replace(job, target=replace(job.target, label=labels)), scored[~np.isin(scored.row, asked)]
        train(job, Collectives())

        summary, found = json.loads((folder / "summary.json").read_text()), {}
        for stage in summary["label_free_score"]:
            named = logits_of(read_snapshot(job, stage)[0], 1, scored).argmax(1)
            found[stage] = headline(confusion(scored.label, named, len(job.classes)))["ua"]
        shutil.rmtree(folder)
        found["calibration_error"] = summary["scores"][-1]["calibration_error"]
        return found | {"ua": found[summary["kept"]], "kept": summary["kept"], "judged": summary["label_free_score"]}


def suggested(job: Job) -> np.ndarray:
    """What `novadist suggest` chooses, from the cached features. Training does not change those that it clusters."""
    inputs = Inputs(job, Collectives())
    inputs.fill_cache(Clips.join([job.source, job.target]), lambda progress: None)
    learner, _ = build(job, inputs)
    begin(inputs, learner)
    features = Survey(inputs, Engine(learner, job.config.train)).whole(job.target, features=True).features
    return typical_clips(features.double().numpy(), speaker_numbers(job.datasets[1]), LABELS, job.config.seed)


def rank_correlation(bench: Bench) -> float:
    """Over all runs so far on each whole target without labels."""
    names = {*TABLES["main"], *TABLES["ablations"]} - {"default, 25 labels"}
    points = defaultdict(set)
    for key, result in bench.results.items():
        name, pair, _ = key.split(" | ")
        if name in names:
            points[pair] |= {(score, result[stage]) for stage, score in result["judged"].items()}
    return float(np.mean([spearmanr(list(found))[0] for found in points.values()]))


def table(bench: Bench, name: str, groups: dict[str, list[str]], seeds: int) -> str:
    def row(label: str, found: dict[str, list[dict[str, Any]]], stage: str) -> list[str]:
        cells = []
        for pairs in groups.values():
            scores = 100 * np.array([[result[stage] for result in found[pair]] for pair in pairs])
            cells += [f"{values.mean():.1f} ± {values.std():.1f}" for values in (*scores, scores.mean(0))]
        return [label, *cells]

    baselines = {"linear baseline": None, "linear baseline, 25 labels": None} if name == "main" else {}
    rows, notes = [], []
    for label, variant in (baselines | TABLES[name]).items():
        pairs = [pair for pairs in groups.values() for pair in pairs]
        found = {pair: [bench.result(label, variant, pair, seed) for seed in range(seeds)] for pair in pairs}
        rows.append(row(label, found, "trained" if name == "ablations" else "ua"))
        runs = [result for results in found.values() for result in results]
        if name != "ablations" and "unadapted" in runs[0]:
            fell = sum(result["kept"] == "unadapted" for result in runs)
            notes.append(f"{label}: fell back in {fell} of {len(runs)} runs.")
            rows += [row(f"{label}, before any fallback", found, "trained")] * bool(fell)
            if name == "main":
                rows.append(row(f"{label}: calibration error, %", found, "calibration_error"))
    if name == "main":
        notes.append(f"Spearman's ρ of the label-free score with UA, mean over pairs: {rank_correlation(bench):.2f}.")
    header = [cell for group, pairs in groups.items() for cell in (*(p.replace(":", " → ") for p in pairs), group)]
    return "\n".join([f"### {name}\n", markdown_table(["UA %", *header], rows), "", *notes, ""])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--non-verbal", nargs="*", default=NON_VERBAL, metavar="SOURCE:TARGET")
    parser.add_argument("--verbal", nargs="*", default=VERBAL, metavar="SOURCE:TARGET")
    arguments = parser.parse_args()
    bench = Bench(arguments.data, arguments.work.resolve())
    for name in arguments.tables:
        groups = {"non-verbal mean": arguments.non_verbal, "verbal mean": arguments.verbal}
        if name == "open":  # the sample of nEMO holds only the five classes
            groups = {group: [pair for pair in pairs if "nemo" not in pair] for group, pairs in groups.items()}
        print(
            table(bench, name, {group: pairs for group, pairs in groups.items() if pairs}, arguments.seeds), flush=True
        )


if __name__ == "__main__":
    main()
