"""Accuracy on a whole target, from a few labelled clips that need not be a fair sample of it.

Later rounds ask about the clips that the model is least sure of, and their plain mean would be far too low. So the
chance of being right is fitted as a logistic curve in a clip's rank by confidence, and averaged over all ranks.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_expit, ndtri

# The shares of all clips, the surest first, for which accuracy is given.
ANSWERED = tuple(tenths / 10 for tenths in range(10, 0, -1))
_RANKS = ndtri((np.arange(100)[::-1] + 0.5) / 100)
_INTERCEPTS, _SLOPES = (grid.ravel() for grid in np.meshgrid(np.linspace(-12, 18, 301), np.linspace(-3, 5, 17)))


class Rate(NamedTuple):
    value: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    by_share: list[float]
    """The value among the surest clips, for each share in `ANSWERED`."""


def estimate_rate(outcomes: np.ndarray, ranks: np.ndarray, slope: float = 1.0) -> Rate:
    """How often an outcome holds over all clips. `ranks` are between 0 (least sure) and 1, among those clips.

    The curve's slope has a normal prior around `slope`. Each bound counts one more outcome on its own side, so that
    with a flat curve the interval is Clopper and Pearson's.
    """
    log_weights = -0.5 * (_SLOPES - slope) ** 2
    cells, counts = np.unique(np.stack([outcomes, ndtri(ranks).round(1)]), axis=1, return_counts=True)
    for outcome, rank, count in zip(*cells, counts, strict=True):
        log_weights = log_weights + count * log_expit((2 * outcome - 1) * (_INTERCEPTS + _SLOPES * rank))
    weights = np.exp(log_weights - log_weights.max())
    surest = expit(_INTERCEPTS[:, None] + _SLOPES[:, None] * _RANKS).cumsum(1) / np.arange(1, len(_RANKS) + 1)
    overall = surest[:, -1]

    def quantile(values: np.ndarray, level: float, prior: np.ndarray) -> float:
        return float(np.quantile(values, level, weights=weights * prior, method="inverted_cdf"))

    middle = np.sqrt(overall * (1 - overall))
    by_share = [quantile(surest[:, round(share * len(_RANKS)) - 1], 0.5, middle) for share in ANSWERED]
    return Rate(by_share[0], quantile(overall, 0.025, 1 - overall), quantile(overall, 0.975, overall), by_share)


def confidence_ranks(margins: np.ndarray, population: np.ndarray) -> np.ndarray:
    """Where each of `margins` lies among those of the `population`, strictly between 0 and 1."""
    ordered = np.sort(population)
    below = (np.searchsorted(ordered, margins, "left") + np.searchsorted(ordered, margins, "right")) / 2
    return (below + 0.5) / (len(ordered) + 1)
