"""Running a model that is in training over a whole set of clips, on all ranks and without gradients."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn

from novadist.adaptation.method import DomainOutput
from novadist.collectives import Collectives
from novadist.data.clips import Clips, Windows
from novadist.encoders.packing import clip_means
from novadist.model.head import ModelInput, ModelOutput


def rank_batches(clips: int, batch_size: int, rank: int, ranks: int) -> list[np.ndarray]:
    """The positions in each of this rank's batches. All ranks get as many batches, so a last one may be empty."""
    return np.array_split(np.arange(rank, clips, ranks), -(-clips // (batch_size * ranks)))


@dataclass(frozen=True)
class EvaluationPass:
    model: nn.Module
    forward: Callable[[ModelInput], ModelOutput]
    """Runs `model` through its engine."""
    load: Callable[[Iterable[Clips]], Iterator[ModelInput]]
    windows: Windows
    batch_size: int
    ranks: Collectives

    @torch.no_grad()
    def local(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """The outputs for this rank's part of `clips`, or for their first (0) or second (1) half."""
        self.model.eval()
        parts = rank_batches(len(clips), self.batch_size, self.ranks.rank, self.ranks.size)
        # A rank with nothing left still runs a clip, and drops the result: ZeRO-3 hangs on unequal numbers of calls.
        batches = [clips[part if len(part) else slice(1)] for part in parts]
        model_inputs = self.load(batch.every_window(self.windows) for batch in batches)
        rows = []
        for part, batch, model_input in zip(parts, batches, model_inputs, strict=True):
            output = self.forward(model_input if half is None else _half_of(model_input, half))
            per_window = (output.logits, output.pooled, output.features[:, : None if features else 0])
            window_counts = self.windows.counts(batch.samples).tolist()
            rows.append([clip_means(values, window_counts)[: len(part)] for values in per_window])
        logits, pooled, mean_frames = map(torch.cat, zip(*rows, strict=True))
        positions = np.concatenate(parts)
        labels, numbers = (
            torch.from_numpy(v).to(self.ranks.device).long() for v in (clips.label[positions], positions)
        )
        return DomainOutput(logits, pooled, mean_frames, logits[:, :0], labels, numbers, len(clips))

    def gathered(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """The outputs for all of `clips`, in order, on every rank."""
        local = self.local(clips, features, half)
        order = self.ranks.gather(local.numbers)[0].argsort()
        return DomainOutput._make([*(self.ranks.gather(values)[0][order] for values in local[:-1]), local.total])


def _half_of(whole: ModelInput, half: int) -> ModelInput:
    sizes = [max(1, length // 2) for length in whole.lengths]
    clips = zip(whole.frames.split(list(whole.lengths)), sizes, strict=True)
    return whole._replace(frames=torch.cat([c[-size:] if half else c[:size] for c, size in clips]), lengths=sizes)
