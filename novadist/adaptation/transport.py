"""Class prototypes, and entropic optimal transport to them from a batch's clips."""

from typing import NamedTuple

import numpy as np
import ot
import torch
from torch import Tensor, nn
from torch.nn.functional import one_hot

from novadist.adaptation.method import DomainOutput, Setting
from novadist.adaptation.options import AdaptOptions
from novadist.geometry import Euclidean, Geometry, frechet_means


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


# Past this range of cost / ε, products of exp(−cost / ε) leave float64, and only logarithms will do.
_WIDEST_PLAIN_RANGE = 200


def sinkhorn(cost: Tensor, column_mass: Tensor, epsilon: float, iterations: int, strictness: float = 1.0) -> Tensor:
    """The float64 plan (rows, columns) in which each row sends 1 / rows.

    With `strictness` 1 the columns receive `column_mass`. Below 1 they are only drawn towards it, by a
    Kullback-Leibler penalty of ε · strictness / (1 − strictness).
    """
    scaled = ((cost - cost.amin(1, keepdim=True)).double() / epsilon).cpu().numpy()
    rows, columns = np.full(len(cost), 1 / len(cost)), column_mass.cpu().numpy()
    if not np.isfinite(scaled).all():
        plan = scaled * np.nan  # the loss becomes NaN too, and the loop names the divergence
    elif strictness == 1:
        method = "sinkhorn" if scaled.max() <= _WIDEST_PLAIN_RANGE else "sinkhorn_log"
        # The recipe fixes the number of iterations. The error that is left goes into the metrics.
        plan = ot.sinkhorn(rows, columns, scaled, 1.0, method=method, numItermax=iterations, warn=False)
    else:
        penalties = (np.inf, strictness / (1 - strictness))
        clipped = np.minimum(scaled, _WIDEST_PLAIN_RANGE)
        plan = ot.sinkhorn_unbalanced(rows, columns, clipped, 1.0, penalties, numItermax=iterations)
    # POT ends on the columns in some solvers and on the rows in others.
    return torch.from_numpy(plan / plan.sum(1, keepdims=True) / len(plan)).to(cost.device)


# A CUDA graph cannot stop at convergence, and holds the kernels of every iteration.
_MOST_FIXED_ITERATIONS = 300


def solves_on_device(options: AdaptOptions) -> bool:
    """Whether a GPU solves a batch's plan by itself. If not, each step waits for POT on the host."""
    return options.iterations <= _MOST_FIXED_ITERATIONS and options.epsilon >= 1 / _WIDEST_PLAIN_RANGE


def fixed_sinkhorn(cost: Tensor, column_mass: Tensor, epsilon: float, iterations: int, strictness: float) -> Tensor:
    """The iterations of `sinkhorn`, for costs from 0 to 1. It makes them all, since POT's checks wait for the GPU."""
    kernel = ((cost.amin(1, keepdim=True) - cost) / epsilon).exp()
    rows = torch.ones_like(kernel[:, :1]) if strictness == 1 else (kernel * column_mass).sum(1, keepdim=True) ** -1
    for _ in range(iterations):
        plan = kernel * (column_mass * (kernel * rows).mean(0) ** -strictness)
        rows = plan.sum(1, keepdim=True) ** -1
    return plan * rows / len(cost)


def marginal_error(labels: Tensor, shares: Tensor) -> Tensor:
    """How much mass soft labels (clips, classes) are off the shares that they were drawn towards."""
    return (labels.mean(0) - shares.to(labels.device)).abs().sum()


class Plan(NamedTuple):
    labels: Tensor
    """(clips, columns): each clip's probabilities."""
    scale: Tensor
    """What the costs were divided by."""


def soft_labels(cost: Tensor, shares: Tensor, options: AdaptOptions) -> Plan:
    """One plan over a whole batch's costs (clips, columns), of which none is negative."""
    cost = cost.detach().double()
    # Scaled by the largest cost, so that epsilon means the same at every curvature.
    scale = cost.max().clamp_min(1e-300)
    solve = fixed_sinkhorn if cost.is_cuda and solves_on_device(options) else sinkhorn
    return Plan(solve(cost / scale, shares, options.epsilon, options.iterations, options.strictness) * len(cost), scale)
