"""Intervals and paired tests. `counts` has a confusion matrix for each speaker, since one's clips go together."""

from itertools import product

import numpy as np

from novadist.evaluation.metrics import headline

RESAMPLES = 2000
MOST_UNITS_EXACT = 12


def intervals(counts: np.ndarray) -> dict[str, tuple[float, float]]:
    """The 95% percentile bootstrap interval of each headline score."""
    random, flat, shape = np.random.default_rng(0), counts.reshape(len(counts), -1).astype(float), counts.shape[1:]
    draws = (np.bincount(random.integers(len(flat), size=len(flat)), minlength=len(flat)) for _ in range(RESAMPLES))
    scored = [headline((times @ flat).reshape(shape)) for times in draws]
    return {name: tuple(np.quantile([each[name] for each in scored], [0.025, 0.975]).tolist()) for name in scored[0]}


def paired_p(first: np.ndarray, second: np.ndarray) -> float:
    """The two-sided p-value of the difference in UA, by swapping the two systems' answers speaker by speaker."""
    true = first.sum((0, 2))
    # UA is a sum over the speakers, so a swap only turns the sign of that speaker's part of the difference.
    gains = (first - second).diagonal(axis1=1, axis2=2)[:, true > 0] @ (1 / true[true > 0])
    seen = abs(gains.sum()) - 1e-12
    if len(gains) <= MOST_UNITS_EXACT:
        return float((abs(np.array(list(product((1, -1), repeat=len(gains)))) @ gains) >= seen).mean())
    random = np.random.default_rng(0)
    as_large = sum(abs(random.choice((1, -1), len(gains)) @ gains) >= seen for _ in range(5 * RESAMPLES))
    return float((1 + as_large) / (1 + 5 * RESAMPLES))
