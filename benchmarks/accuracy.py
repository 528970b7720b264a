"""The default recipe's accuracy on seven corpora, as the tables of docs/results.md.

    python -m benchmarks.accuracy DATA WORK [--seeds 3] [--tables main ...]

DATA holds the corpus folders emogator/, emodb/ and ravdess/, and a manifest NAME.csv (path, label, speaker) for each
other target. Results are kept in WORK, so the same command continues after an interruption, and several copies of it
share the work.
"""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from scipy.stats import spearmanr

import novadist
from novadist.collectives import Collectives
from novadist.data.clips import UNLABELLED, Clips, clips_of
from novadist.data.dataset import Dataset
from novadist.encoders.packing import clip_means
from novadist.encoders.pretrained import describe
from novadist.evaluation.metrics import calibration_error, confusion, headline
from novadist.evaluation.summary import logits_of
from novadist.inference.saved import read_model_weights
from novadist.model.head import Head
from novadist.starter.build import CLASSES, CORPORA, build
from novadist.text import markdown_table
from novadist.training.checkpoints import Checkpoints
from novadist.training.config import load_config
from novadist.training.inputs import Inputs
from novadist.training.job import Job, plan_job
from novadist.training.scoring import read_snapshots
from novadist.training.trainer import train

TARGETS = ["emodb", "ravdess", "nemo", "banglaser", "urdu", "emospeech", "jvnv"]
FIVE = tuple(name for name in CLASSES if name != "neutral")
Shares = Callable[[list[str]], dict[str, float]]


class Case(NamedTuple):
    source: str
    """bursts or starter."""
    overrides: tuple[str, ...] = ()
    shares: Shares | None = None
    """Of the target's classes, given their names with the seed's choice first."""
    classes: tuple[str, ...] = FIVE
    labels: int = 0
    split: str = "all"
    """The target speakers that are scored."""
    most_clips: int | None = None


HARDER = {
    "whole": {},
    "one class 10:1": {"shares": lambda names: dict.fromkeys(names, 1.0) | {names[0]: 10.0}},
    "one emotion": {"shares": lambda names: {names[0]: 1.0}},
    "60% neutral": {
        "shares": lambda names: dict.fromkeys(names, 0.4 / (len(names) - 1)) | {"neutral": 0.6},
        "classes": CLASSES,
    },
    "unheard speakers": {"overrides": ("data.target_split=train",), "split": "heldout"},
    "50 clips": {"most_clips": 50},
}
PAPER = ("adapt.method=nova", "adapt.class_shares=source", "adapt.strictness=1", "adapt.transport_weight=1")
ABLATIONS = {
    "no adaptation but the offset": ("adapt.method=none",),
    "no votes": ("adapt.vote_weight=0",),
    "no speakers": ("data.use_speakers=false",),
    "no ball": ("model.geometry=euclidean",),
    "no codebook": ("model.fusion=continuous",),
    "transport to equal shares": ("adapt.class_shares=uniform",),
    "the paper's objective": PAPER,
}
SOURCES = ("starter", "bursts")
CASES = {f"{source}, {name}": Case(source, **more) for source in SOURCES for name, more in HARDER.items()}
CASES |= {f"{source}, {count} labels": Case(source, labels=count) for source in SOURCES for count in (10, 25, 50)}
CASES |= {f"bursts, {name}": Case("bursts", overrides) for name, overrides in ABLATIONS.items()}
# Each row is a case and a figure.
TABLES = {
    "whole": [(f"{source}, whole", figure) for source in SOURCES for figure in ("no target ua", "ua")],
    "main": [
        *((f"{source}, whole", figure) for source in SOURCES for figure in ("ua", "wa", "calibration error")),
        *((f"{source}, 25 labels", "ua") for source in SOURCES),
        *((f"{source}, one class 10:1", "wa") for source in SOURCES),
    ],
    "harder": [(f"{s}, {name}", figure) for s in SOURCES for name in HARDER for figure in ("ua", "wa")],
    "labels": [(f"{s}, {count} labels", f) for s in SOURCES for count in (10, 25, 50) for f in ("ua", "wa")],
    "ablations": [(f"bursts, {name}", "trained ua") for name in ("whole", *ABLATIONS)],
}


