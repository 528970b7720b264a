"""Training beside the peer, in seconds of real audio for each second.

A timed epoch is one prototype refresh and one step on as many source clips, which is a full epoch's proportion.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import torch
import transformers

from benchmarks.speed.common import PRECISION, RATE, Row, Setup, in_fresh_process, ratio, seconds_of, spread
from benchmarks.speed.peer import PaddedEncoder, Peer
from novadist.collectives import Collectives
from novadist.data.dataset import Dataset
from novadist.data.plan import Stream
from novadist.data.windows import Windows
from novadist.progress import Progress
from novadist.training.job import Job
from novadist.training.loop import train

LARGE = {"hidden_size": 1024, "num_hidden_layers": 24, "num_attention_heads": 16, "intermediate_size": 4096}
MMS = LARGE | {"feat_extract_norm": "layer", "do_stable_layer_norm": True, "conv_bias": True, "activation_dropout": 0.0}
ARCHITECTURES = {"WavLM-base": ("WavLMModel", {"activation_dropout": 0.0}), "MMS-300M": ("Wav2Vec2Model", MMS)}


class Enough(Exception):
    """The timed steps are over."""


def batch_rows(job: Job, step: int) -> list[np.ndarray]:
    size, windows = job.config.train.batch_size, Windows(job.config.data.max_seconds)
    return [
        Stream(clips, size, windows, job.config.seed, name).batch(step).row
        for name, clips in enumerate((job.source, job.target))
    ]


def audio_seconds(datasets: list[Dataset], rows: list[np.ndarray]) -> float:
    return sum(int(dataset.column("samples")[own].sum()) for dataset, own in zip(datasets, rows, strict=True)) / RATE


def _padded_encoder(job: Job) -> PaddedEncoder:
    return PaddedEncoder(job.config.encoder.name, job.encoder.layers[-1])


def our_epochs(job: Job, count: int) -> list[float]:
    """The first epoch warms up. Each is charged a thirtieth of what caching its audio's front end took."""
    marks: dict[tuple[str, int], float] = {}

    def note(progress: Progress) -> None:
        marks[progress.stage, progress.done] = time.perf_counter()
        if progress.stage == "training" and progress.done > count:
            raise Enough

    with suppress(Enough):
        train(job, Collectives(), listener=note)
    caching = (marks["training", 0] - marks["features", 0]) / audio_seconds(
        job.datasets, [job.source.row, job.target.row]
    )
    heard = {step: audio_seconds(job.datasets, batch_rows(job, step)) for step in range(1, count + 1)}
    return [a / (marks["training", step + 1] - marks["training", step] + a * caching / 30) for step, a in heard.items()]


def peer_epochs(job: Job, count: int, whole: list[Dataset] | None) -> list[float]:
    """Given the `whole` datasets, each batch is of clips of like length from them."""
    datasets, size, encoder = whole or job.datasets, job.config.train.batch_size, _padded_encoder(job)
    readers = [lambda rows, dataset=dataset: encoder([dataset.read(row) for row in rows]) for dataset in datasets]
    peer, labels = Peer(job.encoder.width, *readers, encoder), torch.arange(len(datasets[0])) % 5

    def epoch(source: np.ndarray, target: np.ndarray) -> None:
        peer.refresh([source], labels)
        peer.step(source, labels, target)

    epoch(*(rows[:2] for rows in batch_rows(job, 0)))
    speeds = []
    for step in range(1, count + 1):
        rows = batch_rows(job, step)
        if whole:
            rows = [d.column("samples").argsort()[(len(d) - size) * step // (count + 1) :][:size] for d in whole]
        speeds.append(audio_seconds(datasets, rows) / seconds_of(epoch, *rows))
    return speeds


def matrix_peak() -> float:
    """FLOP/s of a large product on all cores."""
    matrix = torch.randn(3072, 3072).to(PRECISION)
    return 2 * 3072**3 / min(seconds_of(torch.mm, matrix, matrix.T) for _ in range(8))


def compare(setup: Setup, title: str, *overrides: str, rounds: int = 1, data: str | None = None, size: int = 16) -> Row:
    names = {"source": data, "target": data} if data else {}
    found: dict[str, list[float]] = {"ours": [], "peer": [], "bucketed": []}
    memory = dict.fromkeys(found, 0.0)
    for _ in range(rounds):
        job = setup.job(f"train.batch_size={size}", *overrides, clips=(size, size * (1 if data else 3)), **names)
        sides = {"ours": (our_epochs, job, setup.repeats), "peer": (peer_epochs, job, setup.repeats, None)}
        if not data:
            sides["bucketed"] = (peer_epochs, job, setup.repeats, [setup.dataset("source"), setup.dataset("target")])
        for side, call in sides.items():
            speeds, peak = in_fresh_process(*call)
            found[side] += speeds
            memory[side] = max(memory[side], peak)
    ours, peer, bucketed = (f"{spread(found[side])}, {memory[side]:.1f} GiB" if found[side] else "" for side in found)
    result = ratio(found["ours"], found["peer"])
    if bucketed:
        peer, result = f"{peer}; bucketed {bucketed}", f"{result}; {ratio(found['ours'], found['bucketed'])} bucketed"
    if not overrides and not data:
        # Each frame takes 2 FLOP a weight forward and 4 backward, and a source frame 2 more in the refresh.
        config, rows = job.encoder.config, batch_rows(job, 1)
        weights = job.encoder.depth * (4 * job.encoder.width + 2 * config["intermediate_size"]) * job.encoder.width
        source_share = audio_seconds(job.datasets[:1], rows[:1]) / audio_seconds(job.datasets, rows)
        peak = matrix_peak()
        used = np.median(found["ours"]) * 50 * weights * (6 + 2 * source_share) / peak
        result += f"; {used:.0%} of the {peak / 1e9:.0f} GFLOP/s peak"
    return Row(title, ours, peer, result)


def fine_tuning(setup: Setup) -> Iterator[Row]:
    yield compare(setup, "Fine-tuning wav2vec2-base, 16 + 16 clips", rounds=2)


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
                encoder([dataset.read(row) for row in rows]) for rows in np.array_split(order, -(-len(order) // 16))
            ]
        clips = [clip[real] for batch in batches for clip, real in zip(*batch, strict=True)]
        clips = [clips[place] for place in order.argsort()]
        caches.append((torch.nn.utils.rnn.pad_sequence(clips, batch_first=True), torch.tensor(list(map(len, clips)))))

    def read(frames: torch.Tensor, lengths: torch.Tensor, rows: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        longest = int(lengths[rows].max())
        return frames[rows, :longest], torch.arange(longest) < lengths[rows, None]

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
        ours.append(seconds_of(train, job, Collectives()))
        peer.append(seconds_of(peer_frozen_run, job))
    yield Row(
        "Frozen wav2vec2-base, 30 epochs of 160 clips, features included",
        spread(ours, " s"),
        spread(peer, " s"),
        ratio(peer, ours),
    )
