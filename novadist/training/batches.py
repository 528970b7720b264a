"""This rank's share of each step's global batch, and of a pass over a whole set of clips."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np
import torch

from novadist.data.clips import Clips
from novadist.data.sampler import Stream, partition
from novadist.model.head import ModelInput
from novadist.training.inputs import Inputs


@dataclass(frozen=True)
class Batch:
    step: int
    clips: Clips
    """This rank's source and target clips together, so that one encoder pass serves both."""
    places: np.ndarray
    """Where they are in the global batch, which has the source's clips first."""
    pieces: list[int]
    """How many of them are in each piece of an accumulated step."""
    sources: int
    """This and the rest count over all ranks."""
    targets: int
    frames: int


def _plan(inputs: Inputs, first_step: int) -> Iterator[Batch]:
    job, ranks = inputs.job, inputs.ranks
    domains = (job.source, job.target if job.adapts else job.target[:0])
    size, seed = job.config.train.batch_size, job.config.seed
    streams = [Stream(clips, size, inputs.windows, seed, name) for name, clips in enumerate(domains)]
    for step in range(first_step, job.steps):
        source, target = (stream.batch(step) for stream in streams)
        everyone = Clips.join([source, target])
        hands = partition(inputs.windows.lengths(everyone.samples), ranks.size * job.config.train.accumulate)
        pieces = hands[ranks.rank :: ranks.size]
        mine, frames = np.concatenate(pieces), int(inputs.frame_counts(everyone.samples).sum())
        yield Batch(step, everyone[mine], mine, list(map(len, pieces)), len(source), len(target), frames)


def _with_noise(given: ModelInput, batch: Batch, inputs: Inputs) -> ModelInput:
    """Drawn for the global batch, so that a clip's noise does not depend on which rank has it."""
    config, shape = inputs.job.config, (batch.sources + batch.targets, inputs.job.encoder.output_width)
    if not config.train.noise:
        return given
    seed = int(np.random.SeedSequence([config.seed, 3, batch.step]).generate_state(1)[0])
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(seed))[batch.places]
    return given._replace(noise=noise.mul_(config.train.noise).to(inputs.ranks.device, non_blocking=True))


def training_batches(inputs: Inputs, first_step: int) -> Iterator[tuple[Batch, ModelInput]]:
    batches, ahead = tee(_plan(inputs, first_step))
    for batch, given in zip(batches, inputs.stream(batch.clips for batch in ahead), strict=True):
        yield batch, _with_noise(given, batch, inputs)


def pass_shares(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches. All ranks get as many batches, so a last one may be empty."""
    return np.array_split(np.arange(rank, clips, ranks), -(-clips // (batch_size * ranks)))
