"""The peer: the paper's recipe from stock parts, on padded batches.

transformers' model with bf16 autocast and SDPA where the device and the family have them, a frozen front end, fused
AdamW, a vectorised head and POT. Source and target take separate passes, which pads less than one would.
"""

from collections.abc import Callable

import numpy as np
import ot
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss, one_hot
from transformers import AutoModel, Wav2Vec2FeatureExtractor

from benchmarks.speed.common import device, on_gpu, precision
from novadist.collectives import Collectives
from novadist.encoders.waveform_front_end import hop_and_receptive_field
from novadist.geometry import PoincareBall, frechet_means

BALL, CLASSES = PoincareBall(1.0), 5
Padded = tuple[Tensor, Tensor]


def mobius_add(x: Tensor, y: Tensor) -> Tensor:
    xx, yy, xy = ((a * b).sum(-1, keepdim=True) for a, b in ((x, x), (y, y), (x, y)))
    divisor = 1 + 2 * xy + xx * yy
    return torch.addcmul(x * ((1 + 2 * xy + yy) / divisor), y, (1 - xx) / divisor)


def padded_audio(clips: list[np.ndarray]) -> Padded:
    """What the workers of a DataLoader would have ready."""
    batch = Wav2Vec2FeatureExtractor()(
        clips, padding=True, return_attention_mask=True, return_tensors="pt", sampling_rate=16_000
    )
    samples, mask = (
        tensor.pin_memory() if on_gpu() else tensor for tensor in (batch.input_values, batch.attention_mask)
    )
    return samples, mask


class PaddedEncoder(nn.Module):
    def __init__(self, name: str, layers: int) -> None:
        super().__init__()
        self.model = AutoModel.from_pretrained(name, num_hidden_layers=layers, layerdrop=0.0, apply_spec_augment=False)
        self.model.freeze_feature_encoder()
        self.device, self.bf16 = device(), precision() == torch.bfloat16
        config = self.model.config
        self.hop, self.receptive_field = hop_and_receptive_field(config.conv_kernel, config.conv_stride)
        self.to(self.device)

    def forward(self, audio: Padded) -> Padded:
        """Frames (clips, longest, width), and a mask (clips, longest) that is false on padding."""
        samples, mask = (tensor.to(self.device, non_blocking=True) for tensor in audio)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16):
            frames = self.model(samples, mask).last_hidden_state
        lengths = (mask.sum(1, keepdim=True) - self.receptive_field) // self.hop + 1
        return frames, torch.arange(frames.shape[1], device=self.device) < lengths


class PaddedHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project, self.bottleneck = nn.Linear(width, 256), nn.Linear(256, 128)
        self.classify = nn.Linear(128, CLASSES)
        self.words = nn.Parameter(torch.randn(256, 256) / 32)
        self.log_alpha, self.query = nn.Parameter(torch.zeros(1)), nn.Parameter(torch.zeros(128))

    def forward(self, frames: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
        tangent, words = BALL.bound(self.project(frames.float())), BALL.bound(self.words)
        points = BALL.exp0(tangent)
        with torch.no_grad():
            codes = BALL.nearest(points.flatten(0, 1), BALL.exp0(words)).view(mask.shape)
        chosen = nn.functional.embedding(codes, words)
        errors = mse_loss(chosen, tangent.detach(), reduction="none").mean(2)
        errors = errors + 0.25 * mse_loss(tangent, chosen.detach(), reduction="none").mean(2)
        fused = BALL.log0(mobius_add(points, BALL.exp0(tangent + (chosen - tangent).detach())))
        narrow = BALL.bound(self.bottleneck(fused))
        narrow = BALL.bound(narrow * (narrow.norm(dim=2, keepdim=True) + 1e-8) ** (self.log_alpha.exp() - 1))
        pooled = ((narrow @ self.query).masked_fill(~mask, -torch.inf).softmax(1)[:, None] @ narrow)[:, 0]
        return self.classify(pooled), BALL.exp0(pooled.double()), (errors * mask).sum(), mask.sum()


class Peer:
    """`source` and `target` turn rows of their dataset into padded frames."""

    def __init__(
        self, width: int, source: Callable[..., Padded], target: Callable[..., Padded], tuned: nn.Module
    ) -> None:
        self.source, self.target, self.head = source, target, PaddedHead(width)
        self.modules = nn.ModuleList([tuned, self.head]).to(device())
        self.parameters = [parameter for parameter in self.modules.parameters() if parameter.requires_grad]
        self.optimiser = torch.optim.AdamW(self.parameters, 3e-5, (0.9, 0.98), fused=True)

    @torch.no_grad()
    def refresh(self, batches: list[np.ndarray], labels: Tensor) -> None:
        self.modules.eval()
        points = torch.cat([self.head(*self.source(rows))[1] for rows in batches])
        self.prototypes = frechet_means(
            BALL, points, one_hot(labels[np.concatenate(batches)], CLASSES).to(points.device), Collectives()
        )

    def step(self, source_rows: np.ndarray, labels: Tensor, target_rows: np.ndarray) -> None:
        self.modules.train()
        logits, _, source_error, source_frames = self.head(*self.source(source_rows))
        target_logits, points, target_error, target_frames = self.head(*self.target(target_rows))
        cost = BALL.squared_distance(points[:, None], self.prototypes)
        scaled = (cost / cost.max()).detach().cpu().numpy()
        plan = torch.from_numpy(
            ot.sinkhorn(ot.unif(len(cost)), ot.unif(CLASSES), scaled, 0.05, numItermax=50, warn=False)
        ).to(cost.device)
        loss = cross_entropy(logits, labels[source_rows].to(cost.device)) + (source_error + target_error) / (
            source_frames + target_frames
        )
        (loss + (plan * (cost - target_logits.log_softmax(1))).sum()).backward()
        nn.utils.clip_grad_norm_(self.parameters, 1.0, foreach=True)
        self.optimiser.step()
        self.optimiser.zero_grad()
