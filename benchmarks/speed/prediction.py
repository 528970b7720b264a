"""`novadist predict` and the default features beside their peers, in whole processes from start to exit."""

import csv
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

import novadist
from benchmarks.speed.common import (
    COUNTS,
    NOVADIST,
    PROGRAMS,
    RATE,
    Row,
    Setup,
    device,
    in_fresh_process,
    seconds_of,
    timed,
)
from benchmarks.speed.peaks import name_of, share
from benchmarks.speed.whisper_peers import fastest, fastest_alone, starter_encoder
from novadist.collectives import Collectives
from novadist.data.dataset import Dataset
from novadist.inference.prediction import NON_SPEECH, SILENCE
from novadist.inference.saved import model_folder, read_model_description
from novadist.training.trainer import train

RELEASE, PIPELINE_CLIPS, SINGLE_CLIPS, FLOAT_CLIPS = "1a2a07d", 420, 9, 100
TITLES = {"mixed": "mixed clips", "short": "clips under 1 s", "long": "clips of 10-30 s"}


def voiced(setup: Setup, folder: Path) -> Dataset:
    """What is left to encode, without silence and non-speech."""
    return setup.prepared(f"{folder.name}-prepared", lambda: folder)


def voiced_seconds(setup: Setup, folder: Path) -> float:
    return int(voiced(setup, folder).column("samples").sum()) / RATE


def predicted(setup: Setup, model: object, folder: Path, *options: str, **surroundings: Any) -> dict[str, Any]:
    output = setup.emptied("output") / "labels.csv"
    run = timed(*NOVADIST, "predict", model, folder, "--format=csv", f"--output={output}", *options, **surroundings)
    with output.open(encoding="utf-8-sig") as file:
        return run | {"labels": {Path(row["path"]).name: row["label"] for row in csv.DictReader(file)}}


def with_emotion(labels: dict[str, str]) -> dict[str, str]:
    return {name: label for name, label in labels.items() if label not in (SILENCE, NON_SPEECH)}


def agreement(labels: dict[str, str], others: dict[str, str]) -> str:
    return f"{np.mean([others[name] == label for name, label in labels.items()]):.1%} of {len(labels):,}"


def _one_at_a_time(model: object, folder: Path) -> dict[str, Any]:
    loaded, files = novadist.load(model), sorted(folder.iterdir())
    loaded.predict(files[0])
    seconds = np.median([seconds_of(loaded.predict, file) for file in files])
    encoder = loaded._recogniser.encoder
    return {"seconds": seconds, "precision": "int8" if encoder.int8 else name_of(encoder.precision)}


def alone(setup: Setup, part: str, model: object) -> dict[str, Any]:
    """Single clips, and the model's precision. Rows ask for this first, so the weights are in the system's cache."""
    folder = setup.clips("mixed", SINGLE_CLIPS)
    return setup.kept(part, "alone", lambda: in_fresh_process(_one_at_a_time, model, folder)[0])


def _alone_row(setup: Setup, title: str, part: str, model: object, peer: tuple[float, str]) -> Row:
    run, spec = alone(setup, part, model), read_model_description(model_folder(model)).encoder
    speed = np.median(voiced(setup, setup.clips("mixed", SINGLE_CLIPS)).column("samples")) / RATE / run["seconds"]
    cells = f"{1000 * run['seconds']:,.0f} ms", peer[1], f"{peer[0] / run['seconds']:.2f}x"
    return Row(f"{title}, one clip with the model loaded", *cells, share(setup, spec, speed, run["precision"]))


def starter_run(setup: Setup, name: str) -> tuple[dict[str, Any], str]:
    """Our run on one kind of clips, which several rows use, and its share of the peak."""
    folder, used = setup.clips(name, COUNTS[name]), alone(setup, "single", "starter")["precision"]
    run = setup.kept(name, "predict", predicted, setup, "starter", folder)
    return run, share(setup, starter_encoder(), voiced_seconds(setup, folder) / run["seconds"], used)


def starter(name: str, setup: Setup) -> Iterator[Row]:
    (run, used), count = starter_run(setup, name), setup.size(COUNTS[name])
    seconds, peer = fastest(setup, name, count)
    ours = f"{run['seconds']:.1f} s; {len(with_emotion(run['labels'])):,} got an emotion"
    yield Row(f"Predicting {count:,} {TITLES[name]}", ours, peer, f"{seconds / run['seconds']:.2f}x", used)


