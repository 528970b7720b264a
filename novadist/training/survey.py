"""Running the network over whole sets of clips, without learning."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import Clips
from novadist.encoders.packing import sum_by
from novadist.training.batches import pass_shares
from novadist.training.engine import Engine
from novadist.training.inputs import Inputs


class Survey(NamedTuple):
    """This rank's share of the clips. A long clip has the mean of its windows."""

    positions: np.ndarray
    logits: Tensor
    pooled: Tensor


@torch.no_grad()
def survey(clips: Clips, inputs: Inputs, engine: Engine) -> Survey:
    ranks = inputs.ranks
    options = inputs.job.config.train
    batch_size = max(8, 2 * options.batch_size // (ranks.size * options.accumulate))
    shares = pass_shares(len(clips), batch_size, ranks.rank, ranks.size)
    # A rank with nothing left still runs a clip, and drops the result: ZeRO-3 hangs on unequal numbers of calls.
    batches = [clips[share if len(share) else slice(1)].every_window(inputs.windows) for share in shares]
    logits, pooled = [], []
    engine.learner.eval()
    for share, (_, owner), frames in zip(shares, batches, inputs.stream(b for b, _ in batches), strict=True):
        reading = engine.forward(*frames)
        group = torch.from_numpy(owner).to(ranks.device)
        windows = group.bincount()[:, None]
        logits.append((sum_by(reading.logits, group, len(windows)) / windows)[: len(share)])
        pooled.append((sum_by(reading.pooled, group, len(windows)) / windows)[: len(share)])
    return Survey(np.concatenate(shares), torch.cat(logits), torch.cat(pooled))


def all_logits(clips: Clips, inputs: Inputs, engine: Engine) -> np.ndarray:
    """The logits (clips, classes) of all ranks' clips, in the order of `clips`."""
    mine = survey(clips, inputs, engine)
    positions, _ = inputs.ranks.gather(torch.from_numpy(mine.positions))
    logits, _ = inputs.ranks.gather(mine.logits)
    return logits.cpu()[positions.argsort()].numpy()
