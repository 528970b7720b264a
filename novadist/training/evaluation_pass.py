"""Running the network over whole sets of clips, without learning."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from novadist.adaptation.method import DomainOutput
from novadist.adaptation.mixture import Mixture
from novadist.data.clips import Clips
from novadist.encoders.packing import clip_means
from novadist.model.head import ModelInput
from novadist.training.batches import pass_shares
from novadist.training.engines.plain import Engine
from novadist.training.initialisation import Initialisation
from novadist.training.inputs import Inputs


def _halved(given: ModelInput, half: int | None) -> ModelInput:
    if half is None:
        return given
    sizes = [max(1, length // 2) for length in given.lengths]
    clips = zip(given.frames.split(list(given.lengths)), sizes, strict=True)
    return given._replace(frames=torch.cat([c[-size:] if half else c[:size] for c, size in clips]), lengths=sizes)


@dataclass(frozen=True)
class EvaluationPass:
    inputs: Inputs
    engine: Engine
    initialisation: Initialisation | None = None

    @torch.no_grad()
    def share(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """This rank's share of `clips`, or of their first (0) or second (1) half. Windows are averaged."""
        inputs, ranks, options = self.inputs, self.inputs.ranks, self.inputs.job.config.train
        batch_size = max(8, 2 * options.batch_size // (ranks.size * options.accumulate))
        shares = pass_shares(len(clips), batch_size, ranks.rank, ranks.size)
        # A rank with nothing left still runs a clip, and drops the result: ZeRO-3 hangs on unequal numbers of calls.
        batches = [clips[share if len(share) else slice(1)] for share in shares]
        windows = (batch.every_window(inputs.windows) for batch in batches)
        rows = []
        self.engine.learner.eval()
        for share, batch, given in zip(shares, batches, inputs.stream(windows), strict=True):
            reading, counts = self.engine.forward(_halved(given, half)), inputs.windows.counts(batch.samples).tolist()
            wanted = (reading.logits, reading.pooled, reading.features[:, : None if features else 0])
            rows.append([clip_means(values, counts)[: len(share)] for values in wanted])
        logits, pooled, means = map(torch.cat, zip(*rows, strict=True))
        numbers = np.concatenate(shares)
        labels, places = (torch.from_numpy(v).to(ranks.device).long() for v in (clips.label[numbers], numbers))
        return DomainOutput(logits, pooled, means, logits[:, :0], labels, places, len(clips))

    def whole(self, clips: Clips, features: bool = False, half: int | None = None) -> DomainOutput:
        """All of `clips`, in order, on every rank."""
        mine, gather = self.share(clips, features, half), self.inputs.ranks.gather
        order = gather(mine.numbers)[0].argsort()
        return DomainOutput._make([*(gather(values)[0][order] for values in mine[:-1]), mine.total])

    def source(self) -> DomainOutput:
        return self.share(self.inputs.job.source)

    def target(self, numbers: np.ndarray) -> DomainOutput:
        return self.whole(self.inputs.job.target[numbers], features=True)

    def mixture(self, corpus: int, features: Tensor) -> Mixture:
        assert self.initialisation is not None
        return self.initialisation.mixture(corpus, features)
