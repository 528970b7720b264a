"""The layers that a run trains, their optimiser and its schedule."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from novadist.encoders.encoder import Backbone
from novadist.encoders.packing import Spans
from novadist.model.head import Head, ModelOutput
from novadist.training.options import TrainOptions


class Learner(nn.Module):
    """The head, over the encoder's transformer if that is fine-tuned."""

    def __init__(self, backbone: Backbone | None, head: Head, discriminator: nn.Module | None) -> None:
        super().__init__()
        # Checkpoints and saved models name these two's tensors `context.*` and `critic.*`.
        self.context, self.head, self.critic = backbone, head, discriminator

    def encode(self, frames: Tensor, spans: Spans) -> tuple[Tensor, Spans]:
        return (frames, spans) if self.context is None else self.context(frames, spans)

    def forward(self, frames: Tensor, spans: Spans, domains: Tensor, noise: Tensor | None) -> ModelOutput:
        output: ModelOutput = self.head(*self.encode(frames, spans), domains, noise)
        if self.critic is None:
            return output
        return output._replace(discriminator_logits=self.critic(output.pooled))


def derived_seed(*key: int) -> int:
    return int(np.random.SeedSequence(key).generate_state(1)[0])


def seed_torch(*key: int) -> None:
    """`torch.manual_seed` is too slow for every step: it formats a traceback for each kind of device not in use."""
    seed = derived_seed(*key)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed(seed)


def make_optimiser(learner: Learner, options: TrainOptions) -> torch.optim.AdamW:
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in learner.named_parameters():
        rate = options.encoder_learning_rate if name.startswith("context.") else options.learning_rate
        decay = 0.0 if name.startswith("head.lens.") else options.weight_decay
        groups.setdefault((rate, decay), []).append(parameter)
    return torch.optim.AdamW(
        [{"params": group, "peak": rate, "weight_decay": decay} for (rate, decay), group in groups.items()],
        betas=options.betas,
        fused=True,
    )


def learning_rate_scale(step: int, steps: int, warmup: float) -> float:
    """The fraction of the peak learning rate at `step`, counted from 0: linear warm-up, then cosine decay."""
    warmup_steps = math.ceil(warmup * steps)
    if step < warmup_steps:
        return (step + 1) / warmup_steps
    return 0.5 * (1 + math.cos(math.pi * (step - warmup_steps) / (steps - warmup_steps)))
