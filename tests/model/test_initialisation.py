import numpy as np
import pytest
import torch
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NearestCentroid
from torch.testing import assert_close

from novadist.collectives import Collectives
from novadist.encoders.packing import Spans
from novadist.model.head import Head
from novadist.model.options import ModelOptions
from novadist.model.start import start_from_means
from novadist.model.statistics import SHRINKAGE, WITHIN_CLIPS, fit_statistics


def fitted(clips, labels, corpus=None, within=None):
    corpus = 0 * labels if corpus is None else corpus
    within = [torch.zeros(clips.shape[1], clips.shape[1]).double() if within is None else within] * (corpus.max() + 1)
    return fit_statistics(clips, labels, corpus, labels * 0 + 1, within, int(labels.max()) + 1, True, Collectives())


def test_the_nearest_mean_is_the_shrunk_linear_discriminant():
    torch.manual_seed(0)
    labels = torch.arange(4).repeat_interleave(150)
    clips = (torch.randn(4, 12)[labels] + torch.randn(600, 12) @ torch.randn(12, 12) + 100).double()
    within = torch.from_numpy(np.cov(torch.randn(12, 20).numpy()))
    source, _ = fitted(clips, labels, within=within)

    class Blend:
        def fit(self, members):
            pooled = np.mean([np.cov(clips[labels == label].T, bias=True) for label in range(4)], axis=0)
            parts = pooled / pooled.trace(), WITHIN_CLIPS * within.numpy() / within.numpy().trace()
            self.covariance_ = sum(parts) + SHRINKAGE * np.eye(12) / 12

    expected = LinearDiscriminantAnalysis("lsqr", covariance_estimator=Blend()).fit(clips, labels).predict(clips)
    features = (clips - source.centre) @ source.map
    assert torch.cdist(features, source.means).argmin(1).tolist() == expected.tolist()
    assert float(features.square().mean()) == pytest.approx(1)


def test_a_corpus_that_lacks_classes_or_is_skewed_gets_its_true_centre():
    torch.manual_seed(0)
    means, centres = torch.randn(3, 6).double(), torch.randn(2, 6).double()
    means -= means.mean(0)
    labels, corpus = torch.tensor([0, 1, 2, 0, 0, 0, 0, 1]), torch.tensor([0, 0, 0, 1, 1, 1, 1, 1])
    source, found = fitted(means[labels] + centres[corpus], labels, corpus)
    assert_close(found, centres)
    assert_close(source.means, means @ source.map)


def test_degenerate_corpora_stay_finite_and_small():
    torch.manual_seed(0)
    for clips in (torch.randn(2, 4), torch.ones(6, 4)):
        source, _ = fitted(clips + 50, torch.arange(len(clips)) % 2)
        assert ((clips + 50 - source.centre) @ source.map).abs().max() < 10


def test_the_initialised_head_predicts_the_nearest_mean():
    torch.manual_seed(0)
    labels = torch.arange(4).repeat(100)
    features = (0.3 * torch.randn(4, 30)[labels] + torch.randn(400, 30) + 5).double()
    oracle = NearestCentroid().fit(features, labels)
    head = Head(ModelOptions(standardise=False, geometry="euclidean", fusion="continuous"), 30, 4, 1)
    start_from_means(head, torch.from_numpy(oracle.centroids_) - features.mean(0), features.mean(0))
    logits = head(features, Spans.of([1] * 400, features.device), torch.zeros(400, dtype=torch.long)).logits
    assert logits.argmax(1).tolist() == oracle.predict(features).tolist()
