"""`predict` on files beside transformers' audio-classification pipeline, in seconds of audio for each second."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import soundfile
import soxr
import torch
from transformers import pipeline

import novadist
from benchmarks.speed.common import Row, Setup, device, median_and_range, on_gpu, precision, ratio, seconds_of
from novadist.collectives import Collectives
from novadist.preparation.sources.files import find_audio
from novadist.training.trainer import train

MIXTURE = {"target": 300, "source": 700}


def _classify(classifier: object, batch_size: int, files: list[Path]) -> None:
    read = (soundfile.read(file, dtype="float32", always_2d=True) for file in files)
    classifier([soxr.resample(audio.mean(1), rate, 16_000) for audio, rate in read], batch_size=batch_size)


def predicting(setup: Setup) -> Iterator[Row]:
    job = replace(
        setup.job("encoder.freeze=true", "train.max_steps=1", "adapt.method=none", clips=(5, 5)), saves_model=True
    )
    train(job, Collectives(device=device()))
    model, random = novadist.load(job.folder / "model"), np.random.default_rng(0)
    drawn = [np.resize(random.permutation(setup.files(name)), count) for name, count in MIXTURE.items()]
    mixed = list(random.permutation(np.concatenate(drawn)))
    for name in ("short", "long"):
        setup.dataset(name)
    inputs = {
        "1,000 mixed clips": np.array_split(mixed, 5),
        "200 clips under 1 s": np.array_split(find_audio(setup.work / "short-audio"), 3),
        "6 clips of 10-30 s": np.array_split(find_audio(setup.work / "long-audio")[:6], 3),
        "a single clip": [[file] for file in mixed[:9]],
    }
    classifiers = {
        dtype: pipeline("audio-classification", setup.encoder, dtype=dtype, device=device())
        for dtype in {precision(), torch.float32}
    }
    sizes = (1, 16, 64) if on_gpu() else (1, 4, 16)
    settings = {
        f"{str(dtype)[6:]}, batch {size}": partial(_classify, classifiers[dtype], size)
        for dtype, size in (*((precision(), size) for size in sizes), (torch.float32, 1))
    }
    for title, parts in inputs.items():
        trial = list(parts[0][: sizes[-1]])
        for run in (model.predict, *(settings.values() if on_gpu() else ())):
            run(trial)
        best = min(settings, key=lambda name: seconds_of(settings[name], trial))
        ours, peer = [], []
        for files in map(list, parts):
            audio = sum(soundfile.info(file).duration for file in files)
            ours.append(audio / seconds_of(model.predict, files))
            peer.append(audio / seconds_of(settings[best], files))
        work = f"Predicting {title}, wav2vec2-base"
        yield Row(work, median_and_range(ours), f"{median_and_range(peer)}; {best}", ratio(ours, peer))
