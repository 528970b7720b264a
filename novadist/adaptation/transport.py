"""Entropic optimal transport between classes and the clips of all workers."""

import numpy as np
import ot
import torch
from torch import Tensor

from novadist.adaptation.options import AdaptOptions
from novadist.collectives import Collectives

# Costs lie in [0, 1]. Below this ε, products of exp(−cost / ε) leave float64, and only logarithms will do.
_SMALLEST_PLAIN_EPSILON = 0.005


def sinkhorn(cost: Tensor, column_mass: Tensor, options: AdaptOptions) -> Tensor:
    """The float64 plan (rows, columns) for costs in [0, 1]: each row sends 1 / rows."""
    plan = ot.sinkhorn(
        np.full(len(cost), 1 / len(cost)),
        column_mass.cpu().numpy(),
        cost.cpu().numpy(),
        options.epsilon,
        method="sinkhorn" if options.epsilon >= _SMALLEST_PLAIN_EPSILON else "sinkhorn_log",
        numItermax=options.iterations,
        warn=False,  # the recipe fixes the number of iterations; the error that is left goes into the metrics
    )
    return torch.from_numpy(plan).to(cost.device)


def soft_labels(cost: Tensor, prior: Tensor, options: AdaptOptions, ranks: Collectives) -> tuple[Tensor, float]:
    """Class probabilities (clips, classes) for this rank's clips, from one plan over all ranks' clips.

    Also returns how much mass the plan's classes are off `prior`.
    """
    everyone, mine = ranks.gather(cost.detach().double())
    # Scaled by the largest cost, so that epsilon means the same at every curvature.
    plan = sinkhorn(everyone / everyone.max().clamp_min(1e-300), prior, options)
    return plan[mine] * len(plan), float((plan.sum(0) - prior.to(plan.device)).abs().sum())
