import numpy as np
import pytest
from scipy.special import softmax

from novadist.evaluation.metrics import calibration_error, fit_temperature, temperature_for_accuracy


@pytest.mark.parametrize("temperature", [0.3, 1.0, 4.0])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    random = np.random.default_rng(0)
    logits = 2 * random.normal(size=(5000, 4))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)  # a draw from their softmax
    assert fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.06)


def test_a_few_right_answers_do_not_make_a_model_certain():
    logits = np.eye(3)
    assert softmax(logits / fit_temperature(logits, np.arange(3)), axis=1).max() == pytest.approx(5 / 6, abs=1e-3)


def test_calibration_error_by_hand():
    confidence = np.array([0.95, 0.95, 1.0, 0.55])
    probabilities = np.stack([confidence, 1 - confidence], axis=1)
    assert calibration_error(probabilities, np.array([0, 1, 0, 0])) == pytest.approx((0.9 + 0.45) / 4)


def test_mean_confidence_meets_the_accuracy_on_given_labels():
    logits = np.random.default_rng(0).normal(size=(200, 5))
    assert softmax(logits / temperature_for_accuracy(logits, 21 / 30), axis=1).max(1).mean() == pytest.approx(
        0.7, abs=1e-3
    )
