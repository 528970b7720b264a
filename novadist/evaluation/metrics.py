"""Scores of predicted classes against true ones."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def confusion(truth: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """Counts (true class, predicted class)."""
    return np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)


def headline(counts: np.ndarray) -> dict[str, float]:
    """WA is accuracy. UA (mean recall) and macro-F1 average over the classes that truly occur."""
    present = counts.sum(1) > 0
    right, true, named = counts.diagonal()[present], counts.sum(1)[present], counts.sum(0)[present]
    return {
        "ua": float((right / true).mean()),
        "wa": float(right.sum() / true.sum()),
        "macro_f1": float((2 * right / (true + named)).mean()),
    }


def scores(truth: np.ndarray, predicted: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    counts = confusion(truth, predicted, len(classes))
    return headline(counts) | {"clips": len(truth), "confusion": counts.tolist()}
