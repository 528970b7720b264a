import numpy as np
import torch
from scipy.linalg import fractional_matrix_power
from sklearn.linear_model import Ridge
from torch.nn.functional import one_hot
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.encoders.packing import Spans
from novadist.model.head import Head
from novadist.model.options import ModelOptions
from novadist.model.standardise import Moments
from novadist.model.start import RIDGE, start_from_ridge


def mapped(frames, lengths, pieces=1):
    moments = Moments(frames.shape[1], frames.device)
    for part in np.array_split(np.arange(len(lengths)), pieces):
        spans = Spans.of([lengths[clip] for clip in part], frames.device)
        moments.add(torch.cat([frames.split(lengths)[clip] for clip in part]), spans)
    centre, matrix = moments.affine_map()
    return (frames.double() - centre) @ matrix


def test_the_map_is_a_shrunk_whitening_of_what_varies_within_clips():
    torch.manual_seed(0)
    clips = (torch.randn(4000, 1, 5) + torch.randn(4000, 3, 5) @ torch.randn(5, 5)) * torch.arange(1, 6) + 100
    values = clips.double().numpy()
    values = (values - values.mean((0, 1))) / values.mean(1).std(0)
    within = np.cov((values - values.mean(1, keepdims=True)).reshape(-1, 5).T)
    values = values @ fractional_matrix_power(within + np.eye(5) * within.trace() / 5, -0.5)
    expected = torch.from_numpy(values / values.mean(1).std()).flatten(0, 1)
    assert_close(mapped(clips.flatten(0, 1), [3] * 4000, pieces=7), expected, atol=5e-3, rtol=0)


def test_degenerate_corpora_stay_finite_and_small():
    torch.manual_seed(0)
    for frames, lengths in ((torch.randn(1, 4), [1]), (torch.randn(6, 4), [6]), (torch.ones(6, 4), [2, 4])):
        assert mapped(frames + 50, lengths).abs().max() < 10
    assert_close(mapped(torch.randn(50, 4), [1] * 50).std(correction=0).float(), torch.tensor(1.0))


def test_the_started_head_is_the_ridge_classifier():
    torch.manual_seed(0)
    labels = torch.arange(4).repeat_interleave(torch.tensor([200, 100, 50, 50]))
    features = 0.3 * torch.randn(4, 30)[labels] + torch.randn(400, 30)
    head = Head(ModelOptions(standardise=False, geometry="euclidean", fusion="continuous"), 30, 4, 1)
    start_from_ridge(head, features, one_hot(labels), Collectives())
    weights = 1 / (4 * labels.bincount()[labels])
    expected = Ridge(RIDGE).fit(features, one_hot(labels), weights).predict(features) - 0.25
    logits = (
        head(features, Spans.of([1] * 400, features.device), torch.zeros(400, dtype=torch.long)).logits.detach().numpy()
    )
    assert np.allclose(logits / logits.std(), expected / expected.std(), atol=1e-3)
