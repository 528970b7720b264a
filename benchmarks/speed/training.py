"""Training beside the peer with batches of like length, in seconds of real audio for each second.

A timed epoch is one prototype refresh and one pass over the same source clips: one step on a CPU, up to 20 on a GPU.
"""

from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
import torch
import transformers

from benchmarks.speed.common import (
    RATE,
    Row,
    Setup,
    clock,
    device,
    in_fresh_process,
    median_and_range,
    on_gpu,
    precision,
    ratio,
    seconds_of,
)
from benchmarks.speed.peaks import name_of, share
from benchmarks.speed.peer import PaddedEncoder, Peer, padded_audio
from novadist.collectives import Collectives
from novadist.data.clips import Windows
from novadist.data.dataset import Dataset
from novadist.data.sampler import BatchSampler
from novadist.progress import Progress
from novadist.training.job import Job
from novadist.training.trainer import train

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
MMS = LARGE | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "activation_dropout": 0.0}
ARCHITECTURES = {"WavLM-base": ("WavLMModel", {"activation_dropout": 0.0}), "MMS-300M": ("Wav2Vec2Model", MMS)}


class StopTiming(Exception):
    """The timed steps are over."""


def batch_rows(job: Job, step: int) -> list[np.ndarray]:
    size, windows = job.config.train.batch_size, Windows(job.config.data.max_seconds)
    return [
        BatchSampler(clips, size, windows, job.config.seed, name).batch(step).row
        for name, clips in enumerate((job.source, job.target))
    ]


def audio_seconds(datasets: list[Dataset], rows: list[np.ndarray]) -> float:
    return sum(int(dataset.column("samples")[own].sum()) for dataset, own in zip(datasets, rows, strict=True)) / RATE


def _padded_encoder(job: Job) -> PaddedEncoder:
    return PaddedEncoder(job.config.encoder.name, job.encoder.layers[-1])


def _epoch_rows(job: Job, epoch: int) -> list[list[np.ndarray]]:
    return [batch_rows(job, epoch * job.steps_per_epoch + step) for step in range(job.steps_per_epoch)]


def our_epochs(job: Job, count: int) -> list[float]:
    """The first epoch warms up. Each is charged a thirtieth of what caching its audio's front end took."""
    times: dict[tuple[str, int], float] = {}
    steps = job.steps_per_epoch

    def record(progress: Progress) -> None:
        if progress.stage == "features" or progress.done % steps == 0:
            times[progress.stage, progress.done] = clock()
        if progress.stage == "training" and progress.done == (count + 1) * steps:
            raise StopTiming

    with suppress(StopTiming):
        train(job, Collectives(device=device()), listener=record)
    everything, speeds = audio_seconds(job.datasets, [job.source.row, job.target.row]), []
    for epoch in range(1, count + 1):
        audio = sum(audio_seconds(job.datasets, rows) for rows in _epoch_rows(job, epoch))
        caching = (times["training", 0] - times["features", 0]) * min(1, audio / everything) / 30
        speeds.append(audio / (times["training", (epoch + 1) * steps] - times["training", epoch * steps] + caching))
    return speeds