def drawn_rows(labels: np.ndarray, case: Case, seed: int) -> np.ndarray:
    """The largest sample of rows with the case's shares. Each seed lets another class dominate."""
    random, rows = np.random.default_rng(seed), np.flatnonzero(np.isin(labels, case.classes))
    if case.shares:
        shares = case.shares(np.roll(np.random.default_rng(0).permutation(np.unique(labels[rows])), seed).tolist())
        unit = min((labels == name).sum() / share for name, share in shares.items())
        rows = np.concatenate(
            [random.permutation(np.flatnonzero(labels == n))[: round(unit * s)] for n, s in shares.items()]
        )
    return np.sort(random.permutation(rows)[: case.most_clips])


def scores(truth: np.ndarray, logits: np.ndarray, prefix: str = "") -> dict[str, float]:
    found = headline(confusion(truth, logits.argmax(1), logits.shape[1]))
    return {prefix + name: found[name] for name in ("ua", "wa")}


class Bench:
    def __init__(self, data: Path, work: Path, precision: str = "auto") -> None:
        self.data, self.work, self.precision, self.results = data, work, precision, work / f"results-{precision}"
        self.results.mkdir(parents=True, exist_ok=True)
        self.dataset, self.describe, self.no_target = cache(self._dataset), cache(describe), cache(self._no_target)

    def _dataset(self, name: str) -> Dataset:
        folder, corpus = self.work / name, self.data / name
        with FileLock(self.work / f"{name}.lock"):
            if (folder / "dataset.json").exists():
                return Dataset(folder)
            whole = name in ("emogator", "emodb", "ravdess")
            return novadist.prepare(corpus if whole else corpus.with_suffix(".csv"), folder, classes=CLASSES)

    def starter(self, target: str) -> Path:
        """A target never takes part in its own starter."""
        folder = self.work / (f"starter-without-{target}" if target in CORPORA else "starter")
        with FileLock(f"{folder}.lock"):
            if not folder.exists():
                sources = {name: self.dataset(name) for name in CORPORA if name != target}
                build(sources, folder, {"train.precision": self.precision})  # shares the other runs' cached features
        return folder

    @contextmanager
    def job(self, *overrides: str, classes: tuple[str, ...]) -> Iterator[Job]:
        folder = Path(tempfile.mkdtemp(dir=self.work, prefix="run-"))
        values = {"run.dir": str(folder), "data.classes": classes, "train.precision": self.precision}
        config = load_config(None, overrides, values)
        yield replace(plan_job(config, self.describe), saves_model=False)
        shutil.rmtree(folder)

    def _no_target(self, source: str, classes: tuple[str, ...], seed: int) -> dict[str, torch.Tensor]:
        """The weights of the model that this source gives with no target at all."""
        if source != "bursts":
            weights, rows = read_model_weights(Path(source)), list(map(CLASSES.index, classes))
            return {name: tensor[rows] if ".classifier." in name else tensor for name, tensor in weights.items()}
        bursts = f"data.source={self.dataset('emogator').path}"
        with self.job(bursts, "adapt.method=none", f"seed={seed}", classes=classes) as job:
            train(job, Collectives())
            return Checkpoints(job.folder, 1).at(job.steps).tensors("weights")

    def without_target(self, job: Job, source: str, clips: Clips) -> np.ndarray:
        """That model's logits."""
        head, inputs = (
            Head(job.config.model, job.encoder.output_width, len(job.classes), 1).eval(),
            Inputs(job, Collectives()),
        )
        weights = self.no_target(source, tuple(job.classes), job.config.seed * (source == "bursts"))
        head.requires_grad_(False).load_state_dict({name: weights[f"head.{name}"] for name in head.state_dict()})
        inputs.fill_cache(clips, lambda progress: None)
        (given,) = inputs.stream([clips.every_window(inputs.windows)])
        output, counts = (
            head(*given._replace(domains=0 * given.domains).arguments()),
            inputs.windows.counts(clips.samples),
        )
        return clip_means(output.logits, counts.tolist()).numpy()

    def run(self, case: Case, name: str, seed: int) -> dict[str, Any]:
        """Empty if the target lacks what the case needs."""
        target = self.dataset(name)
        if case.classes != FIVE and "neutral" not in target.column("label"):
            return {}
        if case.split != "all" and case.split not in target.column("split"):
            return {}
        source = "bursts" if case.source == "bursts" else str(self.starter(name))
        start = f"data.source={self.dataset('emogator').path}" if source == "bursts" else f"train.start_from={source}"
        with self.job(
            start, f"data.target={target.path}", f"seed={seed}", *case.overrides, classes=case.classes
        ) as job:
            position, rows = len(job.datasets) - 1, drawn_rows(target.column("label"), case, seed)
            scored, adapted = clips_of(job.datasets, position, case.split, job.classes), job.target
            scored, adapted = scored[np.isin(scored.row, rows)], adapted[np.isin(adapted.row, rows)].numbered()
            plain = self.without_target(job, source, scored)
            hidden = np.ones(len(scored), dtype=bool)
            if case.labels:
                hidden[np.random.default_rng(seed).permutation(len(scored))[: case.labels]] = False  # as `suggest` does
                adapted = replace(adapted, label=np.where(hidden, UNLABELLED, scored.label).astype(np.int32))
            job, scored = replace(job, target=adapted), scored[hidden]
            train(job, Collectives())
            summary = json.loads((job.folder / "summary.json").read_bytes())
            logits = {stage: logits_of(snapshot, position, scored) for stage, snapshot in read_snapshots(job).items()}
        kept = logits[summary["kept"]]
        probabilities = torch.from_numpy(kept / summary["calibration"]["temperature"]).softmax(1).numpy()
        found = scores(scored.label, kept) | scores(scored.label, plain[hidden], "no target ")
        for stage, values in logits.items():
            found |= scores(scored.label, values, f"{stage} ")
        found["calibration error"] = calibration_error(probabilities, scored.label)
        return found | {"kept": summary["kept"], "judged": summary["label_free_score"]}

    def result(self, case: str, target: str, seed: int, wait: bool = True) -> dict[str, Any]:
        file = self.results / f"{case}, {target}, {seed}.json"
        with FileLock(file.with_suffix(".lock"), timeout=-1 if wait else 0):
            if not file.exists():
                file.write_text(json.dumps(self.run(CASES[case], target, seed)))
        return json.loads(file.read_text())


