"""Clips of different lengths, packed end to end instead of padded.

Packed frames are a tensor (frames, width) together with `lengths`, the number of frames in each clip.
"""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

Lengths = Sequence[int]
Count = TypeVar("Count", int, np.ndarray)


def pack(clips: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    """From each clip's frames (length, width) to packed frames and their lengths."""
    return torch.cat(list(clips)), [len(clip) for clip in clips]


def partition(durations: np.ndarray, ranks: int) -> list[np.ndarray]:
    """The positions, in order, that each of `ranks` takes, such that all hold about as much audio."""
    if ranks == 1:
        return [np.arange(len(durations))]
    loads = [(0, rank) for rank in range(ranks)]
    owner = np.zeros(len(durations), dtype=np.int64)
    for position in np.argsort(-durations, kind="stable"):
        load, owner[position] = loads[0]
        heapq.heapreplace(loads, (load + int(durations[position]), loads[0][1]))
    return [np.flatnonzero(owner == rank) for rank in range(ranks)]


def sum_by(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    """The sums (groups, ...) of `rows` (n, ...), given each row's `group` (n,)."""
    return rows.new_zeros(groups, *rows.shape[1:]).index_add_(0, group, rows)


def pooled_length(length: Count, size: int) -> Count:
    return (length + size - 1) // size  # not by negation, since ONNX rounds a quotient towards zero


@dataclass(frozen=True)
class Spans:
    """Where each clip lies in packed frames.

    Every index is computed on the device from `sizes`, so the host never waits, and a CUDA graph can record it.
    """

    sizes: Tensor
    """(clips,): each clip's number of frames."""
    frames: int
    """The number of packed frames."""
    longest: int
    """No clip is longer."""
    lengths: list[int] | None
    """`sizes` on the host. None in a batch of fixed shape, whose last clip is padding and takes any spare frames."""

    @staticmethod
    def of(lengths: Lengths, device: torch.device) -> "Spans":
        sizes = torch.tensor(lengths, dtype=torch.long).to(device, non_blocking=True)
        return Spans(sizes, sum(lengths), max(lengths), list(lengths))

    def __len__(self) -> int:
        return len(self.sizes)

    @cached_property
    def starts(self) -> Tensor:
        """(clips + 1,): each clip's first frame, then the end. In int32, as FlashAttention requires."""
        return pad(self.sizes.cumsum(0, dtype=torch.int32), (1, 0))

    @cached_property
    def clip_index(self) -> Tensor:
        """(frames,): the clip that each frame belongs to."""
        return torch.bucketize(torch.arange(self.frames, device=self.sizes.device), self.starts[1:-1], right=True)

    @cached_property
    def position(self) -> Tensor:
        """(frames,): each frame's index within its clip."""
        return torch.arange(self.frames, device=self.sizes.device) - self.starts[self.clip_index]

    def sums(self, frames: Tensor) -> Tensor:
        """From (frames, ...) to (clips, ...)."""
        return sum_by(frames, self.clip_index, len(self))

    def means(self, frames: Tensor) -> Tensor:
        """From (frames, width) to (clips, width)."""
        return self.sums(frames) / self.sizes[:, None]


def clip_means(frames: Tensor, lengths: Lengths) -> Tensor:
    return Spans.of(lengths, frames.device).means(frames)


def pool(frames: Tensor, spans: Spans, size: int) -> tuple[Tensor, Spans]:
    """Average each clip's frames in even runs of at most `size`. The last runs may be one frame longer."""
    if size == 1:
        return frames, spans
    lengths = spans.lengths and [pooled_length(length, size) for length in spans.lengths]
    total = sum(lengths) if lengths else spans.frames // size + len(spans)
    pooled = Spans((spans.sizes + size - 1) // size, total, pooled_length(spans.longest, size), lengths)
    short_length = (spans.sizes // pooled.sizes)[spans.clip_index]
    short_runs = (pooled.sizes - spans.sizes % pooled.sizes)[spans.clip_index]
    run_in_clip = torch.minimum(spans.position // short_length, (spans.position + short_runs) // (short_length + 1))
    run = pooled.starts[spans.clip_index] + run_in_clip
    counts = sum_by(torch.ones_like(run), run, total).clamp_min(1)
    return sum_by(frames.float(), run, total) / counts[:, None], pooled
