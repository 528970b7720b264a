"""The network, from spectra to the probability of a voice in each frame, and its training."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torchaudio.functional import melscale_fbanks
from tqdm import trange

from novadist.audio.blocks import SAMPLE_RATE
from novadist.audio.frames import HOP
from novadist.preparation.detector.examples import FRAMES, UNKNOWN

BANDS, WIDTH = 64, 64
RANGE_DB = 75
BATCH = 32


def _layer(inputs: int, outputs: int, kernel: tuple[int, int], **options: tuple[int, int]) -> nn.Module:
    padding = (kernel[0] // 2 * options.get("dilation", (1, 1))[0], kernel[1] // 2)
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=padding, bias=False, **options)  # type: ignore[arg-type]
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Network(nn.Module):
    """Convolutions over time and frequency follow the harmonics. Those over time hear a second to either side."""

    mel: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mel", melscale_fbanks(HOP // 2 + 1, 60, 7600, BANDS, SAMPLE_RATE))
        self.front = nn.Sequential(
            _layer(1, 16, (5, 5), stride=(1, 2)),
            _layer(16, 32, (3, 3), stride=(2, 2)),
            _layer(32, 32, (3, 3), stride=(1, 2)),
            nn.Conv2d(32, WIDTH, (1, BANDS // 8)),
        )
        self.blocks = nn.ModuleList(_layer(WIDTH, WIDTH, (3, 1), dilation=(step, 1)) for step in (1, 2, 4, 8, 16))
        self.last = nn.Conv2d(WIDTH, 1, 1)

    def features(self, spectra: Tensor) -> Tensor:
        """(batch, 2 × frames, BANDS), from 0 to 3. Levels count from the loudest nearby, so gain does not matter."""
        level = 10 * torch.log10(spectra @ self.mel + 1e-14)
        loudest = functional.max_pool1d(level.amax(2)[:, None], 125, 1, 62).clamp(min=-100).transpose(1, 2)
        return (level - loudest + RANGE_DB).clamp(min=0) * (3 / RANGE_DB)

    def logits(self, features: Tensor) -> Tensor:
        """(batch, frames)"""
        hidden = self.front(features[:, None])
        for block in self.blocks:
            hidden = hidden + block(hidden)
        return self.last(hidden)[:, 0, :, 0]

    def forward(self, spectra: Tensor) -> Tensor:
        return self.logits(self.features(spectra)).sigmoid()


def fit(network: Network, features: Tensor, labels: Tensor, steps: int, random: np.random.Generator) -> None:
    """`features` are (examples, 2 × FRAMES, BANDS), and `labels` (examples, FRAMES)."""
    network.to(memory_format=torch.channels_last).train()
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, steps, pct_start=0.1)
    for _ in trange(steps, desc="Training", disable=None):
        # Short excerpts stand for short files.
        frames = int(random.choice([24, 48, FRAMES, FRAMES, FRAMES, FRAMES]))
        rows, first = random.integers(len(labels), size=BATCH), int(random.integers(FRAMES - frames + 1))
        inputs = features[rows, 2 * first : 2 * (first + frames)].float()
        inputs *= torch.from_numpy(abs(np.arange(BANDS) - random.integers(-20, BANDS + 20, (BATCH, 1, 1))) > 2)
        targets = labels[rows, first : first + frames]
        with torch.autocast("cpu", torch.bfloat16):
            logits = network.logits(inputs)
        losses = functional.binary_cross_entropy_with_logits(
            logits.float(), targets.clamp(min=0).float(), reduction="none"
        )
        optimiser.zero_grad()
        (losses * (targets != UNKNOWN)).mean().backward()
        optimiser.step()
        schedule.step()
    network.eval()