def table(bench: Bench, name: str, targets: list[str], seeds: int) -> str:
    """Beside each figure is the one that it must not fall under: with no target or, in `labels`, with no labels."""

    def means(case: str, figure: str) -> np.ndarray:
        found = [[bench.result(case, target, seed).get(figure, np.nan) for seed in range(seeds)] for target in targets]
        values = 100 * np.mean(found, axis=1)
        return np.append(values, np.nanmean(values))

    rows = []
    for case, figure in TABLES[name]:
        cells = [f"{value:.1f}".replace("nan", "") for value in means(case, figure)]
        if name in ("harder", "labels"):
            floors = (
                means(case, f"no target {figure}")
                if name == "harder"
                else means(f"{CASES[case].source}, whole", figure)
            )
            cells = [cell and f"{cell} ({floor:.1f})" for cell, floor in zip(cells, floors, strict=True)]
        rows.append([f"{case}: {figure}", *cells])
    return f"### {name}\n\n" + markdown_table(["%", *targets, "mean"], rows).replace("\\", "") + "\n"


def label_free_check(bench: Bench, targets: list[str], seeds: int) -> str:
    """How well the label-free score tells whether adaptation gained, over the runs of `harder`."""
    cases = dict.fromkeys(case for case, _ in TABLES["harder"])
    runs = [run for c in cases for t in targets for seed in range(seeds) if (run := bench.result(c, t, seed))]
    gain = np.array([run["trained wa"] - run["unadapted wa"] for run in runs])
    judged = np.array([run["judged"]["trained"] - run["judged"]["unadapted"] for run in runs])
    return (
        f"Of {len(runs)} runs, training lost 20 points of accuracy in {(gain <= -0.2).sum()}, and the label-free score "
        f"favoured {((gain <= -0.2) & (judged > 0)).sum()} of those. It favoured the unadapted model in "
        f"{(judged < 0).sum()}, where training had changed accuracy by {100 * gain[judged < 0].mean():+.1f} on "
        f"average. Spearman's ρ of the two changes is {spearmanr(gain, judged)[0]:.2f}.\n"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--targets", nargs="+", default=TARGETS)
    parser.add_argument("--precision", default="auto", help="train.precision")
    given = parser.parse_args()
    bench = Bench(given.data, given.work.resolve(), given.precision)
    for name in given.tables:
        for case in dict.fromkeys(case for case, _ in TABLES[name]):
            for target, seed in ((target, seed) for target in given.targets for seed in range(given.seeds)):
                with suppress(Timeout):  # another copy of this command is at it
                    bench.result(case, target, seed, wait=False)
        print(table(bench, name, given.targets, given.seeds), flush=True)
        if name == "harder":
            print(label_free_check(bench, given.targets, given.seeds), flush=True)


if __name__ == "__main__":
    main()
