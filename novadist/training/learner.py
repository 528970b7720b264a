"""The layers that a run trains, and their optimiser."""

import math

import torch
from torch import Tensor, nn

from novadist.encoders.encoder import Backbone
from novadist.encoders.packing import Spans
from novadist.model.head import Head, ModelOutput
from novadist.training.options import TrainOptions


class Learner(nn.Module):
    """The head, over the encoder's transformer if that is fine-tuned."""

    def __init__(self, context: Backbone | None, head: Head, discriminator: nn.Module | None) -> None:
        super().__init__()
        self.context, self.head, self.discriminator = context, head, discriminator

    def encode(self, frames: Tensor, spans: Spans) -> tuple[Tensor, Spans]:
        return (frames, spans) if self.context is None else self.context(frames, spans)

    def forward(self, frames: Tensor, spans: Spans, domains: Tensor, noise: Tensor | None) -> ModelOutput:
        reading: ModelOutput = self.head(*self.encode(frames, spans), domains, noise)
        return (
            reading
            if self.discriminator is None
            else reading._replace(discriminator_logits=self.discriminator(reading.pooled))
        )


def make_optimiser(learner: Learner, options: TrainOptions) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in learner.named_parameters():
        rate = options.encoder_learning_rate if name.startswith("context.") else options.learning_rate
        decay = 0.0 if name.startswith("head.lens.") else options.weight_decay
        groups.setdefault((rate, decay), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": found, "peak": rate, "weight_decay": decay} for (rate, decay), found in groups.items()],
        betas=options.betas,
        fused=True,
    )


def schedule(step: int, steps: int, warmup: float) -> float:
    """The share of the peak learning rate at `step`, counted from 0: a linear rise, then a cosine."""
    rising = math.ceil(warmup * steps)
    if step < rising:
        return (step + 1) / rising
    return 0.5 * (1 + math.cos(math.pi * (step - rising) / (steps - rising)))
