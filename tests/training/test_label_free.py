import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import cohen_kappa_score

from novadist.evaluation.label_free import combined, reverse_validation, split_half_agreement


def test_reverse_validation_tells_right_labels_from_confident_wrong_ones():
    torch.manual_seed(0)
    truth, centres = torch.arange(200) % 4, torch.randn(4, 50)
    source, target = centres[truth] + torch.randn(200, 50), 7 * (centres[truth] + torch.randn(200, 50)) + 3
    predicted = (truth, (truth + 1) % 4, 0 * truth)
    scores = [reverse_validation(target, each, source, truth, 4) for each in predicted]
    assert scores == pytest.approx([1, -1 / 3, 0], abs=0.05)


@given(seed=st.integers(0, 999))
def test_split_half_agreement_is_cohens_kappa(seed):
    first, other = np.random.default_rng(seed).integers(3, size=(2, 40))
    second = np.where(np.arange(40) % 2, first, other)
    assert split_half_agreement(first, second, 4) == pytest.approx(cohen_kappa_score(first, second))


def test_collapse_and_double_failure_score_nothing():
    assert split_half_agreement(np.zeros(9, dtype=int), np.zeros(9, dtype=int), 3) == 0
    assert combined(-0.3, -0.5) == 0
