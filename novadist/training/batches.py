"""This rank's share of each step's global batch, and of a pass over a whole set of clips."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee

import numpy as np

from novadist.data.clips import Clips
from novadist.data.plan import Stream, deal
from novadist.training.inputs import Frames, Inputs


@dataclass(frozen=True)
class Batch:
    step: int
    clips: Clips
    """This rank's source and target clips together, so that one encoder pass serves both."""
    from_source: np.ndarray
    pieces: list[int]
    """How many of `clips` are in each piece of an accumulated step."""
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
        hands = deal(inputs.windows.lengths(everyone.samples), ranks.size * job.config.train.accumulate)
        pieces = hands[ranks.rank :: ranks.size]
        mine, frames = np.concatenate(pieces), int(inputs.frame_counts(everyone.samples).sum())
        yield Batch(step, everyone[mine], mine < len(source), list(map(len, pieces)), len(source), len(target), frames)


def training_batches(inputs: Inputs, first_step: int) -> Iterator[tuple[Batch, Frames]]:
    batches, ahead = tee(_plan(inputs, first_step))
    return zip(batches, inputs.stream(batch.clips for batch in ahead), strict=True)


def pass_shares(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches. All ranks get as many batches, so a last one may be empty."""
    return np.array_split(np.arange(rank, clips, ranks), -(-clips // (batch_size * ranks)))
