"""Temperature scaling, and the expected calibration error."""

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax, softmax

BINS = 10


def fit_temperature(logits: np.ndarray, labels: np.ndarray) -> float:
    """The divisor of the logits (clips, classes) under which the labels are likeliest.

    The labels are smoothed by one clip's worth, as Platt did, or a few clips that are all correct would give zero.
    """
    targets = (len(labels) * np.eye(logits.shape[1])[labels] + 1 / logits.shape[1]) / (len(labels) + 1)

    def cross_entropy(log_temperature: float) -> float:
        return float(-(targets * log_softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1)).sum())

    return float(np.exp(minimize_scalar(cross_entropy, bounds=(-4, 4), method="bounded").x))


def temperature_for_accuracy(logits: np.ndarray, accuracy: float) -> float:
    """The divisor of the logits under which the mean confidence is `accuracy`."""

    def gap(log_temperature: float) -> float:
        confidence = softmax(logits.astype(np.float64) / np.exp(log_temperature), axis=1).max(1).mean()
        return float(abs(confidence - accuracy))

    return float(np.exp(minimize_scalar(gap, bounds=(-4, 4), method="bounded").x))


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The expected calibration error: the mean gap between confidence and accuracy, over ten equal bins."""
    confidence, correct = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - correct)).sum() / len(correct))
