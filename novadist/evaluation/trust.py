"""How far a run's model can be trusted on the user's audio: the `trust` entries of summary.json."""

from typing import Any

import numpy as np

from novadist.adaptation.accuracy import ANSWERED, estimate_rate
from novadist.adaptation.method import HiddenLabels
from novadist.evaluation.metrics import confidence_intervals, resampling_units

# The share of the clips that a model answers, and its accuracy on those, are by thresholds that a user can type.
DIGITS = 3


def _commonest(numbers: np.ndarray, classes: list[str]) -> dict[str, Any]:
    counts = np.bincount(numbers, minlength=len(classes))
    return {"class": classes[int(counts.argmax())], "share": float(counts.max() / counts.sum())}


def _thresholds(probabilities: np.ndarray) -> np.ndarray:
    """For each share in `ANSWERED`, a confidence that at least so many clips reach. The first is 0."""
    found = np.quantile(probabilities.max(1), 1 - np.array(ANSWERED), method="lower")
    return np.append(0, np.floor(found[1:] * 10**DIGITS) / 10**DIGITS)


def _entry(name: str, probabilities: np.ndarray, classes: list[str], accuracies: list[Any]) -> dict[str, Any]:
    confidence = probabilities.max(1)
    rows: dict[float, dict[str, Any]] = {}
    for threshold, accuracy in zip(_thresholds(probabilities).tolist(), accuracies, strict=True):
        share = float((confidence >= threshold).mean())
        rows.setdefault(share, {"min_confidence": threshold, "share": share, "accuracy": accuracy})
    most_predicted = _commonest(probabilities.argmax(1), classes)
    return {"dataset": name, "chance": 1 / len(classes), "most_predicted": most_predicted, "answered": [*rows.values()]}


def measured(
    name: str, probabilities: np.ndarray, truth: np.ndarray, speakers: np.ndarray, classes: list[str]
) -> dict[str, Any]:
    """For a target whose own labels training never saw."""
    right, confidence = probabilities.argmax(1) == truth, probabilities.max(1)
    accuracies = [float(right[confidence >= threshold].mean()) for threshold in _thresholds(probabilities)]
    counts = resampling_units(truth, probabilities.argmax(1), speakers, len(classes))[1]
    # Resampling a few speakers, or clips that are all right, gives too narrow an interval.
    resampled, binomial = confidence_intervals(counts)["wa"], _binomial_interval(right)
    return _entry(name, probabilities, classes, accuracies) | {
        "basis": "its labels",
        "labels": len(truth),
        "accuracy": accuracies[0],
        "interval": [min(resampled[0], binomial[0]), max(resampled[1], binomial[1])],
        "majority": _commonest(truth, classes),
    }


def _binomial_interval(right: np.ndarray) -> tuple[float, float]:
    from scipy.stats import binomtest

    low, high = binomtest(int(right.sum()), len(right)).proportion_ci()
    return float(low), float(high)


def estimate_from(hidden: HiddenLabels, classes: list[str]) -> dict[str, Any] | None:
    """What the labels in `data.labels` say, each predicted while it was hidden. None if there are none."""
    if not len(hidden.right):
        return None
    rate = estimate_rate(hidden.right, hidden.rank)
    shares = {
        classes[label]: estimate_rate(hidden.label == label, hidden.rank, slope=0).value
        for label in np.argsort(-np.bincount(hidden.label[hidden.label >= 0], minlength=len(classes)))[:3]
    }
    majority = max(shares, key=shares.__getitem__)
    return {
        "labels": len(hidden.right),
        "accuracy": rate.value,
        "interval": [rate.low, rate.high],
        "majority": {"class": majority, "share": shares[majority]},
        "by_share": rate.by_share,
    }


def estimated(
    name: str, probabilities: np.ndarray, estimate: dict[str, Any] | None, classes: list[str]
) -> dict[str, Any]:
    """For targets with no labels of their own. With no `estimate`, their accuracy is unknown."""
    if estimate is None:
        return _entry(name, probabilities, classes, [None] * len(ANSWERED)) | {"basis": None}
    known = {key: value for key, value in estimate.items() if key != "by_share"}
    return _entry(name, probabilities, classes, estimate["by_share"]) | {"basis": "given labels"} | known
