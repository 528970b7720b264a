"""The head's layers, in the order in which a frame passes through them."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, normalize

from novadist.encoders.packing import Spans
from novadist.geometry import Geometry, norms, squared_norms


class Standardiser(nn.Module):
    """Removes what sets one corpus apart from another, by a fixed centre and linear map for each domain.

    They are fitted before training and stored with the model, so a clip alone is treated as it is in a batch.
    """

    def __init__(self, domains: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(domains, width))
        self.maps = nn.Buffer(torch.eye(width).repeat(domains, 1, 1))

    def forward(self, frames: Tensor, domain: Tensor, then: Tensor | None = None) -> Tensor:
        """Standardise `frames` (frames, width) by their `domain` (frames,), and apply `then` (outputs, width)."""
        if frames.is_cuda:
            return self.by_all_maps(frames, domain, then)
        result = frames.new_empty(len(frames), frames.shape[1] if then is None else len(then))
        for index in domain.unique().tolist():
            rows = (domain == index).nonzero()[:, 0]
            matrix = self.maps[index] if then is None else self.maps[index] @ then.T
            result.index_copy_(0, rows, frames.index_select(0, rows).sub_(self.centres[index]) @ matrix)
        return result

    def by_all_maps(self, frames: Tensor, domain: Tensor, then: Tensor | None) -> Tensor:
        """The same with more products, but without reading `domain` on the host, which a CUDA graph cannot do."""
        matrices = self.maps if then is None else self.maps @ then.T
        mapped = torch.einsum("fw,dwo->fdo", frames - self.centres.index_select(0, domain), matrices)
        return mapped.gather(1, domain.long()[:, None, None].expand(-1, 1, mapped.shape[2]))[:, 0]


class Projection(nn.Linear):
    """From the encoder's frames (frames, encoder width) to tangent vectors (frames, width)."""

    def forward(  # type: ignore[override]
        self, frames: Tensor, spans: Spans, domains: Tensor, noise: Tensor | None, standardiser: Standardiser | None
    ) -> Tensor:
        """W (standardised frame + its clip's noise) + b, in the order that takes the fewest products."""
        if standardiser is None:
            projected = linear(frames, self.weight, self.bias)
        else:
            projected = standardiser(frames, domains[spans.clip_index], then=self.weight) + self.bias
        return projected if noise is None else projected + linear(noise, self.weight).index_select(0, spans.clip_index)


class Quantised(NamedTuple):
    tokens: Tensor
    """(frames, width): the codewords' values, with the frames' gradients (straight-through)."""
    codes: Tensor
    """(frames,)"""
    error: Tensor
    """(frames,): the codebook term plus β times the commitment term."""
    squared_difference: Tensor
    """(frames, 1): ‖frame − token‖². The two move together, so it has no gradient."""


class Codebook(nn.Module):
    """Prosody tokens: each frame's nearest codeword.

    Codewords are tangent vectors at the origin, so that AdamW can train them. They are matched in the ball.
    """

    def __init__(self, geometry: Geometry, size: int, width: int, commitment: float, initial_norm: float) -> None:
        super().__init__()
        self.geometry, self.commitment = geometry, commitment
        # All of one norm: among random codewords, the shortest would be the nearest to most frames.
        self.words = nn.Parameter(initial_norm * normalize(torch.randn(size, width)))
        # An unused codeword is moved through this buffer, which ZeRO does not split as it does a parameter.
        self.shifts = nn.Buffer(torch.zeros(size, width))

    def forward(self, tangent: Tensor, norm: Tensor) -> Quantised:
        """Takes the frames as tangent vectors (frames, width), and their norms (frames, 1)."""
        geometry = self.geometry
        words = geometry.bound(self.words + self.shifts)
        with torch.no_grad():
            codes = geometry.nearest(tangent * (geometry.exp0(norm) / norm), geometry.exp0(words))
        chosen = words.index_select(0, codes)
        difference = tangent - chosen.detach()
        commitment_term, codebook_term = squared_norms(difference), squared_norms(chosen - tangent.detach())
        error = (codebook_term + self.commitment * commitment_term)[:, 0] / words.shape[1]
        return Quantised(tangent - difference.detach(), codes, error, commitment_term.detach())


class Fusion(nn.Module):
    """Joins each continuous frame with its token, in the way that `model.fusion` names."""

    def __init__(self, geometry: Geometry, kind: str, width: int) -> None:
        super().__init__()
        self.geometry, self.kind = geometry, kind
        if kind == "concatenate":
            first, second = nn.Linear(2 * width, width), nn.Linear(width, width)
            # It starts with the gain of an addition. PyTorch's start shrinks the clips' differences sixfold, and the
            # gradient of the scaled transport cost, which grows as they shrink, then collapses them.
            for layer in first, second:
                nn.init.normal_(layer.weight, std=2 / layer.in_features**0.5)
                nn.init.zeros_(layer.bias)
            self.mlp = nn.Sequential(first, nn.GELU(), second)

    def forward(self, tangent: Tensor, norm: Tensor, tokens: Tensor, squared_difference: Tensor) -> Tensor:
        """`tangent`, `tokens` and the result are (frames, width), and the others (frames, 1)."""
        if self.kind == "tokens":
            return tokens
        if self.kind == "concatenate":
            return self.mlp(torch.cat([tangent, tokens], dim=1))
        frame_weight, token_weight = self.geometry.addition_weights(norm, norms(tokens), squared_difference)
        return frame_weight * tangent + token_weight * tokens


class Lens(nn.Module):
    """The emotion lens, which calibrates intensity: v ↦ r^α · v / r, with r = ‖v‖ + 1e-8. α > 0 starts at 1."""

    def __init__(self) -> None:
        super().__init__()
        self.log_alpha = nn.Parameter(torch.zeros(1))

    def forward(self, tangent: Tensor) -> tuple[Tensor, Tensor]:
        """The calibrated vectors (frames, d), and α (1,): under ZeRO-3 only `forward` can read a parameter."""
        alpha = self.log_alpha.exp()
        radius = torch.linalg.vector_norm(tangent, dim=-1, keepdim=True) + 1e-8
        return tangent * radius ** (alpha - 1), alpha.detach()


class AttentionPooling(nn.Module):
    """Weights each clip's frames by a softmax of their products with one learned query. It starts as the mean."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(width))

    def forward(self, frames: Tensor, scale: Tensor, spans: Spans) -> Tensor:
        """Pools `frames` (frames, width) times `scale` (frames, 1) to (clips, width), without forming that product."""
        scores = scale[:, 0] * (frames @ self.query)
        highest = scores.new_full((len(spans),), -torch.inf).scatter_reduce(
            0, spans.clip_index, scores.detach(), "amax"
        )
        weights = (scores - highest[spans.clip_index]).exp()[:, None]
        return spans.sums(weights * scale * frames) / spans.sums(weights)