def single(setup: Setup) -> Iterator[Row]:
    yield _alone_row(setup, "The starter", "single", "starter", fastest_alone(setup))


def features(setup: Setup) -> Iterator[Row]:
    """The lightest command that fills the cache is `predict` on the prepared clips."""
    folder, used = setup.clips("mixed", COUNTS["mixed"]), alone(setup, "single", "starter")["precision"]
    dataset, cache = voiced(setup, folder), setup.emptied("empty-cache")
    run = setup.kept("features", "predict", lambda: predicted(setup, "starter", dataset.path, NOVADIST_CACHE=cache))
    ours, count = run["seconds"], len(run["labels"])
    seconds, peer = fastest(setup, "mixed", count)
    used = share(setup, starter_encoder(), voiced_seconds(setup, folder) / ours, used)
    yield Row(f"Default features of {count:,} mixed clips", f"{ours:.1f} s", peer, f"{seconds / ours:.2f}x", used)


def float_path(setup: Setup) -> Iterator[Row]:
    folder = setup.clips("mixed", FLOAT_CLIPS)
    run = setup.kept("float", "predict", predicted, setup, "starter", folder, "--precision=fp32")
    same = agreement(with_emotion(run["labels"]), starter_run(setup, "mixed")[0]["labels"])
    yield Row("The default precision against float32", "", "", f"the same label on {same} clips")


def released(setup: Setup) -> Path:
    """The release's code, and the model of a default run of its own. The run's size does not change its speed."""

    def make(folder: Path) -> None:
        archive = subprocess.check_output(["git", "archive", RELEASE], cwd=PROGRAMS.parents[2])
        subprocess.run(["tar", "x"], input=archive, cwd=folder, check=True)
        surroundings = {"cwd": folder, "PYTHONPATH": folder, "NOVADIST_CACHE": folder / "cache"}
        for name in ("source", "target"):
            timed(*NOVADIST, "prepare", f"{setup.sample(name, 20).path}-audio", name, **surroundings)
        words = "data.source=source", "data.target=target", "run.dir=run", "cluster.launcher=inprocess"
        timed(*NOVADIST, "train", *words, **surroundings)

    return setup.made("release", make)


def release(setup: Setup) -> Iterator[Row]:
    (run, used), code = starter_run(setup, "mixed"), released(setup)

    def measure() -> float:
        for count in (1, COUNTS["mixed"]):  # the first brings its weights into the system's cache
            found = predicted(setup, "run/model", setup.clips("mixed", count), cwd=code, PYTHONPATH=code)
        return found["seconds"]

    seconds = setup.kept("release", "predict", measure)
    cells = f"{run['seconds']:.1f} s", f"{seconds:.1f} s; the default of {RELEASE}", f"{seconds / run['seconds']:.2f}x"
    yield Row(f"Predicting {len(run['labels']):,} mixed clips", *cells, used)


def wav2vec2(setup: Setup) -> Iterator[Row]:
    folder, model = setup.clips("mixed", PIPELINE_CLIPS), setup.work / "wav2vec2-model"
    pipeline = sys.executable, PROGRAMS / "pipeline.py", setup.encoder, folder

    def measure() -> float:
        job = setup.job("encoder.freeze=true", "train.max_steps=1", "adapt.method=none", clips=(5, 5))
        train(replace(job, saves_model=True), Collectives(device=device()))
        shutil.rmtree(model, ignore_errors=True)
        (job.folder / "model").rename(model)
        return predicted(setup, model, folder)["seconds"]

    ours, trial = setup.kept("wav2vec2", "predict", measure), setup.kept("wav2vec2", "trial", timed, *pipeline)
    run, spec = setup.kept("wav2vec2", "peer", timed, *pipeline, *trial["best"]), read_model_description(model).encoder
    peer = "{:.1f} s; transformers' pipeline, {}, batch {}".format(run["seconds"], *trial["best"])
    used = share(setup, spec, voiced_seconds(setup, folder) / ours, alone(setup, "wav2vec2", model)["precision"])
    title = f"Predicting {run['clips']} mixed clips with wav2vec2-base"
    yield Row(title, f"{ours:.1f} s", peer, f"{run['seconds'] / ours:.2f}x", used)
    pipeline_alone = trial["single"], f"{1000 * trial['single']:,.0f} ms; transformers' pipeline"
    yield _alone_row(setup, "wav2vec2-base", "wav2vec2", model, pipeline_alone)
