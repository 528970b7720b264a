"""Clips of different lengths, laid end to end instead of padded.

Packed frames are a tensor (frames, width) together with `lengths`, the number of frames in each clip.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

Lengths = Sequence[int]


def pack(clips: Sequence[Tensor]) -> tuple[Tensor, list[int]]:
    return torch.cat(list(clips)), [len(clip) for clip in clips]


def owners(lengths: Lengths, device: torch.device) -> Tensor:
    """The clip (frames,) that each frame belongs to."""
    return torch.repeat_interleave(torch.tensor(lengths, dtype=torch.long)).to(device)


def sum_by(rows: Tensor, group: Tensor, groups: int) -> Tensor:
    """The sum (groups, ...) of the rows in each group."""
    return rows.new_zeros(groups, *rows.shape[1:]).index_add_(0, group, rows)


def clip_means(frames: Tensor, lengths: Lengths) -> Tensor:
    sums = sum_by(frames, owners(lengths, frames.device), len(lengths))
    return sums / torch.tensor(lengths, device=frames.device)[:, None]


def pooled_length(length: int, size: int) -> int:
    return -(-length // size)


def pool(frames: Tensor, lengths: Lengths, size: int) -> Tensor:
    """Each clip's frames averaged in `pooled_length` runs, whose sizes differ by one at most."""
    if size == 1:
        return frames
    runs = []
    for length in lengths:
        count = pooled_length(length, size)
        runs += [(length + index) // count for index in range(count)]
    return clip_means(frames.float(), runs)
