"""What frozen layers make of a clip: how much it is, and all that it depends on besides the audio."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import Windows
from novadist.encoders.families import family
from novadist.encoders.options import EncoderSpec
from novadist.encoders.packing import pooled_length

VERSION = 1  # a chunk with no checksum has another size, and so is replaced where it lies


class Frames(NamedTuple):
    frames: Tensor
    """Packed end to end (frames, width)."""
    lengths: list[int]
    """Of each window."""


def as_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data


def tensors_digest(tensors: Iterable[tuple[str, Tensor]]) -> str:
    """Identifies an encoder by its `state_dict`, in any order. A model's `digest` only says where it started from."""
    digests = [
        f"{name} {tensor.dtype} {tuple(tensor.shape)} {hashlib.sha256(as_bytes(tensor)).hexdigest()}"
        for name, tensor in tensors
    ]
    return hashlib.sha256("\n".join(sorted(digests)).encode()).hexdigest()


@dataclass(frozen=True)
class FeatureKind:
    spec: EncoderSpec
    weights: str
    """The digest of a pretrained checkpoint, or the `tensors_digest` of a saved model's encoder."""
    precision: torch.dtype
    windows: Windows
    frozen: bool = True
    """If not, the features are the front end's."""
    int8: bool = False
    """Whether the products are of eight-bit integers. The frames are in `precision` either way."""

    @cached_property
    def width(self) -> int:
        return self.spec.output_width if self.frozen else family(self.spec.family).frame_width(self.spec)

    @cached_property
    def identity(self) -> str:
        """Differs whenever the features could. What cannot change them stays out, so that more runs share a cache."""
        unused = {"name"} if self.frozen else {"name", "layers", "combine", "pool_frames"}
        described = self.spec.with_dropout(0.0).model_copy(update={"digest": self.weights})
        encoder = hashlib.sha256(described.model_dump_json(exclude=unused).encode()).hexdigest()
        # Caches still hold features from when the convolution on the waveform ran in bfloat16.
        revision = " 2" * ("conv_dim" in self.spec.config and self.precision == torch.bfloat16)
        return f"{self.windows.size} {self.precision} {encoder}{revision}" + " int8" * self.int8

    def name(self, audio: str, augmentation: str) -> str:
        """For the features of some `audio`, which is a clip's checksum or the fingerprint of several."""
        return hashlib.sha256(f"{VERSION} {audio} {self.identity}{augmentation}".encode()).hexdigest()[:32]

    @cached_property
    def _frame_table(self) -> np.ndarray:
        return np.full(self.windows.size + 1, -1)  # by samples, filled in as needed

    def frame_counts(self, samples: np.ndarray, pooled: bool) -> np.ndarray:
        """How many frames a window of each clip gives the head or, if not `pooled`, the transformer."""
        lengths = self.windows.lengths(samples)
        counts = self._frame_table[lengths]
        if (counts < 0).any():
            for length in np.unique(lengths[counts < 0]).tolist():
                self._frame_table[length] = family(self.spec.family).frame_count(self.spec, length)
            counts = self._frame_table[lengths]
        return pooled_length(counts, self.spec.pool_frames) if pooled else counts

    def window_bytes(self, samples: np.ndarray) -> np.ndarray:
        return self.frame_counts(samples, self.frozen) * self.width * self.precision.itemsize

    def clip_bytes(self, samples: np.ndarray) -> np.ndarray:
        return self.window_bytes(samples) * self.windows.counts(samples)
