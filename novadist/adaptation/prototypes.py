"""One point for each emotion, and the cost of moving a clip to it."""

import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from novadist.adaptation.method import DomainOutput, Setting
from novadist.geometry.base import Geometry
from novadist.geometry.euclidean import Euclidean
from novadist.geometry.frechet import frechet_means


class Prototypes(nn.Module):
    """The Fréchet means of the source's classes. They are constants: no gradient reaches them."""

    def __init__(self, setting: Setting) -> None:
        super().__init__()
        self.geometry: Geometry = Euclidean() if setting.options.flat_costs else setting.geometry
        self.ranks = setting.ranks
        self.points = nn.Buffer(torch.zeros(len(setting.classes), setting.width, dtype=torch.float64))

    def fit(self, source: DomainOutput) -> None:
        membership = one_hot(source.labels, len(self.points))
        embeddings = self.geometry.exp0(source.pooled.double())
        self.points.copy_(frechet_means(self.geometry, embeddings, membership, self.ranks))

    def forward(self, pooled: Tensor) -> Tensor:
        """Squared distances (clips, classes), in float64."""
        return self.geometry.squared_distance(self.geometry.exp0(pooled.double())[:, None], self.points)
