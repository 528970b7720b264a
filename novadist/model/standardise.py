"""Taking out what sets one corpus apart from another, by a fixed affine map for each."""

import torch
from torch import Tensor, nn

from novadist.collectives import Collectives
from novadist.encoders.packing import Spans

# The within-clip covariance is whitened only halfway: this much of its mean variance is added in all directions.
SHRINKAGE = 1.0


class Standardiser(nn.Module):
    """Fitted once, before training, and stored with the model, so a clip alone is treated as in a batch."""

    def __init__(self, domains: int, width: int) -> None:
        super().__init__()
        self.centres = nn.Buffer(torch.zeros(domains, width))
        self.maps = nn.Buffer(torch.eye(width).repeat(domains, 1, 1))

    def forward(self, frames: Tensor, domain: Tensor, then: Tensor | None = None) -> Tensor:
        """`domain` (frames,) says whose map each frame takes. `then` (outputs, width) is a linear map to follow it."""
        if frames.is_cuda:
            return self.by_all_maps(frames, domain, then)
        result = frames.new_empty(len(frames), frames.shape[1] if then is None else len(then))
        for index in domain.unique().tolist():
            rows = (domain == index).nonzero()[:, 0]
            matrix = self.maps[index] if then is None else self.maps[index] @ then.T
            result.index_copy_(0, rows, frames.index_select(0, rows).sub_(self.centres[index]) @ matrix)
        return result

    def by_all_maps(self, frames: Tensor, domain: Tensor, then: Tensor | None) -> Tensor:
        """The same with more products, which cost a GPU less than asking it which domains are there."""
        matrices = self.maps if then is None else self.maps @ then.T
        mapped = torch.einsum("fw,dwo->fdo", frames - self.centres.index_select(0, domain), matrices)
        return mapped.gather(1, domain.long()[:, None, None].expand(-1, 1, mapped.shape[2]))[:, 0]


class Moments:
    """Sums over clips from which a domain's map follows. They add up over batches, ranks and corpora."""

    def __init__(self, width: int, device: torch.device) -> None:
        # The last row and column hold the sums of first powers and the count.
        self.between = torch.zeros(width + 1, width + 1, dtype=torch.float64, device=device)
        self.within = torch.zeros_like(self.between)

    def add(self, frames: Tensor, spans: Spans) -> None:
        frames = frames.float()
        means = spans.means(frames)
        for sums, rows in ((self.between, means), (self.within, frames - means[spans.owner])):
            rows = nn.functional.pad(rows.double(), (0, 1), value=1.0)
            sums.addmm_(rows.T, rows)

    def include(self, other: "Moments", ranks: Collectives) -> None:
        self.between += ranks.sum(other.between)
        self.within += ranks.sum(other.within)

    def affine_map(self) -> tuple[Tensor, Tensor]:
        """A centre and a matrix after which clips' means have zero mean and, on average, unit variance.

        What changes within a clip is mostly its words, and the emotion stays. So the directions in which frames
        vary about their own clip's mean are scaled down, which needs no transcripts, speakers or labels.
        """
        clips = self.between[-1, -1]
        centre = self.between[-1, :-1] / clips
        within = self.within[:-1, :-1] / self.within[-1, -1]
        # The second term is the error of a mean. It keeps a corpus of one or two clips from dividing by zero.
        between = self.between[:-1, :-1] / clips - centre.outer(centre) + within / clips
        variance = between.diagonal().clamp_min(0)
        scale = (variance + 1e-6 * variance.mean() + 1e-12).rsqrt()
        values, vectors = torch.linalg.eigh(within * scale.outer(scale))
        floor = SHRINKAGE * values.mean() + 1e-6
        matrix = scale[:, None] * (vectors * (values.clamp_min(0) + floor).rsqrt() @ vectors.T)
        spread = (matrix * (between @ matrix)).sum(0).mean()
        return centre, matrix / spread.sqrt() if spread > 1e-6 else torch.zeros_like(matrix)