def _bucket(dataset: Dataset, size: int, number: int, count: int) -> np.ndarray:
    return dataset.column("samples").argsort()[(len(dataset) - size) * (number + 1) // (count + 1) :][:size]


def peer_epochs(job: Job, count: int, datasets: list[Dataset]) -> list[float]:
    """Each batch is a bucket of clips of like length, from the whole `datasets`."""
    size, encoder = job.config.train.batch_size, _padded_encoder(job)
    ready = cache(lambda domain, *rows: padded_audio([datasets[domain].read(row) for row in rows]))
    readers = [lambda rows, domain=domain: encoder(ready(domain, *rows)) for domain in range(2)]
    peer, labels = Peer(job.encoder.width, *readers, encoder), torch.arange(len(datasets[0])) % 5

    def run(batches: list[list[np.ndarray]]) -> None:
        sources = np.concatenate([source for source, _ in batches])
        peer.refresh(np.array_split(sources, -(-len(batches) // 2)), labels)
        for source, target in batches:
            peer.step(source, labels, target)

    run([[rows[:2] for rows in batch_rows(job, 0)]])
    speeds, steps = [], job.steps_per_epoch
    for epoch in range(count):
        batches = [[_bucket(each, size, epoch + count * i, count * steps) for each in datasets] for i in range(steps)]
        if on_gpu():  # so that its audio is ready, and cuDNN has its plans for these very shapes
            run(batches)
        speeds.append(sum(audio_seconds(datasets, rows) for rows in batches) / seconds_of(run, batches))
    return speeds


def compare(setup: Setup, title: str, *overrides: str, rounds: int = 1, data: str | None = None, size: int = 16) -> Row:
    names = {"source": data or "source", "target": data or "target"}
    found: dict[str, list[float]] = {"ours": [], "peer": []}
    clips = (20 * size, 8 * size) if on_gpu() and data != "long" else (size, size * (1 if data else 3))
    memory = dict.fromkeys(found, 0.0)
    for _ in range(rounds):
        job = setup.job(f"train.batch_size={size}", *overrides, clips=clips, **names)
        # On a GPU our first epochs also record their graphs, so more are timed.
        sides = {
            "ours": (our_epochs, job, setup.repeats * (4 if on_gpu() else 1)),
            "peer": (peer_epochs, job, setup.repeats, list(map(setup.dataset, names.values()))),
        }
        for side, call in sides.items():
            speeds, peak = in_fresh_process(*call)
            found[side] += speeds
            memory[side] = max(memory[side], peak)
    # A frame goes forward once and backward at twice that cost. A source frame goes forward again in the refresh.
    rows = list(map(np.concatenate, zip(*_epoch_rows(job, 1), strict=True)))
    passes = 3 + audio_seconds(job.datasets[:1], rows[:1]) / audio_seconds(job.datasets, rows)
    used = share(setup, job.encoder, passes * np.median(found["ours"]), name_of(precision()))
    cells = (f"{median_and_range(found[side])}, {memory[side]:.1f} GiB" for side in found)
    return Row(title, *cells, ratio(found["ours"], found["peer"]), used)


def fine_tuning(setup: Setup) -> Iterator[Row]:
    for size in (5,) if setup.quick else (16, 128) if on_gpu() else (16,):
        title = f"Fine-tuning wav2vec2-base, {size} + {size} clips, in seconds of audio a second"
        yield compare(setup, title, rounds=2 if size == 16 else 1, size=size)


def architectures(setup: Setup) -> Iterator[Row]:
    for name, (class_name, settings) in ARCHITECTURES.items():
        folder, model = setup.work / name, getattr(transformers, class_name)
        if not folder.exists():
            model(model.config_class(**settings)).save_pretrained(folder)
        yield compare(setup, f"Fine-tuning {name}, random weights", f"encoder.name={folder}")


def odd_clips(setup: Setup) -> Iterator[Row]:
    yield compare(setup, "Fine-tuning, 16 + 16 clips under 1 s", data="short")
    yield compare(setup, "Fine-tuning, 5 + 5 clips of 10-30 s, 4 layers", "encoder.layers=4", data="long", size=5)


def peer_frozen_run(job: Job) -> None:
    """Its cache is one padded tensor for each dataset, in memory, and a batch is cut to its own longest clip."""
    encoder, caches = _padded_encoder(job).eval(), []
    for dataset in job.datasets:
        order = dataset.column("samples").argsort()
        with torch.no_grad():
            batches = [
                encoder(padded_audio([dataset.read(row) for row in rows]))
                for rows in np.array_split(order, -(-len(order) // 16))
            ]
        clips = [clip[real] for batch in batches for clip, real in zip(*batch, strict=True)]
        clips = [clips[index] for index in order.argsort()]
        caches.append((torch.nn.utils.rnn.pad_sequence(clips, batch_first=True), torch.tensor(list(map(len, clips)))))

    def read(frames: torch.Tensor, lengths: torch.Tensor, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        longest = int(lengths[rows].max())
        return frames[rows, :longest], (torch.arange(longest) < lengths[rows, None]).to(frames.device)

    peer = Peer(job.encoder.width, *(partial(read, *cache) for cache in caches), torch.nn.Identity())
    labels = torch.from_numpy(job.source.label).long()
    for step in range(job.steps):
        if step % job.steps_per_epoch == 0:
            peer.refresh(np.array_split(job.source.row, job.steps_per_epoch), labels)
        source, target = batch_rows(job, step)
        peer.step(source, labels, target)


def frozen(setup: Setup) -> Iterator[Row]:
    ours, peer = [], []
    for _ in range(setup.repeats):
        job = setup.job("encoder.freeze=true", clips=(160, 48))
        ours.append(seconds_of(train, job, Collectives(device=device())))
        peer.append(seconds_of(peer_frozen_run, job))
    yield Row(
        "Frozen wav2vec2-base, 30 epochs of 160 clips, features included",
        median_and_range(ours, " s"),
        median_and_range(peer, " s"),
        ratio(peer, ours),
    )
