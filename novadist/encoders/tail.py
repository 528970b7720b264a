"""Whisper's silent tail, shortened to a few weighted keys.

A clip attends to the stored rows just after its end as they are. Each head's later rows fall into clusters of like
keys, and one key with a bias stands for each cluster: exactly for the mean query, and closely for those near it.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

CLUSTERS = 48
# At least this many rows after a clip are kept, and then all up to a multiple of the step.
NEAR, STEP = 8, 16
# The clusters' sums are kept from every so many rows on, so that a new length adds few rows to them.
BLOCK = 128


class Window(NamedTuple):
    """What a clip attends to, once its own keys and values have replaced the first rows."""

    rows: Tensor
    """(2, heads, rows, head width): keys and values."""
    bias: Tensor
    """(heads, 1, rows): added to the scores."""


def _clusters(keys: Tensor, weights: Tensor, count: int) -> Tensor:
    """Each key's cluster (heads, rows). The seeds lie far apart, so that a lone key that draws attention is one."""
    heads, norms = torch.arange(len(keys)), keys.square().sum(2)
    distances, importance = (keys - keys.mean(1, keepdim=True)).square().sum(2), weights**0.25
    clusters = torch.zeros(keys.shape[:2], dtype=torch.long)
    for number in range(count):
        seeds = (distances * importance).argmax(1)
        to_seed = norms - 2 * (keys[heads, seeds, None] @ keys.mT)[:, 0] + norms[heads, seeds, None]
        clusters.masked_fill_(to_seed < distances, number)
        distances = distances.minimum(to_seed) if number else to_seed
    return clusters


class ShortTail:
    @torch.autocast("cpu", enabled=False)
    def __init__(self, tail: Tensor, queries: Tensor) -> None:
        """`tail` (2, heads, window, head width) is as stored; `queries` (frames, heads, head width) are a voice's."""
        self.tail, self.query = tail, queries.float().mean(0)[:, :, None] * tail.shape[-1] ** -0.5
        scores = (tail[0] @ self.query)[..., 0]
        self.peak = scores.amax(1, keepdim=True)
        self.weights = (scores - self.peak).exp().clamp_min(1e-20)
        self.clusters = _clusters(tail[0], self.weights, CLUSTERS)
        self._far: dict[int, Window] = {}
        self._blocks: dict[int, Tensor] = {}

    def kept(self, length: int) -> int:
        """How many stored rows a clip of `length` frames takes as they are, its own places included."""
        kept = -(-(length + NEAR) // STEP) * STEP
        return kept if kept + CLUSTERS < self.tail.shape[2] else self.tail.shape[2]

    def _sums(self, start: int) -> Tensor:
        """(heads, clusters, 2 × head width + 1): the weighted keys and values from row `start` on, and their weight."""
        if start in self._blocks:
            return self._blocks[start]
        end = (start // BLOCK + 1) * BLOCK
        weights, clusters = self.weights[:, None, start:end], self.clusters[:, None, start:end]
        members = torch.zeros(len(weights), CLUSTERS, weights.shape[2]).scatter_(1, clusters, weights)
        sums = torch.cat([*(members @ part[:, start:end] for part in self.tail), members.sum(2, keepdim=True)], dim=2)
        if end < self.tail.shape[2]:
            sums += self._sums(end)
        return self._blocks.setdefault(start, sums) if start % BLOCK == 0 else sums

    @torch.autocast("cpu", enabled=False)
    def far(self, kept: int) -> Window:
        """The clusters that stand for the rows from `kept` on. One that has no such row has a bias of −∞."""
        if kept not in self._far:
            keys, values, total = self._sums(kept).split(self.tail.shape[3], dim=2)
            rows = torch.stack([keys, values]) / total.clamp_min(1e-30)
            self._far[kept] = Window(rows, (total.log() + self.peak[..., None] - rows[0] @ self.query).mT)
        return self._far[kept]

    def window(self, own: Tensor) -> Window:
        """For a clip's own keys and values (2, heads, length, head width), in their precision."""
        length = own.shape[2]
        kept = self.kept(length)
        far = self.far(kept)
        rows = own.new_empty(*own.shape[:2], kept + CLUSTERS, own.shape[3])
        rows[:, :, :length], rows[:, :, length:kept], rows[:, :, kept:] = own, self.tail[:, :, length:kept], far.rows
        return Window(rows, pad(far.bias, (kept, 0)))
