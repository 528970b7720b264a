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
    """This rank's: first its source clips, then its target clips, so that one encoder pass serves both."""
    own_sources: int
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
        mine = deal(inputs.windows.lengths(everyone.samples), ranks.size)[ranks.rank]
        frames = int(inputs.frame_counts(everyone.samples).sum())
        yield Batch(step, everyone[mine], int((mine < len(source)).sum()), len(source), len(target), frames)


def training_batches(inputs: Inputs, first_step: int) -> Iterator[tuple[Batch, Frames]]:
    batches, ahead = tee(_plan(inputs, first_step))
    return zip(batches, inputs.stream(batch.clips for batch in ahead), strict=True)


def pass_shares(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches. All ranks get as many batches, so a last one may be empty."""
    return np.array_split(np.arange(rank, clips, ranks), -(-clips // (batch_size * ranks)))
